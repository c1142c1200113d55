"""One pass over a sheet: Spark parses and checks its cells, and blocks of rows become parts of every table."""

from functools import partial

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema, from_arrow_type

from stablerisk.spark_jobs.blocks import records
from stablerisk.spark_jobs.blocks.parts import PARTITION, PARTS
from stablerisk.spark_jobs.sheet import Parsed, Sheet

_Field = tuple[Column | str | None, pa.DataType]


def _fields(sheet: Sheet, parsed: Parsed) -> dict[str, _Field]:
    events, people = records.SCHEMAS["events"], records.SCHEMAS["people"]
    fields: dict[str, _Field] = {"subject_id": (sheet.subject, pa.string()), "date": (parsed.date, pa.date32())}
    fields |= {name: (parsed.lab.get(name), events.field(name).type) for name in ("unit", "low", "high")}
    fields |= {name: (column, people.field(name).type) for name, column in parsed.person.items()}
    for slot, code in enumerate(parsed.codes):
        fields |= {f"{name}{slot}": (getattr(code, name), pa.string()) for name in ("kind", "system", "text")}
        fields[f"value{slot}"] = (code.value, pa.float64())
    for slot, (start, end) in enumerate(parsed.periods):
        fields |= {f"start{slot}": (start, pa.date32()), f"end{slot}": (end, pa.date32())}
    return fields


def parts_of(sheet: Sheet, parsed: Parsed, file_names: dict[str, str]) -> DataFrame:
    sent: dict[int, str] = {}
    columns, constants, copies = [], {}, {}
    for name, (value, kind) in _fields(sheet, parsed).items():
        if not isinstance(value, Column):
            constants[name] = pa.scalar(value, kind)
        elif sent.setdefault(id(value), name) == name:
            columns.append(value.cast(from_arrow_type(kind)).alias(name))
        else:
            copies[name] = sent[id(value)]
    shape = records.Shape(
        file_names=file_names,
        icd10_from=sheet.source.icd10_from,
        is_dated=parsed.date is not None,
        code_slots=len(parsed.codes),
        periods=len(parsed.periods),
        person=tuple(parsed.person),
        constants=constants,
        copies=copies,
    )
    row = F.when(F.col("reason").isNotNull(), sheet.as_text()).alias("row")
    judged = sheet.frame.withColumn("reason", sheet.reason())
    rows = judged.select(PARTITION, "reason", row, sheet.date_order().alias("order"), *columns)
    return rows.mapInArrow(partial(records.parts_of, shape), from_arrow_schema(PARTS))
