"""Rows to score from pandas frames, read by the code that reads a source's files."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from typing import get_args

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from stablerisk.ray_training.data import frame_numbers
from stablerisk.ray_training.data.care import care_numbers
from stablerisk.ray_training.data.histories import Histories, Rows
from stablerisk.ray_training.data.numbers import Askers, Found, Numbers
from stablerisk.ray_training.data.series import declared, own_series_numbers, series_numbers
from stablerisk.ray_training.data.vocabulary import Vocabulary
from stablerisk.shared.ages import age_on
from stablerisk.shared.codes.number_names import CARE, origin, subject_of
from stablerisk.shared.codes.source_codes import LOCAL, STANDARD_SYSTEMS, SourceCode, bare
from stablerisk.shared.days import FIRST_YEAR, LAST_YEAR, day_number
from stablerisk.shared.errors import InputError, suggestion
from stablerisk.shared.ragged import day_keys
from stablerisk.shared.sources.cells import Cells, Conventions
from stablerisk.shared.sources.code_cells import CodeReader, Result, read_result, with_levels
from stablerisk.shared.sources.distinct import Distinct
from stablerisk.shared.sources.own_files import require_all_read
from stablerisk.shared.sources.own_numbers import read_numbers
from stablerisk.shared.sources.records import COMPARATOR
from stablerisk.shared.sources.spellings import read_day
from stablerisk.shared.study.settings import Features, Kind

_KINDS = (*get_args(Kind), "encounter", "demographic", "adjustment")
_OF_RESULTS = ["value", "unit", "low", "high"]


def prediction_day(as_of: object) -> date:
    """
    >>> prediction_day(20170930), prediction_day("2017-09-30 23:00")
    (datetime.date(2017, 9, 30), datetime.date(2017, 9, 30))
    """
    day = read_day(str(as_of).strip())
    if day.date is None or day.order == "either" or not FIRST_YEAR <= day.date.year <= LAST_YEAR:
        raise InputError("as_of must be a date, or text such as 2015-10-01.")
    return day.date


def _as_arrow(column: pd.Series) -> pa.Array:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        # Values of several types, such as ids that are numbers in one file and text in another.
        return pa.array(column.map(str, na_action="ignore"), from_pandas=True)


def _cells(frame: pd.DataFrame, name: str, needed: list[str], optional: list[str]) -> Cells:
    if missing := [column for column in needed if column not in frame]:
        raise InputError(f"The {name} frame lacks the column {', '.join(missing)}.")
    columns = [*needed, *(column for column in optional if column in frame)]
    table = pa.table({column: _as_arrow(frame[column]) for column in columns})
    cells = Cells(table, tuple(columns), f"The {name} frame", Conventions())
    cells.identify("subject_id")
    return cells


def _people(subjects: pd.DataFrame, day: date, features: Features) -> pl.DataFrame:
    categories = [name for name in ("race", "marital_status") if name in features.demographics]
    dates = [f"{name}_known_on" for name in categories]
    cells = _cells(subjects, "subjects", ["subject_id", "sex", "birth_date", *categories], dates)
    if not cells.subject.is_unique().all():
        raise InputError("The subjects frame has more than one row for a subject.")
    sex = cells.sex("sex", (), ())
    if (cells.word("sex").where(bool) & sex.is_null().to_numpy()).any():
        raise InputError("The column sex must hold M, F or nothing.")
    people = pl.DataFrame({"subject_id": cells.subject, "sex": sex, "born": cells.date("birth_date")})
    for name in categories:
        is_later = (cells.date(f"{name}_known_on") > day).fill_null(False)
        people = people.with_columns(pl.when(~is_later).then(cells.lower(name).series(pl.String)).alias(name))
    require_all_read(cells)
    return people.with_columns(age=age_on(pl.col("born"), pl.lit(day))).drop("born")


def _subject_numbers(of_events: pl.Series, ids: pl.Series, frame: str) -> np.ndarray:
    """Each event's row in the subjects frame, or -1."""
    runs = of_events.rle().struct.unnest()
    named = runs["value"].unique()
    is_shared = named.is_in(ids.implode())

    def loosely(texts: pl.Series) -> pl.Series:
        return texts.str.to_lowercase().str.strip_chars_start("0")

    near_misses = loosely(named.filter(~is_shared)).is_in(loosely(ids.filter(~ids.is_in(named.implode()))).implode())
    if near_misses.any() or (len(named) and len(ids) and not is_shared.any()):
        raise InputError(f"The ids in the subjects frame do not match those in the {frame} frame. Spell them alike.")
    numbers = runs["value"].cast(pl.Enum(ids), strict=False).to_physical().cast(pl.Int32).fill_null(-1)
    return np.repeat(numbers.to_numpy(), runs["len"].to_numpy())


def _result(cells: Cells) -> Result:
    result = read_result(cells, *_OF_RESULTS)
    written = cells.word("comparator").map(lambda sign: sign if sign in COMPARATOR.categories else None)
    comparator = result.comparator.fill_null(written.series(COMPARATOR))
    return Result(result.value, comparator, result.unit, result.low, result.high, cells.lower("level"))


def _codes(cells: Cells, day: pl.Series, features: Features) -> list[Distinct[SourceCode | None]]:
    kinds = cells.lower("kind").map(lambda kind: kind or "")
    if cells.rows and (unknown := sorted(set(kinds.values) - set(_KINDS))):
        raise InputError(f"The column kind holds a value that is no kind of event. {suggestion(unknown[0], _KINDS)}")
    systems = cells.word("system").map(lambda system: system or LOCAL)
    columns = [each.codes for each in CodeReader(cells, kinds, systems, day).column("code")]
    if cells.has("value") or cells.has("level"):
        result = _result(cells)
        columns = [with_levels(codes, result) for codes in columns]
    return [codes.map(lambda code: code if code and features.takes(code.kind) else None) for codes in columns]


