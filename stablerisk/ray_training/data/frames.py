"""Rows to score from pandas frames, as the Spark half would have made them."""

from datetime import date

import numpy as np
import pandas as pd

from stablerisk.ray_training.data.histories import Histories, Rows
from stablerisk.shared.codes.source_codes import (
    EVENT_COLUMNS,
    STANDARD_SYSTEMS,
    bare,
    distinct_rows,
    natives_of,
    stored_system,
)
from stablerisk.shared.days import day_number
from stablerisk.shared.errors import InputError
from stablerisk.shared.study.settings import Features

_SEXES = {"m": "M", "male": "M", "f": "F", "female": "F"}


def _require(frame: pd.DataFrame, name: str, columns: list[str]) -> None:
    if missing := [column for column in columns if column not in frame]:
        raise InputError(f"The {name} frame lacks the column {', '.join(missing)}.")


def _ids(frame: pd.DataFrame) -> pd.Series:
    return frame.subject_id.astype(str).str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)


def _dates(column: pd.Series) -> pd.Series:
    try:
        return pd.to_datetime(column, format="ISO8601").dt.tz_localize(None).dt.normalize()
    except ValueError:
        raise InputError(f"The column {column.name} must hold dates, or text such as 2015-10-01.") from None


def _as_stored(events: pd.DataFrame) -> pd.DataFrame:
    pairs, which = distinct_rows(events[["kind", "system"]])
    systems = np.array([stored_system(kind, str(system)) for kind, system in pairs.to_numpy()], object)
    events, code = events.assign(system=systems[which]), events.code.astype(str).str.strip()
    return events.assign(code=code.mask(events.system.isin(STANDARD_SYSTEMS), code.map(bare)))


def _sexes(column: pd.Series) -> pd.Series:
    known = column.dropna().astype(str).str.strip().str.lower()
    if not known.isin([*_SEXES, ""]).all():
        raise InputError("The column sex must hold M, F or nothing.")
    return known.map(_SEXES).reindex(column.index)


def rows_from_frames(events: pd.DataFrame, subjects: pd.DataFrame, day: date, features: Features) -> Rows:
    categories = [name for name in ("race", "marital_status") if name in features.demographics]
    of_events = EVENT_COLUMNS if "lab" in features.kinds else ["kind", "system", "code"]
    _require(events, "events", ["subject_id", "date", *of_events])
    _require(subjects, "subjects", ["subject_id", "sex", "birth_date", *categories])
    ids = pd.Index(_ids(subjects))
    if not ids.is_unique:
        raise InputError("The subjects frame has more than one row for a subject.")
    if len(events) and pd.api.types.is_numeric_dtype(events.code):
        raise InputError("The column code holds numbers, which lose their leading zeros. Read it as text.")
    events = events.reindex(columns=["subject_id", "date", *EVENT_COLUMNS]).reset_index(drop=True)
    events = events.assign(subject=ids.get_indexer(_ids(events)), date=_dates(events.date))
    events["kind"] = events.kind.astype(str).str.lower()
    events = events[events.kind.isin(features.kinds) & (events.subject >= 0)].dropna(subset=["code", "date"])
    codes, which = natives_of(_as_stored(events))
    entries = pd.DataFrame({"subject": events.subject, "day": (events.date - pd.Timestamp(0)).dt.days, "id": which})
    entries = entries.drop_duplicates().sort_values(["subject", "day"])
    histories = Histories.from_entries(codes, *(entries[name].to_numpy(np.int32) for name in ("subject", "day", "id")))

    people = subjects.reindex(columns=["sex", "birth_date", "race", "marital_status"]).reset_index(drop=True)
    born = _dates(people.birth_date)
    for name in categories:
        people[name] = people[name].map(lambda value: str(value).lower(), na_action="ignore")
        if f"{name}_known_on" in subjects:
            people[name] = people[name].mask((_dates(subjects[f"{name}_known_on"]) > pd.Timestamp(day)).to_numpy())
    table = people.assign(
        subject_id=ids,
        sex=_sexes(people.sex),
        subject=np.arange(len(ids)),
        day=np.int32(day_number(day)),
        age=day.year - born.dt.year - (born.dt.month * 100 + born.dt.day > day.month * 100 + day.day),
        importance=1.0,
        **dict.fromkeys(("label", "fit_weight", "fit_days", "fit_event"), np.nan),
    )
    return Rows(histories, table)
