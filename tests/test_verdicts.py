"""Verdicts and plans, on scripted timings."""

from collections import Counter

import pytest
from msgspec.structs import replace

from pytest_pascal.checks.blame import blame
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.thresholds import ScalingCheck
from pytest_pascal.engine.judge import compare_stored
from pytest_pascal.engine.notices import with_notices
from pytest_pascal.errors import SettingError
from pytest_pascal.model import PROGRAM
from pytest_pascal.report.summary import cell_table, failure_text
from pytest_pascal.settings.measuring import Settings
from pytest_pascal.stats import Look
from tests.scripted import ScriptedKernel, machine, scripted_sweep


def kinds(sweep):
    return Counter(str(run.kind) for run in sweep.runs)


def test_a_clear_pass_costs_no_further_runs():
    sweep = scripted_sweep(ScriptedKernel(noise=0.01), min_efficiency=0.7)
    assert (sweep.outcome, kinds(sweep)) == ("pass", {"timed": 10})


def test_structure_fails_a_test_and_the_first_line_says_it_all():
    sweep = scripted_sweep(ScriptedKernel(serial=0.5), min_efficiency=0.75, inputs=[512])
    assert (
        failure_text(sweep).splitlines()[0]
        == "efficiency 0.67 is below min_efficiency 0.75 at 2 threads, input 512"
    )


def test_a_miss_that_copies_do_not_share_fails():
    sweep = scripted_sweep(ScriptedKernel(sharing=1.6, noise=0.02), min_efficiency=0.75)
    assert sweep.outcome == "fail"


def test_where_the_machine_slows_too_copies_tell_whose_miss_it_is():
    sweep = scripted_sweep(ScriptedKernel(sharing=1.4, crowding=1.5, noise=0.01), min_efficiency=0.75)
    assert (sweep.outcome, kinds(sweep)["control"] >= 3) == ("fail", True)
    assert "Independent copies do not slow down" in sweep.verdicts[0].details[-1]


def test_memory_bound_code_fails_and_says_why():
    sweep = scripted_sweep(ScriptedKernel(bandwidth=1.8, noise=0.02), min_efficiency=0.75)
    assert sweep.outcome == "fail"
    assert "cache-resident loop" in sweep.verdicts[0].details[-1]


def test_a_miss_that_the_machine_explains_is_inconclusive_and_times_stay_measured():
    sweep = scripted_sweep(ScriptedKernel(crowding=1.8), min_efficiency=0.75, budget=20)
    assert sweep.outcome == "inconclusive"
    assert "the machine is the limit" in sweep.verdicts[0].message
    assert Estimates(sweep).efficiency(sweep.cells[1]) == pytest.approx(1 / 1.8)
    assert sum(run.wall for run in sweep.runs) < 45


def test_noise_never_fails_a_healthy_kernel_nor_passes_a_bad_one():
    def outcomes(**kernel):
        return Counter(
            scripted_sweep(ScriptedKernel(noise=0.3, seed=seed, **kernel), min_efficiency=0.75).outcome
            for seed in range(40)
        )

    healthy, bad = outcomes(), outcomes(serial=0.6)
    assert healthy["fail"] == 0
    assert healthy["pass"] >= 36
    assert bad["pass"] == 0
    assert bad["fail"] >= 36


def test_an_outlier_is_flagged_and_kept():
    sweep = scripted_sweep(ScriptedKernel(slow_runs=(4,)), repetitions=5)
    assert kinds(sweep) == {"timed": 10}
    assert "1 run was far slower than the others, and kept." in sweep.notes
    assert Estimates(sweep).efficiency(sweep.cells[1]) == 1


def test_counts_are_interleaved():
    sweep = scripted_sweep(ScriptedKernel(), on=machine(4), repetitions=8)
    rounds = [tuple(run.cell.threads for run in sweep.runs[at : at + 3]) for at in range(0, 24, 3)]
    assert {tuple(sorted(each)) for each in rounds} == {(1, 2, 4)}
    assert len(set(rounds)) > 1


