"""The one estimator and the one decision rule."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import astuple, replace

from pytest_pascal import stats
from pytest_pascal.checks import needs
from pytest_pascal.checks.decision import Decision, Reason, decided
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.estimation_error import errors_inside
from pytest_pascal.checks.thresholds import StructureCheck
from pytest_pascal.model import PROGRAM, Cell, Loop, LoopKind, Run, RunKind, Sweep
from pytest_pascal.stats import Look
from pytest_pascal.stats.rule import EARLY_LOOKS
from tests.scripted import ScriptedKernel, scripted_sweep

ONE, MANY = Cell(0, 1, 1), Cell(0, 1, 32)


@given(st.lists(st.floats(0.5, 2), min_size=1, max_size=20), st.integers(0, 19), st.floats(0.1, 1))
def test_a_worse_run_never_brings_a_pass(values, position, factor):
    worse = list(values)
    worse[position % len(values)] *= factor
    before, after = (Look.final().meets(stats.estimate(each, 0.08), 1) for each in (values, worse))
    assert before or not after


RANK = {"fail": 0, "inconclusive": 1, "pass": 2}


@pytest.mark.parametrize("one", Reason)
def test_and_gives_the_worse_decision_and_or_the_better_in_any_order(one):
    for other in Reason:
        first, second = Decision(one), Decision(other)
        assert RANK[(first & second).outcome] == min(RANK[one.outcome], RANK[other.outcome])
        assert RANK[(first | second).outcome] == max(RANK[one.outcome], RANK[other.outcome])
        assert (first & second, first | second) == (second & first, second | first)


def test_only_a_question_that_can_still_change_the_outcome_gets_runs():
    timed, full = needs.timed(ONE), needs.full_run(ONE)
    time, result = decided(False, False, timed), decided(False, False, full)
    met, missed = decided(True, False, full), decided(False, True, full)
    assert [(time & other).needs for other in (result, met, missed)] == [timed + full, timed, ()]
    assert [(time | other).needs for other in (result, met, missed)] == [timed + full, (), timed]


def fails(values, limit):
    looks = [(Look.after(extra, 1), 3 + extra) for extra in EARLY_LOOKS] + [(Look.final(), len(values))]
    estimates = ((look, stats.estimate(values[:runs], 0.11)) for look, runs in looks)
    return any(look.misses(estimate, limit) for look, estimate in estimates)


def test_a_program_exactly_at_its_limit_seldom_fails_over_all_looks():
    trials = np.exp(np.random.default_rng(0).normal(0, 0.1, (2000, 48)))
    assert sum(fails(values, 1) for values in trials) <= 10
    assert all(fails(values, 1.11) for values in trials[:100])


def test_rounds_that_agree_while_the_machine_is_slow_seldom_fail_it():
    """Trimming hides the few good rounds of a short test. The plain interval fails a fifth of these."""
    random = np.random.default_rng(0)
    slow, good = random.normal(0, 0.01, (1000, 48)), random.uniform(0.1, 0.7, (1000, 48))
    trials = np.exp(np.where(random.random((1000, 48)) < 0.65, slow, good))
    truth = stats.estimate(trials.ravel(), 0).value
    assert sum(fails(values, truth) for values in trials) <= 10


def test_a_clear_miss_on_a_noisy_machine_fails():
    sweep = scripted_sweep(ScriptedKernel(bandwidth=1 / 0.57, noise=0.15), min_efficiency=0.7, budget=100)
    assert sweep.outcome == "fail"


def replayed(bounds, ceiling=None):
    runs = [
        Run(MANY, RunKind.REPLAY, number, 0, 1, {PROGRAM: 1}, bounds={PROGRAM: (bound, ceiling or bound)})
        for number, bound in enumerate(bounds)
    ]
    return Sweep("bound", [""], [ONE], runs=runs)


@pytest.mark.parametrize("bounds", [[0.17], [0.15, 0.19], [0.15, 0.17, 0.19]])
def test_a_bound_far_below_its_limit_fails(bounds):
    evidence = Estimates(replayed(bounds))
    assert StructureCheck(MANY, 0.5).decide(evidence, Look.final()).outcome == "fail"


@pytest.mark.parametrize(("bound", "settled"), [(0.79, False), (0.5, True)])
def test_replays_go_on_until_a_bound_is_surely_below_a_limit_that_its_ceiling_meets(bound, settled):
    sweep = replayed([bound - 0.01, bound, bound + 0.01], ceiling=0.85)
    decision = StructureCheck(MANY, 0.8).decide(Estimates(sweep), Look.after(3, 1))
    assert decision.reason is (Reason.CEILING_MAY if settled else Reason.NOISE)
    assert any(needs.is_unmet(sweep, need) for need in decision.needs) != settled


@pytest.mark.parametrize(("limit", "outcome"), [(0.5, "pass"), (0.7, "inconclusive")])
def test_one_replay_settles_only_a_bound_far_above_its_limit(limit, outcome):
    evidence = Estimates(replayed([0.8]))
    assert StructureCheck(MANY, limit).decide(evidence, Look.after(0, 1)).outcome == outcome


@pytest.mark.parametrize("bounds", [[0.45, 1.0], [0.3, 1.0, 1.0]])
def test_replays_on_both_sides_of_a_limit_do_not_pass_by_their_average(bounds):
    decision = StructureCheck(MANY, 0.5).decide(Estimates(replayed(bounds)), Look.after(1, 1))
    assert decision.reason is Reason.NOISE


def test_a_bound_is_held_against_a_timed_count_before_it_passes():
    sweep = scripted_sweep(ScriptedKernel(), min_structural_efficiency={32: 0.5})
    unchecked = replace(sweep, runs=[run for run in sweep.runs if not run.bounds or run.cell == MANY])
    decision = StructureCheck(MANY, 0.5).decide(Estimates(unchecked), Look.after(0, 1))
    assert (sweep.outcome, decision.outcome) == ("pass", "inconclusive")
    assert [spec.cell.workers for need in decision.needs for spec in need.runs] == [2]


def test_an_interval_that_says_nothing_is_not_printed():
    assert stats.estimate([1, 9], 0.08).figure().shown() == "3.00 (too few runs)"
    assert stats.estimate([1, 1.1, 1.21], 0.08).figure().shown() == "1.10 (0.87 to 1.39)"


def test_a_samples_error_inside_the_full_runs_is_its_own():
    def run(kind, number, costs):
        loop = Loop(1, LoopKind.SAMPLE, "", 20, 20, len(costs), 1, 1, 1.0, range(len(costs)), costs)
        loop = Loop(*astuple(loop)[:11], truncated=len(costs) < 20, overlap={PROGRAM: 1})
        return Run(ONE, kind, number, 0, 1, {PROGRAM: 1}, loops=[loop])

    runs = [run(RunKind.TIMED, 0, [1.0] * 4), run(RunKind.FULL, 0, [1.0] * 19 + [21.0])]
    (error,) = errors_inside(Estimates(Sweep("sampled", [""], [ONE], runs=runs)), ONE)
    assert abs(error) >= 0.5
