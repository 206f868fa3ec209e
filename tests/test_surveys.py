"""Surveys and cut runs of scripted programs, whose true times are known exactly."""

import dataclasses

import pytest

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.model import LOOP, RunKind
from pytest_pascal.report.summary import brief
from tests.scripted import machine
from tests.scripted_steps import Steps, sweep_of

LATE_IMBALANCE = Steps(width=lambda step: 1000 if step < 30 else 1)
SHAPES = {
    "even steps": Steps(),
    "a set-up and a wind-down": Steps(setup=0.1, wind_down=0.2),
    "periodic output": Steps(output=lambda step: 0.1 * (step % 40 == 39)),
    "rising cost": Steps(work=lambda step: 0.002 + step * 0.0004),
    "falling cost": Steps(work=lambda step: 0.02 - step * 0.00019),
    "late imbalance": LATE_IMBALANCE,
    "late false sharing": Steps(slowdown=lambda step: 1.0 if step < 30 else 1.9),
    "a few more steps": Steps(steps=lambda workers: 100 if workers == 1 else 107),
}


def longer(kernel):
    """Makes a whole run at the baseline cost more than the budget."""
    return dataclasses.replace(kernel, work=lambda step: 100 * kernel.work(step))


def whole_runs_at(sweep, workers):
    return sum(run.cell.workers == workers and not run.truncated for run in sweep.runs)


@pytest.mark.parametrize("cores", [2, 4])
@pytest.mark.parametrize("shape", SHAPES)
def test_cut_runs_give_the_true_times(shape, cores):
    kernel = SHAPES[shape]
    estimates = Estimates(sweep_of(kernel, on=machine(cores)))
    for cell in estimates.cells:
        assert estimates.time(cell) == pytest.approx(kernel.time(cell.workers), rel=0.005)
        assert estimates.saving(cell) > 0.45


@pytest.mark.parametrize("kernel", [LATE_IMBALANCE, longer(LATE_IMBALANCE)], ids=["short", "long"])
@pytest.mark.parametrize("rate", [0.2, "auto", None])
def test_a_late_phase_is_in_the_estimate_and_in_the_bound(kernel, rate):
    sweep = sweep_of(kernel, rate=rate, min_efficiency=0.5, min_structural_efficiency={32: 0.001})
    estimates, (many,) = Estimates(sweep), sweep.cells_at(32)
    assert estimates.efficiency(sweep.cells[1]) == pytest.approx(1 / 1.7, abs=0.005)
    assert estimates.structural_efficiency(many) == pytest.approx(1 / (0.3 + 0.7 * 32), abs=0.001)


def test_a_solver_that_takes_more_steps_with_more_threads_fails():
    sweep = sweep_of(Steps(steps=lambda workers: 100 if workers == 1 else 180), min_efficiency=0.8)
    assert (sweep.outcome, Estimates(sweep).efficiency(sweep.cells[1])) == ("fail", pytest.approx(1 / 1.8))


def test_the_verdict_is_of_a_step_where_no_whole_baseline_is_affordable():
    sweep = sweep_of(longer(Steps()), min_efficiency=0.8)
    assert whole_runs_at(sweep, 1) == 0
    assert sweep.verdicts[0].message.startswith("efficiency of a step 1.00 meets")
    assert "of a step" not in sweep_of(longer(Steps()), min_efficiency=0.8, budget=200).verdicts[0].message


def test_what_whole_runs_showed_is_remembered_and_the_terminal_says_so(tmp_path):
    first, second = (sweep_of(LATE_IMBALANCE, cache=tmp_path, min_efficiency=0.3) for _ in range(2))
    assert (whole_runs_at(first, 1), whole_runs_at(second, 1) + whole_runs_at(second, 2)) == (1, 0)
    assert Estimates(second).efficiency(second.cells[1]) == pytest.approx(1 / 1.7, abs=0.005)
    assert ["no whole run was made" in brief(Estimates(each)) for each in (first, second)] == [False, True]


def test_rounds_are_whole_where_surveys_of_each_count_leave_a_doubt():
    sweep = sweep_of(LATE_IMBALANCE, min_efficiency=0.58, budget=60)
    assert (sweep.outcome, any(not run.truncated for run in sweep.timed_runs)) == ("pass", True)


def test_the_main_loop_is_found_behind_any_set_up():
    sweep = sweep_of(Steps(setup=500.0), region=LOOP, min_efficiency=0.9)
    assert (sweep.outcome, sweep.main_loops[0].steps) == ("pass", 100)


def test_a_long_program_costs_less_than_a_plain_run_at_each_count(tmp_path):
    kernel = longer(Steps())
    costs = [
        Estimates(sweep_of(kernel, rate="auto", cache=tmp_path, min_efficiency=0.7)).spent() for _ in range(2)
    ]
    plain = kernel.time(1) + kernel.time(2)
    assert (costs[0] < 0.45 * plain, costs[1] < 0.1 * plain) == (True, True)


def test_a_passing_test_makes_no_run_for_a_curve_or_a_diagnosis():
    sweep = sweep_of(Steps(), min_efficiency=0.7, min_structural_efficiency={32: 0.5})
    extra = [(run.kind, run.cell.workers) for run in sweep.runs if not run.kind.traits.essential]
    assert (sweep.outcome, extra) == ("pass", [(RunKind.REPLAY, 32)])
