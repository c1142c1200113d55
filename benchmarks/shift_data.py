"""The scenarios of the shift benchmark: five simulated ones, and two planted in data that we did not generate."""

from pathlib import Path

import numpy as np
import pandas as pd

import stablerisk
from stablerisk.api import open_pipeline
from stablerisk.pipeline import fitting
from stablerisk.ray_training.evaluation.description import code_shift
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.methods import balance, reweight
from stablerisk.ray_training.stages.experiment import Experiment
from stablerisk.shared.codes import icd
from stablerisk.shared.storage import tables
from stablerisk.shared.study.file import with_overrides
from stablerisk.simulation.world import make_world

EXAMPLES = Path(__file__).parents[1] / "examples"
SHIFTS = {
    "no shift": [],
    "population": ["population"],
    "coding": ["coding"],
    "outcome": ["outcome"],
    "combined": ["population", "coding", "outcome"],
}
DEFAULTS = {"train": {"backbone": "gru"}}
# A code is common if it makes up this share of all diagnoses.
COMMON = 0.001


def _crosswalk_score(pipeline, moves, world, recoded):
    """How many planted moves of common codes were found, and how many moves were found that were not planted."""
    counts = (
        tables.read_frame(pipeline.ingest.folder / "codes").query("system == 'icd9cm'").groupby("code").events.sum()
    )
    planted = {
        (new, icd.to_icd10(old, 3)[0]): counts.get(old, 0) / counts.sum() >= COMMON
        for old, new, share in zip(world.icd9, world.moved_icd10, world.moved_share, strict=True)
        if share and recoded
    }
    found = {(move.code, move.predecessor) for move in moves}
    common = {move for move in planted if planted[move]}
    return {"common moves": len(common), "of them found": len(common & found), "false moves": len(found - set(planted))}


def _prepared(name, study, work, world=None, recoded=False):
    with open_pipeline(study, work / "workspace") as pipeline:
        cohort = pipeline.cohort()
        fit = fitting.training_inputs(pipeline, cohort)
        found = {"rows": {split: counts.rows for split, counts in cohort.result.splits.items()}}
        found["drift"] = [(str(change.date), change.kinds) for change in pipeline.drift().result.changes]
        moves = fit.crosswalk.moves
        found |= _crosswalk_score(pipeline, moves, world, recoded) if world else {"moves": len(moves)}
    return name, fit, found


def _weights_alone(name, study, work):
    with open_pipeline(with_overrides(study, {"train.method": "reweight"}), work / "workspace") as pipeline:
        fit = fitting.training_inputs(pipeline, pipeline.cohort())
    experiment = Experiment.load(fit, pipeline.workspace.root, Context())
    task = experiment.task()
    found = {}
    for method in (reweight, balance):
        shift = code_shift(task.shift, method.learn_weights(task)[0], experiment.rows)
        found[method.__name__.rpartition(".")[2]] = shift.model_dump(include={"gap_closed", "effective_share"})
    return name, None, found


def _olmsted(public_data, folder):
    """Each patient is put in one of three eras, the later two favouring the old and those with NAFLD."""
    people, events, labs = (pd.read_csv(public_data / f"nafld_olmsted/nafld{n}.csv") for n in (1, 3, 2))
    rng = np.random.default_rng(0)
    leaning = (people.age - people.age.mean()) / people.age.std() + (people.id == people["case.id"]) - 0.25
    later = rng.random(len(people)) < 1 / (1 + np.exp(-leaning))
    era = pd.Series(later * np.where(rng.random(len(people)) < 0.2, 3653, 7305), people.id)
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in (("nafld3", events), ("nafld2", labs)):
        table[table.days <= 1826].assign(days=lambda rows: rows.days + rows.id.map(era)).to_csv(
            folder / f"{name}.csv", index=False
        )
    start = era.to_numpy()
    people = people.assign(
        start=start, futime=people.futime.clip(upper=1826) + start, status=people.status * (people.futime <= 1826)
    )
    people.assign(age=people.age - start / 365.25).to_csv(folder / "nafld1.csv", index=False)
    changes = {
        "source.path": str(folder),
        "source.follow_up.start": "start",
        "cohort.design.dates": ["2000-01-01", "2010-01-01", "2020-01-01"],
    }
    shift = {"date": "2010-01-01", "adapt_until": "2015-01-01", "lookback_days": 3650}
    return stablerisk.load_study(EXAMPLES / "nafld_olmsted.yaml", changes | {"shift": shift} | DEFAULTS)


