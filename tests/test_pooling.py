"""Rounds of a sampled loop are pooled, which must not carry one run's noise into the evidence of others."""

import numpy as np
import pytest

from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.verdicts import Check, judge_scaling
from pytest_pascal.engine.regression import compare_stored
from pytest_pascal.model import PROGRAM, Loop, Run
from tests.scripted import ScriptedKernel, scripted_sweep

EVEN, HELD_UP = ([0.5, 0.5], 0.005), ([1.2, 0.5], 0.3)


def sampled_run(cell, role, number, shares, spread):
    seconds = max(shares)
    loop = Loop(1, "sample", "", 400, 400, 80, 1, len(shares), seconds / 5, [0], [0.01], truncated=True)
    loop.variance, loop.shares, loop.overlap = spread**2, shares, {PROGRAM: seconds}
    return Run(cell, role, number, 1.7e9, seconds, {PROGRAM: seconds}, loops=[loop])


def sweep_of(timed, witness=EVEN):
    """One thread takes a second, as do its copies. Each round is the threads' shares and their spread."""
    sweep = scripted_sweep(ScriptedKernel())
    one, two = sweep.cells
    sweep.runs = []
    for number, parallel in enumerate(timed):
        sweep.runs += [sampled_run(one, "timed", number, [1.0], 0.005)]
        sweep.runs += [sampled_run(two, "timed", number, *parallel)]
    for number in range(10, 16):
        sweep.runs += [sampled_run(two, "control", number, [1.0], 0.005)]
        sweep.runs += [sampled_run(two, "witness", number, *witness)]
    return sweep


def test_a_thread_held_up_in_some_rounds_is_no_regression():
    calm, held_up = sweep_of([EVEN] * 3), sweep_of([HELD_UP, EVEN, HELD_UP])
    held_up.runs = [run for run in held_up.runs if run.role != "control"]
    assert [verdict.outcome for verdict in compare_stored(calm, held_up, 0.03, "before")] == ["pass"]


def test_a_thread_held_up_in_some_rounds_is_not_blamed_on_the_program():
    estimates = Estimates(sweep_of([HELD_UP, EVEN, HELD_UP]))
    cell = estimates.cells[1]
    assert estimates.controlled_efficiency(cell) == pytest.approx(1)
    assert estimates.quiet_efficiency(cell) == pytest.approx(1)
    assert judge_scaling(estimates, Check("min_efficiency", cell, 0.9), 0.99).verdict.outcome != "fail"


def test_a_real_imbalance_is_not_explained_away_by_a_noisy_round():
    uneven = ([0.6, 0.4], 0.005)
    estimates = Estimates(sweep_of([uneven, ([0.6, 1.0], 0.3), uneven], witness=uneven))
    assert estimates.controlled_efficiency(estimates.cells[1]) == pytest.approx(0.5 / 0.6, rel=0.03)


def test_a_narrow_pass_names_what_the_least_disturbed_runs_give():
    uneven = ([0.7, 0.3], 0.005)
    sweep = sweep_of([uneven] * 3, witness=uneven)
    for run, seconds in zip(Estimates(sweep).runs(sweep.cells[0]), (1.0, 1.3, 1.3), strict=True):
        run.times[PROGRAM] = np.float64(seconds)  # as steps that ran further give them
    verdict = judge_scaling(Estimates(sweep), Check("min_efficiency", sweep.cells[1], 0.9), 0.99).verdict
    assert verdict.outcome == "inconclusive"
    assert "the least disturbed runs give 0.7" in verdict.message