def _refuse_strange_systems(codes: list[SourceCode], vocabulary: Vocabulary) -> None:
    """A system that the model never saw is misnamed if it is all there is, or if its codes are known ones."""
    seen = [key.split("|") for key in vocabulary.lookup]
    systems = {*STANDARD_SYSTEMS, *(key[1] for key in seen)}
    known_codes = {bare(key[2]) for key in seen}
    strange = [code for code in codes if code.system not in systems]
    if strange and (len(strange) == len(codes) or np.mean([bare(code.code) in known_codes for code in strange]) > 0.5):
        raise InputError(
            "The column system names a code system that the model does not know. "
            f"Choose from: icd, {', '.join(sorted(systems))}."
        )


def _event_cells(events: pd.DataFrame, vocabulary: Vocabulary) -> Cells:
    """Without a column that the model reads, everyone would seem to have had no such care or result."""
    needed = ["subject_id", "date", "kind", "system", "code"]
    optional = ["known_on", "level"]
    if "lab" in (vocabulary.features.kinds or ()):
        needed += _OF_RESULTS
        optional += ["comparator"]
    measures = {subject_of(name) for name in vocabulary.numbers if origin(name) == CARE}
    needed += ["setting"] if measures - {"paid"} else []
    needed += ["amount"] if "paid" in measures else []
    if measures & {"stays", "hospital_days"}:
        needed += ["claim_start" if "claim_start" in events else "admitted"]
    return _cells(events, "events", needed, optional)


def _histories(
    columns: list[Distinct[SourceCode | None]],
    subjects: np.ndarray,
    days: np.ndarray,
    in_order: np.ndarray,
    vocabulary: Vocabulary,
) -> Histories:
    """Of the events at the places `in_order`, which follow subject and day."""
    codes = sorted({code for column in columns for code in column.values if code})
    _refuse_strange_systems(codes, vocabulary)
    numbers: dict[SourceCode | None, int] = {code: number for number, code in enumerate(codes)}
    found = [column.map(lambda code: numbers.get(code, -1)).array(np.int32)[in_order] for column in columns]
    by_event = np.array(found, np.int32).reshape(len(columns), len(in_order)).T
    rows = in_order[(by_event >= 0).nonzero()[0]]
    table = pd.DataFrame(codes, columns=SourceCode._fields, dtype=object)
    histories = Histories.from_entries(table, subjects[rows], days[rows], by_event[by_event >= 0])
    # A code counts once a visit.
    histories.visits.sum_duplicates()
    histories.visits.data[:] = 1
    return histories


def _read_events(
    events: pd.DataFrame, ids: pl.Series, askers: Askers, as_of: date, vocabulary: Vocabulary
) -> tuple[Histories, list[Found]]:
    cells = _event_cells(events, vocabulary)
    day = cells.date("date")
    is_known = ((day <= as_of) & (cells.date("known_on") <= as_of).fill_null(True)).fill_null(False).to_numpy()
    columns = _codes(cells, day, vocabulary.features)
    care = frame_numbers.care_columns(cells)
    require_all_read(cells)
    subjects = np.where(is_known, _subject_numbers(cells.subject, ids, "events"), -1)
    days = day.to_physical().fill_null(0).to_numpy()
    dated = care.with_columns(subject=subjects, day=days, known=days)
    in_order = np.flatnonzero(subjects >= 0)
    in_order = in_order[np.argsort(day_keys(subjects[in_order], days[in_order]), kind="stable")]
    found = list(care_numbers(dated[in_order], askers)) if vocabulary.features.reads_care else []
    if cells.has("value") and columns:
        found += series_numbers(frame_numbers.lab_results(cells, columns, dated), askers)
    return _histories(columns, subjects, days, in_order, vocabulary), found


def _read_tables(tables: Sequence[pd.DataFrame], ids: pl.Series, askers: Askers, values: list[str]) -> Iterator[Found]:
    frames = [table.rename(columns=lambda name: str(name).strip().lower()) for table in tables]
    if lacking := [name for name in values if sum(name in frame for frame in frames) != 1]:
        raise InputError(
            f"The model reads {', '.join(lacking)} from features.tables. Give each in one frame of `tables`, "
            "with the columns subject_id and date."
        )
    for frame in frames:
        if held := [name for name in values if name in frame]:
            cells = _cells(frame, "tables", ["subject_id", "date", *held], ["known_on"])
            lines = read_numbers(cells, "date", "known_on", held)
            require_all_read(cells)
            _subject_numbers(cells.subject, ids, "tables")
            yield from own_series_numbers(lines, ids, askers)


def rows_from_frames(
    events: pd.DataFrame, subjects: pd.DataFrame, day: date, vocabulary: Vocabulary, tables: Sequence[pd.DataFrame] = ()
) -> Rows:
    people = _people(subjects, day, vocabulary.features)
    ids = people["subject_id"]
    places = np.arange(len(ids))
    days = np.full(len(ids), day_number(day), np.int32)
    askers = Askers(places, days, days)
    histories, found = _read_events(events, ids, askers, day, vocabulary)
    found += _read_tables(tables, ids, askers, vocabulary.own_values)
    numbers = Numbers.stacked([declared(vocabulary.own_values), Numbers.of(len(ids), found)])
    table = people.to_pandas().assign(subject=places, numbers_row=places, day=days)
    return Rows(replace(histories, numbers=numbers), table)
