"""How two commits are compared: the rule, many cores, and intended changes."""

from collections import Counter
from dataclasses import replace as with_fields

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from pytest_pascal.checks.comparison import Tolerances
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.implied import comparisons
from pytest_pascal.checks.regression import ManyCoresCheck
from pytest_pascal.engine import judge
from pytest_pascal.model import PROGRAM, Cell, Record, Replay, Run, RunKind, Sweep, TimeBreakdown
from pytest_pascal.report.summary import failure_text
from pytest_pascal.settings.measuring import Settings, resolve
from pytest_pascal.stats import Look
from pytest_pascal.store.accepting import accepted_by, by_trailer
from pytest_pascal.store.records import Store
from tests.conftest import with_serial
from tests.scripted import ScriptedKernel, machine, scripted_sweep

ONE, TWO = Cell(0, 1, 1), Cell(0, 1, 2)
TOLERANCES = Tolerances.of(Settings())
LOOKS = [Look.after(0, 1), Look.after(1, 1), Look.final()]


def timed(times, **more):
    runs = [
        Run(cell, RunKind.TIMED, number, 0.0, seconds, {PROGRAM: seconds})
        for number, parallel in enumerate(times)
        for cell, seconds in ((ONE, 2.0), (TWO, parallel))
    ]
    return Sweep("test", [""], [ONE, TWO], instrument="none", runs=runs, **more)


def outcome(before, after, look=LOOKS[-1], paired=True):
    decisions = judge.decide(timed(after, reference=timed(before)), [], Settings(), paired, lambda _: look)
    return decisions.made[0][1].outcome


@pytest.mark.parametrize("look", LOOKS)
@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize("slowest", [1.3, 3.0])
def test_six_slow_runs_of_nine_do_not_pass_however_slow_one_of_them_is(look, paired, slowest):
    assert outcome([1.0] * 9, [1.0] * 3 + [1.3] * 5 + [slowest], look, paired) != "pass"


TIMES = st.sampled_from([0.6, 0.9, 0.97, 1.0, 1.03, 1.08, 1.12, 1.3, 2.0])


@settings(max_examples=120)
@given(st.lists(st.tuples(TIMES, TIMES), min_size=1, max_size=14), st.data())
def test_slowing_a_run_of_the_new_commit_never_makes_a_pass(pairs, data):
    before, after = (list(side) for side in zip(*pairs, strict=True))
    look, paired = data.draw(st.sampled_from(LOOKS)), data.draw(st.booleans())
    slower = list(after)
    slower[data.draw(st.integers(0, len(after) - 1))] *= data.draw(st.floats(1, 5))
    assert outcome(before, slower, look, paired) != "pass" or outcome(before, after, look, paired) == "pass"


@pytest.mark.parametrize("odd", [0.5, 1.0])
def test_39_of_40_runs_half_as_slow_again_fail(odd):
    assert outcome([1.0] * 40, [1.5] * 39 + [odd]) == "fail"


def with_replays(sweep, seconds, bound):
    breakdown = TimeBreakdown(seconds, ["thread 0", "thread 1"], [seconds] * 2, [])
    fields = {"breakdown": breakdown, "bounds": {PROGRAM: (bound, bound)}}
    replays = [Run(TWO, RunKind.REPLAY, number, 0.0, 2.0, {PROGRAM: 2.0}, **fields) for number in range(6)]
    return replace(sweep, instrument="auto", runs=[*sweep.runs, *replays])


@pytest.mark.parametrize(
    ("times", "replayed", "expected"),
    [
        ([1.0] * 6, 1.0, "fail"),
        ([0.8] * 6, 0.8, "pass"),
        ([0.7, 1.3, 0.8, 1.2], 0.97, "inconclusive"),
        ([0.9, 1.3, 0.9, 1.2], 1.05, "fail"),
        ([1.3] * 6, 0.5, "fail"),
        ([0.9] * 6, 1.2, "pass"),
        ([1.0] * 6, 0.5, "fail"),
    ],
    ids=[
        "no faster",
        "faster",
        "blurred",
        "replays refute",
        "slower",
        "only replays slower",
        "only those faster",
    ],
)
def test_a_lower_bound_counts_unless_the_commit_is_faster(times, replayed, expected):
    old = with_replays(timed([1.0] * len(times)), 1.0, bound=1.0)
    sweep = with_replays(timed(times, reference=old), replayed, bound=0.9)
    assert judge.decide(sweep, [], Settings(), True, Look.final).made[0][1].outcome == expected


