"""The request for the scores that a study's model is compared with."""

from upath import UPath

from stablerisk.pipeline.stages import Output, Pipeline, content_digest
from stablerisk.shared.stages.cohort import CohortResult
from stablerisk.shared.stages.scores import ScoresRequest, ScoresResult, ScoreTable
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
        digests=tuple(content_digest(file, "evaluate.scores") for file in files),
    )
    return pipeline.stage(request)


def table_of(pipeline: Pipeline, cohort: Output[CohortResult]) -> ScoreTable | None:
    scored = of_cohort(pipeline, cohort)
    if scored is None:
        return None
    return ScoreTable(folder=pipeline.relative(scored.folder), scores=pipeline.study.evaluate.scores)
