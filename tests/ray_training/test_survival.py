import numpy as np

from benchmarks.survival import baseline_examples, c_indices
from stablerisk.ray_training.data.examples import Shape
from stablerisk.ray_training.fitting.learners import Neural
from stablerisk.ray_training.fitting.loop import Context
from stablerisk.shared.study.settings import Train


def test_the_head_finds_the_true_incidence_under_death_and_heavy_censoring():
    rng = np.random.default_rng(0)
    exposed = rng.integers(2, size=20_000)
    rates = np.column_stack([np.full(20_000, 1.5), 0.3 + 0.6 * exposed, np.full(20_000, 0.5)])
    times = rng.exponential(1 / rates)
    rows = baseline_examples(
        exposed[:, None], np.minimum(times.min(axis=1), 1), times.argmin(axis=1) * (times.min(axis=1) < 1)
    )
    learner = Neural(Shape((0,), 1, False), Train("deephit", hidden=16, epochs=8, batch_size=512))
    learner.fit(rows.take(slice(16_000)), rows.take(slice(16_000, None)), Context())
    either = rates[:, 1:].sum(axis=1, keepdims=True)
    days = np.array([0.33, 1.0])
    truth = rates[:, [1]] / either * -np.expm1(-either * days)
    found = learner.incidence(rows, days)
    for group in (0, 1):
        np.testing.assert_allclose(found[exposed == group].mean(axis=0), truth[exposed == group][0], atol=0.035)


def test_deephit_s_c_index_on_support(public_data):
    assert c_indices(public_data / "survival/support.csv", seed=0)[0] > 0.609 - 0.02
