"""Each source code's features, as a table to join counts to."""

from collections.abc import Sequence

import polars as pl

from stablerisk.shared.codes.features import feature_names


def feature_lookup(codes: pl.DataFrame, kinds: Sequence[str], code_length: int | None) -> pl.DataFrame:
    """`code_id` and `feature`, for the codes of these kinds. A combination code has several rows."""
    used = codes.filter(pl.col("kind").is_in(kinds)).select("id", "kind", "system", "code", "unit", "level")
    pairs = [(code_id, name) for code_id, *code in used.iter_rows() for name in feature_names(*code, code_length)]  # type: ignore[call-arg]
    return pl.DataFrame(pairs, {"code_id": pl.Int32, "feature": pl.String}, orient="row")
