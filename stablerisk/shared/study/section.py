"""The base of every part of a study file."""

from datetime import date

from pydantic import BaseModel, ConfigDict, field_validator

# De-identified records move their dates on by centuries, so only a slip of the keyboard lies outside these.
YEARS = range(1800, 9000)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @field_validator("*")
    @classmethod
    def _likely_years(cls, value: object) -> object:
        for each in value if isinstance(value, tuple) else (value,):
            if isinstance(each, date) and each.year not in YEARS:
                raise ValueError(f"the year {each.year} is not between {YEARS[0]} and {YEARS[-1]}")
        return value
