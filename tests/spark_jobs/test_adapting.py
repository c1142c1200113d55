"""What Spark prepares for the adaptation methods: the crosswalk, and the eligible population."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

import stablerisk
from stablerisk.api import open_pipeline
from tests.studies import make_study, read, records

CHANGE = pd.Timestamp("2017-01-01")
CONDITIONS = ("E119", "J449", "M545", "K219", "F329")
OTHER_CONDITIONS = tuple(f"M{number}9" for number in (13, 15, 16, 17, 19, 21, 23, 24, 25, 35, 43, 47, 48, 51, 79))
MATCHED = {"kind": "case_control", "window_days": 180, "coarsen": {"birth_year": 20, "visits": 10}}


def recoded_claims(folder, moves, patients=6000, conditions=CONDITIONS):
    """Each patient has two recurring conditions. `moves` gives a code's successor, and the share written that way."""
    rng = np.random.default_rng(0)
    held = rng.choice(conditions, (patients, 2))
    who = np.arange(patients).repeat(16)
    claims = pd.DataFrame({"ENROLID": who, "DX1": held[who, rng.integers(2, size=len(who))]})
    claims["SVCDATE"] = CHANGE + pd.to_timedelta(rng.integers(-180, 180, len(who)), "D")
    written = claims.DX1.copy()
    for old, (new, share) in moves.items():
        written[(old == claims.DX1) & (claims.SVCDATE >= CHANGE) & (rng.random(len(who)) < share)] = new
    folder.mkdir()
    claims.assign(DX1=written).to_parquet(folder / "outpat.parquet")
    pd.DataFrame({"ENROLID": np.arange(patients), "DOBYR": 1960, "SEX": 1}).to_parquet(folder / "demo.parquet")
    return folder


def test_the_crosswalk_finds_a_move_that_another_hides_and_one_that_has_only_begun(engines, tmp_path):
    # J44 is as common as ever, since diabetes is now written there.
    moves = {"E119": ("J440", 1), "J449": ("J988", 1), "M545": ("M791", 0.07)}
    with open_pipeline(make_study(recoded_claims(tmp_path / "claims", moves)), tmp_path / "workspace") as pipeline:
        found = pipeline.crosswalk(CHANGE.date(), date(2017, 6, 30)).moves
    assert {move.code: move.predecessor for move in found} == {new: old[:3] for old, (new, _) in moves.items()}


def test_a_code_that_merges_two_conditions_is_shared_by_their_falls(engines, tmp_path):
    moves = {"E119": ("R688", 1), "K219": ("R688", 0.5)}
    claims = recoded_claims(tmp_path / "claims", moves, conditions=CONDITIONS + OTHER_CONDITIONS)
    with open_pipeline(make_study(claims), tmp_path / "workspace") as pipeline:
        found = pipeline.crosswalk(CHANGE.date(), date(2017, 6, 30)).moves
    shares = {(move.code, move.predecessor): move.share for move in found}
    assert shares == pytest.approx({("R688", "E11"): 2 / 3, ("R688", "K21"): 1 / 3}, abs=0.05)


def test_a_matched_study_weights_by_everyone_who_was_eligible_by_adapt_until(claims):
    matched = claims.study(cohort__design=MATCHED, cohort__min_history_days=0, train__method="balance")
    with open_pipeline(matched, claims.workspace) as pipeline:
        population = read(pipeline.cohort("population", matched.shift.until).folder / "cohort")
    landmarks = {"kind": "landmark", "dates": ["2013-12-31", "2014-12-31", "2015-12-31"], "horizon_days": 180}
    same_days = claims.study(cohort__design=landmarks, cohort__min_history_days=0)
    expected = read(stablerisk.cohort(same_days, claims.workspace)["cohort"])
    columns = ["subject_id", "prediction_date"]
    assert records(population, columns) == records(expected, columns)
    assert population.label.isna().all()
    assert set(population.prediction_date[population.split == "adapt"]) == {matched.shift.until}
