"""Which files make up each source format, and the columns that each must have."""

import fnmatch
import re
from dataclasses import dataclass

from stablerisk.shared.study.source import EventsTable, Source, TableFile


@dataclass(frozen=True)
class Layout:
    """`pattern` is searched for in a file's lower-case path. Each of `columns` must match some column."""

    name: str
    pattern: str
    columns: tuple[str, ...]
    # The layouts whose content decides what this one's rows mean.
    joins: tuple[str, ...] = ()
    required: bool = False
    # A file is of this layout only if it has the columns, whatever its name.
    by_columns: bool = False
    # The reader is told whether the source has a file of one of these layouts with a column that matches.
    companions: tuple[tuple[str, str], ...] = ()
    # Other tables look their codes up in it, and it has no records of its own.
    is_look_up: bool = False
    # Saved with tabs, it has no quoting: a quote is part of its cell.
    unquoted_with_tabs: bool = False
    # A subject's rows, which follow one another, must be read together.
    by_subject: bool = False

    def missing(self, header: list[str]) -> list[str]:
        return [wanted for wanted in self.columns if not any(re.fullmatch(wanted, column) for column in header)]


def _marketscan(letters: str, words: str) -> str:
    return rf"(^|/)_*((ccae|mdcr|mdcd)_?[{letters}]_?\d|[{letters}](_?\d+)?\.|({words}))"


def _named(table: str) -> str:
    return rf"(^|/)_*{table}([./]|[_ -]\(?\d|_part)"


_OMOP_LINKED = (
    "visit_occurrence",
    "condition_occurrence",
    "procedure_occurrence",
    "drug_exposure",
    "measurement",
    "observation",
)
_MIMIC_LINKED = ("admissions", "diagnoses_icd", "procedures_icd")


def _omop(table: str, *columns: str) -> Layout:
    joins = ("concept", *_OMOP_LINKED) if table in _OMOP_LINKED else ()
    return Layout(table, _named(table), ("person_id", *columns), joins, required=table == "person")


