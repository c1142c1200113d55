import pandas as pd
import pytest

from stablerisk.spark_jobs.cohort.matching import nearest_controls, propensity_scores


def test_matchit_s_figures_on_lalonde(public_data):
    people = pd.read_csv(public_data / "lalonde/lalonde.tab", sep=" ")
    covariates = pd.get_dummies(people.drop(columns=["treat", "re78"]), drop_first=True).to_numpy(float)
    treated = people.treat.to_numpy(bool)
    people["score"] = propensity_scores(covariates, treated)
    controls = people.iloc[list(nearest_controls(people.score.to_numpy(), treated).values())]
    published = {"score": 0.3629, "age": 25.3027, "educ": 10.6054, "re74": 2342.1076, "re75": 1614.7451}
    assert controls[list(published)].mean().to_dict() == pytest.approx(published, abs=1e-4)
