"""The steps that work on blocks of rows, against plain Python. They need no engine."""

from collections import Counter, defaultdict
from datetime import date, timedelta
from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stablerisk.shared.codes.source_codes import EVENT_COLUMNS, NATIVE, distinct_rows, natives_of
from stablerisk.shared.days import day_number
from stablerisk.spark_jobs.blocks import codes, counts, parts, records, sequences

SWITCH = date(2015, 10, 1)
DAYS = st.integers(-2, 2).map(lambda days: SWITCH + timedelta(days)) | st.just(date(1950, 1, 1))
SUBJECTS = st.sampled_from(["1", "2", "é"])
# A cell, and its system and code before the switch to ICD-10 and after it.
CELLS = {
    "428.0": [("icd9cm", "4280")] * 2,
    " i50.9\0": [("icd10cm", "I509")] * 2,
    "V76.2": [("icd9cm", "V762"), ("icd10cm", "V762")],
    **dict.fromkeys((None, "", "NA", "-")),
}
CELL = st.sampled_from(list(CELLS))
SHAPE = records.Shape(
    file_names={"a": "a.csv", "b": "b.csv"},
    icd10_from=SWITCH,
    is_dated=True,
    code_slots=2,
    periods=0,
    person=("sex",),
    constants={"kind0": pa.scalar("diagnosis"), "system0": pa.scalar("icd"), "system1": pa.scalar("icd")}
    | {"kind1": pa.scalar("diagnosis"), "unit": pa.scalar(None, pa.string())}
    | dict.fromkeys(("low", "high", "value0", "value1"), pa.scalar(None, pa.float64())),
    copies={},
)
ROWS = pa.schema(
    dict.fromkeys(("file_id", "reason", "subject_id", "text0", "text1", "sex"), pa.string()) | {"date": pa.date32()}
)


def rows_of(found, table):
    """Sorted tuples, each with its file first."""
    chosen = [part for batch in found for part in batch.to_pylist() if part["table"] == table]
    read = [(part["file_id"], pq.read_table(pa.py_buffer(part["content"])).to_pylist()) for part in chosen]
    return sorted(((file, *row.values()) for file, rows in read for row in rows), key=repr)


@given(
    st.lists(
        st.tuples(
            *(st.sampled_from("ab"), st.sampled_from([None, None, "bad"]), SUBJECTS),
            *(CELL, CELL, st.sampled_from([None, "M"]), DAYS),
        ),
        min_size=1,
    ),
    st.sampled_from([1, 2**26]),
)
def test_every_row_is_counted_and_is_a_reject_or_its_events(rows, block_bytes):
    table = pa.table(list(zip(*rows, strict=True)), schema=ROWS)
    table = table.append_column("row", table["subject_id"]).append_column("order", pa.nulls(len(rows), pa.int32()))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "_BLOCK_BYTES", block_bytes)
        found = list(records.parts_of(SHAPE, iter(table.to_batches(3))))
    events, rejects, sexed = [], [], {}
    for file, reason, subject, *cells, sex, day in rows:
        if reason:
            rejects.append((file, f"{file}.csv", reason, subject))
            continue
        stored = [("diagnosis", *CELLS[cell][day >= SWITCH]) for cell in cells if CELLS[cell]]
        events += [(file, subject, day, *code, *[None] * 4) for code in stored or [("encounter", None, None)]]
        if sex:
            sexed[subject] = min(day, sexed.get(subject, day))
    assert rows_of(found, "events") == sorted(events, key=repr)
    assert rows_of(found, "rejects") == sorted(rejects, key=repr)
    assert sum(row[-1] for row in rows_of(found, records.TALLY)) == len(rows)
    people = rows_of(found, "people")
    assert {who: min(row[-2] for row in people if row[1] == who) for who in {row[1] for row in people}} == sexed


@pytest.mark.parametrize(
    ("system", "text", "stored"),
    [
        ("procedure", "81.54", ("icd9proc", "8154")),
        ("procedure", "99213", ("cpt", "99213")),
        ("procedure", "0src0j9", ("icd10pcs", "0SRC0J9")),
        ("loinc", "1742-6", ("loinc", "1742-6")),
        ("local", "Heart failure.", ("local", "Heart failure.")),
    ],
)
def test_only_standard_codes_are_rewritten(system, text, stored):
    assert codes.stored_code("other", system, text, False) == ("other", *stored)


def test_a_lab_is_its_level_or_else_its_unit_and_three_figures():
    labs = [(5, 5, 9), (4, 5, None), (10, None, 9), (1.125, None, None), (1.1251, None, None), (-0.0, None, None)]
    events = pd.DataFrame([*labs, (None, 5, 9)], columns=["value", "low", "high"], dtype=float)
    natives, which = natives_of(events.assign(kind="lab", system=None, code="x", unit="U"))
    assert natives.iloc[which, 1:].to_numpy().tolist() == [
        *(["", "x", "", level, ""] for level in ("normal", "low", "high")),
        *(["", "x", "U", "", value] for value in ("1.13e+00", "1.13e+00", "0.00e+00")),
        ["", "x", "", "", ""],
    ]
    assert len(natives) == 6


def test_rows_stay_distinct_when_their_combinations_outnumber_a_long():
    frame = pd.DataFrame({column: range(255) for column in range(9)})
    frame = pd.concat([frame, frame.replace({0: {0: 1}})])
    distinct, which = distinct_rows(frame)
    assert len(distinct) == 256 and (distinct.to_numpy()[which] == frame.to_numpy()).all()


EVENT = st.tuples(SUBJECTS, st.none() | DAYS, st.sampled_from(["diagnosis", "demographic"]), st.sampled_from("xyz"))


def mapped(function, columns, files):
    def stored(events):
        rows = [dict(zip(("subject_id", "date", "kind", "code"), event, strict=True)) for event in events]
        return parts.as_part("events", "", pa.Table.from_pylist(rows, records.SCHEMAS["events"]))

    return list(parts.map_blocks(function, columns, map(stored, files)))


@given(st.lists(st.lists(EVENT, min_size=1), min_size=1, max_size=3))
def test_sequences_hold_each_known_code_once_a_visit_in_order(files):
    known = pd.MultiIndex.from_tuples([("diagnosis", "", code, "", "", "") for code in "yx"], names=NATIVE)
    entries = mapped(partial(sequences.entries, known), ["subject_id", "date", *EVENT_COLUMNS], files)
    visits = defaultdict(set)
    for subject, day, kind, code in (event for file in files for event in file):
        if day and kind == "diagnosis" and code != "z":
            visits[subject].add((day_number(day), "yx".index(code)))
    expected = [
        (None, subject, *map(list, zip(*sorted(pairs), strict=True)), sorted({day for day, _ in pairs}))
        for subject, pairs in visits.items()
    ]
    assert rows_of(list(sequences.parts_of(iter(entries))), "sequences") == sorted(expected, key=repr)


@given(st.lists(EVENT, min_size=1))
def test_events_are_counted_by_subject_and_by_code(events):
    (spans,) = mapped(counts.spans, ["subject_id", "date", "kind"], [events])
    assert len(spans) == len({event[0] for event in events})
    for subject, first, last, count in (row.values() for row in spans.to_pylist()):
        theirs = [event for event in events if event[0] == subject]
        days = [day for _, day, kind, _ in theirs if day and kind == "diagnosis"]
        assert (first, last, count) == (min(days, default=None), max(days, default=None), len(theirs))
    (found,) = mapped(counts.code_counts, EVENT_COLUMNS, [events])
    assert {(row["kind"], row["code"]): row["events"] for row in found.to_pylist()} == Counter(e[2:] for e in events)
