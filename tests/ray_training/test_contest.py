"""Lines of contests on cohorts whose true risk is known."""

from datetime import date

import numpy as np
import pytest
from scipy.special import expit
from upath import UPath

from stablerisk.ray_training.fitting.even_dates import with_even_dates
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.ray_training.fitting.paired import labelled
from stablerisk.ray_training.fitting.recalibration import recalibrate
from stablerisk.ray_training.methods import METHODS
from stablerisk.ray_training.model_folder import load_model
from stablerisk.ray_training.monitoring import recent
from stablerisk.ray_training.stages import contest, experiment, verdict
from stablerisk.ray_training.stages.updating import Recent
from stablerisk.shared.days import day_number
from stablerisk.shared.jobs import Job
from stablerisk.shared.stages.contest import ContestRequest, ContestResult, RecentContest
from stablerisk.shared.stages.evaluation import Estimate, Lead
from tests.ray_training.rows import landmark_rows, make_fit, make_task, on_two_workers

DATES = [date(year, month, 1) for year in range(2013, 2017) for month in (1, 7)]
DAYS = [day_number(each) for each in DATES]


def risk(has):
    return np.where(has[:, 0], 0.12, 0.03)


def seasonal(has, day):
    return risk(has) * (1.2 if DAYS.index(day) % 2 == 0 else 0.8)


def mean_risk(model, rows):
    return expit(model.logits(rows)).mean()


@pytest.fixture
def hold(monkeypatch, tmp_path):
    """Holds a contest on the rows up to a date, and keeps its winner in service."""

    def run(rows, last, context=None):
        rows = rows.where(rows["day"] <= DAYS[last])
        rows = rows.assign(
            split=rows.table.split.mask((rows["day"] == DAYS[last]) & (rows["split"] == "test_pre"), "test_post")
        )
        monkeypatch.setattr(
            experiment, "load_rows", lambda _, __, shard, shards, **___: rows.where(rows["subject"] % shards == shard)
        )
        request = ContestRequest(
            fit=make_fit(),
            as_of=DATES[last],
            judged_from=DATES[last],
            in_service=run.in_service,
            in_service_edits=None,
            metric="brier",
            seed=0,
            simulated=True,
            line="",
        )
        result = contest.run(Job(request, UPath(tmp_path), UPath(tmp_path / str(last))), context or Context())
        if result.winner and not context:
            run.in_service = f"{last}/model"
            run.model = load_model(tmp_path / run.in_service)
        return result

    monkeypatch.setattr(verdict, "_REPLICATES", 200)
    run.in_service = None
    return run


def test_a_season_is_no_drift(hold):
    rows = landmark_rows(DAYS, seasonal, patients=20_000)
    first = hold(rows, 2)
    assert first.winner == "retrained" and first.judged_on_later_dates and not first.warnings
    assert 0 < first.metrics["retrained"].precision.value < first.metrics["retrained"].recall.value
    for last in range(3, 5):
        assert hold(rows, last).winner is None
        assert mean_risk(hold.model, rows) == pytest.approx(rows["truth"].mean(), rel=0.06)


def test_a_model_cannot_read_last_season_s_rate_from_the_age_of_a_code():
    rows = landmark_rows(DAYS, seasonal)
    task = make_task(rows.where(rows["day"] <= DAYS[1]))
    first, last = (rows.where(rows["day"] == day) for day in (DAYS[0], DAYS[-1]))
    plain, even = (METHODS["none"](each).model for each in (task, with_even_dates(task, shared_dates=True)))
    assert mean_risk(plain, last) < 0.8 * mean_risk(plain, first)
    assert mean_risk(even, last) == pytest.approx(mean_risk(even, first), rel=0.05)


def test_a_lasting_rise_is_repaired_once_a_later_date_confirms_it(hold):
    rows = landmark_rows(DAYS, lambda has, day: seasonal(has, day) * (1.6 if day >= DAYS[4] else 1), patients=20_000)
    assert [bool(hold(rows, last).winner) for last in (3, 4, 5)] == [True, False, True]
    later = rows.where(rows["day"] >= DAYS[6])
    assert mean_risk(hold.model, later) == pytest.approx(later["truth"].mean(), rel=0.06)


def test_a_winner_that_is_all_but_the_model_in_service_is_not_promoted(hold, monkeypatch):
    rows = landmark_rows(DAYS[:3], seasonal)
    assert hold(rows, 2).winner
    monkeypatch.setattr(verdict, "winner", lambda *_: "retrained")
    again = hold(rows, 2)
    assert again.winner is None and "differ by under 2%" in again.reason


def test_no_label_of_the_judged_date_shapes_what_is_judged(hold):
    rows = landmark_rows(DAYS[:3], seasonal)
    changed = (rows["day"] == DAYS[2]) & rows.table.split.isin(["train", "valid"]) & (rows["subject"] % 5 == 0)
    other = rows.assign(fit_event=rows.table.fit_event.mask(changed, "outcome"))
    assert hold(rows, 2, Context()).metrics == hold(other, 2, Context()).metrics


