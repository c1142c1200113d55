"""A model of admissions from MEPS's ICD-9 years, validated and recalibrated on its ICD-10 years.

python -m benchmarks.validation DATA WORK
"""

import sys
from pathlib import Path

import polars as pl

import stablerisk
from benchmarks.real_patients.studies import study_of
from stablerisk.cli import terminal


def study_of_years(first: int, last: int, data: Path, work: Path) -> stablerisk.Study:
    """The score that a team might use today is the year's number of visits."""
    visits = pl.read_parquet(data / "meps/visits.parquet").group_by("person_id", pl.col("date").dt.year()).len()
    visits = visits.select(subject_id="person_id", date=pl.date("date", 12, 31), visits="len")
    own = {"file": work / "visits.csv", "value": "visits"}
    changes = {"evaluate": {"scores": ["charlson", "elixhauser", own], "capacity": 0.02}, "train.backbone": "boosting"}
    every_row = pl.read_parquet(study_of("admission", data, work, 0).cohort.design.file)
    rows = work / f"rows_{first}.parquet"
    every_row.filter(pl.col("prediction_date").dt.year().is_between(first, last)).write_parquet(rows)
    visits.sort("subject_id", "date").write_csv(own["file"])
    return study_of("admission", data, work, 0, **changes, **{"cohort.design.file": str(rows)})


def main(data: Path, work: Path) -> None:
    trained = stablerisk.train(study_of_years(2010, 2014, data, work), work / "early")
    print(terminal.describe("train", trained))
    later = study_of_years(2016, 2017, data, work)
    validated = stablerisk.validate(later, trained["model"], work / "late", recalibrate=True)
    print(terminal.describe("validate", validated))


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
