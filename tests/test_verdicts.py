"""Verdicts and plans, on scripted timings."""

from collections import Counter

import pytest
from msgspec.structs import replace

from pytest_pascal.analysis import needs
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.diagnosis import extra_runs
from pytest_pascal.engine.judge import compare_stored
from pytest_pascal.engine.notices import with_notices
from pytest_pascal.errors import SettingError
from pytest_pascal.model import PROGRAM
from pytest_pascal.report.diagrams import diagrams
from pytest_pascal.report.summary import brief, cell_table, failure_text
from pytest_pascal.settings.measuring import Settings
from pytest_pascal.store.pascal_writer import pascal_document
from pytest_pascal.store.trend import points_of
from pytest_pascal.verdicts.thresholds import ScalingCheck
from tests.scripted import ScriptedKernel, machine, scripted_sweep


def kinds(sweep):
    return Counter(str(run.kind) for run in sweep.runs)


def test_a_clear_pass_costs_no_further_runs():
    sweep = scripted_sweep(ScriptedKernel(noise=0.01), min_efficiency=0.7)
    assert (sweep.outcome, kinds(sweep)) == ("pass", {"calibration": 1, "timed": 2})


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
    assert (sweep.outcome, kinds(sweep)["control"]) == ("fail", 2)
    assert sweep.verdicts[0].details[-1].startswith("against independent copies on the same CPUs: 0.7")


@pytest.mark.parametrize("gauged", [True, False])
def test_memory_bound_code_fails(gauged):
    sweep = scripted_sweep(ScriptedKernel(bandwidth=1.8, noise=0.02, gauged=gauged), min_efficiency=0.75)
    assert sweep.outcome == "fail"


@pytest.mark.parametrize(("gauged", "budget"), [(True, 20), (False, 0)])
def test_a_miss_that_the_machine_explains_is_inconclusive_and_times_stay_measured(gauged, budget):
    sweep = scripted_sweep(ScriptedKernel(crowding=1.8, gauged=gauged), min_efficiency=0.75, budget=budget)
    assert sweep.outcome == "inconclusive"
    assert "the machine is the limit" in sweep.verdicts[0].message
    assert Estimates(sweep).efficiency(sweep.cells[1]) == pytest.approx(1 / 1.8)
    assert sum(run.wall for run in sweep.runs) < 45


def test_noise_never_fails_a_healthy_kernel_nor_passes_a_bad_one():
    def outcomes(**kernel):
        return Counter(
            scripted_sweep(ScriptedKernel(noise=0.1, seed=seed, **kernel), min_efficiency=0.75).outcome
            for seed in range(40)
        )

    healthy, bad = outcomes(), outcomes(serial=0.6)
    assert healthy["fail"] == 0
    assert healthy["pass"] >= 36
    assert bad["pass"] == 0
    assert bad["fail"] >= 36


def test_an_outlier_is_flagged_and_kept():
    sweep = scripted_sweep(ScriptedKernel(slow_runs=(4,)), repetitions=5)
    assert kinds(sweep) == {"calibration": 1, "timed": 10}
    assert "1 run was far slower than the others, and kept." in sweep.notes
    assert Estimates(sweep).efficiency(sweep.cells[1]) == 1


def test_counts_are_interleaved():
    sweep = scripted_sweep(ScriptedKernel(), on=machine(4), repetitions=8)
    rounds = [tuple(run.cell.threads for run in sweep.timed_runs[at : at + 3]) for at in range(0, 24, 3)]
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
        ({"threads": [1, 2, 4], "min_speedup": 3.5}, "inconclusive"),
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
        if Estimates(sweep).efficiency(sweep.cells[1]) < 0.75:
            assert "other processes" not in sweep.verdicts[0].message


def test_contention_that_the_baseline_met_as_well_excuses_nothing():
    sweep = scripted_sweep(ScriptedKernel(sharing=1 / 0.7), min_efficiency=0.75)
    sweep = replace(sweep, runs=[replace(run, contention=0.08 * run.wall) for run in sweep.runs])
    assert ScalingCheck(sweep.cells[1], 0.75, 0.75).decide(Estimates(sweep), last=True).outcome == "fail"


def test_a_bound_alone_does_not_fail_a_test_that_counts_on_the_caches():
    sweep = scripted_sweep(ScriptedKernel(), replay=True, repetitions=3, min_efficiency=1.3)
    assert sweep.outcome == "fail"
    swings = {0: 0.7, 1: 1.3, 2: 2.4}  # of the baseline, so that a gain of 1.3 is still open
    runs = [
        replace(run, times={PROGRAM: swings[run.round]}) if run.cell.workers == 1 else run
        for run in sweep.runs
        if run.round in swings or run.bounds
    ]
    evidence = Estimates(replace(sweep, runs=runs))
    assert ScalingCheck(sweep.cells[1], 1.3, 1.3).decide(evidence, last=True).outcome == "inconclusive"