@pytest.mark.parametrize(("cores", "counts"), [(1, [1]), (6, [1, 2, 4, 6]), (8, [1, 2, 4, 8])])
def test_default_counts(cores, counts):
    assert [cell.threads for cell in scripted_sweep(ScriptedKernel(), on=machine(cores)).cells] == counts


@pytest.mark.parametrize(
    ("settings", "outcome"),
    [
        ({"threads": [1, 2, 8], "min_efficiency": 0.7}, "pass"),
        ({"threads": [1, 2, 8], "min_efficiency": {8: 0.7}}, "inconclusive"),
        ({"threads": [1, 2, 8], "min_speedup": 5}, "inconclusive"),
        ({"threads": [1, 2], "min_speedup": 5}, "fail"),
        ({"threads": [1, 2, 4], "min_speedup": 4}, "inconclusive"),
        ({"threads": [8]}, "inconclusive"),
        ({"min_speedup": 3}, "inconclusive"),
        ({"ranks": [4, 8], "min_structural_efficiency": 0.5}, "inconclusive"),
        ({"threads": [1], "min_efficiency": 0.7}, "inconclusive"),
        ({"threads": [1, 8], "min_efficiency": 0.7, "oversubscribe": True}, "pass"),
        ({"min_structural_efficiency": {64: 0.5}}, "pass"),
        ({"min_structural_efficiency": {64: 0.7}}, "fail"),
        ({"min_structural_efficiency": {64: 0.5}, "instrument": "none"}, "inconclusive"),
    ],
)
def test_counts_that_two_cores_lack(settings, outcome):
    assert scripted_sweep(ScriptedKernel(serial=0.01), **settings).outcome == outcome


def test_a_quota_leaves_counts_out_visibly():
    sweep = scripted_sweep(ScriptedKernel(), on=machine(4, quota=1.5), threads=[1, 2], min_efficiency=0.7)
    assert sweep.outcome == "inconclusive"
    assert "quota allows 1.5 CPUs" in sweep.notes[0]


def test_smt_counts_are_labelled_and_kept_out_of_default_gates():
    smt = machine(4, alike=2, physical=2)
    sweep = scripted_sweep(ScriptedKernel(serial=0.2), on=smt, threads=[1, 2, 4], min_efficiency=0.75)
    assert (sweep.outcome, sweep.unjudged) == ("pass", {4: "shares physical cores (SMT)"})
    assert scripted_sweep(ScriptedKernel(serial=0.2), on=smt, min_efficiency={4: 0.75}).outcome == "fail"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"threads": [1, 2], "min_efficiency": {3: 0.5}}, "not among the counts"),
        ({"scaling": "weak", "inputs": [1, 2, 3]}, "3 inputs and 2 counts"),
    ],
)
def test_plans_that_make_no_sense(settings, message):
    with pytest.raises(SettingError, match=message):
        scripted_sweep(ScriptedKernel(), **settings)


@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [
        ({}, {}, "pass"),
        ({}, {"serial": 0.055}, "fail"),
        ({}, {"serial": 0.001}, "pass"),
        ({}, {"sharing": 1.25}, "fail"),
        ({}, {"seconds": 1.3}, "fail"),
        ({}, {"alone": 0.7}, "pass"),  # efficiency fell, because one thread got faster
        ({}, {"alone": 1.8, "sharing": 1.3}, "fail"),  # efficiency rose, because one thread got slower
        ({"serial": 0.1}, {"seconds": 0.5, "serial": 0.2}, "pass"),  # the parallel part got faster
    ],
)
def test_against_another_commit(old, new, outcome):
    sweep = scripted_sweep(
        ScriptedKernel(noise=0.02, **new), against=ScriptedKernel(noise=0.02, seed=1, **old)
    )
    assert sweep.outcome == outcome


