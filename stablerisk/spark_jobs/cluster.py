"""The two things that a job asks of Spark: to run a function over items, and to shuffle parcels by a number.

Each returns the sum of its tasks' answers, which Spark adds up, so the driver never holds one for each task.
"""

import gc
import os
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache, reduce
from typing import TYPE_CHECKING, Any, TypeVar

import polars as pl

from stablerisk.shared.errors import InputError
from stablerisk.shared.storage import credentials
from stablerisk.shared.storage.access import current_umask

if TYPE_CHECKING:
    from pyspark import RDD, SparkContext

Item = TypeVar("Item")
Answer = TypeVar("Answer")
# Parcels for this address are added up and go to the driver.
SUMMARY = -1
# What a task sends: a partition's number or SUMMARY, and anything that pickles.
Parcel = tuple[int, Any]
_ANSWERS_ADDED_AT_ONCE = 256


@dataclass(frozen=True)
class Counts:
    """A table whose rows are added up by its `keys`."""

    table: pl.DataFrame
    keys: tuple[str, ...]

    @classmethod
    def of(cls, rows: pl.DataFrame, keys: Sequence[str], /, **sums: pl.Expr) -> "Counts":
        """Without `sums`, the rows are counted, as `count`."""
        return cls(rows.group_by(keys).agg(**(sums or {"count": pl.len().cast(pl.Int64)})), tuple(keys))


def total(answers: Sequence[Any]) -> Any:
    """Dataclasses add up field by field, dictionaries key by key, frames stack, and None adds nothing.

    >>> total([{"a": 1, "b": [1]}, None, {"a": 2, "b": [5]}])
    {'a': 3, 'b': [1, 5]}
    """
    given = [answer for answer in answers if answer is not None]
    if len(given) < 2:
        return next(iter(given), None)
    first: Any = given[0]
    if isinstance(first, Counts):
        return Counts(pl.concat(each.table for each in given).group_by(first.keys).sum(), first.keys)
    if isinstance(first, pl.DataFrame):
        return pl.concat(given).unique()
    if isinstance(first, dict):
        keys = dict.fromkeys(key for answer in given for key in answer)
        return {key: total([answer.get(key) for answer in given]) for key in keys}
    if is_dataclass(first) and not isinstance(first, type):
        sums = {field.name: total([getattr(each, field.name) for each in given]) for field in fields(first)}
        return replace(first, **sums)
    return reduce(lambda left, right: left + right, given)


def _running_total(answers: Iterable[Any]) -> Any:
    held: list[Any] = []
    for answer in answers:
        held = [total(held), answer] if len(held) >= _ANSWERS_ADDED_AT_ONCE else [*held, answer]
    return total(held)


@cache
def _spare_modules_from_collection(module_count: int) -> None:
    """Spark collects garbage after every task, and walking the imported libraries takes longer than a small task."""
    gc.freeze()


def as_task(function: Callable[..., Iterable[Any]], on_s3: bool) -> Callable[..., Iterator[Any]]:
    """Executors get the driver's umask and credentials with the task, and so not through Spark's settings or logs."""
    lent = credentials.to_lend() if on_s3 else {}
    umask = current_umask()

    def run(*arguments: Any) -> Iterator[Any]:
        credentials.borrow(lent)
        os.umask(umask)
        _spare_modules_from_collection(len(sys.modules))
        try:
            yield from function(*arguments)
        except InputError as error:
            raise RuntimeError(f"{_REFUSAL}{error}{_REFUSAL}") from None

    return run


# Spark hands a task's exception to the driver as text, in which this marks a message for the user.
_REFUSAL = f"<{uuid.uuid5(uuid.NAMESPACE_OID, 'refusal')}>"


def _collect(answers: "RDD[Any]", partitions: list[int] | None = None) -> Any:
    if partitions is None and answers.getNumPartitions() > _ANSWERS_ADDED_AT_ONCE:
        answers = answers.repartition(answers.getNumPartitions() // _ANSWERS_ADDED_AT_ONCE + 1)
    try:
        return total(answers.context.runJob(answers, lambda found: [_running_total(found)], partitions))
    except Exception as error:
        if _REFUSAL in str(error):
            raise InputError(str(error).split(_REFUSAL)[1]) from None
        raise


class Shuffle:
    """Parcels that Spark has sent to their partitions, and keeps on its disks for every use of them."""

    def __init__(self, parcels: "RDD[tuple[int, Any]]", partitions: int, on_s3: bool) -> None:
        self.partitions = partitions
        self._on_s3 = on_s3
        # Each parcel carries its sender and its turn, so that a partition gets them in one order in every run.
        numbered = parcels.mapPartitionsWithIndex(
            lambda sender, sent: ((address, ((sender, turn), content)) for turn, (address, content) in enumerate(sent))
        )
        self._sent = numbered.partitionBy(partitions + 1, lambda address: address % (partitions + 1))

    def summary(self) -> Any:
        """The sum of the parcels sent to SUMMARY. This is what runs the tasks that send."""
        return _collect(self._sent.map(lambda parcel: parcel[1][1]), [self.partitions])

    def _each(self, function: Callable[[int, list[Any]], Iterable[Any]]) -> "RDD[Any]":
        summary_partition = self.partitions

        def run(number: int, parcels: Iterable[Any]) -> Iterable[Any]:
            # Spark ends a Python worker that leaves its input unread, and the next must import everything again.
            in_order = sorted((parcel[1] for parcel in parcels), key=lambda parcel: parcel[0])
            if number == summary_partition:
                return ()
            return function(number, [content for _, content in in_order])

        return self._sent.mapPartitionsWithIndex(as_task(run, self._on_s3))

    def gather(self, function: Callable[[int, list[Any]], Answer]) -> Answer:
        """The sum of `function` of each partition's number and parcels."""
        return _collect(self._each(lambda number, parcels: [function(number, parcels)]))  # type: ignore[no-any-return]

    def send_on(self, function: Callable[[int, list[Any]], Iterable[Parcel]], partitions: int) -> "Shuffle":
        return Shuffle(self._each(function), partitions, self._on_s3)


class Cluster:
    def __init__(self, context: "SparkContext", on_s3: bool = False) -> None:
        self._context = context
        self.on_s3 = on_s3

    @property
    def cores(self) -> int:
        return self._context.defaultParallelism

    def _each(self, items: Sequence[Item], function: Callable[[Item], Iterable[Any]]) -> "RDD[Any]":
        return self._context.parallelize(items, max(len(items), 1)).flatMap(as_task(function, self.on_s3))

    def add_up(self, items: Sequence[Item], function: Callable[[Item], Answer]) -> Answer:
        return _collect(self._each(items, lambda item: [function(item)]))  # type: ignore[no-any-return]

    def shuffle(self, items: Sequence[Item], send: Callable[[Item], Iterable[Parcel]], partitions: int) -> Shuffle:
        return Shuffle(self._each(items, send), partitions, self.on_s3)


def packed(frame: pl.DataFrame) -> bytes:
    return frame.write_ipc_stream(None, compression="lz4").getvalue()


def unpacked(parcels: Iterable[bytes]) -> pl.DataFrame:
    """The parcels' frames as one. A column that some of them lack is null there."""
    return pl.concat([pl.read_ipc_stream(parcel) for parcel in parcels], how="diagonal", rechunk=True)


def split_by(frame: pl.DataFrame, addresses: pl.Series) -> Iterator[tuple[int, bytes]]:
    """A parcel of the frame's rows for each address."""
    addressed = frame.with_columns(_address=addresses)
    for (address,), rows in addressed.partition_by("_address", as_dict=True, include_key=False).items():
        yield address, packed(rows)
