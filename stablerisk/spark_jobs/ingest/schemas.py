"""The columns of the tables that ingest writes."""

import pyarrow as pa

_TEXT = pa.string()
_DAY = pa.date32()
_NUMBER = pa.float64()
_ATTRIBUTES = pa.map_(_TEXT, _TEXT)

EVENTS = pa.schema(
    {
        "subject_id": _TEXT,
        "date": _DAY,
        "kind": _TEXT,
        "system": _TEXT,
        "code": _TEXT,
        "value": _NUMBER,
        "comparator": _TEXT,
        "unit": _TEXT,
        "low": _NUMBER,
        "high": _NUMBER,
        "level": _TEXT,
        "setting": _TEXT,
        "position": pa.int32(),
        "admitted": _DAY,
        "known_on": _DAY,
        "amount": _NUMBER,
        # With these two, the claims can be had back from their events when a later file changes them.
        "claim_start": _DAY,
        "first_of_claim": pa.bool_(),
        "code_id": pa.int32(),
        "file_id": _TEXT,
    }
)
_SUBJECTS = pa.schema(
    {
        "subject_id": _TEXT,
        "sex": _TEXT,
        "birth_date": _DAY,
        "death_date": _DAY,
        "race": _TEXT,
        "race_known_on": _DAY,
        "marital_status": _TEXT,
        "marital_status_known_on": _DAY,
        "attributes": _ATTRIBUTES,
        "first_event": _DAY,
        "last_event": _DAY,
        "events": pa.int64(),
    }
)
_PEOPLE = pa.schema(
    {
        "subject_id": _TEXT,
        "sex": _TEXT,
        "birth_date": _DAY,
        "death_date": _DAY,
        "race": _TEXT,
        "marital_status": _TEXT,
        "recorded_on": _DAY,
        "attributes": _ATTRIBUTES,
        "file_id": _TEXT,
    }
)
_GAPS = pa.list_(pa.struct({"start": _DAY, "end": _DAY}))

# The tables that are stored by bucket.
SCHEMAS = {
    "events": EVENTS,
    "netted": EVENTS.append(pa.field("status", _TEXT)),
    "subjects": _SUBJECTS,
    "follow_up": pa.schema({"subject_id": _TEXT, "start": _DAY, "end": _DAY, "gaps": _GAPS}),
    "people": _PEOPLE,
    "enrolment": pa.schema({"subject_id": _TEXT, "start": _DAY, "end": _DAY, "file_id": _TEXT}),
    "rejects": pa.schema({"file": _TEXT, "reason": _TEXT, "row": _TEXT, "file_id": _TEXT}),
}