def test_against_on_a_noisy_machine():
    def outcomes(**new):
        pairs = [
            (ScriptedKernel(noise=0.2, seed=seed, **new), ScriptedKernel(noise=0.2, seed=seed + 100))
            for seed in range(40)
        ]
        return Counter(scripted_sweep(now, against=before).outcome for now, before in pairs)

    assert outcomes()["fail"] == 0
    assert outcomes(serial=0.055)["fail"] >= 36


def test_a_stored_record_compares_across_host_names_but_times_not_across_cpus():
    stored = scripted_sweep(ScriptedKernel(), replay=True)
    elsewhere, other_cpu = machine(hostname="other"), machine(cpu="Another CPU")
    assert scripted_sweep(ScriptedKernel(seconds=4), on=elsewhere, stored=stored).outcome == "fail"
    slower = scripted_sweep(ScriptedKernel(seconds=4), on=other_cpu, stored=stored)
    assert slower.outcome == "pass"
    assert "not comparable" in slower.verdicts[0].details[-1]
    assert scripted_sweep(ScriptedKernel(serial=0.1), on=other_cpu, stored=stored).outcome == "fail"


def test_stored_times_raise_no_alarm_for_a_slow_day():
    stored = scripted_sweep(ScriptedKernel(), replay=True)
    assert scripted_sweep(ScriptedKernel(seconds=1.05), stored=stored).outcome == "pass"
    slower = scripted_sweep(ScriptedKernel(seconds=1.25), stored=stored)
    assert (slower.outcome, "could not be judged" in slower.verdicts[0].message) == ("inconclusive", True)
    assert scripted_sweep(ScriptedKernel(crowding=1.7), stored=stored).outcome == "inconclusive"
    assert scripted_sweep(ScriptedKernel(sharing=1.7), stored=stored).outcome == "fail"


def test_marks_round_almost_nothing_do_not_pass():
    sweep = scripted_sweep(ScriptedKernel(seconds=1e-6), min_efficiency=0.5)
    assert (sweep.outcome, "too short" in sweep.warnings[0]) == ("inconclusive", True)


def test_a_miss_beside_a_busy_neighbour_is_not_the_codes():
    sweep = scripted_sweep(ScriptedKernel(sharing=1.6, contention=1), min_efficiency=0.75, budget=20)
    assert sweep.outcome == "inconclusive"
    assert "other processes held its CPUs" in sweep.verdicts[0].message


def test_contention_that_is_too_small_to_explain_a_miss_is_not_given_as_its_reason():
    for seed in range(40):
        kernel = ScriptedKernel(sharing=1.5, noise=0.15, contention=0.03, seed=seed)
        sweep = scripted_sweep(kernel, min_efficiency=0.78, budget=0, repetitions=3)
        if Estimates(sweep).efficiency_estimate(sweep.cells[1]).value < 0.75:
            assert "other processes" not in sweep.verdicts[0].message


def test_contention_that_the_baseline_met_as_well_excuses_nothing():
    sweep = scripted_sweep(ScriptedKernel(sharing=1 / 0.7), min_efficiency=0.75)
    sweep = replace(sweep, runs=[replace(run, contention=0.08 * run.wall) for run in sweep.runs])
    assert blame(Estimates(sweep), sweep.cells[1], 0.75, Look.final()).outcome == "fail"


def test_a_bound_alone_does_not_fail_a_test_that_counts_on_the_caches():
    sweep = scripted_sweep(ScriptedKernel(), replay=True, repetitions=3, min_efficiency=1.3)
    assert sweep.outcome == "fail"
    swings = {0: 0.5, 1: 1.0, 2: 2.0}  # of the baseline, so that a gain of 1.3 is still open
    runs = [
        replace(run, times={PROGRAM: swings[run.round]}) if run.cell.workers == 1 else run
        for run in sweep.runs
        if run.round in swings or run.bounds
    ]
    evidence = Estimates(replace(sweep, runs=runs))
    assert ScalingCheck(sweep.cells[1], 1.3, 1.3).decide(evidence, Look.final()).outcome == "inconclusive"