_DX = r"dx\d+|pdx"
_SERVICE = ("enrolid", "svcdate|admdate|disdate", _DX)
_PAID_SERVICES = ("services", "pay|netpay")
_DRUGS = (("drugs", "ndcnum"), ("other", "ndcnum"))
FORMATS: dict[str, tuple[Layout, ...]] = {
    "marketscan": (
        Layout("outpatient", _marketscan("o", "outpat"), ("enrolid", "svcdate", _DX)),
        Layout("services", _marketscan("s", "inpat[a-z]*[ _-]?serv"), _SERVICE),
        Layout(
            "inpatient", _marketscan("i", "inpat"), ("enrolid", "admdate|disdate", _DX), companions=(_PAID_SERVICES,)
        ),
        Layout(
            "facility",
            _marketscan("f", "facility"),
            _SERVICE,
            companions=(_PAID_SERVICES, ("outpatient", "pay|netpay"), ("inpatient", "totpay|totnet")),
        ),
        Layout("drugs", _marketscan("d", "drug|rx"), ("enrolid", "svcdate", "ndcnum")),
        Layout("labs", _marketscan("r", "lab"), ("enrolid", "svcdate", "loinccd", "result")),
        Layout("enrolment", _marketscan("t", "enrol"), ("enrolid", "dtstart|enrind1", "dtend|year"), companions=_DRUGS),
        Layout("annual", _marketscan("a", "annual"), ("enrolid", "dobyr|enrind1"), companions=_DRUGS),
        Layout("demographics", r"(^|/)_*demo", ("enrolid", "dobyr", "sex")),
        Layout("other", "", ("enrolid", rf"{_DX}|ndcnum|loinccd|dtstart|dobyr|proc1"), by_columns=True),
    ),
    "synpuf": (
        Layout(
            "beneficiaries",
            "beneficiary",
            ("desynpuf_id", "bene_birth_dt", "bene_sex_ident_cd", "bene_hi_cvrage_tot_mons"),
            required=True,
        ),
        Layout("inpatient", "inpatient", ("desynpuf_id", "nch_bene_dschrg_dt|clm_thru_dt", r"icd9_dgns_cd_\d+")),
        Layout("claims", "outpatient|carrier", ("desynpuf_id", "clm_from_dt|clm_thru_dt", r"icd9_dgns_cd_\d+")),
        Layout("drugs", "prescription", ("desynpuf_id", "srvc_dt", "prod_srvc_id")),
    ),
    "omop": (
        _omop("person", "year_of_birth", "gender_concept_id"),
        _omop("death", "death_date|death_datetime"),
        _omop("observation_period", "observation_period_start_date", "observation_period_end_date"),
        _omop("visit_occurrence", "visit_occurrence_id", "visit_concept_id", "visit_start_date"),
        _omop("condition_occurrence", "condition_start_date", "condition_concept_id"),
        _omop("procedure_occurrence", "procedure_date", "procedure_concept_id"),
        _omop("drug_exposure", "drug_exposure_start_date", "drug_concept_id"),
        _omop("measurement", "measurement_date", "measurement_concept_id"),
        _omop("observation", "observation_date", "observation_concept_id"),
        Layout(
            "concept",
            _named("concept"),
            ("concept_id", "vocabulary_id", "concept_code"),
            is_look_up=True,
            unquoted_with_tabs=True,
        ),
    ),
    "mimic4": (
        Layout("patients", _named("patients"), ("subject_id", "gender", "anchor_age", "anchor_year"), required=True),
        Layout(
            "admissions",
            _named("admissions"),
            ("subject_id", "hadm_id", "admittime", "dischtime"),
            _MIMIC_LINKED,
            required=True,
        ),
        *(
            Layout(table, _named(table), ("subject_id", "hadm_id", "icd_code", "icd_version"), _MIMIC_LINKED)
            for table in ("diagnoses_icd", "procedures_icd")
        ),
        Layout("labevents", _named("labevents"), ("subject_id", "itemid", "charttime", "valuenum")),
        Layout("prescriptions", _named("prescriptions"), ("subject_id", "starttime", "drug")),
        Layout("omr", _named("omr"), ("subject_id", "chartdate", "result_name", "result_value")),
    ),
    "meds": (
        Layout(
            "data",
            r"^(?!([^/]*\.zip/)?(metadata|tasks|labels|predictions)/)",
            ("subject_id", "time", "code"),
            by_subject=True,
        ),
    ),
}
# The keys of a column map that name no column.
_NOT_COLUMNS = {"file", "table", "kind", "system", "male", "female", "settings", "default_setting"}


def layouts_of(source: Source) -> tuple[Layout, ...]:
    if source.format != "table":
        return FORMATS[source.format]
    maps = table_maps(source)
    linked = tuple(name for name, table in maps.items() if isinstance(table, EventsTable) and table.visit)
    return tuple(_mapped(name, table, linked if name in linked else ()) for name, table in maps.items())


def year_in_name(layout: str, name: str) -> str:
    """SynPUF has the year of its coverage months in the file's name alone; for other files this is ''."""
    year = re.search(r"20\d\d", name.rpartition("/")[2])
    return year[0] if year and layout == "beneficiaries" else ""


def table_maps(source: Source) -> dict[str, TableFile]:
    events = {f"events{number}": table for number, table in enumerate(source.events)}
    maps = {"subjects": source.subjects, "follow_up": source.follow_up, **events}
    return {name: table for name, table in maps.items() if table}


def _mapped(name: str, table: TableFile, joins: tuple[str, ...]) -> Layout:
    columns: list[str] = []
    for value in table.model_dump(exclude=_NOT_COLUMNS, exclude_none=True).values():
        columns += [value] if isinstance(value, str) else value
    # A folder's name stands for the files in it.
    pattern = "|".join(f"^{fnmatch.translate(glob)}" for glob in (table.name.lower(), f"{table.name.lower()}/*"))
    return Layout(name, pattern, tuple(re.escape(column.strip().lower()) for column in columns), joins, required=True)
