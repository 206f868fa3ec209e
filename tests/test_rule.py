"""The one estimator and the one decision rule."""

import math
from collections import Counter

import numpy as np
import pytest
from msgspec.structs import astuple, replace

from pytest_pascal import stats
from pytest_pascal.analysis import needs
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.ratios import BETWEEN_COMMITS, BETWEEN_COUNTS, IN_SEQUENCE, Ratio
from pytest_pascal.model import PROGRAM, Cell, Loop, LoopKind, Loss, RunKind, Sweep, TimeBreakdown
from pytest_pascal.model.runs import RUN_TYPES, ReplayRun
from pytest_pascal.settings.measuring import AUTOMATIC_ROUNDS
from pytest_pascal.stats import Limit
from pytest_pascal.verdicts.decision import Reason, judged
from pytest_pascal.verdicts.estimation_error import errors_inside
from pytest_pascal.verdicts.regression import BEYOND_LAYOUT
from pytest_pascal.verdicts.thresholds import StructureCheck
from tests.scripted import ScriptedKernel, scripted_sweep

ONE, MANY = Cell(0, 1, 1), Cell(0, 1, 32)
ROUNDS = stats.FEWEST_ROUNDS + int(0.85 * AUTOMATIC_ROUNDS)  # that a long program gets by default
NOISES = {
    "normal": lambda random, shape: random.normal(size=shape),
    "heavy tails": lambda random, shape: random.standard_t(3, shape) / math.sqrt(3),
    "outliers": lambda random, shape: random.normal(size=shape) * np.where(random.random(shape) < 0.03, 8, 1),
}


def simulated(truth, limit, spread, usual, noise="normal", trials=600):
    """Gives the share of each outcome and of claimed gains, and the mean number of rounds."""
    found = Counter()
    for values in truth * np.exp(spread * NOISES[noise](np.random.default_rng(0), (trials, ROUNDS))):
        for rounds in range(stats.FEWEST_ROUNDS, ROUNDS + 1):
            estimate = stats.estimate(values[:rounds], usual)
            if (outcome := judged(Ratio(estimate), limit, rounds == ROUNDS).outcome) != "inconclusive":
                break
        found.update({outcome: 1, "rounds": rounds, "gain": int(estimate.high * BEYOND_LAYOUT < 1)})
    return Counter({name: count / trials for name, count in found.items()})


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("spread", [0.01, 0.03])
def test_comparisons_by_turns_meet_their_targets_in_few_rounds(spread, noise):
    same, slower, slightly = (
        simulated(truth, Limit.rise_of(tolerance), spread, BETWEEN_COMMITS, noise)
        for truth, tolerance in ((1, 0.09), (1.15, 0.09), (1.06, 0.03))
    )
    assert (same["pass"] >= 0.95, same["fail"] + same["gain"] <= 0.005) == (True, True), same
    assert (slower["fail"] >= 0.95, slightly["fail"] >= 0.9) == (True, True), (slower, slightly)
    assert max(same["rounds"], slower["rounds"]) < 2.5


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("spread", [0.03, 0.08])
@pytest.mark.parametrize(("limit", "right", "wrong"), [(0.7, "pass", "fail"), (0.9, "fail", "pass")])
def test_a_threshold_a_tenth_from_the_truth_is_decided_rightly(limit, right, wrong, spread, noise):
    found = simulated(0.8, Limit.at_least(limit, 0.03), spread, BETWEEN_COUNTS, noise)
    assert (found[right] >= 0.85, found[wrong] <= 0.01, found["rounds"] < 4) == (True, True, True), found


def test_runs_in_sequence_take_more_rounds_and_are_seldom_wrong():
    same, slower = (simulated(truth, Limit.rise_of(0.09), 0.1, IN_SEQUENCE) for truth in (1, 1.25))
    assert (same["pass"] >= 0.9, same["fail"] <= 0.01, slower["fail"] >= 0.99) == (True, True, True)


@pytest.mark.parametrize(("value", "reason"), [(0.8, Reason.MET), (0.799, Reason.MISSED)])
def test_noiseless_rounds_decide_at_once(value, reason):
    ratio = Ratio(stats.estimate([value] * 2, IN_SEQUENCE))
    assert judged(ratio, Limit.at_least(0.8, 0.03), last=False).reason is reason


