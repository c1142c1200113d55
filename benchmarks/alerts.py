"""How often the outcome alert is false and how soon it comes, on simulated monthly counts and on simulated claims."""

import argparse
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
from dateutil.relativedelta import relativedelta
from deltalake import DeltaTable

import stablerisk
from stablerisk.ray_training.monitoring.level import Series, present_level

YEARS_BEFORE = 2
START = np.datetime64("2012-01-01")
DAYS = 6 * 365 + 2
CHANGE = date(2016, 4, 1)
HORIZON = 180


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


def _cumulative_hazard(rise):
    """By day, for a relative hazard of 1. January to June have 1.5 times the hazard of the other months."""
    days = START + np.arange(DAYS + HORIZON)
    season = np.where(days.astype("datetime64[M]").astype(int) % 12 < 6, 1.2, 0.8)
    return np.cumsum(0.012 / 365 * season * np.where(days >= np.datetime64(CHANGE), rise, 1))


def write_claims(folder, patients, rise, lag_days, seed, base_hazard=1):
    """Claims whose outcome's hazard steps up on one day. In `simulate` it is the unseen onset's that does.

    Returns each subject's relative hazard.
    """
    rng = np.random.default_rng(seed)
    ids = np.arange(1, patients + 1)
    diabetic = rng.random(patients) < 0.3
    relative = base_hazard * np.where(diabetic, 3, 0.6)
    onset = np.searchsorted(_cumulative_hazard(rise), rng.exponential(size=patients) / relative)
    kinds = [(ids, "4659"), (ids, "7242"), (ids[diabetic], "25000")]
    pieces = [(who.repeat(8), rng.integers(0, DAYS, 8 * len(who)), code) for who, code in kinds]
    # The diagnosis is written again, so a late first claim may be overtaken.
    pieces += [(ids, onset, "4280"), (ids, onset + rng.integers(1, 90, patients), "4280")]
    claims = pd.concat(pd.DataFrame({"ENROLID": who, "day": day, "DX1": code}) for who, day, code in pieces)
    paid = claims.day + rng.exponential(lag_days, len(claims)).astype(int)
    claims = claims.assign(SVCDATE=START + claims.pop("day").to_numpy(), PDDATE=START + paid.to_numpy())
    folder.mkdir(parents=True, exist_ok=True)
    claims[paid.to_numpy() < DAYS].to_parquet(folder / "outpatient.parquet", index=False)
    people = {"ENROLID": ids, "DOBYR": 1955, "SEX": rng.integers(1, 3, patients)}
    pd.DataFrame(people | {"DTSTART": START, "DTEND": START + DAYS - 1}).to_parquet(folder / "enrolment.parquet")
    return pd.Series(relative, ids.astype(str))


def replay(work, patients, rise, lag_days, seed, months, base_hazard=1):
    """Retraining runs so many months from the change. `served` is over the true risk of an average season."""
    relative = write_claims(work / "claims", patients, rise, lag_days, seed, base_hazard)
    design = {"kind": "landmark", "every_months": 6, "horizon_days": HORIZON}
    study = {
        "source": {"format": "marketscan", "path": work / "claims"},
        "cohort": {"outcome": "heart_failure", "design": design},
        "features": {"derived": []},
        "train": {"backbone": "logistic", "method": "none"},
    }
    for month in months:
        day = CHANGE + relativedelta(months=month)
        run = stablerisk.retrain(study, day, work / "workspace")
        scores = DeltaTable(stablerisk.score(study, day, work / "workspace")["predictions"]).to_pandas()
        truth = -np.expm1(-relative[scores.subject_id] * 0.012 / 365 * HORIZON * (rise if month >= 0 else 1))
        yield run | {"month": month, "served": scores.probability.mean() / truth.mean()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["counts", "claims"])
    parser.add_argument("--work", type=Path, default=Path("benchmarks/work"))
    parser.add_argument("--replays", type=int, default=100)
    parser.add_argument("--patients", type=int, default=100_000)
    parser.add_argument("--rise", type=float, default=1.5)
    parser.add_argument("--lag-days", type=float, default=45)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--months", type=int, nargs="+", default=[-1, 1, 2, 3, 4, 5, 6, 7, 12])
    given = parser.parse_args()
    if given.what == "counts":
        rng = np.random.default_rng(given.seed)
        for events in (15, 120, 1000):
            false = false_alarms(rng, events, 0.2, given.replays)
            alerted, repaired = power(rng, events, 0.2, 2 * given.replays)
            print(f"{events:5} a month: false {false:.1%}, alerted {alerted:.0%}, repaired {repaired:.0%}", flush=True)
        return
    work = given.work.resolve() / f"alerts-{given.patients}-{given.rise}-{given.lag_days}-{given.seed}"
    with stablerisk.keep_engines():
        for run in replay(work, given.patients, given.rise, given.lag_days, given.seed, given.months):
            figures = run.get("monitor", {}).get("figures")
            print(run["month"], run["action"], f"served {run['served']:.2f}", figures, run.get("reason"), flush=True)


if __name__ == "__main__":
    main()
