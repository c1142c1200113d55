"""What a block of a source's rows says, in the same shape for every format."""

from dataclasses import dataclass

import polars as pl

SETTING = pl.Enum(["inpatient", "emergency", "outpatient"])
# A reversal takes back an earlier claim with the same day, codes and amount.
STATUS = pl.Enum(["reversal", "denied"])
COMPARATOR = pl.Enum(["<", "<=", ">", ">="])

# One row for each dated row of the source. A column that a source cannot fill is left out of its blocks.
CLAIMS = pl.Schema(
    {
        "subject_id": pl.String(),
        # The day of care; for a stay, the claim's last day.
        "date": pl.Date(),
        # Keys into `codes`, never none: a row without a code has the key of a bare encounter.
        "codes": pl.List(pl.UInt64),
        # Parallel to `codes`: 1 for the primary diagnosis or procedure, and 0 where the source gives no order.
        "positions": pl.List(pl.Int8),
        "setting": SETTING,
        # The first day of an inpatient claim.
        "claim_start": pl.Date(),
        "paid_on": pl.Date(),
        "amount": pl.Float64(),
        # Given only where each of a claim's rows repeats the whole claim's amount.
        "claim_id": pl.String(),
        "status": STATUS,
        # A row that `is_visit` gives its setting, and a stay its dates, to the subject's rows with that `visit_id`.
        "visit_id": pl.String(),
        "is_visit": pl.Boolean(),
        # The last day of a visit.
        "visit_end": pl.Date(),
        # The row takes its visit's setting, but is not moved to the end of a stay.
        "keeps_date": pl.Boolean(),
        "value": pl.Float64(),
        "comparator": COMPARATOR,
        "unit": pl.String(),
        "low": pl.Float64(),
        "high": pl.Float64(),
    }
)
# The block's distinct source codes. `key` is a hash of the other columns, which hold '' for what a code lacks.
CODES = pl.Schema({"key": pl.UInt64} | dict.fromkeys(("kind", "system", "code", "unit", "level", "value"), pl.String))
PEOPLE = pl.Schema(
    {
        "subject_id": pl.String(),
        "sex": pl.String(),
        "birth_date": pl.Date(),
        "death_date": pl.Date(),
        "race": pl.String(),
        "marital_status": pl.String(),
        "recorded_on": pl.Date(),
        "attributes": pl.List(pl.Struct({"key": pl.String(), "value": pl.String})),
    }
)
# A row may give a start or an end alone, to be paired with the subject's next end.
ENROLMENT = pl.Schema({"subject_id": pl.String(), "start": pl.Date(), "end": pl.Date()})
REJECTS = pl.Schema({"file": pl.String(), "reason": pl.String(), "row": pl.String()})


@dataclass(frozen=True)
class Records:
    """Each row of the block is in `rejects`, or else in at least one of the other frames."""

    claims: pl.DataFrame
    codes: pl.DataFrame
    people: pl.DataFrame
    enrolment: pl.DataFrame
    rejects: pl.DataFrame
