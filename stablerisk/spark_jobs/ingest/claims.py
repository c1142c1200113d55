"""What a subject's claims say together: which visit each belongs to, which were taken back, and which are one stay."""

import polars as pl

from stablerisk.shared.ragged import day_keys, days_of
from stablerisk.shared.sources.records import SETTING

IS_INPATIENT = pl.col("setting").eq_missing("inpatient")


def with_visits(claims: pl.DataFrame) -> pl.DataFrame:
    """A row takes its visit's setting. A stay's codes move to its last day, since nobody knows them earlier."""
    if not claims["is_visit"].any():
        return claims
    keys = ["subject_id", "visit_id"]
    visits = claims.filter("is_visit").sort("setting", "visit_end", nulls_last=True).unique(keys, keep="first")
    visits = visits.select(*keys, visit_setting="setting", visit_start="claim_start", visit_last="visit_end")
    linked = claims.join(visits, keys, how="left", maintain_order="left")
    is_own_row = pl.col("is_visit").fill_null(False)
    in_stay = pl.col("visit_setting").eq_missing("inpatient") & ~is_own_row
    stays_put = pl.col("keeps_date").fill_null(False)
    date = pl.col("date")
    # A drug or a test that keeps its own day is part of the stay only if that day is.
    is_apart = in_stay & stays_put & ~date.is_between("visit_start", "visit_last").fill_null(False)
    moved = pl.when(~is_own_row & ~stays_put).then(pl.max_horizontal(date, "visit_last"))
    return linked.with_columns(
        date=pl.coalesce(moved, date, "visit_last"),
        setting=pl.when(is_own_row | is_apart).then("setting").otherwise(pl.coalesce("visit_setting", "setting")),
        claim_start=pl.when(in_stay & ~is_apart).then("visit_start").otherwise("claim_start"),
    ).select(claims.columns)


def with_amounts_once(claims: pl.DataFrame) -> pl.DataFrame:
    """Where each of a claim's rows repeats its whole amount, only the first keeps it."""
    if claims["claim_id"].null_count() == len(claims):
        return claims
    first = pl.struct("subject_id", "claim_id", "amount", "status").is_first_distinct()
    return claims.with_columns(amount=pl.when(first | pl.col("claim_id").is_null()).then("amount"))


def _in_turn(claims: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Numbers the claims that are alike in the order in which they were paid, so that each is taken back once."""
    return claims.sort("paid_on", "row").with_columns(turn=pl.int_range(pl.len()).over(keys))


def netted_rows(claims: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
    """Which rows are out (denied, reversed, or reversals), and which reversals found no claim to take back.

    A reversal takes back the earliest paid claim with its day, codes and amount.
    """
    is_out = claims["status"].is_not_null()
    is_reversal = claims["status"].eq_missing("reversal")
    if not is_reversal.any():
        return is_out, is_reversal
    keys = ["subject_id", "date", "codes", "size"]
    numbered = claims.with_row_index("row").join(claims.filter(is_reversal), ["subject_id", "date"], how="semi")
    numbered = numbered.with_columns(pl.col("codes").list.sort(), size=pl.col("amount").abs().round(2))
    reversals = _in_turn(numbered.filter(pl.col("status") == "reversal"), keys)
    paid = _in_turn(numbered.filter(pl.col("status").is_null()), keys)
    pairs = reversals.join(paid, [*keys, "turn"], nulls_equal=True, suffix="_paid")
    rows = pl.int_range(len(claims), dtype=pl.UInt32, eager=True)
    return is_out | rows.is_in(pairs["row_paid"].implode()), is_reversal & ~rows.is_in(pairs["row"].implode())


def adjustments(reversals: pl.DataFrame, code_id: int) -> pl.DataFrame:
    """A reversal of no whole claim corrects what was paid. Its codes are no new event, so only its amount stays."""
    return reversals.drop_nulls("amount").select(
        "subject_id",
        "date",
        "paid_on",
        "file_id",
        amount=-pl.col("amount").abs(),
        codes=pl.lit([code_id], pl.List(pl.Int32)),
        positions=pl.lit([0], pl.List(pl.Int8)),
        setting=pl.lit(None, SETTING),
    )


def with_stays(inpatient: pl.DataFrame) -> pl.DataFrame:
    """Adds `admitted`. Claims that overlap, or follow on the same or the next day, are one stay.

    >>> claims = pl.DataFrame({"subject_id": "a", "claim_start": [1, 6, 9], "date": [5, 7, 9]})
    >>> with_stays(claims.with_columns(pl.col(pl.Int64).cast(pl.Date)))["admitted"].to_physical().to_list()
    [1, 1, 9]
    """
    claims = inpatient.with_columns(claim_start=pl.min_horizontal("claim_start", "date"))
    claims = claims.sort("subject_id", "claim_start", maintain_order=True)
    opens = opens_period(claims, "claim_start", "date", joined_gap_days=0)
    return claims.with_columns(admitted=pl.when(opens).then("claim_start").forward_fill())


def covered_before(periods: pl.DataFrame, end: str) -> pl.Series:
    """For periods sorted by subject and start: the last day that the subject's earlier ones cover, if there are any."""
    subjects = periods["subject_id"].rle_id()
    ends = pl.Series(day_keys(subjects.to_numpy(), periods[end].to_physical().to_numpy())).cum_max()
    latest = pl.Series(days_of(ends.to_numpy())).cast(pl.Int32).cast(pl.Date).shift()
    return pl.select(pl.when(subjects == subjects.shift()).then(latest)).to_series()


def opens_period(periods: pl.DataFrame, start: str, end: str, joined_gap_days: int) -> pl.Series:
    uncovered = (periods[start] - covered_before(periods, end)).dt.total_days() - 1
    return (uncovered > joined_gap_days).fill_null(True)
