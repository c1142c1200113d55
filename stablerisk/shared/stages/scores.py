"""The scores stage: for each row of a cohort, the scores that a model is compared with."""

from stablerisk.shared.stages.base import Input, Request, Result
from stablerisk.shared.stages.ingest import Data
from stablerisk.shared.study.scores import Score


class ScoresResult(Result):
    # The names of the scores that came from the user's files.
    own: list[str]
    warnings: list[str]


class ScoresRequest(Request[ScoresResult]):
    """Its table has `subject_id`, `prediction_date`, and a column for each score under the score's name."""

    stage = "scores"
    engine = "spark"
    result_type = ScoresResult
    products = ("scores",)

    data: Data
    cohort: str
    scores: tuple[Score, ...]
    # The content of the files that the scores name.
    digests: tuple[str, ...]


class ScoreTable(Input):
    folder: str
    buckets: int
    scores: tuple[Score, ...]
