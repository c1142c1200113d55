"""A work list: the people at highest risk, each with the main reasons, as a file for a spreadsheet."""

import math
from dataclasses import dataclass

import polars as pl
from upath import UPath

from stablerisk.pipeline.stages import Output, Pipeline
from stablerisk.shared.errors import InputError
from stablerisk.shared.stages.scoring import REASONS, ReasonsRequest, ScoreRequest, ScoreResult
from stablerisk.shared.storage import tables
from stablerisk.shared.storage.files import locate, write_bytes
from stablerisk.shared.storage.spreadsheets import to_csv


@dataclass(frozen=True)
class WorkList:
    share: float
    file: UPath

    @classmethod
    def asked_for(cls, top: float | None, out: str | None, capacity: float) -> "WorkList | None":
        if top is not None and not 0 < top <= 1:
            raise InputError("--top is a share, above 0 and at most 1: write 0.02 for the top 2%.")
        if out is None and top is not None:
            raise InputError("--top needs --out, the CSV file to write the work list to.")
        if out is None:
            return None
        file = locate(out)
        if file.suffix.lower() != ".csv" or file.is_dir():
            raise InputError("--out must name a file that ends in .csv.")
        return cls(top or capacity, file)

    def write(self, pipeline: Pipeline, scored: Output[ScoreResult]) -> int:
        """Returns the number listed. Equal risks go by id."""
        assert isinstance(scored.request, ScoreRequest)
        count = math.ceil(round(self.share * scored.result.rows, 6))
        top = pl.DataFrame(schema={"subject_id": pl.String, "probability": pl.Float64})
        for batch in tables.read_batches(scored.folder / "predictions", top.columns):
            top = top.vstack(pl.DataFrame(batch)).top_k(count, by=["probability", "subject_id"], reverse=[False, True])
        top = top.sort("probability", "subject_id", descending=[True, False]).with_row_index("rank", offset=1)
        explained = pipeline.stage(ReasonsRequest(scored=scored.request, least_risk=top["probability"][-1]))
        reasons = pl.DataFrame(tables.read_arrow(explained.folder / "reasons"))
        listed = top.join(reasons, "subject_id", how="left", maintain_order="left")
        listed = listed.with_columns(pl.col("probability").round_sig_figs(4))
        write_bytes(self.file, to_csv(listed.select("subject_id", "probability", "rank", *REASONS).to_pandas()))
        return len(listed)
