"""The shipped example on the Olmsted County cohort, through `table`."""

from pathlib import Path

import pandas as pd
import pytest

import stablerisk
from tests.studies import read

EXAMPLE = Path(__file__).parents[2] / "examples/nafld_olmsted.yaml"


def test_the_survival_head_with_death_as_the_competing_risk(engines, public_data, tmp_path):
    folder = public_data / "nafld_olmsted"
    changes = {
        "source.path": str(folder),
        "train.backbone": "gru",
        "train.head": "survival",
        "train.hidden": 16,
        "train.epochs": 4,
        "evaluate.bootstrap": 20,
    }
    found = stablerisk.train(stablerisk.load_study(EXAMPLE, changes | {"train.baselines": False}), tmp_path)
    events, subjects, cohort = (read(found[name]) for name in ("events", "subjects", "cohort"))
    assert (len(subjects), subjects.death_date.notna().sum(), (events.kind == "lab").sum()) == (17_549, 1364, 400_123)
    assert events.code.value_counts()[["heart failure", "stroke"]].tolist() == [1869, 2054]

    people = pd.read_csv(folder / "nafld1.csv").set_index("id")
    failure = (
        pd.read_csv(folder / "nafld3.csv")
        .query("event == 'heart failure'")
        .groupby("id")
        .days.min()
        .reindex(people.index)
    )
    assert len(cohort) == (~(failure <= 0)).sum()
    assert cohort.label.sum() == ((failure > 0) & (failure <= people.futime.clip(upper=1825))).sum()
    assert (cohort.event == "death").sum() > 300
    with_history = stablerisk.cohort(
        stablerisk.load_study(EXAMPLE, changes | {"cohort.min_history_days": 365}), tmp_path
    )
    known_a_year = subjects.subject_id[pd.to_datetime(subjects.first_event) <= "1999-01-01"]
    assert set(read(with_history["cohort"]).subject_id) == set(cohort.subject_id) & set(known_a_year)
    tested = found["metrics"]["test_pre"]
    assert tested["c_index"] > 0.7 and tested["integrated_brier"] < tested["brier"]

    model, some = stablerisk.load_model(found["model"]), subjects[subjects.subject_id.isin(cohort.subject_id[:300])]
    early, late = (
        model.predict(events, some, "2000-01-01", days).set_index("subject_id").probability for days in (365, 1825)
    )
    assert (early < late).all()
    with pytest.raises(stablerisk.InputError, match="lacks the column value"):
        model.predict(events.drop(columns="value"), some, "2000-01-01")
    assert late.to_dict() == pytest.approx(
        read(found["predictions"]).set_index("subject_id").probability[late.index].to_dict(), rel=1e-3
    )


def test_init_guesses_a_column_map(public_data, tmp_path):
    stablerisk.init(public_data / "nafld_olmsted", tmp_path / "study.yaml")
    study = stablerisk.load_study(tmp_path / "study.yaml")
    assert [(table.file, table.kind) for table in study.source.events] == [
        ("nafld2.csv", "lab"),
        ("nafld3.csv", "diagnosis"),
    ]
    assert (study.source.follow_up.end, study.cohort.outcome.codes) == ("futime", ("heart failure",))
