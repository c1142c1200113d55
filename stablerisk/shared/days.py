"""Tensors and the simulator count days from 1970, as Arrow and Spark do."""

from datetime import date


def day_number(day: date) -> int:
    return (day - date(1970, 1, 1)).days
