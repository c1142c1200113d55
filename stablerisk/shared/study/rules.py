"""Rules that pick days out of a subject's record: by codes, lab results or events, alone or in groups."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
import polars as pl
from pydantic import (
    BaseModel,
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    ValidationInfo,
    model_validator,
)
from upath import UPath

from stablerisk.shared.codes.built_in import BUILT_IN
from stablerisk.shared.errors import suggestion
from stablerisk.shared.study.code_files import with_listed_codes
from stablerisk.shared.study.code_lists import CodeList, listed
from stablerisk.shared.study.section import Section
from stablerisk.shared.study.source import Setting

Days = Annotated[int, Field(ge=0, le=40_000)]
PositiveDays = Annotated[int, Field(ge=1, le=40_000)]
Event = Literal["death", "admission", "emergency_visit"]


def _settings(written: Any) -> Any:
    words = listed(written or ())
    if not isinstance(words, list | tuple):
        return words
    return tuple(dict.fromkeys(str(word).lower().replace("office", "outpatient") for word in words))


# Empty means any setting, or none.
CareSettings = Annotated[tuple[Setting, ...], BeforeValidator(_settings)]


class Repeated(Section):
    """Met on the last day of a chain of `count`, each at least `days_apart` after the one before."""

    name: str | None = None
    """The rule's label in attrition tables and reports."""
    count: Annotated[int, Field(ge=1, le=1000)] = 1
    """The number of matches that are needed. The rule is met on the day of the last."""
    days_apart: Days = 1
    """The fewest days between two matches that count."""
    within_days: Days | None = None
    """The most days from the first match to the last; for `all`, from the earliest of its rules to the latest."""
    last_days: PositiveDays | None = None
    """In `require` and `exclude`, only the events of this many days up to the prediction date count."""

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        shortest = (self.count - 1) * self.days_apart
        chain = f"{self.count} matches {self.days_apart} days apart"
        if self.within_days is not None and self.count == 1 and not isinstance(self, AllOf):
            raise ValueError("`within_days` spans a `count` or an `all`; for a recent event, use `last_days`")
        if self.within_days is not None and shortest > self.within_days:
            raise ValueError(f"{chain} never fit in `within_days`: raise it to {shortest} or more")
        if self.last_days is not None and shortest >= self.last_days:
            raise ValueError(f"{chain} never fit in `last_days`: raise it above {shortest}")
        return self


class CodeSet(CodeList, Repeated):
    setting: CareSettings = ()
    """The settings of care in which a code counts. By default it counts in any."""
    position: Literal["primary"] | None = None
    """With `primary`, only a claim's first code counts."""
    without: CodeList | None = None
    """Codes that never match, though a wider pattern holds them."""

    def selects(self, codes: pl.DataFrame) -> np.ndarray:
        """Which source codes match. Setting and position belong to events, and are left to the caller."""
        chosen = self.lists_code() & ~self.without.lists_code() if self.without else self.lists_code()
        return codes.select(chosen.fill_null(False)).to_series().to_numpy()


class BySex(Section):
    male: float
    """The threshold for men."""
    female: float
    """The threshold for women."""


def unit_key(unit: str | None) -> str:
    """One text for the spellings of a unit.

    >>> unit_key("IU/L"), unit_key("[iU]/L"), unit_key("U / l"), unit_key("µmol/L"), unit_key(None)
    ('u/l', 'u/l', 'u/l', 'umol/l', '')
    """
    plain = re.sub(r"[\s\[\]{}_]", "", (unit or "").lower())
    return re.sub(r"iu|units?", "u", re.sub("[µμ]|^mc(?=g|mol)", "u", plain))


