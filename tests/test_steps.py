"""Step loops, on scripted costs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_pascal import stats
from pytest_pascal.model import Loop, LoopKind
from pytest_pascal.shorten.kinds import prefix
from pytest_pascal.shorten.kinds.step import SURVEY_ERROR, Step

N = 500
J = np.arange(N)
SHAPES = {
    "flat": np.ones(N),
    "abrupt warm-up": np.where(J < 5, 6.0, 1.0),
    "fading warm-up": 1 + 5 * np.exp(-J / 4),
    "growing": 1 + 2 * J / N,
    "shrinking to a half": 1 - J / N / 2,
    "LU": (1 - J / N) ** 2,
    "checkpoints": np.where(J % 10 == 9, 8.0, 1.0),
    "checkpoints from the start": np.where(J % 25 == 0, 20.0, 1.0),
    "two periods": 1 + 4.0 * (J % 10 == 0) + 9.0 * (J % 30 == 7),
    "red and black": 1 + 2.0 * (J % 2),
    "a sawtooth": 1 + J % 10 / 5,
    "growing checkpoints": 1 + (J % 10 == 9) * (2 + 10 * J / N),
    "LU with checkpoints": (1 - J / N) ** 2 + 2 * (J % 10 == 9),
}


def runs_of(costs, seed, noise=0.01, count=5):
    random = np.random.default_rng(seed)
    return costs * random.uniform(0.7, 1.4, (count, 1)) * (1 + random.exponential(noise, (count, len(costs))))


def loop_of(costs, ran=None, declared=N):
    ran = ran or len(costs)
    fields = (1, LoopKind.STEP, "k.c:1", declared, declared if ran < len(costs) else ran, ran, 1, 1, 1.0)
    return Loop(*fields, list(J[:ran]), list(costs[:ran]), truncated=ran < len(costs))


def total(costs, ran=100, surveys=()):
    loop = loop_of(costs, ran)
    return Step([loop], surveys=surveys).factor(loop, False) * np.mean(loop.cost) * N


@pytest.mark.parametrize("shape", ["flat", "abrupt warm-up", "checkpoints", "red and black", "a sawtooth"])
def test_without_a_survey_the_later_steps_stand_for_the_rest(shape):
    assert total(SHAPES[shape]) == pytest.approx(SHAPES[shape].sum())


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("speed", [1.0, 0.6])
def test_a_survey_scales_any_shape_whatever_the_speed_of_its_run(shape, speed):
    costs = SHAPES[shape]
    assert total(costs, surveys=[loop_of(costs * speed)]) == pytest.approx(costs.sum(), rel=SURVEY_ERROR)


def test_a_loop_that_ends_before_its_declared_total_is_as_long_as_in_the_survey():
    assert total(SHAPES["flat"], surveys=[loop_of(np.ones(300))]) == pytest.approx(300)


@pytest.mark.parametrize(("shape", "trusted"), [("flat", True), ("checkpoints", True), ("LU", False)])
def test_steps_that_drift_are_not_trusted_without_a_survey(shape, trusted):
    method = Step([loop_of(run, 100) for run in runs_of(SHAPES[shape], 0)])
    assert (method.needs_a_survey(), bool(method.distrust(1.0))) == (not trusted, not trusted)


def test_a_change_of_speed_in_one_run_is_no_drift():
    runs = runs_of(SHAPES["flat"], 0)
    runs[0, 50:] *= 1.8
    assert not prefix.drift([loop_of(run, 100) for run in runs])


@given(st.lists(st.floats(0, 1e3), min_size=2, max_size=60), st.data())
def test_any_costs_give_a_finite_projection(costs, data):
    loop = loop_of(costs, data.draw(st.integers(1, len(costs) - 1)))
    for method in (Step([loop]), Step([loop], surveys=[loop_of(costs)])):
        assert np.isfinite([method.factor(loop, False), method.systematic_error()]).all()


@pytest.mark.parametrize(
    ("shape", "drifts"), [("flat", False), ("abrupt warm-up", False), ("growing", True), ("LU", True)]
)
def test_drift(shape, drifts):
    loops = [
        Loop(1, LoopKind.PARAMOUNT, "", N, N, 100, 1, 1, 1.0, list(J[:100]), list(run[:100]))
        for run in runs_of(SHAPES[shape], 0)
    ]
    assert bool(prefix.drift(loops)) == drifts


@pytest.mark.parametrize("count", [3, 5, 12])
def test_intervals_cover_the_truth(count):
    trials = np.random.default_rng(0).normal(0, 0.1, (1000, count))
    figures = [stats.estimate(np.exp(trial), 0.08).figure() for trial in trials]
    covered = [figure.low <= 1 <= figure.high for figure in figures]
    assert 0.92 < np.mean(covered) < 0.99


def test_only_unevenness_that_recurs_or_exceeds_sampling_is_kept():
    random = np.random.default_rng(0)
    shares = np.array([1.2, 1.0, 0.9, 0.9]) + random.normal(0, 0.2, (400, 4))
    assert shares.max(axis=1).mean() > 1.26
    assert stats.steadied(shares, 0.045).max(axis=1).mean() == pytest.approx(1.2, abs=0.03)
    assert stats.steadied(shares, 0.0) == pytest.approx(shares)
