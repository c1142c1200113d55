"""A population in aggregate, as a model's folder keeps it, and how two populations differ."""

import math
from datetime import date

import numpy as np
import pandas as pd
from dateutil.relativedelta import relativedelta
from scipy import sparse
from upath import UPath

from stablerisk.ray_training.data.histories import Rows, sum_visits
from stablerisk.ray_training.evaluation import people_sketch
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.task import attribute
from stablerisk.ray_training.model import Model
from stablerisk.shared.codes.features import feature_in_words, feature_matrix
from stablerisk.shared.days import date_of
from stablerisk.shared.privacy import FEWEST_PEOPLE, is_small
from stablerisk.shared.stages.validation import UNKNOWN_CODES, Difference, Differences, Population, Spread
from stablerisk.shared.storage import model_files
from stablerisk.shared.storage.files import read_bytes, write_json
from stablerisk.shared.wording import group_name

_YEAR = 365
_CODE_LENGTH = 3
_LEAST_CODE_SHARE = 0.005
_CODES_SHOWN = 15


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def _people(rows: Rows, keep: np.ndarray, group: Group) -> float:
    return float(group.sum(rows.table.subject_hash[keep].nunique()))


def _end_date(rows: Rows, place: int, day_if_rare: int, group: Group) -> date:
    day = int(group.distinct(rows["day"])[place])
    is_rare = is_small(_people(rows, rows["day"] == day, group))
    return date_of(day) + relativedelta(day=day_if_rare if is_rare else None)


def _numbers(rows: Rows, group: Group) -> dict[str, Spread]:
    start, end = rows.window(lookback_days=_YEAR)
    found = {}
    for name, values in {"Age": rows["age"].astype(float), "Visits in the last year": 1.0 * (end - start)}.items():
        count, total, squares = group.sum([np.isfinite(values).sum(), np.nansum(values), np.nansum(values**2)])
        if _people(rows, values > 0, group) >= FEWEST_PEOPLE:
            mean = total / count
            found[name] = Spread(mean=_rounded(mean), sd=_rounded(math.sqrt(max(squares / count - mean**2, 0))))
    return found


def _group_shares(rows: Rows, by: str, group: Group) -> dict[str, float]:
    groups = attribute(rows.table, by).to_numpy()
    values = sorted(set().union(*group.gather(set(groups))))
    people = {value: _people(rows, groups == value, group) for value in values}
    shown = sorted((value for value in values if not is_small(people[value])), key=people.__getitem__)
    # The shares add up to 1, which gives that of the groups left out.
    if is_small(_people(rows, ~np.isin(groups, shown), group)):
        shown = shown[1:]
    total = group.sum(len(rows))
    return {group_name(by, value): group.sum((groups == value).sum()) / total for value in sorted(shown)}


def _shares(rows: Rows, model: Model, group: Group) -> dict[str, float]:
    label = rows["label"]
    weight = rows["fit_weight"].astype(float)
    found = {}
    if not is_small(_people(rows, label == 1, group), _people(rows, label == 0, group)):
        found["With the outcome"] = group.sum(weight @ label) / group.sum(weight.sum())
    found |= _group_shares(rows, "sex", group) | _group_shares(rows, "age_band", group)
    unknown, codes = group.sum(model.vocabulary.unknown_codes(rows))
    found[UNKNOWN_CODES] = round(unknown / max(codes, 1), 3)
    return {name: _rounded(share) for name, share in found.items()}


def _code_shares(rows: Rows, group: Group) -> tuple[dict[str, float], float]:
    to_features, names = feature_matrix(rows.histories.codes, _CODE_LENGTH)
    present = sum_visits(rows.histories.visits @ to_features, *rows.window(lookback_days=_YEAR)).sign()
    person, ids = pd.factorize(rows["subject_hash"])
    owners = sparse.csr_array((np.ones(len(rows), np.float32), (person, np.arange(len(rows)))), (len(ids), len(rows)))
    held = (owners @ present).tocoo()
    in_every_row = held.data == np.bincount(person, minlength=len(ids))[held.row]
    rows_with, people_with, people_always = group.sum(
        [np.bincount(held.col, each, len(names)) for each in (held.data, None, in_every_row)]
    )
    total, people = group.sum([len(rows), len(ids)])
    shares = np.where(people - people_always < FEWEST_PEOPLE, 1.0, rows_with / total)
    least = max(_LEAST_CODE_SHARE, FEWEST_PEOPLE / people)
    listed = np.flatnonzero((people_with >= FEWEST_PEOPLE) & (shares >= least))
    return {names[column]: _rounded(shares[column]) for column in listed}, float(f"{least:.2g}")


def describe(rows: Rows, model: Model, group: Group) -> Population:
    """Of the rows that have a `label`, whose `fit_weight` makes up for the others."""
    rows = rows.where(~np.isnan(rows["label"]))
    codes, least = _code_shares(rows, group)
    last_date = _end_date(rows, -1, 31, group)
    return Population(
        first_date=_end_date(rows, 0, 1, group),
        last_date=last_date,
        numbers=_numbers(rows, group),
        shares=_shares(rows, model, group),
        codes=codes,
        least_code_share=least,
        sketch=people_sketch.of(rows, last_date, group),
    )


def save(population: Population, folder: UPath) -> None:
    write_json(folder / model_files.POPULATION, population.model_dump(mode="json"))


def load(folder: UPath) -> Population | None:
    content = read_bytes(folder / model_files.POPULATION)
    return None if content is None else Population.model_validate_json(content)


def _standardised(old: Spread, new: Spread) -> float:
    pooled = math.sqrt((old.sd**2 + new.sd**2) / 2)
    return (new.mean - old.mean) / max(pooled, 0.01)


def _of_shares(old: float, new: float) -> float:
    """
    >>> round(_of_shares(0.1, 0.2), 2)
    0.28
    """
    return _standardised(*(Spread(mean=share, sd=math.sqrt(share * (1 - share))) for share in (old, new)))


def _code_difference(code: str, old: Population, new: Population) -> Difference:
    before = old.codes.get(code, min(old.least_code_share, new.codes.get(code, 1)))
    after = new.codes.get(code, min(new.least_code_share, before))
    return Difference(
        name=feature_in_words(code),
        is_share=True,
        fitted_on=old.codes.get(code),
        here=new.codes.get(code),
        standardised=_of_shares(before, after),
    )


def differences(old: Population, new: Population) -> Differences:
    numbers = [
        Difference(name=name, is_share=False, fitted_on=then.mean, here=now.mean, standardised=_standardised(then, now))
        for name, then in old.numbers.items()
        if (now := new.numbers.get(name))
    ]
    shares = [
        Difference(name=name, is_share=True, fitted_on=share, here=here, standardised=_of_shares(share, here))
        for name, share in old.shares.items()
        if (here := new.shares.get(name)) is not None
    ]
    codes = [_code_difference(code, old, new) for code in sorted({*old.codes, *new.codes})]
    codes.sort(key=lambda code: -abs(code.standardised))
    return Differences(
        fitted_from=old.first_date, fitted_until=old.last_date, overall=numbers + shares, codes=codes[:_CODES_SHOWN]
    )