@pytest.mark.parametrize(("replayed", "early"), [(1.0, "pass"), (1.2, "inconclusive")])
def test_slower_replays_hold_a_pass_back_until_the_last_look(replayed, early):
    old = with_replays(timed([1.0] * 6), 1.0, bound=1.0)
    sweep = with_replays(timed([1.0] * 6, reference=old), replayed, bound=1.0)
    decided = (judge.decide(sweep, [], Settings(), True, lambda _, look=look: look) for look in LOOKS[::2])
    assert [each.made[0][1].outcome for each in decided] == [early, "pass"]


@pytest.mark.parametrize(("rounds", "early"), [(3, "inconclusive"), (6, "pass")])
def test_three_faster_rounds_do_not_yet_excuse_a_lower_bound(rounds, early):
    """One burst of a neighbour may have slowed all of the reference's."""
    old = with_replays(timed([1.0] * rounds), 1.0, bound=1.0)
    sweep = with_replays(timed([0.6] * rounds, reference=old), 0.6, bound=0.9)
    assert judge.decide(sweep, [], Settings(), True, lambda _: LOOKS[0]).made[0][1].outcome == early


def test_lost_efficiency_fails_between_files_that_say_nothing_of_their_machine():
    assert outcome([1.0] * 9, [1.5] * 9, paired=False) == "fail"


def test_a_slower_day_at_the_same_efficiency_asks_for_no_more_runs():
    stored = scripted_sweep(ScriptedKernel(), instrument="none")
    now = scripted_sweep(ScriptedKernel(seconds=1.3), stored=stored, instrument="none")
    assert (now.outcome, len(now.runs)) == ("inconclusive", len(stored.runs))


@pytest.mark.parametrize("budget", [0, 15])
def test_a_crowded_machine_without_a_gauge_does_not_fail_against_a_record(budget):
    stored = scripted_sweep(ScriptedKernel(), replay=True)
    now = scripted_sweep(ScriptedKernel(crowding=1.5, gauged=False), stored=stored, budget=budget)
    assert now.outcome == judge.compare_stored(stored, now, Settings(), "before").outcome == "inconclusive"


@pytest.mark.parametrize(("now", "expected"), [(0.0, "inconclusive"), (0.5, "pass")])
def test_a_record_that_other_processes_held_up_passes_no_time_of_a_quieter_day(now, expected):
    stored = scripted_sweep(ScriptedKernel(sharing=1.5, contention=0.5), replay=True)
    sweep = scripted_sweep(ScriptedKernel(seconds=1.25, contention=now), stored=stored)
    assert sweep.outcome == expected
    assert ("held up the record's runs" in sweep.verdicts[0].message) == (expected != "pass")


def test_copies_confirm_a_loss_against_a_record_without_a_gauge():
    stored = scripted_sweep(ScriptedKernel(), replay=True)
    assert scripted_sweep(ScriptedKernel(sharing=1.5, gauged=False), stored=stored).outcome == "fail"


def test_a_file_that_says_nothing_of_its_machine_is_taken_as_it_is():
    before, after = (replace(timed([seconds] * 6), foreign=True) for seconds in (1.0, 1.5))
    assert judge.compare_stored(before, after, Settings(), "before").outcome == "fail"


def test_a_fallen_bound_is_named_where_only_its_excuse_is_in_doubt():
    old = with_replays(timed([1.0] * 6), 1.0, bound=1.0)
    new = with_replays(timed([0.92, 0.98, 0.93, 0.97, 0.94, 0.99], reference=old), 0.95, bound=0.8)
    (verdict,) = judge.decide(new, [], Settings(), True, Look.final).verdicts()
    assert verdict.outcome == "inconclusive"
    assert verdict.message.startswith("structural efficiency fell from 1.00 to 0.80, but whether")


def test_a_quarter_slower_than_a_record_fails_or_says_that_time_could_not_be_judged():
    stored = scripted_sweep(ScriptedKernel(noise=0.02), replay=True)
    now = scripted_sweep(ScriptedKernel(seconds=1.25, noise=0.02, seed=1), stored=stored, replay=True)
    for sweep in (now, judge.compare_stored(stored, now, Settings(), "before")):
        assert sweep.outcome == "fail" or "could not be judged" in failure_text(sweep)


