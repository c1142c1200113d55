"""Any files, by the column map in the study."""

from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl

from stablerisk.shared.codes.source_codes import ANY_ICD, stored_system
from stablerisk.shared.days import FIRST_YEAR
from stablerisk.shared.errors import InputError
from stablerisk.shared.sources import care_settings
from stablerisk.shared.sources.care_settings import INPATIENT, SETTING_WORDS
from stablerisk.shared.sources.cells import Cells, evaluate
from stablerisk.shared.sources.code_cells import CodeReader, Codes, read_result, split_pressures
from stablerisk.shared.sources.distinct import Distinct, first_filled
from stablerisk.shared.sources.layouts import table_maps
from stablerisk.shared.sources.parsed import Claims, Parsed, Person
from stablerisk.shared.sources.records import SETTING
from stablerisk.shared.study.source import Columns, EventsTable, FollowUpTable, Source, SubjectsTable, listed
from stablerisk.spark_jobs.ingest.readers.base import (
    Origin,
    covered_months,
    is_true,
    positions_in,
    status_of,
    stay_start,
    where,
)

_YES = ("1", "true", "t", "yes", "y", "x")
_NO = ("0", "false", "f", "no", "n")


def parse(cells: Cells, origin: Origin) -> Parsed:
    table = table_maps(origin.source)[origin.file.layout]
    cells.identify(table.subject)
    if isinstance(table, FollowUpTable):
        return Parsed(periods=_periods(cells, table))
    if isinstance(table, SubjectsTable):
        return Parsed(person=_person(cells, table))
    assert isinstance(table, EventsTable)
    return Parsed([_claims(cells, table, origin.source)])


def _periods(cells: Cells, table: FollowUpTable) -> list[tuple[pl.Series, pl.Series]]:
    if table.end and table.start:
        # Someone who is still enrolled has no end yet.
        end = cells.date(table.end, open_ended=True).fill_null(date.max)
        return [cells.period(cells.required_date(table.start), end)]
    if table.end:
        # Follow-up without a start holds every record before its end.
        start = cells.nulls(pl.Date).fill_null(date(FIRST_YEAR, 1, 1))
        return [(start, cells.required_date(table.end, open_ended=True))]
    year = cells.year(table.year)
    cells.reject(year.is_null(), f"{(table.year or '').upper()} is empty")
    covered = [cells.lower(month).where(lambda flag: flag and flag not in _NO) for month in table.months]
    for month, column in enumerate(table.managed_care):
        # In Medicare's HMO indicator, 4 marks a member whose claims are still paid one by one.
        covered[month] = covered[month] & cells.lower(column).where(lambda flag: flag in (None, "4", *_NO))
    return covered_months(year, covered)


def _person(cells: Cells, table: SubjectsTable) -> Person:
    born = cells.date(table.birth_date).fill_null(cells.year(table.birth_year))
    if table.age:
        age = cells.number(table.age, strict=True)
        cells.reject(~age.is_between(-1000, 1000), f"{table.age.upper()} is not an age")
        months = (-12 * age.clip(-1000, 1000)).round(mode="half_away_from_zero").cast(pl.Int32)
        born = born.fill_null(
            evaluate(pl.lit(cells.conventions.day_zero).dt.offset_by(pl.lit(months).cast(pl.String) + "mo"))
        )
    died = cells.date(table.death)
    for column, value in table.death_if.items():
        died = where(_is_marked(cells, {column: value}), died)
    sex = cells.sex(table.sex, table.male, table.female)
    # A coded sex column that the map does not explain would leave every subject's sex unknown without a word.
    is_coded = cells.word(table.sex).where(lambda cell: cell in ("0", "1", "2"))
    unexplained = is_coded & is_true(sex.is_null())
    cells.reject(unexplained, f"{(table.sex or '').upper()} has a value that neither `male` nor `female` lists")
    attributes = [pl.struct(key=pl.lit(name), value=cells.word(name).series(pl.String)) for name in table.attributes]
    return Person(
        sex=sex,
        birth_date=born,
        death_date=died,
        race=cells.word(table.race).series(pl.String),
        marital_status=cells.word(table.marital_status).series(pl.String),
        attributes=evaluate(pl.concat_list(attributes)) if attributes else None,
    )


def _is_marked(cells: Cells, marks: dict[str, Columns]) -> np.ndarray:
    marked = np.zeros(cells.rows, bool)
    for column, values in marks.items():
        wanted = {value.lower() for value in listed(values)}
        marked |= cells.lower(column).where(bool if "*" in wanted else wanted.__contains__)
    return marked


