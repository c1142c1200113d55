"""From what a reader says about some rows to the frames of `Records`."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import compress

import numpy as np
import polars as pl
import pyarrow as pa
import xxhash

from stablerisk.shared.codes.source_codes import ENCOUNTER, SourceCode
from stablerisk.shared.sources.code_cells import Codes, Result, with_levels
from stablerisk.shared.sources.distinct import Distinct
from stablerisk.shared.sources.parsed import Claims, Parsed, Person
from stablerisk.shared.sources.records import CLAIMS, CODES, ENROLMENT, PEOPLE, Records

_ALWAYS = ("subject_id", "date", "codes", "positions")
_NO_CODE = 0


@lru_cache(maxsize=2**18)
def key_of(code: SourceCode | None) -> int:
    return _NO_CODE if code is None else xxhash.xxh3_64_intdigest("\0".join(code).encode())


def _lists(items: np.ndarray, offsets: np.ndarray) -> pl.Series:
    return pl.Series(pa.LargeListArray.from_arrays(pl.Series(offsets).to_arrow(), pl.Series(items).to_arrow()))


class _Assembly:
    def __init__(self, subject: pl.Series, accepted: np.ndarray) -> None:
        self.subject = subject
        self.accepted = accepted
        self.codes: dict[int, SourceCode | None] = {}

    def _keys(self, codes: Distinct[SourceCode | None], rows: np.ndarray) -> np.ndarray:
        keys = codes.map(key_of)
        is_used = np.zeros(len(codes.values), bool)
        is_used[codes.index if rows.all() else codes.index[rows]] = True
        self.codes.update(compress(zip(keys.values, codes.values, strict=True), is_used.tolist()))
        return keys.array(np.uint64) if rows.all() else keys.array(np.uint64) * rows

    def claims(self, claims: Claims) -> Iterator[pl.DataFrame]:
        """A frame for each result that the rows give, since a claim has one value."""
        rows = self.accepted if claims.only is None else self.accepted & claims.only
        by_result: dict[int, list[Codes]] = {}
        for codes in claims.codes:
            by_result.setdefault(id(codes.result), []).append(codes)
        groups = list(by_result.values()) or [[]]
        keys = [[self._keys(_whole(codes), rows) for codes in group] for group in groups]
        counts = [sum((each != _NO_CODE for each in group), np.zeros(len(rows), np.int32)) for group in keys]
        uncoded = rows & ~np.any(counts, axis=0)
        if uncoded.any():
            groups[0].append(Codes(Distinct.constant(ENCOUNTER, len(rows))))
            keys[0].append(self._keys(groups[0][-1].codes, uncoded))
            counts[0] += uncoded
        given = {name: column for name, column in vars(claims).items() if isinstance(column, pl.Series)}
        for group, group_keys, count in zip(groups, keys, counts, strict=True):
            if count.any():
                columns = given | _coded(group, group_keys, count) | _of_result(group[0].result)
                frame = pl.DataFrame({"subject_id": self.subject, **columns})
                yield frame if count.all() else frame.filter(count > 0)
                if "amount" in given and len(groups) > 1:
                    given["amount"] = given["amount"].set(pl.Series(count > 0), None)

    def people(self, person: Person | None) -> pl.DataFrame:
        given = {name: column for name, column in vars(person or Person()).items() if column is not None}
        if not given:
            return PEOPLE.to_frame()
        frame = pl.DataFrame({"subject_id": self.subject, **given}).filter(self.accepted)
        if "recorded_on" in given:
            # Claims repeat a subject's sex and birth year on every line.
            facts = [name for name in given if name != "recorded_on"]
            frame = frame.filter(pl.any_horizontal(pl.col(facts).is_not_null()))
            frame = frame.group_by("subject_id", *facts).agg(pl.col("recorded_on").min())
        return pl.concat([PEOPLE.to_frame(), frame], how="diagonal")

    def enrolment(self, periods: list[tuple[pl.Series, pl.Series]]) -> pl.DataFrame:
        frames = [
            pl.DataFrame({"subject_id": self.subject, "start": start, "end": end}).filter(
                pl.Series(self.accepted) & (start.is_not_null() | end.is_not_null())
            )
            for start, end in periods
        ]
        return pl.concat([ENROLMENT.to_frame(), *frames])

    def code_table(self) -> pl.DataFrame:
        self.codes.pop(_NO_CODE, None)
        if not self.codes:
            return CODES.to_frame()
        return pl.DataFrame([list(self.codes), *zip(*self.codes.values(), strict=True)], CODES, orient="col")


def _whole(codes: Codes) -> Distinct[SourceCode | None]:
    return with_levels(codes.codes, codes.result) if codes.result else codes.codes


def _coded(group: list[Codes], keys: list[np.ndarray], count: np.ndarray) -> dict[str, pl.Series]:
    offsets = np.zeros(len(count) + 1, np.int64)
    np.cumsum(count, out=offsets[1:])
    items = np.empty(offsets[-1], np.uint64)
    positions = np.empty(offsets[-1], np.int8)
    free = offsets[:-1].copy()
    for codes, of_rows in zip(group, keys, strict=True):
        filled = of_rows != _NO_CODE
        rows = slice(None) if filled.all() else filled.nonzero()[0]
        places = free[rows]
        position = np.minimum(codes.position, np.iinfo(np.int8).max)
        items[places] = of_rows[rows]
        positions[places] = position[rows] if position.ndim else position
        free += filled
    return {"codes": _lists(items, offsets), "positions": _lists(positions, offsets)}


def _of_result(result: Result | None) -> dict[str, pl.Series]:
    if result is None:
        return {}
    numbers = {"value": result.value, "comparator": result.comparator, "low": result.low, "high": result.high}
    return numbers | {"unit": result.unit.series(pl.String)}


def _in_order(frames: list[pl.DataFrame]) -> pl.DataFrame:
    if not frames:
        return CLAIMS.to_frame().select(_ALWAYS)
    claims = pl.concat(frames, how="diagonal")
    filled = [column.name for column in claims if column.name in _ALWAYS or column.null_count() < len(column)]
    return claims.select(pl.col(name).cast(kind) for name, kind in CLAIMS.items() if name in filled)


def assemble(parsed: Parsed, subject: pl.Series, accepted: np.ndarray, rejects: pl.DataFrame) -> Records:
    assembly = _Assembly(subject, accepted)
    claims = _in_order([frame for each in parsed.claims for frame in assembly.claims(each)])
    return Records(
        claims, assembly.code_table(), assembly.people(parsed.person), assembly.enrolment(parsed.periods), rejects
    )
