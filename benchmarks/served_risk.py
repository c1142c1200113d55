"""The risk that `score` serves, against the simulator's true risk, in situations that mislead a plain study.

tests/commands/test_served_risk.py runs the same situations with fewer patients.
"""

import argparse
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
from deltalake import DeltaTable
from sklearn.metrics import roc_auc_score

import stablerisk
from stablerisk.shared.study.file import with_overrides
from stablerisk.shared.study.model import Study
from stablerisk.simulation.patients import true_risk
from stablerisk.simulation.populations import JOB_LOSS, Simulation

OUTCOME = "heart_failure"
LAST_DAY = date(2017, 12, 31)
QUARTERS = tuple(date(2017, month, 1) for month in (1, 4, 7, 10))
LATE: dict[str, object] = {"payment_lag_days": 45}
HARD = LATE | {
    "seasons": True,
    "already_ill": 0.1,
    "leaving_by_record": True,
    "death_rate": 0.03,
    "reversed_share": 0.002,
}
HOSPITAL = {"enrolment": False, "admissions_only": True, "turnover": False, "death_rate": 0.05}


@dataclass(frozen=True)
class Situation:
    switches: dict[str, object] = field(default_factory=dict)
    # The days on which the model is retrained and scores.
    days: tuple[date, ...] = (LAST_DAY,)
    every_months: int = 6
    horizon_days: int = 180
    stray_claim: bool = False
    # False where the record says so little that no model is sure to beat chance, and so to be put in service.
    is_served: bool = True
    # False if the first day's model serves on the later days too.
    is_retrained: bool = True


SITUATIONS = {
    "plain": Situation(),
    "lag": Situation(LATE, every_months=3, horizon_days=90),
    "lag_without_paid_dates": Situation(LATE | {"paid_dates": False}, every_months=3, horizon_days=90),
    "stray_claim": Situation({"extract_date": QUARTERS[3]}, QUARTERS[3:], stray_claim=True),
    "already_ill": Situation({"already_ill": 0.1, "stay_years": 3.5}),
    "leaving_by_record": Situation({"leaving_by_record": True}, horizon_days=730),
    "no_enrolment": Situation({"enrolment": False}),
    "admissions_only": Situation(HOSPITAL, (date(2016, 7, 1),), horizon_days=365, is_served=False),
    "seasons": Situation({"seasons": True}, QUARTERS, every_months=3),
    # Served risk is a whole year's, so it is held against the two halves of a year together.
    "all_at_once": Situation(HARD, QUARTERS[::2], is_retrained=False),
    "all_without_enrolment": Situation(HARD | {"enrolment": False}, QUARTERS[::2], is_retrained=False),
}


def write_claims(situation: Situation, folder: Path, patients: int) -> Simulation:
    simulation = Simulation(patients=patients, format="parquet", **situation.switches)
    stablerisk.simulate(folder, **simulation.model_dump())
    if situation.stray_claim:
        spells = pd.read_parquet(folder / "enroll17.parquet")
        spells.loc[simulation.last_day == spells.DTEND, "DTEND"] = date(9999, 12, 31)
        spells.to_parquet(folder / "enroll17.parquet")
        claim = pd.read_parquet(folder / "outpat17.parquet").tail(1)
        claim.assign(SVCDATE=LAST_DAY, PDDATE=LAST_DAY).to_parquet(folder / "outpat_stray.parquet", index=False)
    return simulation


def study_of(situation: Situation, folder: Path, backbone: str, method: str) -> Study:
    design = {"kind": "landmark", "every_months": situation.every_months, "horizon_days": situation.horizon_days}
    return stablerisk.load_study(
        {
            "name": backbone,
            "source": {"format": "marketscan", "path": folder, "ignore": ["drug*"]},
            "cohort": {"outcome": OUTCOME, "design": design},
            "train": {"backbone": backbone, "method": method, "baselines": False},
            "evaluate": {"bootstrap": 50},
        }
    )


def _holders_of_job_loss(folder: Path, day: date) -> pd.Series:
    codes = [f"DX{position}" for position in range(1, 5)]
    files = folder.glob("outpat*")
    claims = pd.concat(pd.read_parquet(file, filters=[[(code, "in", JOB_LOSS)] for code in codes]) for file in files)
    return claims.ENROLID[day >= claims.SVCDATE].astype(str)


def _served_scores(study: Study, day: date, workspace: Path) -> pd.DataFrame:
    return DeltaTable(stablerisk.score(study, day, workspace)["predictions"]).to_pandas(engine="datafusion")


def _study_scores(study: Study, day: date, workspace: Path) -> pd.DataFrame:
    scores = DeltaTable(stablerisk.train(study, workspace)["predictions"]).to_pandas(engine="datafusion")
    return scores[scores.prediction_date == day]


