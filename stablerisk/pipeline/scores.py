"""The request for the scores that a study's model is compared with."""

from upath import UPath

from stablerisk.pipeline.stages import Output, Pipeline, files_digest
from stablerisk.shared.stages.cohort import CohortResult
from stablerisk.shared.stages.scores import ScoresRequest, ScoresResult, ScoreTable
from stablerisk.shared.study.model import Evaluate
from stablerisk.shared.study.scores import OwnScore


def of_cohort(pipeline: Pipeline, cohort: Output[CohortResult]) -> Output[ScoresResult] | None:
    scores = pipeline.study.evaluate.scores
    if not scores:
        return None
    files = [UPath(score.file) for score in scores if isinstance(score, OwnScore)]
    request = ScoresRequest(
        data=pipeline.data,
        cohort=pipeline.relative(cohort.folder),
        scores=scores,
        digests=tuple(files_digest(file, "evaluate.scores") for file in files),
    )
    return pipeline.stage(request)


def evaluation(pipeline: Pipeline) -> Evaluate:
    """For a request: without the scores, which their table stands for, and what only `explain` reads."""
    return pipeline.study.evaluate.model_copy(update={"contribution": "total", "scores": ()})


def table_of(pipeline: Pipeline, cohort: Output[CohortResult]) -> ScoreTable | None:
    scored = of_cohort(pipeline, cohort)
    if scored is None:
        return None
    return ScoreTable(
        folder=pipeline.relative(scored.folder), buckets=pipeline.data.buckets, scores=pipeline.study.evaluate.scores
    )