def with_times(sweep, parallel, replays):
    """A round for each of these times at two threads, against 1 s at one."""
    one, two = (next(run for run in sweep.timed_runs if run.cell == cell) for cell in sweep.cells)
    timed = [
        replace(run, round=number, times={PROGRAM: seconds}, gauge=None, slowest_gauge=None)
        for number, own in enumerate(parallel)
        for run, seconds in ((one, 1.0), (two, own))
    ]
    replayed = [run for run in sweep.runs if run.bounds and run.cell == two.cell]
    return Estimates(replace(sweep, runs=timed + replayed[:replays]))


@pytest.mark.parametrize(
    ("efficiencies", "replays", "outcome"),
    [
        ([0.57, 0.61, 0.65], 5, "fail"),
        ([0.59, 0.61, 0.63] * 3, 1, "inconclusive"),
        ([0.59, 0.61, 0.63] * 3, 0, "inconclusive"),
        ([0.55, 0.7, 1.1], 5, "inconclusive"),
    ],
    ids=["replays are sure", "one replay is not sure", "no second opinion", "the caches may lift it"],
)
def test_sure_replays_fail_a_test_where_timed_runs_back_them_up(efficiencies, replays, outcome):
    sweep = scripted_sweep(ScriptedKernel(serial=0.4), replay=True)
    evidence = with_times(sweep, [0.5 / each for each in efficiencies], replays)
    assert list(evidence.replays(sweep.cells[1]).values()) == pytest.approx([1 / 1.4] * replays)
    assert ScalingCheck(sweep.cells[1], 0.76, 0.76).decide(evidence, Look.final()).outcome == outcome


def test_a_limit_a_hair_above_the_bound_is_not_failed_by_the_replay():
    sweep = scripted_sweep(ScriptedKernel(serial=0.4), replay=True)
    evidence = with_times(sweep, [0.5 / each for each in (0.69, 0.7, 0.71)], replays=5)
    assert ScalingCheck(sweep.cells[1], 0.73, 0.73).decide(evidence, Look.final()).outcome == "inconclusive"


def test_three_rounds_that_agree_on_a_small_miss_are_too_few():
    sweep = scripted_sweep(ScriptedKernel(sharing=1 / 0.75), min_efficiency=0.8, repetitions=3, budget=0)
    assert (sweep.outcome, "too few runs" in sweep.verdicts[0].message) == ("inconclusive", True)


def test_a_record_that_beat_its_bound_does_not_fail_the_same_code_on_a_slow_day():
    stored = scripted_sweep(ScriptedKernel(serial=0.25, alone=1.2), replay=True)
    now = scripted_sweep(ScriptedKernel(serial=0.25, crowding=1.4), replay=True)
    assert compare_stored(stored, now, Settings(), "before").outcome == "inconclusive"


def test_a_baseline_that_queued_behind_other_processes_brings_no_pass():
    sweep = scripted_sweep(ScriptedKernel(sharing=1.6, queued_alone=5), min_efficiency=0.75)
    assert sweep.outcome == "fail"
    assert "Verdicts leave out 5 runs that other processes held up." in sweep.notes
    assert sweep.verdicts[0].message.startswith("efficiency 0.62 is below")


def test_a_baseline_on_slower_cpus_brings_no_early_pass():
    steady = scripted_sweep(ScriptedKernel(), min_efficiency=0.8, repetitions=3)
    slowed = {"gauge": 1.4, "slowest_gauge": 1.4}
    lucky = replace(
        steady, runs=[replace(run, **slowed) if run.cell.workers == 1 else run for run in steady.runs]
    )
    check = ScalingCheck(steady.cells[1], 0.8, 0.8)
    decisions = [check.decide(Estimates(sweep), Look.after(0, 1)) for sweep in (steady, lucky)]
    assert [(each.outcome, bool(each.needs)) for each in decisions] == [
        ("pass", False),
        ("inconclusive", True),
    ]


