"""The codes that a rule lists, by system, and which source codes they select."""

from collections.abc import Iterator
from typing import Any, Self

import polars as pl
from pydantic import SerializerFunctionWrapHandler, ValidationInfo, field_validator, model_serializer, model_validator

from stablerisk.shared.codes import icd, patterns
from stablerisk.shared.codes.built_in import published_codes
from stablerisk.shared.study.section import Section

# Study key -> the system in the events table that its patterns match.
PREFIX_SYSTEMS = {
    "icd9": "icd9cm",
    "icd10": "icd10cm",
    "icd9_procedure": "icd9proc",
    "icd10_procedure": "icd10pcs",
    "ndc": "ndc",
    "cpt": "cpt",
}
_MOST_NAMED = 8


def listed(value: Any) -> Any:
    """One word stands for a list of one."""
    return (value,) if isinstance(value, str | int | float) else value


def some(names: list[str], most: int = _MOST_NAMED) -> str:
    """
    >>> some(["a", "b", "c"], 2)
    'a, b and 1 more'
    """
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


class CodeList(Section):
    icd9: tuple[str, ...] = ()
    """ICD-9-CM diagnoses, as codes, prefixes, patterns such as `250.x0`, or ranges."""
    icd10: tuple[str, ...] = ()
    """ICD-10-CM diagnoses, as codes, prefixes, patterns, or ranges such as `I20-I25`."""
    icd9_procedure: tuple[str, ...] = ()
    """ICD-9-CM procedures."""
    icd10_procedure: tuple[str, ...] = ()
    """ICD-10-PCS procedures."""
    ndc: tuple[str, ...] = ()
    """National Drug Codes, of products or packages."""
    cpt: tuple[str, ...] = ()
    """CPT and HCPCS codes."""
    codes: tuple[str, ...] = ()
    """Whole codes of any system, or of the one named before a colon, as in `snomed:44054006`."""

    _as_lists = field_validator(*PREFIX_SYSTEMS, "codes", mode="before")(listed)

    @field_validator(*PREFIX_SYSTEMS)
    @classmethod
    def _as_stored(cls, written: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        key = str(info.field_name)
        system = PREFIX_SYSTEMS[key]
        stored = tuple(patterns.stored_pattern(system, code) for code in written)
        # Published sets name a few codes that were never assigned, to spell a run of codes.
        unchecked = published_codes(key)
        unknown = [
            code
            for code, pattern in zip(written, stored, strict=True)
            if pattern not in unchecked and not patterns.can_exist(system, pattern)
        ]
        if unknown:
            raise ValueError(f"{patterns.TITLES[system]} has no code {some(unknown)}. {_where_it_belongs(unknown[0])}")
        return stored

    @field_validator("codes")
    @classmethod
    def _whole(cls, codes: tuple[str, ...]) -> tuple[str, ...]:
        if wild := [code for code in codes if code.lower().endswith(("*", ".x", ".xx"))]:
            raise ValueError(f"`codes` takes whole codes: put {some(wild)} under its system's key, such as `icd10`")
        return codes

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not self.codes and not any(self.patterns.values()):
            raise ValueError("a code set needs at least one code")
        return self

    @model_serializer(mode="wrap")
    def _without_unmentioned_systems(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """`icd9: []` says that ICD-9 has no such code, so a dump must not say it for the user."""
        return {key: value for key, value in dump(self).items() if key not in PREFIX_SYSTEMS or self.mentions(key)}

    def mentions(self, key: str) -> bool:
        return key in self.model_fields_set

    @property
    def patterns(self) -> dict[str, tuple[str, ...]]:
        """The stored patterns of each system."""
        return {system: getattr(self, key) for key, system in PREFIX_SYSTEMS.items()}

    def lists_code(self) -> pl.Expr:
        """Whether a row's `system` and `code` are listed."""
        conditions = [
            (pl.col("system") == system) & patterns.matches(pl.col("code"), stored)
            for system, stored in self.patterns.items()
            if stored
        ]
        return pl.any_horizontal(*conditions, is_one_of(self.codes)) if self.codes else pl.any_horizontal(conditions)


def is_one_of(codes: tuple[str, ...]) -> pl.Expr:
    """Whether a row's `system` and `code` are among whole codes, written as under the key `codes`."""
    qualified = [spelling for code in codes for spelling in _in_systems(code)]
    plain = [code.strip().lower() for code in codes]
    named = pl.concat_str("system", "code", separator=":").str.to_lowercase()
    return pl.col("code").str.to_lowercase().is_in(plain) | named.is_in(qualified)


def _in_systems(written: str) -> Iterator[str]:
    """A whole code as `system:code`, for each system in which it is spelt so. A dot rules most of them out.

    >>> list(_in_systems("428.21"))
    ['428.21', 'icd9cm:42821', 'icd10cm:42821']
    """
    written = written.strip().lower()
    yield written
    named, _, code = written.rpartition(":")
    for key, system in PREFIX_SYSTEMS.items():
        if named not in ("", key, system):
            continue
        stored = code.replace(".", "").replace("-", "").replace(" ", "")
        if "-" in code and system != "ndc":
            continue
        if "." not in code or icd.dotted(system, stored.upper()).lower() == code.rstrip("."):
            yield f"{system}:{stored}"


def _where_it_belongs(written: str) -> str:
    stored = written.upper().replace(".", "")
    keys = [key for key, system in PREFIX_SYSTEMS.items() if system in icd.SYSTEMS and icd.exists(system, stored)]
    if keys:
        return f"{written} belongs under `{keys[0]}`."
    return "Correct it or leave it out; a local code goes under `codes`."
