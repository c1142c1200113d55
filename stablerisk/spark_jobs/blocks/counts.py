"""A block of events counted by subject and by native code. Spark adds up the blocks."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stablerisk.shared.codes.source_codes import NATIVE, natives_of

SPANS = pa.schema(
    {"subject_id": pa.string(), "first_event": pa.date32(), "last_event": pa.date32(), "events": pa.int64()}
)
CODE_COUNTS = pa.schema({**dict.fromkeys(NATIVE, pa.string()), "events": pa.int64()})


def spans(events: pa.Table) -> pa.Table:
    clinical_date = pc.if_else(pc.is_in(events["kind"], pa.array(["demographic"])), None, events["date"])
    by_subject = pa.table({"subject_id": events["subject_id"], "date": clinical_date}).group_by("subject_id")
    found = by_subject.aggregate([("date", "min"), ("date", "max"), ([], "count_all")])
    return found.rename_columns(SPANS.names).cast(SPANS)


def code_counts(events: pa.Table) -> pa.Table:
    natives, which = natives_of(events.to_pandas())
    return pa.Table.from_pandas(natives.assign(events=np.bincount(which)), CODE_COUNTS)
