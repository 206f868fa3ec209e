"""A test ends within its planned rounds and its budget, on scripted timings."""

import re
import time

import pytest

from pytest_pascal import clock
from pytest_pascal.diagnosis.curve import CURVE_SECONDS
from pytest_pascal.engine import dry_run
from pytest_pascal.errors import OutOfTime, RunError
from pytest_pascal.model import RunKind
from pytest_pascal.run.watching import WrongChecks
from tests.conftest import with_serial
from tests.scripted import ScriptedExecutor, ScriptedKernel, scripted_job, scripted_sweep


def spent(sweep):
    return sum(run.wall for side in (sweep, sweep.reference) if side for run in side.runs)


@pytest.mark.parametrize("seconds", [0.1, 1.4, 30])
@pytest.mark.parametrize(
    "settings",
    [
        {"min_efficiency": 0.56},
        {"min_structural_efficiency": {64: 0.999}, "min_efficiency": 0.56},
        {"against": ScriptedKernel(noise=0.3), "replay": True},
    ],
    ids=["a threshold", "a bound too", "another commit"],
)
def test_all_further_runs_fit_the_budget(seconds, settings):
    kernel = ScriptedKernel(seconds, crowding=1.8, noise=0.3)
    needed, more = (spent(scripted_sweep(kernel, budget=each, repetitions=3, **settings)) for each in (0, 5))
    assert more - needed <= 5.5


@pytest.mark.parametrize("budget", [0, "auto"])
@pytest.mark.parametrize(
    "settings",
    [{"min_structural_efficiency": {64: 0.5}}, {"against": ScriptedKernel(20)}],
    ids=["bound", "predict"],
)
def test_a_run_that_the_verdict_needs_is_made_whatever_the_budget(settings, budget):
    assert scripted_sweep(ScriptedKernel(20), budget=budget, **settings).outcome == "pass"


def test_a_saved_record_has_its_predicted_bound_whatever_the_budget():
    stored = scripted_sweep(ScriptedKernel(20), budget=0, replay=True)
    assert scripted_sweep(ScriptedKernel(20), budget=0, stored=stored).outcome == "pass"


@pytest.mark.parametrize(("seconds", "budget"), [(0.5, 15), (20, 300)])
def test_an_automatic_budget_follows_the_length_of_a_round(seconds, budget):
    kernel, settings = ScriptedKernel(seconds, noise=0.02), {"min_efficiency": 0.999, "margin": 0}
    needed, automatic = (spent(scripted_sweep(kernel, budget=each, **settings)) for each in (0, "auto"))
    assert needed < automatic <= needed + 1.1 * budget


def test_an_inconclusive_test_names_a_budget_that_decides_it():
    kernels = [ScriptedKernel(10, sharing=1 / 0.85, noise=0.15, seed=seed) for seed in range(20)]
    first = {kernel: scripted_sweep(kernel, min_efficiency=0.8, budget=0) for kernel in kernels}
    advised = {
        kernel: re.search(r"About \d+ s more should decide it: set budget=(\d+)$", sweep.verdicts[0].message)[
            1
        ]
        for kernel, sweep in first.items()
        if sweep.outcome == "inconclusive"
    }
    again = [
        scripted_sweep(kernel, min_efficiency=0.8, budget=each).outcome for kernel, each in advised.items()
    ]
    assert len(again) >= 5
    assert again.count("inconclusive") <= len(again) / 3


def test_no_budget_is_advised_where_more_runs_cannot_decide():
    sweep = scripted_sweep(ScriptedKernel(), min_efficiency=0.999, margin=0)
    assert sweep.verdicts[0].message.endswith("for more runs to decide: move the limit, or widen margin")
    assert len(sweep.timed_runs) == 10


def test_a_patched_time_module_does_not_stop_the_clock(monkeypatch):
    begun = clock.now()
    for name in ("time", "monotonic", "perf_counter", "clock_gettime"):
        monkeypatch.setattr(time, name, lambda *_: 0.0)
    time.sleep(0.01)
    assert clock.now() - begun >= 0.01


def test_a_test_that_fakes_the_time_cannot_escape_the_total_budget(project):
    project.write("conftest.py", """
        import pytest, time
        @pytest.fixture(autouse=True)
        def stopped(monkeypatch):
            for name in ("time", "monotonic", "perf_counter"):
                monkeypatch.setattr(time, name, lambda: 0.0)
    """)  # fmt: skip
    result = project.test("min_efficiency=0.1").run("--pascal-total-budget=0")
    result.stdout.fnmatch_lines(["The total budget of 0 s left these undecided:"])


