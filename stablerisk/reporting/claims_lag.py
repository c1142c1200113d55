"""Which claims lag a command used, and why."""

from dataclasses import dataclass
from datetime import date

from stablerisk.pipeline.stages import Pipeline


@dataclass(frozen=True)
class Lag:
    days: int
    why: str
    complete_until: date


def lag_used(pipeline: Pipeline, as_of: date | None = None) -> Lag:
    shown_by = pipeline.ingest.result.lag_shown_by
    if pipeline.study.retrain.claims_lag_days is not None:
        why = "set by retrain.claims_lag_days"
    elif shown_by:
        why = f"estimated from {shown_by}"
    else:
        why = "the data shows no late claims"
    return Lag(pipeline.span.lag_days, why, pipeline.span.complete_until(as_of))