@pytest.mark.parametrize(
    ("centre", "reason"), [(0.76, Reason.NOT_SHOWN), (0.78, Reason.NOISE), (0.85, Reason.NOISE)]
)
def test_runs_that_end_undecided_fail_beyond_the_margin(centre, reason):
    ratio, limit = Ratio(stats.estimate([centre / 1.2, centre * 1.2], 0.05)), Limit.at_least(0.8, 0.03)
    assert [judged(ratio, limit, last).reason for last in (False, True)] == [Reason.NOISE, reason]


def test_the_rounds_that_it_says_would_decide_do():
    limit, pair = Limit.at_least(0.8, 0.03), [0.79, 0.85]
    more = limit.rounds_to_decide(stats.estimate(pair, 0.05))
    assert 1 < more < 8
    assert limit.is_met(stats.estimate(pair * (1 + math.ceil(more / 2)), 0.05))
    assert limit.rounds_to_decide(stats.estimate(pair, 0.05).with_systematic(0.05)) == math.inf


def replayed(bounds, ceiling=None):
    runs = [
        ReplayRun(MANY, number, 0, 1, {PROGRAM: 1}, bounds={PROGRAM: (bound, ceiling or bound)})
        for number, bound in enumerate(bounds)
    ]
    return Sweep("bound", [""], [ONE], runs=runs)


@pytest.mark.parametrize("bounds", [[0.17], [0.15, 0.19], [0.15, 0.17, 0.19]])
def test_a_bound_far_below_its_limit_fails(bounds):
    evidence = Estimates(replayed(bounds))
    assert StructureCheck(MANY, 0.5).decide(evidence, last=True).outcome == "fail"


@pytest.mark.parametrize(("bound", "settled"), [(0.79, False), (0.5, True)])
def test_replays_go_on_until_a_bound_is_surely_below_a_limit_that_its_ceiling_meets(bound, settled):
    sweep = replayed([bound - 0.01, bound, bound + 0.01], ceiling=0.85)
    decision = StructureCheck(MANY, 0.8).decide(Estimates(sweep), last=False)
    assert decision.reason is Reason.CEILING_MAY
    assert any(needs.is_unmet(sweep, need) for need in decision.needs) != settled


@pytest.mark.parametrize(("limit", "outcome"), [(0.5, "pass"), (0.78, "inconclusive")])
def test_one_replay_settles_only_a_bound_far_above_its_limit(limit, outcome):
    evidence = Estimates(replayed([0.8]))
    assert StructureCheck(MANY, limit).decide(evidence, last=False).outcome == outcome


@pytest.mark.parametrize("bounds", [[0.45, 1.0], [0.3, 1.0, 1.0]])
def test_replays_on_both_sides_of_a_limit_do_not_pass_by_their_average(bounds):
    decision = StructureCheck(MANY, 0.5).decide(Estimates(replayed(bounds)), last=False)
    assert decision.reason is Reason.NOISE


@pytest.mark.parametrize(("idle", "limit"), [(0.4, 0.5), (0.0, 1.1)], ids=["idle timed runs", "a miss"])
def test_a_bound_is_held_against_a_timed_count_where_that_could_contradict_it(idle, limit):
    sweep = scripted_sweep(ScriptedKernel(), min_structural_efficiency={32: 0.5})
    waits = TimeBreakdown(1.0, [], [], [Loss("imbalance", idle)])
    unchecked = replace(sweep, runs=[replace(run, breakdown=waits) for run in sweep.runs])
    decision = StructureCheck(MANY, limit).decide(Estimates(unchecked), last=False)
    assert (sweep.outcome, decision.outcome) == ("pass", "inconclusive")
    assert [spec.cell.workers for need in decision.needs for spec in need.runs] == [2]


def test_an_interval_that_says_nothing_is_not_printed():
    assert stats.estimate([1, 9], 0.08).figure().shown() == "3.00 (too few runs)"
    assert stats.estimate([1, 1.1, 1.21], 0.08).figure().shown() == "1.10 (0.97 to 1.25)"


def test_a_samples_error_inside_the_full_runs_is_its_own():
    def run(kind, number, costs):
        loop = Loop(1, LoopKind.SAMPLE, "", 20, 20, len(costs), 1, 1, 1.0, range(len(costs)), costs)
        loop = Loop(*astuple(loop)[:11], truncated=len(costs) < 20, overlap={PROGRAM: 1})
        return RUN_TYPES[kind](ONE, number, 0, 1, {PROGRAM: 1}, loops=[loop])

    runs = [run(RunKind.TIMED, 0, [1.0] * 4), run(RunKind.FULL, 0, [1.0] * 19 + [21.0])]
    (error,) = errors_inside(Estimates(Sweep("sampled", [""], [ONE], runs=runs)), ONE)
    assert abs(error) >= 0.5
