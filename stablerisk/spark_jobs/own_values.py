"""A user's dated values, inputs or scores. Tasks read the files, and send each value to its subject's bucket."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

import polars as pl
from upath import UPath

from stablerisk.shared.hashing import bucket_of
from stablerisk.shared.sources import own_files
from stablerisk.shared.sources.own_numbers import OWN_NUMBERS, read_numbers
from stablerisk.shared.study.settings import OwnTable
from stablerisk.spark_jobs.cluster import Cluster, Parcel, Shuffle, split_by, unpacked

_LINES = pl.Schema([*OWN_NUMBERS.items(), ("table", pl.Int32()), ("file", pl.String())])


def _send(tables: Sequence[OwnTable], buckets: int, file: tuple[int, str, UPath]) -> Iterator[Parcel]:
    place, name, path = file
    table = tables[place]
    columns = filter(None, (table.subject, table.date, table.known_on, *table.values))
    cells = own_files.read_cells(name, path, tuple(re.escape(column.strip().lower()) for column in columns))
    cells.identify(table.subject)
    lines = read_numbers(cells, table.date, table.known_on, table.values)
    own_files.require_all_read(cells)
    lines = lines.with_columns(table=pl.lit(place), file=pl.lit(name)).cast(_LINES)
    return split_by(lines, pl.Series(bucket_of(lines["subject_id"], buckets)))


def by_bucket(cluster: Cluster, key: str, tables: Sequence[OwnTable], buckets: int) -> Shuffle:
    """`key` is the study's key that names the tables."""
    files = [(place, *file) for place, table in enumerate(tables) for file in own_files.files_at(key, table.file)]
    return cluster.shuffle(files, partial(_send, tables, buckets), buckets)


def received(parcels: list[bytes]) -> pl.DataFrame:
    """A line for each value, with the name of its `file`, and its `table` as a place among those that were sent."""
    return unpacked(parcels) if parcels else pl.DataFrame(schema=_LINES)
