"""Claims as rows of the `events` table, one for each code, and back."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa
from upath import UPath

from stablerisk.shared.ragged import day_keys
from stablerisk.shared.sources.records import CLAIMS
from stablerisk.shared.storage import tables

# The claims of a bucket: their codes are ids of the `codes` table, and each knows its file.
STORED_CLAIMS = pl.Schema({**CLAIMS, "codes": pl.List(pl.Int32), "admitted": pl.Date(), "file_id": pl.Categorical()})
_OF_CODE = ("kind", "system", "code", "level")


def with_all_columns(claims: pl.DataFrame) -> pl.DataFrame:
    return claims.select(
        pl.col(name).cast(dtype) if name in claims.columns else pl.repeat(None, pl.len(), dtype=dtype).alias(name)
        for name, dtype in STORED_CLAIMS.items()
    )


def _dictionary(column: pl.Series) -> pa.DictionaryArray:
    """Its values are sorted, so its indices sort as the text does."""
    texts = column.drop_nulls().unique().cast(pl.String).sort()
    indices = column.cast(pl.Enum(texts)).to_physical().cast(pl.Int32)
    return pa.DictionaryArray.from_arrays(indices.rechunk().to_arrow(), texts.to_arrow().cast(pa.string()), safe=False)


def _for_each_event(column: pl.Series, claim: pa.Array, dtype: pa.DataType) -> pa.Array:
    if column.null_count() == len(column):
        return pa.nulls(len(claim), dtype)
    return (_dictionary(column) if dtype == pa.string() else column.rechunk().to_arrow()).take(claim)


def _texts_of_codes(code_ids: np.ndarray, codes: pl.DataFrame) -> dict[str, pa.Array]:
    is_used = np.bincount(code_ids, minlength=len(codes)) > 0
    used = codes.filter(is_used).select(pl.col(_OF_CODE).replace("", None))
    place = pa.array((np.cumsum(is_used, dtype=np.int32) - 1)[code_ids])
    return {name: _for_each_event(used[name], place, pa.string()) for name in _OF_CODE}


def as_events(claims: pl.DataFrame, codes: pl.DataFrame, schema: pa.Schema) -> pa.Table:
    """Sorted by subject and day. A claim's amount stands on its first event alone."""
    subjects = _dictionary(claims["subject_id"])
    days = claims["date"].to_physical().fill_null(-(2**21)).to_numpy()
    order = np.argsort(day_keys(subjects.indices.to_numpy(), days), kind="stable")
    lists = claims.select("codes", "positions")[order]
    sizes = lists["codes"].list.len().to_numpy()
    claim = np.repeat(order.astype(np.int32), sizes)
    is_first = np.zeros(len(claim), bool)
    is_first[np.cumsum(sizes) - sizes] = True
    code_ids = lists["codes"].explode().to_numpy()
    positions = lists["positions"].explode().to_numpy()

    # A claim is not known before its care, whatever its paid date says.
    claims = claims.with_columns(known_on=pl.max_horizontal("date", "paid_on"))
    of_claim = pa.array(claim)
    columns = {
        "subject_id": subjects.take(of_claim),
        **_texts_of_codes(code_ids, codes),
        "position": pa.array(positions.astype(np.int32), mask=positions == 0),
        "amount": _for_each_event(claims["amount"], pa.array(claim, mask=~is_first), pa.float64()),
        "first_of_claim": pa.array(is_first),
        "code_id": pa.array(code_ids),
    }
    for field in schema:
        if field.name not in columns:
            columns[field.name] = _for_each_event(claims[field.name], of_claim, field.type)
    return pa.table({name: columns[name] for name in schema.names})


def as_claims(paths: Sequence[UPath]) -> list[pl.DataFrame]:
    """The claims that these files of events were made from."""
    found = []
    for path in paths:
        stored = tables.read_file(path, as_dictionary=[*_OF_CODE, "setting", "file_id"]).drop_columns(_OF_CODE)
        events = pl.DataFrame(stored)
        offsets = np.append(events["first_of_claim"].arg_true().to_numpy().astype(np.int64), len(events))
        lists = {
            "codes": events["code_id"],
            "positions": events["position"].fill_null(0).cast(pl.Int8),
        }
        claims = events.filter("first_of_claim").with_columns(
            *(
                pl.Series(name, pa.LargeListArray.from_arrays(offsets, values.rechunk().to_arrow()))
                for name, values in lists.items()
            ),
            paid_on="known_on",
        )
        found.append(with_all_columns(claims))
    return found