class LabRule(Repeated):
    lab: Annotated[tuple[str, ...], BeforeValidator(listed), Field(min_length=1)]
    """The codes of the lab test."""
    above: float | BySex | None = None
    """A result over this number matches."""
    below: float | BySex | None = None
    """A result under this number matches."""
    unit: str | None = None
    """The unit of the threshold. It is needed if the results come in several units."""
    setting: CareSettings = ()
    """The settings of care in which a result counts. By default it counts in any."""

    @model_validator(mode="after")
    def _one_threshold(self) -> Self:
        if (self.above is None) == (self.below is None):
            raise ValueError("a lab rule needs either `above` or `below`")
        return self

    def selects(self, codes: pl.DataFrame) -> np.ndarray:
        """Which source codes are of this test. Value, unit and setting belong to events, and are left to the caller."""
        named = pl.col("code").str.to_lowercase().is_in([code.strip().lower() for code in self.lab])
        return codes.select((pl.col("kind") == "lab") & named).to_series().to_numpy()

    def takes_unit(self, unit: str | None) -> bool:
        return self.unit is None or unit_key(unit) == unit_key(self.unit)


class NamedEvent(Repeated):
    event: Event
    """A death, a hospital stay or an emergency visit. The word alone, such as `death`, is the same rule."""

    @model_validator(mode="after")
    def _dies_once(self) -> Self:
        if self.event == "death" and self.count > 1:
            raise ValueError("`death` takes no `count`")
        return self


class PaidAbove(Repeated):
    paid_above: Annotated[float, Field(ge=0)]
    """An outcome that is met when the amounts paid within the horizon add up to more than this."""

    @model_validator(mode="after")
    def _is_a_total(self) -> Self:
        if self.count > 1:
            raise ValueError("`paid_above` is a total over the horizon, and takes no `count`")
        return self


class AnyOf(Repeated):
    any: Annotated[tuple["Rule", ...], Field(min_length=1)]
    """Rules of which one must be met."""

    @property
    def parts(self) -> tuple["AnyRule", ...]:
        return self.any


class AllOf(Repeated):
    all: Annotated[tuple["Rule", ...], Field(min_length=1)]
    """Rules that must all be met."""

    @property
    def parts(self) -> tuple["AnyRule", ...]:
        return self.all


Leaf = CodeSet | LabRule | NamedEvent | PaidAbove
AnyRule = Leaf | AnyOf | AllOf


def walk(rule: AnyRule) -> Iterator[AnyRule]:
    """A rule, and every rule within it."""
    yield rule
    if isinstance(rule, AnyOf | AllOf):
        for part in rule.parts:
            yield from walk(part)


def leaves(rule: AnyRule) -> list[Leaf]:
    return [each for each in walk(rule) if not isinstance(each, AnyOf | AllOf)]


def is_event(rule: AnyRule, *events: Event) -> bool:
    return isinstance(rule, NamedEvent) and rule.event in events


def _expand(rule: Any, info: ValidationInfo) -> Any:
    """`hcc` and `{set: hcc, count: 2}` stand for a built-in rule, and `{file: list.csv}` for the codes in it."""
    if isinstance(rule, str):
        rule = {"set": rule}
    if isinstance(rule, dict) and "file" in rule:
        return with_listed_codes(rule, (info.context or {}).get("folder", UPath()))
    if not isinstance(rule, dict) or "set" not in rule:
        return rule
    name = str(rule["set"])
    known = BUILT_IN | {event: {"event": event} for event in get_args(Event)}
    if name not in known:
        raise ValueError(f"no built-in set is called '{name}'. {suggestion(name, known)}")
    return {"name": name, **known[name], **{key: value for key, value in rule.items() if key != "set"}}


def _form(rule: Any) -> str:
    keys = type(rule).model_fields if isinstance(rule, BaseModel) else rule if isinstance(rule, dict) else ()
    return next((f"<{key}>" for key in ("any", "all", "lab", "event", "paid_above") if key in keys), "<codes>")


Rule = Annotated[
    Annotated[CodeSet, Tag("<codes>")]
    | Annotated[LabRule, Tag("<lab>")]
    | Annotated[NamedEvent, Tag("<event>")]
    | Annotated[PaidAbove, Tag("<paid_above>")]
    | Annotated[AnyOf, Tag("<any>")]
    | Annotated[AllOf, Tag("<all>")],
    Discriminator(_form),
    BeforeValidator(_expand),
]
AnyOf.model_rebuild()
AllOf.model_rebuild()
