"""The OMOP concepts that the reader must know without a `concept` table, and looking up the others."""

from typing import NamedTuple

import polars as pl

from stablerisk.shared.sources.care_settings import EMERGENCY, INPATIENT, OUTPATIENT
from stablerisk.shared.sources.cells import Cells
from stablerisk.shared.sources.code_cells import require_text
from stablerisk.shared.sources.distinct import Distinct


def _each(value: str, *concepts: int) -> dict[str | None, str]:
    return {str(concept): value for concept in concepts}


# With All of Us's answers to its question on sex at birth.
MALE = ("8507", "45880669", "1585846")
FEMALE = ("8532", "45878463", "1585847")
RACES: dict[str | None, str] = {
    "8527": "white",
    "8516": "black",
    "8515": "asian",
    "8657": "american indian",
    "8557": "pacific islander",
}
EMERGENCY_THEN_STAY = "262"
SETTINGS = {
    **_each(INPATIENT, 9201, 262, 8717, 8971, 8920, 32037, 581379, 581383, 581384, 38004279, 38004311),
    **_each(EMERGENCY, 9203, 8870, 581381),
    **_each(OUTPATIENT, 9202, 8756, 8940, 8883, 8782, 8716, 8761, 8966, 5083, 5084, 581476, 581477, 722455, 38004207),
}
# Nursing and long-term care: stays, whose codes are known at their end, but not in a hospital.
OTHER_STAYS = ("42898160", "8863", "8676", "8546")
# A diagnosis that is still to be made, by status.
UNCONFIRMED = ("32892", "32899", "4033240")
# By status since CDM 5.3, and by type before.
POSITIONS: dict[str | None, int] = {
    **dict.fromkeys(("32901", "32902", "32903", "44786627", "44786630"), 1),
    **dict.fromkeys(("38000183", "38000199", "38000248", "38000250"), 1),
    **dict.fromkeys(("32907", "32908", "32909", "44786629", "44786631"), 2),
}
OPERATORS: dict[str | None, str] = {"4171756": "<", "4171754": "<=", "4172704": ">", "4171755": ">="}
RESULTS = {
    **_each("positive", 9191, 45884084),
    **_each("negative", 9189, 45878583),
    **_each("low", 4267416),
    **_each("high", 4328749),
    **_each("normal", 4069590),
    **_each("abnormal", 4135493),
}
UNITS: dict[str | None, str] = {
    "8840": "mg/dL",
    "8753": "mmol/L",
    "8749": "umol/L",
    "8713": "g/dL",
    "8636": "g/L",
    "8751": "mg/L",
    "8842": "ng/mL",
    "8645": "U/L",
    "8554": "%",
    "8876": "mm[Hg]",
    "9529": "kg",
    "8582": "cm",
    "9531": "kg/m2",
}


class Concept(NamedTuple):
    id: str
    # None where the source has no row for the concept.
    vocabulary: str | None = None
    code: str | None = None


def concept_table(cells: Cells) -> pl.DataFrame:
    ids = cells.id("concept_id")
    cells.reject(ids.is_null(), "CONCEPT_ID is empty")
    require_text(cells, "concept_code")
    vocabulary = cells.text("vocabulary_id").series(pl.Categorical)
    return pl.DataFrame({"id": ids, "vocabulary": vocabulary, "code": cells.raw_text("concept_code").str.strip_chars()})


def concepts(cells: Cells, column: str, table: pl.DataFrame | None) -> Distinct[Concept | None]:
    """The concept that a column names. Concept 0 means none."""
    ids = cells.word(column).map(lambda concept: None if concept == "0" else concept)
    known = {}
    if table is not None and len(table):
        wanted = pl.Series(ids.values, dtype=pl.String).drop_nulls()
        rows = table.filter(pl.col("id").is_in(wanted.implode())).rows()
        known = {row[0]: Concept(*row) for row in rows}
    return ids.map(lambda concept: known.get(concept, Concept(concept)) if concept else None)
