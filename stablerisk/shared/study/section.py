"""The base of every part of a study file."""

from datetime import date

from pydantic import BaseModel, ConfigDict, field_validator

from stablerisk.shared.days import FIRST_YEAR, LAST_YEAR


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @field_validator("*")
    @classmethod
    def _likely_years(cls, value: object) -> object:
        for each in value if isinstance(value, tuple) else (value,):
            if isinstance(each, date) and not FIRST_YEAR <= each.year <= LAST_YEAR:
                raise ValueError(f"the year {each.year} looks mistyped: write a date as 2015-10-01")
        return value
