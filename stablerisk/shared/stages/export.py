"""The export stage: events, splits, labels and predictions as MEDS."""

from stablerisk.shared.stages.base import Request, Result
from stablerisk.shared.stages.ingest import Data


class ExportResult(Result):
    ids_hashed: bool


class ExportRequest(Request[ExportResult]):
    stage = "export"
    engine = "spark"
    result_type = ExportResult

    data: Data
    cohort: str
    predictions: str
    threshold: float
    splits: tuple[str, ...]
    dataset_name: str
