"""How two commits are compared: the rule, many cores, and intended changes."""

from collections import Counter
from dataclasses import replace as with_fields

import pytest
from msgspec.structs import replace

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.engine import judge
from pytest_pascal.model import PROGRAM, Cell, Loop, LoopKind, Record, Replay, RunKind, Sweep
from pytest_pascal.model.runs import ReplayRun, TimedRun
from pytest_pascal.report.summary import changes, comparison_table, failure_text
from pytest_pascal.settings.measuring import Settings, resolve
from pytest_pascal.store.accepting import accepted_by, by_trailer
from pytest_pascal.store.records import Store
from pytest_pascal.verdicts.comparison import Tolerances
from pytest_pascal.verdicts.implied import comparisons
from pytest_pascal.verdicts.regression import ManyCoresCheck
from tests.conftest import with_serial
from tests.scripted import ScriptedKernel, machine, scripted_sweep

ONE, TWO = Cell(0, 1, 1), Cell(0, 1, 2)
TOLERANCES = Tolerances.of(Settings())


def timed(times, **more):
    runs = [
        TimedRun(cell, number, 0.0, seconds, {PROGRAM: seconds})
        for number, parallel in enumerate(times)
        for cell, seconds in ((ONE, 2.0), (TWO, parallel))
    ]
    return Sweep("test", [""], [ONE, TWO], instrument="none", runs=runs, **more)


def outcome(before, after, last=True, paired=True):
    decisions = judge.decide(timed(after, reference=timed(before)), [], Settings(), paired, last)
    return decisions.made[0][1].outcome


@pytest.mark.parametrize("last", [True, False])
@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize("slowest", [1.3, 3.0])
def test_six_slow_runs_of_nine_do_not_pass_however_slow_one_of_them_is(last, paired, slowest):
    assert outcome([1.0] * 9, [1.0] * 3 + [1.3] * 5 + [slowest], last, paired) != "pass"


@pytest.mark.parametrize("odd", [0.5, 1.0])
def test_39_of_40_runs_half_as_slow_again_fail(odd):
    assert outcome([1.0] * 40, [1.5] * 39 + [odd]) == "fail"


def with_replays(sweep, *bounds):
    runs = [
        ReplayRun(TWO, number, 0.0, 2.0, {PROGRAM: 2.0}, bounds={PROGRAM: (bound, bound)})
        for number, bound in enumerate(bounds)
    ]
    return replace(sweep, instrument="auto", runs=[*sweep.runs, *runs])


@pytest.mark.parametrize(
    ("time", "bounds", "expected"),
    [
        (0.8, [0.9] * 3, "pass"),
        (1.0, [0.9] * 3, "pass"),
        (1.06, [0.9] * 3, "fail"),
        (1.06, [1.0] * 3, "pass"),
        (1.06, [0.8, 1.0, 1.0], "pass"),
    ],
    ids=["faster", "as fast", "slower", "code layout", "a bound in doubt"],
)
def test_a_bound_that_surely_fell_holds_the_time_to_the_narrower_tolerance(time, bounds, expected):
    old = with_replays(timed([1.0] * 3), 1.0, 1.0, 1.0)
    sweep = with_replays(timed([time] * 3, reference=old), *bounds)
    assert judge.decide(sweep, [], Settings(), paired=True, last=True).made[0][1].outcome == expected


@pytest.mark.parametrize(("slower", "expected"), [(1.08, "inconclusive"), (1.1, "fail")])
def test_a_comparison_that_ends_undecided_fails_beyond_its_tolerance(slower, expected):
    sweep = timed([slower / 1.2, slower * 1.2], reference=timed([1.0, 1.0]))
    (verdict,) = judge.decide(sweep, [], Settings(), paired=True, last=True).verdicts()
    assert (verdict.outcome, "not shown to meet it" in verdict.message) == (expected, expected == "fail")


@pytest.mark.parametrize(
    ("waits", "slower", "expected"), [(0.3, 1.0, "pass"), (0.3, 1.25, "fail"), (1.2, 1.25, "inconclusive")]
)
def test_a_load_that_both_commits_meet_excuses_a_miss_only_if_it_is_heavy(waits, slower, expected):
    old, new = (
        replace(side, runs=[replace(run, contention=waits * run.wall, by_turns=True) for run in side.runs])
        for side in (timed([1.0] * 3), timed([slower] * 3))
    )
    (verdict,) = judge.decide(replace(new, reference=old), [], Settings(), paired=True, last=True).verdicts()
    assert verdict.outcome == expected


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


def test_a_quarter_slower_than_a_record_fails_or_says_that_time_could_not_be_judged():
    stored = scripted_sweep(ScriptedKernel(noise=0.02), replay=True)
    now = scripted_sweep(ScriptedKernel(seconds=1.25, noise=0.02, seed=1), stored=stored, replay=True)
    for sweep in (now, judge.compare_stored(stored, now, Settings(), "before")):
        assert sweep.outcome == "fail" or "could not be judged" in failure_text(sweep)