def test_a_replay_that_takes_far_longer_than_its_like_is_ended_with_the_reason():
    sweep = scripted_sweep(ScriptedKernel(replay_cost=1000), min_structural_efficiency={64: 0.5})
    assert sweep.outcome == "inconclusive"
    assert "over 20 times as long as runs like it" in sweep.verdicts[0].message


@pytest.mark.parametrize(
    ("turns_cost", "counts"), [(0, {4, 8, 16, 64, 128}), (0.25, {4, 8, 16})], ids=["cheap", "dear"]
)
def test_the_curve_keeps_to_its_seconds_however_replays_grow_with_the_threads(turns_cost, counts):
    sweep = scripted_sweep(
        ScriptedKernel(0.2, turns_cost=turns_cost), explain=True, min_structural_efficiency={32: 0.5}
    )
    own = [run for run in sweep.runs if run.kind is RunKind.REPLAY and run.cell.workers not in (2, 32)]
    assert {run.cell.workers for run in own} == counts
    assert sum(run.wall for run in own) <= CURVE_SECONDS


def test_a_replay_that_hangs_until_the_budget_ends_is_reported():
    sweep = scripted_sweep(ScriptedKernel(0.2, replay_cost=1e6), budget=5, replay=True, predict=[])
    assert "A replay run at 2 threads was ended with the budget" in sweep.warnings[0]


def test_a_timed_run_that_hangs_is_ended_long_before_the_timeout():
    with pytest.raises(RunError, match="over 20 times as long"):
        scripted_sweep(ScriptedKernel(hanging_runs=(3,)))


def test_the_total_budget_ends_planned_rounds_too():
    with pytest.raises(OutOfTime):
        scripted_sweep(ScriptedKernel(10), total=20)
    sweep = scripted_sweep(ScriptedKernel(1, crowding=1.8), total=12, min_efficiency=0.75)
    assert (sweep.outcome, sweep.out_of_time) == ("inconclusive", True)
    assert sum(run.wall for run in sweep.runs) <= 12


def test_costly_hooks_are_left_out_of_timed_runs():
    sweep = scripted_sweep(ScriptedKernel(hook_cost=0.3))
    assert {(run.hooks, run.wall * run.cell.workers) for run in sweep.timed_runs} == {(False, 1.0)}
    assert "so it was timed without that" in sweep.notes[0]


def test_tests_that_the_total_budget_leaves_undecided_are_listed(project):
    result = project.test("min_efficiency=0.1").run("--pascal-total-budget=0")
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(
        ["The total budget of 0 s left these undecided:", "  test_it.py::test_scales"]
    )
    project.run("--pascal-total-budget=0", "--pascal-strict").assert_outcomes(failed=1)


def test_a_dry_run_shows_the_plan_and_what_it_cost_last_time(project):
    project.test("min_efficiency=0.01", kernel=with_serial(0))
    plan = ["*3 rounds of 2 runs: 1, 2 threads*", "*min_efficiency=0.01*"]
    project.run("--pascal-dry-run").stdout.fnmatch_lines([*plan, "*likely cost: unknown*"])
    assert not project.documents()
    project.run()
    for workers in ("0", "2"):
        output = project.run("--pascal-dry-run", "-n", workers).stdout
        output.fnmatch_lines([*plan, "*likely cost: * s as it last ran here*"])


def test_the_likely_cost_is_that_of_the_whole_test(tmp_path):
    kernel = ScriptedKernel(2, serial=0.3)
    settings = {"cache": tmp_path, "threads": [1, 2], "repetitions": 3, "min_efficiency": 0.769, "budget": 20}
    settings["margin"] = 0
    seconds, planned = spent(scripted_sweep(kernel, **settings)), 1.3 + 3 * (2 + 1.3)
    assert seconds > planned + 1
    text = dry_run.describe(scripted_job(kernel, oversubscribe=True, **settings))
    assert f"likely cost: {seconds:.3g} s as it last ran here, and about {planned + 20:.3g} s if" in text


def test_a_run_that_must_be_made_again_is_not_started_beyond_the_budget(monkeypatch):
    plain, attempts = ScriptedExecutor.run, []

    def in_vain(self, spec, luck=None):
        measurement = plain(self, spec, luck)
        if spec.kind is RunKind.REPLAY:
            attempts.append(measurement.run.wall)
            raise WrongChecks
        return measurement

    monkeypatch.setattr(ScriptedExecutor, "run", in_vain)
    sweep = scripted_sweep(ScriptedKernel(), replay=True, predict=[], budget=5)
    assert not any(run.bounds for run in sweep.replay_runs)
    assert 2 <= sum(attempts) <= 5.5