def test_a_record_that_beat_its_bound_does_not_fail_the_same_code_on_a_slow_day():
    stored = scripted_sweep(ScriptedKernel(serial=0.25, alone=1.2), replay=True)
    now = scripted_sweep(ScriptedKernel(serial=0.25, crowding=1.4), replay=True)
    assert compare_stored(stored, now, Settings(), "before").outcome == "inconclusive"


def test_perfect_code_on_cpus_that_share_a_core_is_not_failed_by_lucky_copies():
    """Its timed runs surely miss, so the copies alone stand between it and a failure."""
    kernels = (ScriptedKernel(crowding=1.5, drift=0.6, noise=0.01, seed=seed) for seed in range(30))
    outcomes = {scripted_sweep(kernel, min_efficiency=0.92, budget=60).outcome for kernel in kernels}
    assert outcomes == {"inconclusive"}


def test_copies_fail_a_loss_beyond_what_a_shared_core_costs():
    sweep = scripted_sweep(ScriptedKernel(crowding=1.5, sharing=1.3, noise=0.05), min_efficiency=0.9)
    assert (sweep.outcome, kinds(sweep)["control"] >= 2) == ("fail", True)


@pytest.mark.parametrize(("queued", "noted"), [(0.0, False), (1.5, True)])
def test_a_baseline_that_waits_behind_its_own_threads_is_noted(queued, noted):
    sweep = scripted_sweep(ScriptedKernel(alone=1.5))
    runs = [replace(run, queued=queued, threads_seen=2) for run in sweep.runs]
    assert ("flatters the efficiency" in str(with_notices(replace(sweep, runs=runs)).notes)) == noted


def test_counts_that_were_left_out_do_not_flood_the_table():
    sweep = scripted_sweep(ScriptedKernel(), threads="1:128", inputs=range(50), repetitions=1)
    assert len(cell_table(Estimates(sweep))[1]) == 100
    assert "Counts left out: 3, 4, " in sweep.notes[0]


def with_rounds(efficiencies, **fields):
    """Each field has a value for each round's parallel run."""
    sweep = scripted_sweep(ScriptedKernel(), repetitions=len(efficiencies))

    def changed(run):
        own = {name: values[run.round] for name, values in fields.items()}
        return replace(run, times={PROGRAM: 0.5 / efficiencies[run.round]}, **own)

    return replace(sweep, runs=[changed(run) if run.cell.workers > 1 else run for run in sweep.timed_runs])


def test_a_likely_miss_is_never_green():
    kernels = (ScriptedKernel(sharing=1 / 0.7, noise=0.3, seed=seed) for seed in range(30))
    sweeps = [scripted_sweep(kernel, min_efficiency=0.8, budget=0) for kernel in kernels]
    likely = [sweep for sweep in sweeps if Estimates(sweep).efficiency(sweep.cells[1]) < 0.77]
    assert {sweep.outcome for sweep in likely} == {"fail"}
    assert any("was not shown to meet it. About" in sweep.verdicts[0].message for sweep in likely)


def test_the_margin_says_how_near_is_near_enough():
    sweeps = (scripted_sweep(ScriptedKernel(), min_efficiency=0.995, margin=each) for each in (0.005, "3%"))
    assert [sweep.outcome for sweep in sweeps] == ["inconclusive", "pass"]


def test_the_figure_that_decided_is_the_one_that_is_shown():
    kernel = ScriptedKernel(sharing=1.3, noise=0.15, drift=1, queued_alone=1)
    sweep = scripted_sweep(kernel, min_efficiency=0.76, repetitions=3)
    estimates = Estimates(sweep)
    figure, (columns, rows) = estimates.efficiency(sweep.cells[1]), cell_table(estimates)
    assert len(estimates.runs(sweep.cells[1])) > 3
    assert sweep.verdicts[0].details[0].startswith(f"measured: {figure.shown()}")
    assert (rows[1][columns.index("efficiency")], figure.shown() in brief(estimates)) == (
        f"{figure:.2f}",
        True,
    )
    assert [point.value for point in points_of(sweep) if point.metric == "efficiency"] == [figure]
    assert diagrams(estimates, ())["efficiency"][1] == [figure]
    assert len(pascal_document(sweep)["data"]) == 2 * 3


