import numpy as np
import pytest
from scipy.special import expit

from stablerisk.ray_training.data.histories import Histories, Rows, sum_visits
from stablerisk.ray_training.evaluation import attribution
from stablerisk.ray_training.methods import METHODS
from stablerisk.ray_training.stages import explanation
from tests.ray_training.rows import codes_named, make_rows, make_task

ROWS = make_rows(2000)


def test_retain_s_contributions_and_bias_sum_to_its_logit():
    model = METHODS["none"](make_task(ROWS, "retain")).model.recalibrated(0.3, 0.8)
    examples = model.vocabulary.encode(ROWS)
    entries, remainder = attribution.exact_contributions(model, examples)
    total = np.bincount(entries.row, entries.contribution, len(examples)) + remainder
    np.testing.assert_allclose(total, model.logits_of(examples), atol=1e-4)


@pytest.mark.parametrize("backbone", ["retain", "gru", "boosting"])
def test_the_planted_code_ranks_first_overall_and_in_each_sex(backbone):
    model = METHODS["none"](make_task(ROWS, backbone)).model
    rows = ROWS.where(np.arange(len(ROWS)) < 200)
    factors = explanation.factors(model, rows)
    firsts = {factor.group: factor.feature for factor in reversed(factors)}
    assert firsts == dict.fromkeys(("all", "F", "M"), "diagnosis:local:c0")
    assert min(factor.patients for factor in factors) > 10
    entries = explanation.one_row(model, rows.where(rows["subject"] == 199)).entries
    assert len(entries) == (ROWS.histories.subjects[ROWS.histories.visits.tocoo().row] == 199).sum()


def test_retain_finds_a_factor_in_the_sex_that_has_it_and_not_in_the_other():
    rows = make_rows(4000)
    having = np.asarray(sum_visits(rows.histories.visits, *rows.window())[:, [0]].todense())[:, 0] > 0
    risk = np.where(having & (rows["sex"] == "F"), 0.8, 0.2)
    rows = rows.assign(label=(np.random.default_rng(1).random(len(rows)) < risk).astype(float))
    factors = explanation.factors(METHODS["none"](make_task(rows, "retain")).model, rows)
    found = {each.group: each.importance for each in factors if each.feature == "diagnosis:local:c0"}
    assert found["F"] == max(each.importance for each in factors) > 4 * abs(found["M"])


def test_a_strong_code_of_many_visits_outranks_a_weak_code_of_one():
    rng = np.random.default_rng(0)
    rows = make_rows(6000)
    chronic, once = rng.random((2, len(rows))) < 0.3
    has = np.zeros((len(rows), 10, 3), bool)
    has[chronic, :, 0] = has[once, 4, 1] = has[:, :, 2] = True
    subject, visit, code = np.nonzero(has)
    histories = Histories.from_entries(codes_named(3), subject, rows["day"][subject] - 30 * (9 - visit), code)
    label = rng.random(len(rows)) < expit(np.log(3) * chronic + np.log(1.5) * once - 1)
    rows = Rows(histories, rows.table.assign(label=label.astype(float)))
    model = METHODS["none"](make_task(rows)).model
    total, mean = (explanation.factors(model, rows, per_visit)[0] for per_visit in (False, True))
    assert (total.feature, total.importance) == ("diagnosis:local:c0", pytest.approx(np.log(3), abs=0.25))
    assert mean.feature != total.feature