def against(old=None, noise=0.02, seed=0, given=None, **new):
    before = ScriptedKernel(noise=noise, seed=seed + 1000, **old or {})
    return scripted_sweep(ScriptedKernel(noise=noise, seed=seed, **new), against=before, **given or {})


def test_the_measured_count_alone_catches_five_points_on_a_noisy_machine():
    found = Counter(against(None, 0.2, seed, {"predict": []}, serial=0.055).outcome for seed in range(20))
    assert found["fail"] >= 18


@pytest.mark.parametrize(
    ("old", "new", "given", "expected"),
    [
        ({}, {"serial": 0.01}, {}, "fail"),
        ({}, {"serial": 0.01}, {"predict": []}, "pass"),
        ({}, {"serial": 0.01}, {"predict": [4]}, "pass"),
        ({}, {"serial": 0.01}, {"predict": [], "min_structural_efficiency": {64: 0.5}}, "fail"),
        ({}, {"serial": 0.01}, {"predict": [], "threads": [1, 2, 64]}, "fail"),
        ({}, {"serial": 0.01}, {"time_tolerance": 0.5}, "pass"),
        ({}, {"serial": 0.05, "seconds": 0.7}, {}, "fail"),  # faster on two threads
        ({"serial": 0.3}, {"serial": 0.38}, {"tolerance": 0.05}, "fail"),  # the bound falls by 0.02 only
        ({"serial": 0.02}, {"serial": 0.04, "seconds": 0.5}, {}, "pass"),  # the parallel part got faster
        ({"serial": 0.3}, {"serial": 0.6, "seconds": 0.5}, {}, "pass"),  # and 32 threads gain little by it
        ({}, {"seconds": 1.15}, {}, "fail"),
        ({}, {"seconds": 1.15}, {"time_tolerance": "25%"}, "pass"),
        ({}, {"seconds": 1.07}, {"time_tolerance": 0.02}, "fail"),
    ],
)
def test_many_cores_and_the_tolerance_of_time(old, new, given, expected):
    assert against(old, given=given, **new).outcome == expected


def test_the_failure_says_how_much_slower_it_would_be():
    assert failure_text(against(noise=0, serial=0.02)).splitlines()[0] == (
        "at 32 threads this commit would be 1.6 times slower: "
        "structural efficiency fell from 1.00 to 0.62, against before"
    )


@pytest.mark.parametrize(("before", "now"), [(32, 2), (2, 32)])
def test_a_count_that_only_one_machine_could_time_is_compared_by_its_bound(before, now):
    stored = scripted_sweep(ScriptedKernel(), on=machine(before, cpu="Another CPU"), replay=True)
    sweep = scripted_sweep(ScriptedKernel(serial=0.002), on=machine(now), stored=stored, tolerance=0.015)
    assert 32 in [each.cell.threads for each in sweep.verdicts if each.outcome == "fail"]


def test_weak_scaling_predicts_each_count_with_its_own_input():
    sweep = against(given={"scaling": "weak", "threads": [1, 2, 4, 8], "inputs": [1, 2, 4, 8]})
    predicted = [each for each in comparisons(sweep, TOLERANCES, True) if isinstance(each, ManyCoresCheck)]
    assert [each.cell for each in predicted] == [Cell(2, 1, 4), Cell(3, 1, 8)]
    assert {run.cell for run in sweep.timed_runs} == {ONE, Cell(1, 1, 2)}


def on_ranks(kernel, ranks, **settings):
    return scripted_sweep(with_fields(kernel, mpi=True), on=machine(16), ranks=ranks, **settings)


def test_a_baseline_of_several_ranks_does_not_count_its_loss_twice():
    """The work shrinks to 0.39 and the bound at 32 ranks to 1 / 2.55, so the time there stays."""
    sweep = on_ranks(ScriptedKernel(seconds=0.39, serial=0.05), [8, 16], against=ScriptedKernel(mpi=True))
    (check,) = [each for each in comparisons(sweep, TOLERANCES, True) if isinstance(each, ManyCoresCheck)]
    assert check.predicted_time(check.bound_change()).value == pytest.approx(0.39 * 2.55, rel=0.01)
    assert sweep.outcome == "pass"


