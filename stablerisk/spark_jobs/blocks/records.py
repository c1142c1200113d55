"""From a sheet's parsed rows to parts of the workspace's tables. Each row goes to `rejects` or to the others."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablerisk.spark_jobs.blocks import codes
from stablerisk.spark_jobs.blocks.parts import PARTITION, Batches, as_part

_TEXT, _DAY, _NUMBER = pa.string(), pa.date32(), pa.float64()
SCHEMAS = {
    "rejects": pa.schema({"file": _TEXT, "reason": _TEXT, "row": _TEXT}),
    "events": pa.schema(
        {"subject_id": _TEXT, "date": _DAY, "kind": _TEXT, "system": _TEXT, "code": _TEXT}
        | {"value": _NUMBER, "unit": _TEXT, "low": _NUMBER, "high": _NUMBER}
    ),
    "people": pa.schema(
        {"subject_id": _TEXT, "sex": _TEXT, "birth_date": _DAY, "death_date": _DAY, "race": _TEXT}
        | {"marital_status": _TEXT, "recorded_on": _DAY, "attributes": pa.map_(_TEXT, _TEXT)}
    ),
    "enrolment": pa.schema({"subject_id": _TEXT, "start": _DAY, "end": _DAY}),
}
# Not a stored table: a block's rows, counted by reason for rejection, by what their dates show, and by month.
TALLY = "tally"
_BLOCK_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Shape:
    """What a sheet's parsed rows hold, besides `subject_id`, `reason`, `row` and `order`."""

    file_names: dict[str, str]
    icd10_from: date
    is_dated: bool
    # Each has the columns kind, system, text and value, followed by its number.
    code_slots: int
    # Each has the columns start and end, followed by its number.
    periods: int
    person: tuple[str, ...]
    # Columns that Spark need not send: the same on every row, or the same as another.
    constants: dict[str, pa.Scalar]
    copies: dict[str, str]


def _blocks(batches: Batches) -> Iterator[pa.Table]:
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        size += batch.nbytes
        if size >= _BLOCK_BYTES:
            yield pa.Table.from_batches(held)
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held)


def _repeated(value: pa.Scalar, times: int) -> pa.Array:
    if value.type == _TEXT and value.is_valid:
        return pa.DictionaryArray.from_arrays(np.zeros(times, np.int32), [value.as_py()])
    return pa.repeat(value, times)


def _whole(rows: pa.Table, shape: Shape) -> pa.Table:
    columns = dict(zip(rows.column_names, rows.columns, strict=True))
    columns |= {name: columns[other] for name, other in shape.copies.items()}
    repeated = {value: _repeated(value, len(rows)) for value in set(shape.constants.values())}
    return pa.table(columns | {name: repeated[value] for name, value in shape.constants.items()})


def _tally(rows: pa.Table, shape: Shape) -> pa.Table:
    day = pc.if_else(rows["reason"].is_null(), rows["date"], None)
    # A birth or the end of an enrolment is no sign of when the source has claims.
    if shape.code_slots:
        day = pc.if_else(pc.is_in(rows["kind0"], pa.array(["demographic"])), None, day)
    facts = rows.select(["reason", "order"]).append_column("month", pc.floor_temporal(day, unit="month"))
    return facts.group_by(facts.column_names).aggregate([([], "count_all")])


def _people(rows: pa.Table, shape: Shape) -> pa.Table:
    said = rows.select(["subject_id", *shape.person])
    if shape.is_dated:
        # Claims repeat a subject's sex and birth year on every line.
        says_any = pc.coalesce(*(pc.field(name).cast(_TEXT) for name in shape.person)).is_valid()
        firsts = rows.filter(says_any).group_by(said.column_names).aggregate([("date", "min")])
        said = firsts.rename_columns({"date_min": "recorded_on"})
    schema = SCHEMAS["people"]
    return pa.concat_tables([schema.empty_table(), said], promote_options="default").cast(schema)


def _enrolment(rows: pa.Table, shape: Shape) -> pa.Table:
    names = SCHEMAS["enrolment"].names
    each = (rows.select(["subject_id", f"start{n}", f"end{n}"]).rename_columns(names) for n in range(shape.periods))
    return pa.concat_tables(each).filter(pc.field("start").is_valid() | pc.field("end").is_valid())


def _tables(rows: pa.Table, file_name: str, shape: Shape) -> Iterator[tuple[str, pa.Table]]:
    yield TALLY, _tally(rows, shape)
    if rows["reason"].null_count < len(rows):
        rejected = rows.select(["reason", "row"]).filter(rows["reason"].is_valid())
        yield "rejects", rejected.add_column(0, "file", pa.repeat(file_name, len(rejected)))
        rows = rows.filter(rows["reason"].is_null())
    if not len(rows):
        return
    if shape.is_dated:
        yield "events", codes.events(rows, shape.code_slots, shape.icd10_from)
    if shape.person:
        yield "people", _people(rows, shape)
    if shape.periods:
        yield "enrolment", _enrolment(rows, shape)


def parts_of(shape: Shape, batches: Batches) -> Batches:
    for block in _blocks(batches):
        file_ids = block[PARTITION].unique().to_pylist()
        for file_id in file_ids:
            rows = block.filter(pc.equal(block[PARTITION], file_id)) if len(file_ids) > 1 else block
            for table, found in _tables(_whole(rows.combine_chunks(), shape), shape.file_names[file_id], shape):
                if len(found):
                    yield as_part(table, file_id, found)
