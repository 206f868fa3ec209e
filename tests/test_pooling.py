"""Rounds of a sampled loop are pooled, which must not carry one run's noise into the evidence of others."""

import pytest

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.engine.judge import compare_stored
from pytest_pascal.model import FIRST_EXTRA_ROUND, PROGRAM, Cell, Loop, LoopKind, RunKind, Sweep
from pytest_pascal.model.runs import RUN_TYPES
from pytest_pascal.settings.measuring import Settings
from pytest_pascal.verdicts.thresholds import ScalingCheck

EVEN, HELD_UP, ALONE = ([0.5, 0.5], 0.005), ([1.2, 0.5], 0.3), ([1.0], 0.005)
ONE, TWO = Cell(0, 1, 1), Cell(0, 1, 2)


def sampled_run(cell, kind, number, shares, spread):
    seconds = max(shares)
    loop = Loop(
        *(1, LoopKind.SAMPLE, "", 400, 400, 80, 1, len(shares), seconds / 5, [0], [0.01]),
        *(True, spread**2, shares),
        overlap={PROGRAM: seconds},
    )
    return RUN_TYPES[kind](cell, number, 1.7e9, seconds, {PROGRAM: seconds}, loops=[loop])


def sweep_of(timed, beside_copies=EVEN):
    """One thread takes a second, as do its copies. Each round is the threads' shares and their spread."""
    runs = []
    for number, parallel in enumerate(timed):
        runs += [
            sampled_run(ONE, RunKind.TIMED, number, *ALONE),
            sampled_run(TWO, RunKind.TIMED, number, *parallel),
        ]
    for number in range(FIRST_EXTRA_ROUND, FIRST_EXTRA_ROUND + 9):
        runs += [sampled_run(TWO, RunKind.CONTROL, number, *ALONE)]
        runs += [sampled_run(ONE, RunKind.TIMED, number, *ALONE)]
        runs += [sampled_run(TWO, RunKind.TIMED, number, *beside_copies)]
    return Sweep("pooled", [""], [ONE, TWO], runs=runs)


def test_a_thread_held_up_in_some_rounds_is_no_regression():
    calm, held_up = sweep_of([EVEN] * 3), sweep_of([HELD_UP, EVEN, HELD_UP])
    assert compare_stored(calm, held_up, Settings(), "before").outcome == "pass"


def test_a_thread_held_up_in_some_rounds_is_not_blamed_on_the_program():
    estimates = Estimates(sweep_of([HELD_UP, EVEN, HELD_UP]))
    assert estimates.controlled_efficiency(TWO) == pytest.approx(1)
    assert ScalingCheck(TWO, 0.9, 0.9).decide(estimates, last=True).outcome != "fail"


def test_a_real_imbalance_is_not_explained_away_by_a_noisy_round():
    uneven = ([0.6, 0.4], 0.005)
    estimates = Estimates(sweep_of([uneven, ([0.6, 1.0], 0.3), uneven], uneven))
    assert estimates.controlled_efficiency(TWO) == pytest.approx(0.5 / 0.6, rel=0.03)