def test_an_efficiency_is_not_held_against_that_of_another_baseline():
    stored = on_ranks(ScriptedKernel(serial=0.15), [2, 4], replay=True)
    slower_day = on_ranks(ScriptedKernel(serial=0.15, seconds=1.2), [1, 2, 4], stored=stored)
    assert slower_day.outcome == "inconclusive"


@pytest.mark.parametrize(
    ("before", "expected"),
    [(machine(8), "pass"), (machine(16, quota=3), "pass"), (machine(64, quota=2), "fail")],
    ids=["it fitted", "a larger quota", "the same quota"],
)
def test_an_oversubscribed_time_is_compared_only_on_as_many_cpus(before, expected):
    settings = {"threads": [1, 4], "oversubscribe": True}
    stored = scripted_sweep(ScriptedKernel(), on=before, replay=True, **settings)
    now = scripted_sweep(ScriptedKernel(crowding=3), on=machine(16, quota=2), stored=stored, **settings)
    assert now.outcome == expected


@pytest.mark.parametrize(("cores", "expected"), [(3, "pass"), (2, "fail")])
def test_a_record_that_names_no_usable_cpus_is_compared_by_its_cores(cores, expected):
    settings = {"threads": [1, 4], "oversubscribe": True}
    stored = replace(scripted_sweep(ScriptedKernel(), on=machine(cores), replay=True, **settings), usable=0)
    now = scripted_sweep(ScriptedKernel(crowding=3), on=machine(2), stored=stored, **settings)
    assert now.outcome == expected


def test_a_record_holds_the_bound_for_later_commits_on_any_cpu():
    stored = scripted_sweep(ScriptedKernel(), replay=True)
    for on in (machine(), machine(cpu="Another CPU")):
        now = scripted_sweep(ScriptedKernel(serial=0.01), on=on, stored=stored, replay=True)
        for sweep in (now, judge.compare_stored(stored, now, Settings(), "before")):
            assert [each.cell.threads for each in sweep.verdicts if each.outcome == "fail"] == [32]


def test_a_bound_that_was_not_compared_is_named_with_the_reason():
    older = scripted_sweep(ScriptedKernel(), replay=True, predict=[])
    for sweep, why in (
        (against(given={"instrument": "none"}), "records nothing to replay"),
        (against(given={"budget": 0}), "did not fit the budget"),
        (scripted_sweep(ScriptedKernel(), stored=older), "before holds no bound at that count"),
    ):
        (warning,) = sweep.warnings
        assert "leaves no time" not in sweep.verdicts[0].message
        assert (sweep.outcome, "at 32 threads" in warning, "not compared" in warning) == ("pass", True, True)
        assert why in warning
    assert against().warnings == []


@pytest.mark.parametrize(("ceiling", "expected"), [(1.0, "pass"), (0.85, "pass"), (0.5, "fail")])
def test_a_bound_by_another_method_counts_only_by_its_ceiling(ceiling, expected):
    old = scripted_sweep(ScriptedKernel(), replay=True)
    slow_motion = {"bounds": {PROGRAM: (0.4, ceiling)}, "replay": Replay(1.0, slow_motion=True)}
    runs = [replace(run, **slow_motion) if run.cell.threads == 32 else run for run in old.runs]
    sweep = judge.compare_stored(old, replace(old, runs=runs), Settings(), "before")
    assert (sweep.outcome, "not compared" in str(sweep.warnings)) == (expected, expected == "pass")


@pytest.mark.parametrize(("typed", "counts"), [([], ()), ("none", ()), ("[]", ()), ("16, 64", (16, 64))])
def test_predict_as_people_type_it(typed, counts):
    assert resolve(("a test", {"predict": typed})).predicted_counts == counts


CHUNKS = """
static void spin(double ms) { /* of CPU time, so that it holds on any machine */
    struct timespec time;
    double end = 0, now;
    do {
        for (volatile int i = 0; i < 5000; i++) {}
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
        now = time.tv_sec * 1e3 + time.tv_nsec / 1e6;
    } while (now < (end = end ? end : now + ms));
}
int main(void) {
    pascal_start(1);
    #pragma omp parallel for schedule(static, %d)
    for (int i = 0; i < 32; i++) spin(4);
    pascal_stop(1);
}
"""