@pytest.mark.parametrize(
    ("slowdowns", "look", "outcome"),
    [
        ([1.0, 1.9, 0.7, 1.3, 0.9, 1.4], Look.after(3, 1), "inconclusive"),
        ([1.0, 1.9, 1.3, 1.9, 1.4, 1.2], Look.final(), "inconclusive"),
        ([1.0, 1.9, 0.7, 1.3, 0.9, 1.4], Look.final(), "pass"),
    ],
    ids=["more rounds will tell", "the CPUs slow each other", "chance"],
)
def test_the_adjustment_for_cpus_that_are_slower_together_brings_no_pass(slowdowns, look, outcome):
    """The code is perfect, and follows the gauge. As they were taken, the times miss the limit."""
    sweep = scripted_sweep(ScriptedKernel(), min_efficiency=0.95)
    one, two = (next(run for run in sweep.timed_runs if run.cell == cell) for cell in sweep.cells)
    runs = [
        replace(run, round=number, times={PROGRAM: pace / run.cell.workers}, gauge=pace, slowest_gauge=pace)
        for number, slowdown in enumerate(slowdowns)
        for run, pace in ((one, 1 + number % 2 / 5), (two, (1 + number % 2 / 5) * slowdown))
    ]
    evidence = Estimates(replace(sweep, runs=runs))
    assert evidence.efficiency(two.cell) == pytest.approx(1)
    assert ScalingCheck(two.cell, 0.95, 0.95).decide(evidence, look).outcome == outcome


def test_a_pass_that_rests_on_the_adjustment_says_so():
    sweep = scripted_sweep(ScriptedKernel(crowding=1.15, drift=0.6, noise=0.01, seed=21), min_efficiency=0.92)
    assert (sweep.outcome, "at another speed than" in sweep.verdicts[0].message) == (
        "inconclusive",
        True,
    )


def test_perfect_code_on_cpus_that_share_a_core_is_not_failed_by_lucky_copies():
    """Its timed runs surely miss, so the copies alone stand between it and a failure."""
    kernels = (ScriptedKernel(crowding=1.5, drift=0.6, noise=0.01, seed=seed) for seed in range(30))
    outcomes = {scripted_sweep(kernel, min_efficiency=0.92, budget=60).outcome for kernel in kernels}
    assert outcomes == {"inconclusive"}


def test_copies_fail_a_loss_beyond_what_a_shared_core_costs():
    sweep = scripted_sweep(ScriptedKernel(crowding=1.5, sharing=1.3, noise=0.05), min_efficiency=0.9)
    assert (sweep.outcome, "Independent copies do not" in sweep.verdicts[0].details[-1]) == ("fail", True)


@pytest.mark.parametrize(("queued", "noted"), [(0.0, False), (1.5, True)])
def test_a_baseline_that_waits_behind_its_own_threads_is_noted(queued, noted):
    sweep = scripted_sweep(ScriptedKernel(alone=1.5))
    runs = [replace(run, queued=queued, threads_seen=2) for run in sweep.runs]
    assert ("flatters the efficiency" in str(with_notices(replace(sweep, runs=runs)).notes)) == noted


def test_counts_that_were_left_out_do_not_flood_the_table():
    sweep = scripted_sweep(ScriptedKernel(), threads="1:128", inputs=range(50), repetitions=1)
    assert len(cell_table(Estimates(sweep))[1]) == 100
    assert "Counts left out: 3, 4, " in sweep.notes[0]


def test_three_disturbed_runs_of_the_old_commit_do_not_excuse_a_regression():
    old = ScriptedKernel(disturbed_in_parallel=3)
    assert scripted_sweep(ScriptedKernel(serial=0.1), against=old).outcome == "fail"
