"""Days and months as numbers. They count from 1970, as in Arrow and Spark."""

from datetime import date, timedelta

FIRST_YEAR = 1800
# De-identified records move their dates on by centuries, but 9999 stands for "never".
LAST_YEAR = 8999


def day_number(day: date) -> int:
    return (day - date(1970, 1, 1)).days


def date_of(number: float) -> date:
    """
    >>> date_of(day_number(date(2015, 10, 1)))
    datetime.date(2015, 10, 1)
    """
    return date(1970, 1, 1) + timedelta(days=int(number))


def month_number(day: date) -> int:
    return 12 * (day.year - 1970) + day.month - 1


def first_of_month(month: int) -> date:
    return date(1970 + month // 12, month % 12 + 1, 1)


def last_whole_month(day: date) -> int:
    """
    >>> [first_of_month(last_whole_month(date(2016, 2, day))).month for day in (28, 29)]
    [1, 2]
    """
    return month_number(day + timedelta(days=1)) - 1