def _recoded_synpuf(public_data, folder, work):
    """From July 2009, each diagnosis is written as a random one of its GEM alternatives."""
    study = stablerisk.load_study(EXAMPLES / "synpuf.yaml", {"source.path": str(public_data / "synpuf")})
    with open_pipeline(study, work / "workspace") as pipeline:
        events, people, spells = (
            tables.read_frame(pipeline.ingest.folder / name, columns) for name, columns in _SYNPUF_COLUMNS.items()
        )
    events = events[events.kind == "diagnosis"].sort_values(["subject_id", "date", "code"])
    rng = np.random.default_rng(0)
    recoded = (pd.to_datetime(events.date) >= "2009-07-01") & events.code.map(icd.gem()).map(
        bool, na_action="ignore"
    ).eq(True)
    codes = [rng.choice(icd.gem()[code][0]) if new else code for code, new in zip(events.code, recoded, strict=True)]
    folder.mkdir(parents=True, exist_ok=True)
    files = {
        "inpat": {
            "ENROLID": events.subject_id,
            "DISDATE": events.date,
            "DX1": codes,
            "DXVER": np.where(recoded, "0", "9"),
        },
        "demo": {
            "ENROLID": people.subject_id,
            "SEX": people.sex,
            "DOBYR": pd.to_datetime(people.birth_date).dt.year,
            "DEATHDT": people.death_date,
        },
        "enroll": {"ENROLID": spells.subject_id, "DTSTART": spells.start, "DTEND": spells.end},
    }
    for name, columns in files.items():
        pd.DataFrame(columns).to_csv(folder / f"{name}.csv", index=False)
    changes = {"source": {"format": "marketscan", "path": str(folder)}, "shift.adapt_until": "2009-12-31"}
    return stablerisk.load_study(EXAMPLES / "synpuf.yaml", changes | DEFAULTS)


_SYNPUF_COLUMNS = {
    "events": ["subject_id", "date", "kind", "code"],
    "subjects": ["subject_id", "sex", "birth_date", "death_date"],
    "follow_up": ["subject_id", "start", "end"],
}


def simulated(work, world, patients, name):
    folder = work / f"world{world}-{patients}-{name}"
    stablerisk.simulate(folder, patients=patients, world=world, shifts=SHIFTS[name], format="parquet")
    changes = {"source.path": str(folder), "source.ignore": ["drug*"]} | DEFAULTS
    return stablerisk.load_study(EXAMPLES / "matched_heart_failure.yaml", changes)


def scenarios(work, world, patients, public_data, shifts):
    """For each: its name, what to fit, and what drift and the crosswalk found."""
    work = work.resolve()
    for name in shifts:
        study = simulated(work, world, patients, name)
        yield _prepared(name, study, work, make_world("cardiac", world), "coding" in SHIFTS[name])
        if name in ("no shift", "population"):
            design = {"kind": "landmark", "dates": ["2014-07-01", "2015-12-01", "2016-07-01"], "horizon_days": 180}
            yield _weights_alone(f"{name}, landmark", with_overrides(study, {"cohort.design": design}), work)
    if public_data:
        yield _prepared("Olmsted", _olmsted(public_data, work / "olmsted"), work)
        yield _prepared("SynPUF", _recoded_synpuf(public_data, work / "synpuf", work), work)
