"""`auto` and a user's own class, from training to service."""

from pathlib import Path

import pytest

import stablerisk

OWN = "tests.ray_training.own_models:Regression"


def test_the_default_is_reported_beside_its_candidates(claims):
    study = claims.study(train={}, shift=None, cohort__min_visits=12)
    trained = stablerisk.train(study, claims.workspace)
    assert {each["name"] for each in trained["backbone"]["candidates"]} == set(trained["baselines"]["test_pre"])
    lead = trained["metrics"]["test_pre"]["auroc"] - trained["baselines"]["test_pre"]["boosting"]["auroc"]
    assert trained["gains"]["test_pre"]["backbone"]["auroc"] == pytest.approx(lead)
    assert "<td>Gradient boosting</td>" in Path(trained["report"]).read_text()


def test_a_grid_compares_the_default_with_an_own_class(claims):
    study = claims.study(train={}, shift=None, cohort__min_visits=12, compare={"backbones": ["auto", OWN], "seeds": 1})
    assert {line["backbone"] for line in stablerisk.compare(study, claims.workspace)["summary"]} == {"auto", OWN}


def test_an_own_class_stays_in_service_while_the_study_names_it(claims):
    own = claims.study(name="own", train={"backbone": OWN, "options": {"C": 0.01}, "method": "none"})
    assert stablerisk.retrain(own, "2015-09-01", claims.workspace)["action"] == "promoted"
    with pytest.raises(stablerisk.InputError, match="train.trust"):
        stablerisk.score(claims.study(name="own"), "2015-09-01", claims.workspace)
    assert stablerisk.score(claims.study(name="own", train__trust=[OWN]), "2015-09-01", claims.workspace)["rows"]
