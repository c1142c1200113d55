"""How soon a rise in the hazard is alerted and repaired, and how often nothing is taken for something.

`counts` runs the outcome test alone on monthly counts. `surge` and `quiet` replay `retrain` and `score` on claims.
"""

import argparse
import shutil
from datetime import date, timedelta
from pathlib import Path

import numpy as np
from dateutil.relativedelta import relativedelta
from deltalake import DeltaTable

import stablerisk
from benchmarks.stepped_claims import CHANGE, HORIZON, SteppedClaims
from stablerisk.ray_training.monitoring.level import Series, present_level
from stablerisk.simulation.patients import true_risk
from stablerisk.simulation.populations import Simulation
from tests.in_process import InProcessEngines

YEARS_BEFORE = 2
FIRST_QUIET_RUN = date(2015, 1, 1)


def _looks(rng, events, season, rise, looks):
    """The level found at each monthly look, and the true one. The model's own level comes from the years before."""
    months = np.arange(12 * YEARS_BEFORE + looks) + rng.integers(12)
    is_later = np.arange(len(months)) >= 12 * YEARS_BEFORE
    mean = events * np.where(months % 12 < 6, 1 + season, 1 - season) * np.where(is_later, rise, 1)
    observed = rng.poisson(mean * rng.lognormal(0, 0.03, len(months)))
    level = rng.binomial(observed[~is_later][-12 if events > 100 else 0 :], 0.8).mean() / 0.8
    series = Series(months, observed, np.full(len(months), level), np.zeros(len(months)))
    for last in months[is_later]:
        yield present_level(series.where((months <= last) & (months > last - 48))), rise * events / level


def false_alarms(rng, events, season, replays, looks=36):
    return np.mean([any(found.is_off for found, _ in _looks(rng, events, season, 1, looks)) for _ in range(replays)])


def power(rng, events, season, replays):
    """After a rise by half: the share alerted within two months, and that whose level is within 10% after three."""
    runs = [list(_looks(rng, events, season, 1.5, 3)) for _ in range(replays)]
    alerted = [run[0][0].is_off or run[1][0].is_off for run in runs]
    repaired = [found.is_off and abs(np.exp(found.log_ratio) / truth - 1) < 0.1 for *_, (found, truth) in runs]
    return np.mean(alerted), np.mean(repaired)


def counts(seed, replays):
    rng = np.random.default_rng(seed)
    for events in (15, 120, 1000):
        false = false_alarms(rng, events, 0.2, replays)
        alerted, repaired = power(rng, events, 0.2, 2 * replays)
        print(f"{events:5} a month: false {false:.1%}, alerted {alerted:.0%}, repaired {repaired:.0%}", flush=True)


def _study(work, start):
    design = {"kind": "landmark", "start": start, "every_months": 6, "horizon_days": HORIZON}
    return {
        "source": {"format": "marketscan", "path": work / "claims", "ignore": ["drug*"]},
        "cohort": {"outcome": "heart_failure", "design": design},
        "train": {"backbone": "logistic", "method": "none"},
    }


def _served(study, day, work):
    scored = stablerisk.score(study, day, work / "workspace")
    return DeltaTable(scored["predictions"]).to_pandas(engine="datafusion").set_index("subject_id").probability


def surge(work, world, patients, months):
    """Runs so many months after the simulator's outcomes rise by half. The truth is that of an average season."""
    settings = {"seasons": True, "payment_lag_days": 45, "surge": True, "shift_date": CHANGE, "format": "parquet"}
    simulation = Simulation(patients=patients, world=world, seed=world, **settings)
    stablerisk.simulate(work / "claims", **simulation.model_dump())
    study = _study(work, "2014-01-01")
    for month in months:
        day = CHANGE + relativedelta(months=month)
        run = stablerisk.retrain(study, day, work / "workspace")
        served = _served(study, day, work)
        average = simulation.model_copy(update={"seasons": False, "surge": month >= 0})
        truth = true_risk(average, "heart_failure", day, HORIZON, steps=12, knows_onset=False).reindex(served.index)
        print(
            f"world {world}, month {month}, lag {run['claims_lag']['days']} days, {len(served):,} scored:",
            f"served {served[truth.notna()].mean() / truth.mean():.2f} of the truth;",
            f"alerts {run['monitor']['figures']['alerts']}; {run['action']}, {run['reason']}",
            flush=True,
        )


def _against_truth(study, day, claims, work):
    """Served over true risk, and the mean squared distance between them, which is the excess Brier score."""
    served = _served(study, day, work)
    truth = claims.true_risk(day)[served.index]
    return served.mean() / truth.mean(), ((served - truth) ** 2).mean()


def quiet(work, seed, patients, every_months):
    """Three years of runs with no shift. An alert or a promotion is held against what was served the day before."""
    claims = SteppedClaims(patients, seed, base_hazard=4, other_conditions=6)
    claims.write(work / "claims")
    study = _study(work, "2013-01-01")
    for month in range(0, 37, every_months):
        day = FIRST_QUIET_RUN + relativedelta(months=month)
        run = stablerisk.retrain(study, day, work / "workspace")
        alerts = run["monitor"]["figures"]["alerts"]
        if alerts or (month and run["action"] == "promoted"):
            days = (max(day - timedelta(days=1), FIRST_QUIET_RUN), day)
            (old, old_error), (new, new_error) = (_against_truth(study, each, claims, work) for each in days)
            print(
                f"seed {seed}, month {month}: alerts {alerts}; {run['action']}, {run['reason']};",
                f"served over true risk from {old:.2f} to {new:.2f}, error times {new_error / old_error:.2f}",
            )
    print(f"seed {seed} is done", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["counts", "surge", "quiet"])
    parser.add_argument("--work", type=Path, default=Path("benchmarks/work"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1], help="For `surge`, these are the worlds too.")
    parser.add_argument("--replays", type=int, default=100, help="Of `counts`.")
    parser.add_argument("--patients", type=int, default=100_000)
    parser.add_argument("--months", type=int, nargs="+", default=[-1, 3, 6], help="Of `surge`.")
    parser.add_argument("--every-months", type=int, default=1, help="Of `quiet`.")
    given = parser.parse_args()
    # The stages are the commands' own. Only the start of Spark and Ray is saved.
    with stablerisk.keep_engines(InProcessEngines()):
        for seed in given.seeds:
            work = given.work.resolve() / f"alerts-{given.what}-{seed}"
            shutil.rmtree(work, ignore_errors=True)
            if given.what == "counts":
                counts(seed, given.replays)
            elif given.what == "surge":
                surge(work, seed, given.patients, given.months)
            else:
                quiet(work, seed, given.patients, given.every_months)
            shutil.rmtree(work, ignore_errors=True)


if __name__ == "__main__":
    main()