def served(situation: Situation, work: Path, patients: int, backbone: str, method: str = "auto") -> pd.DataFrame:
    """A row for each subject and day scored: `probability`, `truth`, and whether the record shows a job loss."""
    simulation = write_claims(situation, work / "claims", patients)
    study = study_of(situation, work / "claims", backbone, method)
    days = []
    for day in situation.days:
        if situation.is_served and (situation.is_retrained or not days):
            stablerisk.retrain(study, day, work / "workspace")
        scores = (_served_scores if situation.is_served else _study_scores)(study, day, work / "workspace")
        truth = true_risk(simulation, OUTCOME, day, situation.horizon_days, steps=6, knows_onset=False)
        jobless = _holders_of_job_loss(work / "claims", day) if simulation.leaving_by_record else []
        # Whoever was diagnosed unseen has no first diagnosis to come.
        truths = scores.subject_id.map(truth).fillna(0)
        days.append(scores.assign(day=day, truth=truths, jobless=scores.subject_id.isin(jobless)))
    return pd.concat(days)[["day", "subject_id", "probability", "truth", "jobless"]]


def errors_by_season(scores: pd.DataFrame) -> tuple[float, float]:
    """The root mean square error of each day's mean risk, and that of the best constant."""
    means = scores.groupby("day")[["probability", "truth"]].mean()
    return float(np.sqrt(((means.probability - means.truth) ** 2).mean())), float(means.truth.std(ddof=0))


def reported_and_replayed_auroc(work: Path, patients: int, backbone: str, method: str = "auto") -> tuple[float, float]:
    """With late claims: the AUROC that a study reports, and that of `predict` on the claims paid by each date."""
    write_claims(SITUATIONS["lag"], work / "claims", patients)
    # The replay reads diagnoses alone from the raw files.
    inputs = {"features": {"kinds": ["diagnosis"], "derived": ["recency", "groups"]}}
    study = with_overrides(study_of(SITUATIONS["lag"], work / "claims", backbone, method), inputs)
    result = stablerisk.train(study, work / "workspace")
    rows = (
        DeltaTable(result["predictions"])
        .to_pandas(engine="datafusion")
        .query("split == 'test_pre'")
        .dropna(subset="label")
    )
    model = stablerisk.load_model(result["model"])
    subjects = DeltaTable(result["subjects"]).to_pandas(engine="datafusion")
    diagnoses = _paid_diagnoses(work / "claims", rows.subject_id)
    aurocs = []
    pairs = []
    for day, tested in rows.groupby("prediction_date"):
        paid = diagnoses[(diagnoses.paid <= day) & diagnoses.subject_id.isin(tested.subject_id)].drop(columns="paid")
        risks = model.predict(paid, subjects[subjects.subject_id.isin(tested.subject_id)], as_of=day)
        aurocs.append(
            roc_auc_score(
                tested.label.astype(bool),
                risks.set_index("subject_id").probability[tested.subject_id],
                sample_weight=tested.weight,
            )
        )
        pairs.append(tested.weight[tested.label == 1].sum() * tested.weight[tested.label == 0].sum())
    return result["metrics"]["test_pre"]["auroc"], float(np.average(aurocs, weights=pairs))


def _paid_diagnoses(folder: Path, subjects: pd.Series) -> pd.DataFrame:
    """From the raw files, and with no word of payment for `predict` to act on."""
    wanted = [("ENROLID", "in", subjects.astype(int).unique().tolist())]
    files = (pd.read_parquet(file, filters=wanted) for file in folder.glob("*pat*.parquet"))
    claims = pd.concat(each.rename(columns={"SVCDATE": "date", "DISDATE": "date", "PDDATE": "paid"}) for each in files)
    codes = claims.melt(["ENROLID", "date", "paid"], [f"DX{n}" for n in range(1, 9)], value_name="code").dropna()
    systems = np.where(codes.date < date(2015, 10, 1), "icd9cm", "icd10cm")
    events = codes.assign(subject_id=codes.ENROLID.astype(str), kind="diagnosis", system=systems)
    return events[["subject_id", "date", "kind", "system", "code", "paid"]]


def _report(name: str, backbone: str, scores: pd.DataFrame) -> None:
    groups = {name: scores}
    if name == "leaving_by_record":
        groups = {"with the code": scores[scores.jobless], "without the code": scores[~scores.jobless]}
    for label, rows in groups.items():
        risk = rows.probability.mean()
        truth = rows.truth.mean()
        print(f"{label:24} {backbone:9} served {risk:.2%}  true {truth:.2%}  ratio {risk / truth:.2f}", flush=True)
    if scores.day.nunique() > 1:
        print("  error of a quarter's mean {:.2%}, of the best constant {:.2%}".format(*errors_by_season(scores)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("benchmarks/work"))
    parser.add_argument("--patients", type=int, default=100_000)
    parser.add_argument("--backbones", nargs="+", default=["logistic"])
    parser.add_argument("--method", default="auto")
    parser.add_argument("--situations", nargs="+", default=list(SITUATIONS), choices=SITUATIONS)
    given = parser.parse_args()
    with stablerisk.keep_engines():
        for name in given.situations:
            work = given.work.resolve() / f"served-{name}-{given.patients}"
            for backbone in given.backbones:
                _report(name, backbone, served(SITUATIONS[name], work, given.patients, backbone, given.method))
                if name == "lag":
                    aurocs = reported_and_replayed_auroc(work, given.patients, backbone, given.method)
                    print("  AUROC reported {:.3f}, on the claims paid by each date {:.3f}".format(*aurocs))


if __name__ == "__main__":
    main()