@pytest.mark.parametrize(("budget", "outcome"), [(0, "inconclusive"), (15, "inconclusive"), (60, "fail")])
def test_a_disturbed_baseline_never_gives_a_pass(budget, outcome):
    kernel = ScriptedKernel(seconds=3, sharing=1.6, queued_alone=5)
    sweep = scripted_sweep(kernel, min_efficiency=0.75, budget=budget)
    words = "efficiency 0.62 is below" if outcome == "fail" else "other processes held its CPUs"
    assert (sweep.outcome, words in sweep.verdicts[0].message) == (outcome, True)
    assert ("leaves out 5 rounds" in str(sweep.notes)) == (outcome == "fail")


def test_a_disturbed_baseline_does_not_hold_back_a_pass_that_it_cannot_explain():
    assert scripted_sweep(ScriptedKernel(queued_alone=99), min_efficiency=0.75, budget=0).outcome == "pass"


@pytest.mark.parametrize("efficiency", [0.5, 0.85])
def test_a_load_of_one_per_cent_on_each_of_64_cpus_excuses_nothing(efficiency):
    kernel = ScriptedKernel(sharing=1 / efficiency, contention=0.64)
    assert scripted_sweep(kernel, on=machine(64), threads=[1, 64], min_efficiency=0.9).outcome == "fail"


@pytest.mark.parametrize(("sharing", "outcome"), [(1, "inconclusive"), (1.6, "fail")])
def test_cpus_that_never_were_even_excuse_what_they_can_explain_and_are_named(sharing, outcome):
    sweep = scripted_sweep(ScriptedKernel(sharing=sharing, uneven=0.8), min_efficiency=0.8)
    assert (sweep.outcome, "never were equally fast" in str(sweep.notes)) == (outcome, True)
    assert ("never were equally fast" in sweep.verdicts[0].message) == (outcome != "fail")
    assert "budget" not in sweep.verdicts[0].message


def test_rounds_on_uneven_cpus_are_left_out():
    sweep = with_rounds([0.9, 0.5, 0.9, 0.6], uneven=[0, 0.9, 0.05, 0.7])
    assert Estimates(sweep).efficiency(sweep.cells[1]) == pytest.approx(0.9)


def test_a_sure_bound_fails_a_test_on_an_unfit_machine():
    sweep = scripted_sweep(ScriptedKernel(serial=0.5, contention=1), min_efficiency=0.8, budget=0)
    assert (sweep.outcome, "allows no more" in sweep.verdicts[0].details[-1]) == ("fail", True)


@pytest.mark.parametrize(
    ("cores", "settings", "outcome"),
    [
        (1, {"min_efficiency": 0.9}, "fail"),
        (1, {"min_efficiency": 0.7}, "inconclusive"),
        (1, {"min_speedup": 1.8, "threads": [1, 2]}, "fail"),
        (1, {"min_efficiency": 1.2}, "inconclusive"),
        (2, {"min_efficiency": {16: 0.5}}, "fail"),
        (2, {"min_efficiency": 0.7, "threads": [1, 2, 16]}, "fail"),
    ],
)
def test_a_sure_bound_fails_a_count_that_cannot_be_timed(cores, settings, outcome):
    sweep = scripted_sweep(ScriptedKernel(serial=0.25), on=machine(cores), budget=0, **settings)
    words = " is at most " if outcome == "fail" else "too few cores"
    assert (sweep.outcome, words in failure_text(sweep)) == (outcome, True)


@pytest.mark.parametrize(("far", "named"), [(0.59, True), (0.68, False)])
def test_the_latency_is_named_where_it_moves_the_figure(far, named):
    sweep = with_notices(with_rounds([0.68, far] * 2, latency=[45e-9, 240e-9] * 2))
    assert ("0.68 while the latency between the CPUs was 45 ns, and 0.59" in str(sweep.notes)) == named
    assert ("latency" in str(sweep.notes)) == named


def test_a_program_that_cannot_take_turns_is_judged_alike_and_a_note_says_why():
    sweep = scripted_sweep(ScriptedKernel(sleeps=True, serial=0.5), min_efficiency=0.8)
    assert (sweep.outcome, sweep.notes[-1].endswith("than by turns: it sleeps.")) == ("fail", True)


def test_runs_after_the_verdict_leave_its_figures_as_they_were(monkeypatch):
    def diagnosis(sweep):
        evidence, cell = Estimates(sweep), sweep.cells[1]
        return [*needs.controls(evidence, cell, 4), *needs.replays(evidence, cell, 6)]

    monkeypatch.setattr(extra_runs, "needed", diagnosis)
    sweep = scripted_sweep(ScriptedKernel(serial=0.5, contention=1, noise=0.2), min_efficiency=0.85)
    estimates, cell, details = Estimates(sweep), sweep.cells[1], str(sweep.verdicts[0].details)
    assert (kinds(sweep)["control"], estimates.slowdown_of_copies(cell).count) == (4, 4)
    assert estimates.efficiency(cell).shown() in details
    assert estimates.structural_efficiency(cell).shown() in details
