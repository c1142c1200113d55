"""The numbers stage: the files of `features.tables`, stored by bucket beside the events."""

from stablerisk.shared.stages.base import Input, Request, Result
from stablerisk.shared.stages.ingest import Data
from stablerisk.shared.study.settings import OwnTable


class NumbersResult(Result):
    warnings: list[str]


class NumbersRequest(Request[NumbersResult]):
    stage = "numbers"
    engine = "spark"
    result_type = NumbersResult
    products = ("numbers",)

    data: Data
    tables: tuple[OwnTable, ...]
    # The content of the tables' files.
    digests: tuple[str, ...]


class StoredNumbers(Input):
    """The folder keeps its place while the files change, and `key` tells what it holds."""

    folder: str
    key: str
    values: tuple[str, ...]