def against(old=None, noise=0.02, seed=0, given=None, **new):
    before = ScriptedKernel(noise=noise, seed=seed + 1000, **old or {})
    return scripted_sweep(ScriptedKernel(noise=noise, seed=seed, **new), against=before, **given or {})


def test_the_measured_count_alone_catches_five_points():
    found = Counter(against(None, 0.02, seed, {"predict": []}, serial=0.055).outcome for seed in range(20))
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
    assert check.predicted_time().estimate.value == pytest.approx(0.39 * 2.55, rel=0.01)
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


def test_a_count_that_could_not_be_compared_is_inconclusive_and_says_what_to_do():
    older = scripted_sweep(ScriptedKernel(), replay=True, predict=[])
    for sweep, why in (
        (against(given={"instrument": "none"}), "records nothing to replay. To compare the timed counts"),
        (scripted_sweep(ScriptedKernel(), stored=older), "holds no bound at that count. Save the record"),
    ):
        message = failure_text(sweep)
        assert (sweep.outcome, "at 32 threads was not compared" in message) == ("inconclusive", True)
        assert (why in message, "predict=[]" in message, "budget" in message) == (True, True, False)
    assert against(given={"instrument": "none", "predict": []}).outcome == "pass"


def test_an_unchanged_commit_costs_two_rounds_at_most_and_one_pair_of_replays():
    sweep = against(noise=0.01)
    kinds = [Counter(str(run.kind) for run in side.runs) for side in (sweep, sweep.reference)]
    assert [(each["timed"] <= 4, each["replay"]) for each in kinds] == [(True, 1), (True, 1)]


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [({}, {"seconds": 0.85}, [2, 32]), ({"serial": 0.02}, {}, [32]), ({}, {"seconds": 0.96}, [])],
    ids=["less work", "less serial work", "code layout"],
)
def test_real_gains_are_reported_at_measured_and_predicted_counts(old, new, counts):
    assert [verdict.cell.threads for verdict in changes(against(old, noise=0.01, **new))] == counts


def test_a_faster_day_than_the_records_is_no_gain():
    stored = scripted_sweep(ScriptedKernel(), replay=True)
    sweep = scripted_sweep(ScriptedKernel(seconds=0.7), stored=stored)
    assert (sweep.outcome, changes(sweep)) == ("pass", [])


def test_the_table_of_a_comparison_has_the_ratio_that_decided():
    sweep = against(noise=0.05, seconds=1.3, drift=0.1)
    columns, (row,) = comparison_table(sweep.reference, sweep)
    assert f"parallel time: {row[columns.index('time ratio')]} times what it was" in sweep.verdicts[0].details


@pytest.mark.parametrize(("by_turns", "error"), [(True, 0.02), (False, 0.1 * 2**0.5)])
def test_surveys_by_turns_count_as_one_rounds_spread(by_turns, error):
    def side(level):
        loop = Loop(-1, LoopKind.FOUND, "", 100, 100, 20, 1, 1, 0.2, [0], [0.01], True, overlap={PROGRAM: 2})
        sweep, loops = timed([1.0] * 3), [replace(loop, level=level, level_error=0.1)]
        survey = replace(sweep.runs[1], surveyed=True, by_turns=by_turns).as_a(RunKind.SURVEY)
        return replace(sweep, runs=[survey, *(replace(run, loops=loops) for run in sweep.runs)])

    (check,) = comparisons(replace(side(2.0), reference=side(1.0)), TOLERANCES, True)
    assert check.time_change().estimate.systematic == pytest.approx(error)


@pytest.mark.parametrize(("ceiling", "expected"), [(0.85, "inconclusive"), (0.5, "fail")])
def test_a_bound_by_another_method_counts_only_by_its_ceiling(ceiling, expected):
    old = scripted_sweep(ScriptedKernel(), replay=True)
    slow_motion = {"bounds": {PROGRAM: (0.4, ceiling)}, "replay": Replay(1.0, slow_motion=True)}
    runs = [replace(run, **slow_motion) if run.cell.threads == 32 else run for run in old.runs]
    sweep = judge.compare_stored(old, replace(old, runs=runs), Settings(), "before")
    assert (sweep.outcome, "not alike" in failure_text(sweep)) == (expected, expected != "fail")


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


@pytest.mark.clock
def test_too_few_chunks_fail_with_the_line_and_bisect_finds_them(project, cli):
    good = project.test("tolerance=0.5, repetitions=1", kernel=CHUNKS % 1).commit()
    project.write("kernel.c", CHUNKS % 8)
    result = project.run("--pascal-against=HEAD")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        ["*structural efficiency fell from * to 0.1*", "  edited: kernel.c:*static, 8)"]
    )
    bad = project.commit("Use chunks\n\nPascal-Accept: scales")
    status, text = cli("bisect", good, bad, "-p", "no:benchmark")
    assert (status, text.splitlines()[-1], "at 32 threads" in text) == (0, bad, True)


@pytest.mark.clock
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


@pytest.mark.clock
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