def test_a_model_of_one_date_says_so_and_gets_the_year_s_level_when_there_is_one(hold):
    rows = landmark_rows(DAYS[:2], seasonal)
    result = hold(rows, 0)
    assert result.winner and not result.judged_on_later_dates
    assert "later dates" in result.warnings[0] and "one season" in result.warnings[1]
    assert hold(rows, 1).winner
    assert mean_risk(hold.model, rows) == pytest.approx(rows["truth"].mean(), rel=0.08)


def test_a_first_model_must_beat_chance(hold, tmp_path):
    result = hold(landmark_rows(DAYS[:3], lambda has, _: np.full(len(has), 0.05)), 2)
    assert result.winner is None and "did not beat chance" in result.reason
    assert not list(tmp_path.glob("*/model"))


def test_a_first_model_may_lean_on_earlier_dates_but_a_contest_needs_eleven_events(hold):
    rows = landmark_rows(DAYS[:5], lambda has, _: has[:, 0] * 0.04, patients=3000)
    cases = rows.table[rows.table.split.str.startswith("test")].groupby("day").label.sum().to_list()
    assert 0 < min(cases) <= max(cases) < 11
    results = [hold(rows, last) for last in (0, 3, 4)]
    assert [result.winner for result in results] == [None, "retrained", None]
    assert "every matured date" in results[1].warnings[0]
    assert all("fewer than 11" in result.reason and not result.metrics for result in results[::2])


def test_earlier_dates_cannot_carry_a_first_model_that_fails_on_the_latest(hold):
    rows = landmark_rows(DAYS[:4], lambda has, day: risk(has) if day < DAYS[3] else np.full(len(has), 0.05))
    assert hold(rows, 3).winner is None


def test_two_workers_reach_one_worker_s_verdict(hold):
    rows = landmark_rows(DAYS[:4], seasonal)
    hold(rows, 2)
    alone = hold(rows, 3, Context())
    first, second = on_two_workers(lambda group: hold(rows, 3, Context(group=group)))
    assert first == second and first.winner == alone.winner
    for name, metrics in alone.metrics.items():
        assert first.metrics[name].brier.value == pytest.approx(metrics.brier.value, rel=1e-3)


def test_a_part_of_the_horizon_teaches_a_model_the_whole_horizon_s_risks():
    """The outcome is so common that odds ratios over a month differ from those over the horizon."""
    rows = landmark_rows(DAYS[:1], lambda has, _: np.where(has[:, 0], 0.6, 0.1), patients=30_000)
    model = METHODS["none"](make_task(rows)).model
    month = recent.in_window(rows, model, DAYS[0] + 30, Group())
    assert month["label"].mean() < rows["label"].mean() / 4
    for risk_of_kind in (0.1, 0.6):
        kind = month.where(month["truth"] == risk_of_kind)
        assert np.average(kind["label"], weights=kind["fit_weight"]) == pytest.approx(risk_of_kind, rel=0.12)


def test_older_labels_cannot_undo_what_the_recent_follow_up_has_shown():
    def fitted_to(code):
        rows = landmark_rows(DAYS[:1], lambda has, _: np.where(has[:, code], 0.2, 0.05))
        return rows, METHODS["none"](make_task(rows))

    _, old = fitted_to(0)
    rows, new = fitted_to(1)
    tested = recent.in_window(rows.where(rows["split"] == "test_post"), old.model, DAYS[0] + 90, Group())
    on_recent = RecentContest(first_day=DATES[0], last_day=DATES[1], challenger="retrained", lead=0, has_won=False)

    def winner(challenger, in_service):
        models = {"retrained": challenger.model, verdict.IN_SERVICE: in_service.model}
        field = contest._Field(models, None, Recent(None, rows, tested, challenger, Group()), on_recent)
        return contest._overruled(ContestResult(winner="retrained", reason=""), field).winner

    assert (winner(old, new), winner(new, old)) == (None, "retrained")


def test_a_challenger_wins_only_beyond_chance():
    def lead(value, low, high):
        return Lead(**dict.fromkeys(Lead.model_fields, Estimate(value=value, low=low, high=high)))

    leads = {"unclear": lead(-0.3, -0.55, -0.05), "lower": lead(-0.1, -0.17, -0.03), "higher": lead(0.1, 0.03, 0.17)}
    assert verdict.winner({"unclear": leads["unclear"]}, "brier") is None
    assert (verdict.winner(leads, "brier"), verdict.winner(leads, "auroc")) == ("lower", "higher")


@pytest.mark.parametrize("rise", [1, 1.5])
def test_recalibrating_after_a_shift_takes_its_lasting_part_and_not_its_season(rise):
    rows = landmark_rows(
        DAYS[:5], lambda has, day: seasonal(has, day) * (rise if day == DAYS[4] else 1), patients=30_000
    )
    rows = rows.assign(split=rows.table.split.mask((rows["day"] == DAYS[4]) & (rows["split_hash"] < 0.8), "adapt"))
    task = make_task(rows)
    wrong = METHODS["none"](with_even_dates(task, shared_dates=True)).model.recalibrated(4.0, 3.0)
    mended, _ = recalibrate(wrong, labelled(task.all_rows), Group(), unseen=task.valid)
    assert mean_risk(mended, rows) == pytest.approx(rise * rows["truth"][rows["day"] < DAYS[4]].mean(), rel=0.08)
    assert mended.slope == pytest.approx(1, abs=0.2)
