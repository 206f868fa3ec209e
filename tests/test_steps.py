"""The step model, on scripted costs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_pascal import stats
from pytest_pascal.engine.calibration import STEP_ERROR
from pytest_pascal.extrapolation import steps
from pytest_pascal.model import Loop, LoopKind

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


@pytest.mark.parametrize("shape", SHAPES)
@given(seed=st.integers(0, 10**6))
def test_a_fifth_of_the_steps_gives_the_total(shape, seed):
    runs = runs_of(SHAPES[shape], seed)
    model = steps.fit_steps(runs[:, :100], N)
    assert model.total(runs[0, :100]) == pytest.approx(runs[0].sum(), rel=max(0.03, 2.5 * model.error))
    assert model.error < 2 * STEP_ERROR


@given(seed=st.integers(0, 10**6), at=st.integers(5, 99))
def test_a_slow_step_in_one_run_is_noise(seed, at):
    runs = runs_of(SHAPES["flat"], seed)
    clean = runs[0].sum()
    runs[0, at] *= 40
    assert steps.fit_steps(runs[:, :100], N).total(runs[0, :100]) == pytest.approx(
        clean + runs[0, at], rel=0.03
    )


@pytest.mark.parametrize(
    "costs",
    [np.where(J == 60, 40.0, 1.0), np.where(J < 30, 1.0, 1.6), np.sqrt(J + 20.0)],
    ids=["one-off", "jump", "root"],
)
def test_shapes_that_it_cannot_follow_leave_a_doubt(costs):
    assert steps.fit_steps(runs_of(costs, 0)[:, :100], N).error > STEP_ERROR


@pytest.mark.parametrize("length", [1, 3, 8, 15])
def test_the_last_step_of_a_long_warm_up_is_not_expected_again(length):
    runs = runs_of(np.where(length > J, 8.0, 1.0), 0)
    model = steps.fit_steps(runs[:, :50], N)
    assert model.total(runs[0, :50]) == pytest.approx(runs[0].sum(), rel=0.02)
    assert model.error < STEP_ERROR


def test_a_change_of_speed_in_one_run_is_no_trend():
    runs = runs_of(SHAPES["flat"], 0)
    runs[0, 50:] *= 1.8
    assert steps.fit_steps(runs[:, :100], N).trend == "flat"


@given(st.lists(st.floats(0, 1e3), min_size=1, max_size=60), st.integers(1, 3), st.integers(1, 10**6))
def test_any_costs_give_a_finite_projection(costs, count, more):
    model = steps.fit_steps(np.array([costs] * count), len(costs) + more)
    assert np.isfinite([model.total(np.array(costs)), model.error]).all()


@pytest.mark.parametrize(
    ("shape", "drifts"), [("flat", False), ("abrupt warm-up", False), ("growing", True), ("LU", True)]
)
def test_drift(shape, drifts):
    loops = [
        Loop(1, LoopKind.PARAMOUNT, "", N, N, 100, 1, 1, 1.0, list(J[:100]), list(run[:100]))
        for run in runs_of(SHAPES[shape], 0)
    ]
    assert bool(steps.drift(loops)) == drifts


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
