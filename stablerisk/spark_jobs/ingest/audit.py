"""Counting every row of the new files, and stopping on a bad file before any table changes."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from pydantic import BaseModel
from upath import UPath

from stablerisk.shared.errors import InputError
from stablerisk.shared.sources.fingerprints import content_digest, stamp
from stablerisk.shared.sources.source_files import SourceFile
from stablerisk.shared.study.source import Source

# Fewer dates than this may all fall on the first twelve days of a month by chance.
_FEW_DATES = 20
_FEW_ROWS = 10


class Tally(BaseModel):
    """The rows of a file, or of a part of it."""

    name: str
    table: str
    rows: int = 0
    rejected: dict[str, int] = {}
    # Its dates, by what they show about the order of day and month.
    date_orders: dict[str, int] = {}
    # The file's stamp before it was read.
    stamp: tuple[int, ...] = ()

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            name=self.name,
            table=self.table,
            rows=self.rows + other.rows,
            rejected=Counter(self.rejected) + Counter(other.rejected),
            date_orders=Counter(self.date_orders) + Counter(other.date_orders),
            stamp=self.stamp or other.stamp,
        )


def _check_unchanged(files: Iterable[SourceFile], tallies: Mapping[str, Tally]) -> None:
    """If a file was not written while it was read, and is now as it was when it was listed, then that was read."""
    for file in files:
        path = UPath(file.path)
        has_content = content_digest(path, file.name) == file.digest
        if not has_content or (file.id in tallies and tallies[file.id].stamp != stamp(path)):
            raise InputError(f"{file.name} changed while it was read. Run again once it has been copied.")


def _check_date_order(tallies: Sequence[Tally]) -> None:
    source_is_month_first = any(tally.date_orders.get("month_first") for tally in tallies)
    for tally in tallies:
        orders = Counter(tally.date_orders)
        # One stray 13/01 among a million good dates is a typing error, and only that row is rejected.
        if orders["day_first"] * 100 > orders["month_first"]:
            raise InputError(f"{tally.name} has dates with the day first. Set source.date_order: day_first.")
        settled = orders["month_first"] or (source_is_month_first and orders["either"] < _FEW_DATES)
        if orders["either"] and not settled:
            raise InputError(
                f"The dates in {tally.name} could have the month or the day first. "
                "Set source.date_order to month_first or day_first."
            )


def _allowed(file_rows: int, all_rows: int, share: float) -> float:
    """A small file may have a few bad rows, if they are a small share of the whole source and not most of the file."""
    return max(share * file_rows, min(share * all_rows, file_rows / 2, _FEW_ROWS))


def _too_many_rejects(tallies: Sequence[Tally], share: float) -> str | None:
    """Judged file by file, so that one bad file does not hide among many good ones."""
    all_rows = sum(tally.rows for tally in tallies)
    for tally in tallies:
        rejected = Counter(tally.rejected)
        if rejected.total() > _allowed(tally.rows, all_rows, share):
            reasons = "; ".join(f"{reason} ({count:,})" for reason, count in rejected.most_common(3))
            return (
                f"{rejected.total():,} of the {tally.rows:,} rows of {tally.name} cannot be read, more than "
                f"source.max_reject_share ({share:g}) allows: {reasons}."
            )
    return None


def check(tallies: Mapping[str, Tally], source: Source, files_read: Iterable[SourceFile]) -> str | None:
    """Stops on a file that changed or whose dates are unclear. Returns the complaint if one has too many rejects."""
    _check_unchanged(files_read, tallies)
    if not source.date_order:
        _check_date_order(list(tallies.values()))
    return _too_many_rejects(list(tallies.values()), source.max_reject_share)
