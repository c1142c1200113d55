"""What a reader says that some rows mean. Each series has one item for each row."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from stablerisk.shared.sources.code_cells import Codes


@dataclass(frozen=True)
class Claims:
    """The names are those of `records.CLAIMS`. A row without any code is kept as an `encounter`."""

    date: pl.Series
    codes: list[Codes] = field(default_factory=list)
    setting: pl.Series | None = None
    claim_start: pl.Series | None = None
    paid_on: pl.Series | None = None
    amount: pl.Series | None = None
    claim_id: pl.Series | None = None
    status: pl.Series | None = None
    visit_id: pl.Series | None = None
    is_visit: pl.Series | None = None
    visit_end: pl.Series | None = None
    keeps_date: pl.Series | None = None
    # The rows that hold such a claim, if not all do.
    only: np.ndarray | None = None


@dataclass(frozen=True)
class Person:
    """The names are those of `records.PEOPLE`."""

    sex: pl.Series | None = None
    birth_date: pl.Series | None = None
    death_date: pl.Series | None = None
    race: pl.Series | None = None
    marital_status: pl.Series | None = None
    attributes: pl.Series | None = None
    recorded_on: pl.Series | None = None


@dataclass(frozen=True)
class Parsed:
    claims: list[Claims] = field(default_factory=list)
    person: Person | None = None
    # Starts and ends of enrolment.
    periods: list[tuple[pl.Series, pl.Series]] = field(default_factory=list)
    # The rows of a table in which others look their codes up.
    look_up: pl.DataFrame | None = None
