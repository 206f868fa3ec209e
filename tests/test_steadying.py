"""A machine's changes of speed are taken out of times, and nothing else is."""

import math
import os
import random
import time

import numpy as np
import pytest
from msgspec.structs import replace

from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.matching import comparable_views
from pytest_pascal.extrapolation.survey import Survey
from pytest_pascal.extrapolation.survey_pace import Speeds, at_even_speed
from pytest_pascal.measure.gauge import Gauge
from pytest_pascal.model import Point, PointKind
from pytest_pascal.stats.steadying import Conditions, Observation, Steadying
from pytest_pascal.trace.progress import Totals
from tests.scripted import ScriptedKernel, scripted_sweep


def observed(power, lockstep, seed=0, rounds=8, own_doing=0.0):
    chance = random.Random(seed)
    for number in range(rounds):
        for workers in (1, 2):
            gauge, uneven = chance.uniform(0, 0.7), chance.uniform(0, 0.3) * (workers - 1)
            met = Conditions(number, workers, gauge + own_doing * (workers - 1), uneven)
            yield Observation(workers, met, power * (met.gauge + lockstep * uneven) + chance.gauss(0, 0.005))


@pytest.mark.parametrize(("power", "lockstep"), [(1.0, 1.0), (0.5, 0.0)])
def test_it_finds_how_a_program_follows_the_gauge(power, lockstep):
    runs = list(observed(power, lockstep))
    steadying = Steadying(runs)
    assert (steadying.sensitivity.value, steadying.sensitivity.lockstep) == pytest.approx(
        (power, lockstep), abs=0.03
    )
    steadied = [run.time + math.log(steadying.factor(run.met)) for run in runs if run.group == 2]
    assert max(steadied) - min(steadied) < 0.03


@pytest.mark.parametrize("runs", [observed(0, 0), observed(1, 1, rounds=1), observed(1, 1, own_doing=0.7)])
def test_times_stay_where_the_gauge_explains_nothing_or_the_count_itself_slows_it(runs):
    runs = list(runs)
    assert {Steadying(runs).factor(run.met) for run in runs} == {1.0}


def test_a_changing_machine_gets_a_narrow_interval_and_a_note():
    sweep = scripted_sweep(ScriptedKernel(serial=0.2, drift=1.0), repetitions=6, min_efficiency=0.75)
    efficiency = Estimates(sweep).efficiency(sweep.cells[1])
    assert (efficiency.low, efficiency.high) == pytest.approx((1 / 1.2, 1 / 1.2), abs=0.03)
    assert (sweep.outcome, any("adjusted to its average" in note for note in sweep.notes)) == ("pass", True)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("seconds", "outcome"), [(1.0, "pass"), (1.15, "fail")])
def test_two_commits_are_brought_to_the_same_speed(seed, seconds, outcome):
    old, new = ScriptedKernel(drift=1.0, seed=seed), ScriptedKernel(seconds, drift=1.0, seed=seed + 10)
    assert scripted_sweep(new, against=old, budget=30).outcome == outcome


def test_a_record_with_another_gauge_is_not_brought_to_this_ones_speed():
    now = scripted_sweep(ScriptedKernel(drift=1.0), repetitions=8, min_efficiency=0.5)
    runs = [replace(run, gauge=run.gauge * 1.2, slowest_gauge=run.gauge * 1.2) for run in now.runs]

    def change(old):
        before, after = comparable_views(old, now)
        return after.time(now.cells[1]) / before.time(now.cells[1])

    assert change(replace(now, runs=runs)) == pytest.approx(1.2, rel=0.02)
    assert change(replace(now, runs=runs, gauge_version=1)) == pytest.approx(1)


def test_the_gauge_is_read_only_where_the_run_counts():
    gauge, start = Gauge(sorted(os.sched_getaffinity(0))[:2]), time.monotonic_ns()
    with gauge.running():
        time.sleep(1)
    pace = gauge.pace(start, lambda times: times)
    assert 0 < pace.gauge <= pace.slowest_gauge < 1e-3
    assert gauge.pace(start, lambda times: times.clip(5, 6)).gauge is None


@pytest.mark.parametrize("growth", [0.0, 1.0])
def test_a_survey_loses_the_machines_changes_and_keeps_the_programs_own(growth):
    """The machine is at half speed for most of the later steps."""
    steps, chance = np.arange(600), np.random.default_rng(0)
    slowdown = 1 + np.repeat(chance.random(60) < np.linspace(0, 1.3, 60), 10)
    costs = 0.02 * (1 + growth * steps / 600)
    time = np.concatenate(([0, 0], np.cumsum(costs * slowdown)))
    columns = [np.column_stack((0 * time, each)) for each in (np.arange(602.0).clip(0, 600), time, time)]
    columns[2][-1] = columns[2][-2]
    points = [Point(PointKind.START), Point(PointKind.REGION_ENTRY)]
    survey = Survey(
        points, ["", ""], np.zeros(2), [False] * 2, Totals(time, time, *columns), 0, time[-1], 2, False, True
    )
    steady = at_even_speed(survey, Speeds(time[2:], 1 / slowdown, 1 / slowdown))
    first, last = np.diff(steady.passed(1, np.array([2, 62, 530, 590])))[::2]
    assert last / first == pytest.approx(costs[560] / costs[32], rel=0.05)
    assert steady.totals.time[-1] == pytest.approx(time[-1])
