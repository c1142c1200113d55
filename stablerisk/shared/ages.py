"""Age in completed years."""

import polars as pl


def age_on(born: pl.Expr, day: pl.Expr) -> pl.Expr:
    """
    >>> from datetime import date
    >>> days = pl.DataFrame({"day": [date(2020, 6, 14), date(2020, 6, 15)]})
    >>> days.select(age_on(pl.lit(date(1980, 6, 15)), pl.col("day"))).to_series().to_list()
    [39, 40]
    """

    def month_and_day(moment: pl.Expr) -> pl.Expr:
        return moment.dt.month().cast(pl.Int32) * 100 + moment.dt.day()

    birthday_to_come = month_and_day(day) < month_and_day(born)
    return day.dt.year() - born.dt.year() - birthday_to_come.cast(pl.Int32)
