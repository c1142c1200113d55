"""The benchmark's studies. They were fixed before any was fitted, and ideas are tried on `DEVELOPMENT` alone."""

from pathlib import Path

import polars as pl

import stablerisk

EXAMPLES = Path(__file__).parents[2] / "examples"
SEEDS = (0, 1, 2)

# The survey's codes have three characters, so each condition is a list of categories.
CONDITIONS = {
    "hypertension": {"icd9": ["401"], "icd10": ["I10"]},
    "high_cholesterol": {"icd9": ["272"], "icd10": ["E78"]},
    "depression": {"icd9": ["311"], "icd10": ["F32"]},
    "diabetes": {"icd9": ["250"], "icd10": ["E11"]},
    "asthma": {"icd9": ["493"], "icd10": ["J45"]},
    "copd": {"icd9": ["491", "492", "496"], "icd10": ["J42", "J43", "J44"]},
    "heart_attack": {"icd9": ["410"], "icd10": ["I21"]},
    "heart_failure": {"icd9": ["428"], "icd10": ["I50"]},
}
DEVELOPMENT = ("emergency_visit", "hypertension", "asthma", "heart_attack")
REPORTING = ("admission", "high_cholesterol", "depression", "diabetes", "copd", "heart_failure")
OTHER_DATA = ("olmsted", "synpuf")
# Labels are known to the end of 2016. The rows of December 2017 have ICD-10 codes alone.
CHANGE_OF_CODING = {"date": "2016-01-01", "adapt_until": "2016-12-31"}


def _first_year_ends(data: Path, work: Path) -> Path:
    """A row for each person. A calendar would add one at the end of the second year, which nobody outlasts."""
    path = work / "rows.parquet"
    if not path.exists():
        work.mkdir(parents=True, exist_ok=True)
        year_end = pl.date(pl.col("start").dt.year(), 12, 31)
        people = pl.read_parquet(data / "meps/people.parquet")
        people.select(subject_id="person_id", prediction_date=year_end).write_parquet(path)
    return path


def study_of(name: str, data: Path, work: Path, seed: int, **changes: object) -> stablerisk.Study:
    """With the default `train` and `features`. The seed draws the splits too."""
    if name == "olmsted":
        example = "nafld_olmsted"
        own = {"source.path": str(data / "nafld_olmsted")}
    elif name == "synpuf":
        example = "synpuf"
        own = {"source.path": str(data / "synpuf"), "shift": None}
    else:
        example = "meps_admission"
        design = {"kind": "table", "file": str(_first_year_ends(data, work)), "horizon_days": 365}
        own = {"source.path": str(data / "meps"), "cohort.outcome": CONDITIONS.get(name, name), "cohort.design": design}
        # January 1st is 364 days before December 31st.
        own |= {"cohort.min_history_days": 364} if name in CONDITIONS else {}
    common = {"name": name, "seed": seed, "train": {}, "features": {}}
    return stablerisk.load_study(EXAMPLES / f"{example}.yaml", own | common | changes)
