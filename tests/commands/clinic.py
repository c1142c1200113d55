"""A small source whose outcome is common and easy to predict, so that a retraining run takes about a second."""

from pathlib import Path

import numpy as np
import pandas as pd

from tests.studies import make_study

QUARTERLY = {"kind": "landmark", "dates": ["2013-01-01"], "every_months": 3, "horizon_days": 180}


def write_clinic(folder, seed=0, patients=3000, hazard_ratio=20, first_year=2012):
    """MarketScan files, one of claims for each of three years. Diabetes multiplies the hazard of heart failure."""
    rng = np.random.default_rng(seed)
    ids = 731_000_000 + 13 * np.arange(patients)
    start = pd.Timestamp(first_year, 1, 1)
    end = pd.Timestamp(first_year + 2, 12, 31)
    days = (end - start).days + 1
    diabetic = rng.random(patients) < 0.3
    onset = rng.exponential(1100 * np.where(diabetic, 1, hazard_ratio)).astype(int)
    claims = pd.concat(
        pd.DataFrame({"ENROLID": who, "day": day, "DX1": code})
        for who, day, code in (
            (ids.repeat(8), rng.integers(0, days, 8 * patients), rng.choice(["4659", "7242", "2724"], 8 * patients)),
            (ids[diabetic].repeat(6), rng.integers(0, days, 6 * diabetic.sum()), "25000"),
            (ids[onset < days], onset[onset < days], "4280"),
        )
    )
    claims["SVCDATE"] = start + pd.to_timedelta(claims.pop("day"), "D")
    Path(folder).mkdir(parents=True)
    for year, rows in claims.groupby(claims.SVCDATE.dt.year):
        rows.to_csv(Path(folder) / f"outpatient_{year}.csv", index=False)
    people = {"ENROLID": ids, "DOBYR": rng.integers(1940, 1975, patients), "SEX": rng.integers(1, 3, patients)}
    pd.DataFrame(people | {"DTSTART": start, "DTEND": end}).to_csv(Path(folder) / "enrolment.csv", index=False)
    return Path(folder)


def clinic_study(folder, **changes):
    dotted = {key.replace("__", "."): value for key, value in changes.items()}
    return make_study(folder, {"cohort.design": QUARTERLY} | dotted)
