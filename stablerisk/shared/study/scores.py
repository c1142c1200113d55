"""The scores that a study's model is compared with."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Discriminator, Field, StringConstraints, Tag, ValidationInfo, field_validator

from stablerisk.shared.study.section import Section

ComorbidityIndex = Literal["charlson", "elixhauser"]
Column = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class OwnScore(Section):
    """A table of the user's own score. A row of the cohort takes its subject's latest value."""

    file: Annotated[str, Field(min_length=1)]
    """A CSV or Parquet file of the score's values."""
    subject: Column = "subject_id"
    """The column of subject ids."""
    date: Column = "date"
    """The column of the dates on which the values were known."""
    value: Column = "value"
    """The column of values."""
    name: str | None = None
    """The score's name in reports. By default it is the name of its column."""
    lower_is_riskier: bool = False
    """Whether a lower value means a higher risk."""

    @field_validator("file", mode="before")
    @classmethod
    def _beside_the_study(cls, file: object, info: ValidationInfo) -> object:
        if not info.context or not file or not isinstance(file, str | Path) or "://" in str(file):
            return file
        typed = Path(file).expanduser()
        return str((typed if typed.is_absolute() else info.context["folder"] / str(typed)).resolve())


Score = Annotated[
    Annotated[ComorbidityIndex, Tag("<index>")] | Annotated[OwnScore, Tag("<file>")],
    Discriminator(lambda score: "<file>" if isinstance(score, dict | OwnScore) else "<index>"),
]


def score_name(score: Score) -> str:
    return (score.name or score.value) if isinstance(score, OwnScore) else score