def test_too_few_chunks_fail_with_the_line_and_bisect_finds_them(project, cli):
    good = project.test("tolerance=0.5, repetitions=1", kernel=CHUNKS % 1).commit()
    project.write("kernel.c", CHUNKS % 8)
    result = project.run("--pascal-against=HEAD")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        ["at 32 threads this commit would be * times slower: *", "  edited: kernel.c:*static, 8)"]
    )
    bad = project.commit("Use chunks\n\nPascal-Accept: scales")
    status, text = cli("bisect", good, bad, "-p", "no:benchmark")
    assert (status, text.splitlines()[-1], "at 32 threads" in text) == (0, bad, True)


def test_an_intended_regression_passes_as_accepted_with_its_figures(project):
    project.test("predict=[], tolerance=0.1", kernel=with_serial(0)).commit()
    project.write("kernel.c", with_serial(80))
    project.commit("Check the input\n\nPascal-Accept: test_other")
    project.run("--pascal-against=HEAD~1", "--pascal-accept=test_none").assert_outcomes(failed=1)
    project.commit("Accept it\n\nPascal-Accept: test_scales")
    result = project.run("--pascal-against=HEAD~2", "--pascal-markdown=out.md")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["*accepted by the trailer*: * at 2 threads*"])
    assert "accepted by" in (project.path / "out.md").read_text()


def test_only_trailers_between_the_two_commits_count(project):
    first = project.commit("One\n\nPascal-Accept: test_a")
    project.commit(
        "Squashed\n\npascal-accept: test_b[1 2] \n\nMore text. Pascal-Accept: test_c\nPascal-Accept:"
    )
    found = by_trailer(project.path, first)
    assert [each.text for each in found] == ["test_b[1 2]"]
    assert (accepted_by("t.py::test_a", found), bool(accepted_by("t.py::test_b[1 2]", found))) == ("", True)
    assert by_trailer(project.path, "f" * 40) == []


def test_accepting_covers_no_threshold_and_needs_a_text(project):
    project.test("predict=[], min_efficiency=0.9", kernel=with_serial(0)).commit()
    project.write("kernel.c", with_serial(80))
    result = project.run("--pascal-against=HEAD", "--pascal-accept=scales")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*efficiency * is below min_efficiency 0.9*"])
    project.run("--pascal-against=HEAD", "--pascal-accept=").stderr.fnmatch_lines(
        ["*--pascal-accept is empty*"]
    )


def test_compare_accepts_too(cli, tmp_path):
    for name, kernel in (("old", ScriptedKernel()), ("new", ScriptedKernel(serial=0.02))):
        sweep = scripted_sweep(kernel, replay=True)
        assert Estimates(sweep).replays(Cell(0, 1, 32))
        Store(tmp_path, tmp_path).save(Record(created=1.0, name=name, sweeps=[sweep]))
    assert cli("compare", "old", "new", "--store", tmp_path)[0] == 1
    status, text = cli("compare", "old", "new", "--store", tmp_path, "--accept", "script")
    assert (status, "accepted by --accept=script: at 32 threads" in text) == (0, True)


def test_a_crash_that_only_many_threads_show_is_a_regression(project):
    project.test("tolerance=0.5, repetitions=1", kernel=CHUNKS % 1).commit()
    project.write(
        "kernel.c", (CHUNKS % 1).replace("spin(4);", "{ if (omp_get_thread_num() > 15) abort(); spin(4); }")
    )
    result = project.run("--pascal-against=HEAD")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["kernel.c crashed with SIGABRT*32 threads*; HEAD (*) does not"])


def test_history_shows_a_loss_that_only_many_threads_have(cli, tmp_path):
    for number in range(5):
        sweep = scripted_sweep(ScriptedKernel(serial=0.01 * (number >= 3)), replay=True)
        Store(tmp_path, tmp_path).save(Record(created=number + 1.0, name=f"build-{number}", sweeps=[sweep]))
    text = cli("history", "--store", tmp_path)[1]
    assert ("32 threads" in text, "went from 1.000 to 0.763" in text) == (True, True), text


def test_a_predicted_count_that_is_also_oversubscribed_gets_its_work_from_the_fewest_threads():
    settings = {"threads": [1, 2, 32], "oversubscribe": True, "budget": 0}
    sweep = scripted_sweep(ScriptedKernel(), against=ScriptedKernel(seed=1), **settings)
    (check,) = (each for each in comparisons(sweep, Tolerances(0, 0), True) if type(each) is ManyCoresCheck)
    assert check.cell in sweep.cells
    assert {run.cell for need in check.timed() for run in need.runs} == {ONE}
