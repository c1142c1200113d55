"""Rules that pick events: code sets and lab rules, and the built-in ones."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Discriminator, NonNegativeInt, PositiveInt, Tag, field_validator, model_validator

from stablerisk.shared.errors import suggestion
from stablerisk.shared.study.section import Section

# Study key -> the system in the events table that its prefixes match.
PREFIX_SYSTEMS = {
    "icd9": "icd9cm",
    "icd10": "icd10cm",
    "icd9_procedure": "icd9proc",
    "icd10_procedure": "icd10pcs",
    "ndc": "ndc",
}


class Repeated(Section):
    """Met on the day of the `count`-th match, each at least `days_apart` after the one before."""

    name: str | None = None
    count: PositiveInt = 1
    days_apart: NonNegativeInt = 1


class CodeSet(Repeated):
    icd9: tuple[str, ...] = ()
    icd10: tuple[str, ...] = ()
    icd9_procedure: tuple[str, ...] = ()
    icd10_procedure: tuple[str, ...] = ()
    ndc: tuple[str, ...] = ()
    codes: tuple[str, ...] = ()

    @field_validator(*PREFIX_SYSTEMS)
    @classmethod
    def _as_stored(cls, prefixes: tuple[str, ...]) -> tuple[str, ...]:
        stored = tuple(prefix.strip().upper().replace(".", "") for prefix in prefixes)
        if not all(prefix.isalnum() for prefix in stored):
            raise ValueError("a prefix holds only letters, digits and dots; list each code of a range")
        return stored

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not self.codes and not any(getattr(self, key) for key in PREFIX_SYSTEMS):
            raise ValueError("a code set needs at least one code")
        return self


class BySex(Section):
    male: float
    female: float


class LabRule(Repeated):
    lab: tuple[str, ...]
    above: float | BySex | None = None
    below: float | BySex | None = None

    @model_validator(mode="after")
    def _one_threshold(self) -> Self:
        if (self.above is None) == (self.below is None):
            raise ValueError("a lab rule needs either `above` or `below`")
        return self


def _icd(icd9: str, icd10: str) -> dict[str, Any]:
    return {"icd9": icd9.split(), "icd10": icd10.split()}


_INFARCTS = " ".join(f"{category}.{site}1" for category in (433, 434) for site in range(10))
BUILT_IN: dict[str, dict[str, Any]] = {
    "heart_failure": _icd(
        "428 398.91 402.01 402.11 402.91 404.01 404.03 404.11 404.13 404.91 404.93", "I50 I09.81 I11.0 I13.0 I13.2"
    ),
    "stroke": _icd(f"430 431 436 {_INFARCTS}", "I60 I61 I63"),
    "cad": _icd("410 411 412 413 414", "I20 I21 I22 I23 I24 I25"),
    "hcc": _icd("155.0", "C22.0"),
    "nafld": _icd("571.8", "K76.0 K75.81"),
    "hepatitis_b": _icd("070.2 070.3 V02.61", "B16 B18.0 B18.1 B19.1 Z22.51"),
    "hepatitis_c": _icd("070.41 070.44 070.51 070.54 070.7 V02.62", "B17.1 B18.2 B19.2 Z22.52"),
    "chronic_hepatitis": _icd("571.4", "K73"),
    "alcohol": _icd("291 303 305.0 357.5 425.5 535.3 571.0 571.1 571.2 571.3", "F10 G62.1 I42.6 K29.2 K70"),
    "abnormal_alt": {
        "lab": ["1742-6", "1743-4", "1744-2", "76625-3", "77144-4", "50861"],
        "above": {"male": 40, "female": 31},
        "count": 2,
        "days_apart": 183,
    },
}


def _expand(rule: Any) -> Any:
    """`hcc`, and `{set: hcc, count: 2}`, stand for the built-in set's codes."""
    if isinstance(rule, str):
        rule = {"set": rule}
    if not isinstance(rule, dict) or "set" not in rule:
        return rule
    name = str(rule["set"])
    if name not in BUILT_IN:
        raise ValueError(f"no built-in set is called '{name}'. {suggestion(name, BUILT_IN)}")
    return {"name": name, **BUILT_IN[name], **{key: value for key, value in rule.items() if key != "set"}}


def _form(rule: Any) -> str:
    return "<lab>" if isinstance(rule, LabRule) or (isinstance(rule, dict) and "lab" in rule) else "<codes>"


Rule = Annotated[
    Annotated[CodeSet, Tag("<codes>")] | Annotated[LabRule, Tag("<lab>")],
    Discriminator(_form),
    BeforeValidator(_expand),
]