def _setting(cells: Cells, table: EventsTable) -> pl.Series:
    names = SETTING_WORDS | {cell.lower(): setting for cell, setting in table.settings.items()}
    words = cells.lower(table.setting)
    if not table.default_setting:
        unknown = words.where(lambda word: word and word not in names)
        cells.reject(unknown, f"{(table.setting or '').upper()} has a value that `settings` does not list")
    by_bill = cells.word(table.bill_type).map(care_settings.by_bill_type)
    found = first_filled(
        words.map(lambda word: names.get(word or "")),
        # An emergency room's line on the bill for a stay is part of the stay.
        by_bill.map(lambda setting: setting if setting == INPATIENT else None),
        cells.word(table.revenue_code).map(care_settings.by_revenue_code),
        by_bill,
        cells.word(table.place_of_service).map(care_settings.by_place_of_service),
    )
    return found.map(lambda setting: setting or table.default_setting).series(SETTING)


def _is_reversal(cells: Cells, table: EventsTable, source: Source) -> np.ndarray:
    """Only one of a file's entries counts its amounts, but a negative one takes the row back in all of them."""
    if table.reversal_if:
        return _is_marked(cells, table.reversal_if)
    amounts = (entry.amount for entry in (table, *source.events) if entry.amount and entry.name == table.name)
    return is_true(cells.number(next(amounts, None)) < 0)


def _claims(cells: Cells, table: EventsTable, source: Source) -> Claims:
    dates = listed(table.date)
    is_linked = table.visit and not table.lists_encounters
    day = cells.date(*dates) if is_linked else cells.required_date(*dates)
    visit = cells.id(table.visit)
    cells.reject(day.is_null() & visit.is_null(), "the row has neither a date nor a visit")
    admitted = cells.date(*listed(table.admitted))
    # With no other word on it, a row that has an admission date is of a stay.
    setting = _setting(cells, table) if table.has_setting else where(admitted.is_not_null(), pl.lit(INPATIENT, SETTING))
    amount = cells.number(table.amount, strict=True)
    is_reversal = _is_reversal(cells, table, source)
    claims = Claims(
        day,
        _codes(cells, table, day),
        setting=setting,
        claim_start=stay_start(cells, setting, admitted, day),
        paid_on=cells.date(table.known_on),
        amount=evaluate(pl.when(pl.Series(is_reversal)).then(-amount.abs()).otherwise(amount)),
        claim_id=cells.id(table.claim),
        status=status_of(is_reversal, _is_marked(cells, table.denied_if)),
        visit_id=visit,
    )
    if is_linked:
        # Only a stay's diagnoses are unknown until it ends.
        return claims if table.kind == "diagnosis" else replace(claims, keeps_date=day.is_not_null())
    return replace(claims, is_visit=visit.is_not_null(), visit_end=day) if table.visit else claims


def _codes(cells: Cells, table: EventsTable, day: pl.Series) -> list[Codes]:
    if stored_system(table.kind, table.system) == ANY_ICD and not (table.date or table.system_column):
        raise InputError(f"{cells.name} has no date to tell the ICD version by. Set `system` to icd9 or icd10.")
    columns = table.code_columns
    system_columns = listed(table.system_column) or (None,)
    readers = [
        CodeReader(cells, table.kind, cells.word(column).map(lambda system: system or table.system), day)
        for column in system_columns
    ]
    given = positions_in(cells, table.position)
    found = []
    for place, column in enumerate(columns):
        position = given if table.position else (place + 1) * isinstance(table.code, tuple)
        found += readers[place % len(readers)].column(column, position)
    if table.value or table.unit:
        result = read_result(cells, table.value, table.unit, table.low, table.high)
        found = split_pressures(cells, table.value, found, result)
    for column in table.flags:
        flags = cells.lower(column)
        cells.reject(
            flags.where(lambda flag: flag not in (None, *_YES, *_NO)), f"{column.upper()} is neither yes nor no"
        )
        found += CodeReader(cells, table.kind, table.system, day).read(_named(column, flags.where(_YES.__contains__)))
    for column in table.values:
        names = CodeReader(cells, "lab", table.system, day).read(_named(column, cells.word(column).where(bool)))
        found += split_pressures(cells, column, names, read_result(cells, column, table.unit, table.low, table.high))
    return found


def _named(column: str, rows: np.ndarray) -> Distinct[str | None]:
    return Distinct.of(pl.Series(rows)).map(lambda has_it: column if has_it else None)
