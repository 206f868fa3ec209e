"""Bounds of programs that compute, on waits that the event replay has no model of, and the checks on them."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.growth import work_growth
from pytest_pascal.analysis.self_check import disagreement
from pytest_pascal.diagnosis import curve
from pytest_pascal.engine.judge import compare_stored
from pytest_pascal.errors import NotMeasuredError
from pytest_pascal.model import (
    PROGRAM,
    Cell,
    Loop,
    LoopKind,
    Loss,
    Replay,
    RunKind,
    RunSpec,
    Sweep,
    TimeBreakdown,
)
from pytest_pascal.model.runs import ReplayRun, TimedRun
from pytest_pascal.run import watching
from pytest_pascal.run.machine import detect
from pytest_pascal.run.pauses import make_pauses_file
from pytest_pascal.settings.measuring import Settings
from pytest_pascal.verdicts.thresholds import ScalingCheck, StructureCheck
from pytest_pascal.verdicts.wording import verdict_of
from tests.conftest import ROOT, line_of, need

WORK = """
static volatile double sink = 2;
static __attribute__((noinline)) void work(double ms) {
    double x = sink;
    for (long i = 0, n = ms * 250000; i < n; i++) x = 1 / (x + 2);
    sink = x;
}
"""
TWO_AT_A_TIME = f"""{WORK}
int main(void) {{
    #pragma omp parallel
    #pragma omp single
    for (int step = 0; step < 8; step++) {{
        #pragma omp task
        work(5);
        #pragma omp task
        work(5);
        #pragma omp taskwait
    }}
}}
"""
SPINS = f"""{WORK}
static _Atomic int turn;
int main(int argc, char **argv) {{
    int rounds = atoi(argv[1]);
    #pragma omp parallel
    for (int round = 0, own = omp_get_thread_num(); round < rounds; round++, own += omp_get_num_threads()) {{
        while (turn != own) {{}}
        work(80.0 / rounds / omp_get_num_threads());
        turn++;
    }}
}}
"""
# As on a busy machine, setting a timer takes longer than the timer's interval.
SLOW_TIMERS = """
#include <dlfcn.h>
#include <sys/syscall.h>
static long (*real)(long, ...);
long slowly(long number, long a, long b, long c, long d, long e, long f) __asm__("syscall");
long slowly(long number, long a, long b, long c, long d, long e, long f) {
    if (!real) real = dlsym((void *)-1, "syscall");
    long result = real(number, a, b, c, d, e, f);
    double begun = omp_get_wtime();
    if (number == SYS_timer_settime) DELAY;
    return result;
}
"""
DELAYS = {
    "slow": "while (omp_get_wtime() < begun + 40e-6) {}",
    "slower than a turn": "while (omp_get_wtime() < begun + 250e-6) {}",
    "another thread takes the CPU": "real(SYS_sched_yield)",
    "another process takes it": "real(SYS_nanosleep, (long[]){0, 300000}, 0)",
}
COMPUTES = f"""{WORK}
int main(void) {{
    #pragma omp parallel
    work(100.0 / omp_get_num_threads());
}}
"""
ONE, TWO, MANY = Cell(0, 1, 1), Cell(0, 1, 2), Cell(0, 1, 64)


@pytest.mark.clock
def test_tasks_that_wait_for_each_other_fail_with_their_curve(measure, monkeypatch):
    monkeypatch.setattr(curve, "CURVE_SECONDS", 0)
    result = measure(TWO_AT_A_TIME, threads=[1], repetitions=1, min_structural_efficiency={16: 0.6})
    assert result.sweep.outcome == "fail"
    assert result.structural_efficiency(16) < 0.3
    assert curve.curve(result.estimates).points[-1].speedup < 4.8


@pytest.mark.clock
@pytest.mark.parametrize(("pieces", "truth"), [(64, 1), (4, 1 / 8)])
def test_sleeps_stand_for_work_however_short_the_replay_is(measure, pieces, truth):
    loop = f"for (int i = 0; i < {pieces}; i++) nap({400 / pieces});"
    result = measure(
        f"int main(void) {{ pascal_start(1);\n#pragma omp parallel for\n{loop} pascal_stop(1); }}"
    )
    assert result.structural_efficiency(32) == pytest.approx(truth, rel=0.5)


@pytest.mark.clock
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_an_ordered_section_is_replayed_in_its_order(measure, kernel, compiler):
    """Each thread has a block, so it cannot go on until those before it are done."""
    need(compiler)
    code = """
    int main(void) {
        #pragma omp parallel for ordered schedule(static)
        for (int i = 0; i < 64; i++) {
            nap(3);
            #pragma omp ordered
            {}
        }
    }
    """
    result = measure(kernel(code, compiler=compiler), threads=[1], repetitions=1)
    assert result.structural_efficiency(8) == pytest.approx(64 / 57 / 8, abs=0.06)


@pytest.mark.clock
def test_a_run_that_is_ended_inside_a_region_is_still_replayed(measure):
    code = f"""{WORK}
    int main(void) {{
        #pragma omp parallel
        for (int step = 0; step < 100; step++) {{
            #pragma omp for
            for (int i = 0; i < 4; i++) work(0.5);
        }}
    }}
    """
    result = measure(code, repetitions=1, rate=0.2)
    assert result.structural_efficiency(16) < 0.4
    replays = result.estimates.runs(Cell(0, 1, 16), RunKind.REPLAY)
    assert {(run.truncated, run.replay.slow_motion) for run in replays} == {(True, False)}


@pytest.mark.clock
def test_spinning_is_named_and_is_no_work(measure):
    result = measure(SPINS, inputs=[1], threads=[1], repetitions=1)
    assert result.structural_efficiency(4) < 0.5
    replay = result.estimates.runs(Cell(0, 1, 4), RunKind.REPLAY)[0].replay
    assert replay.spins_at == f"kernel.c:{line_of(SPINS, 'while (turn')}"


@pytest.mark.clock
@pytest.mark.parametrize("delay", DELAYS)
def test_a_thread_that_slow_timers_hold_still_does_not_spin(measure, delay):
    code = COMPUTES + SLOW_TIMERS.replace("DELAY", DELAYS[delay])
    result = measure(code, threads=[1], repetitions=1, timeout=20)
    assert result.structural_efficiency(2) > 0.5
    assert not result.estimates.runs(TWO, RunKind.REPLAY)[0].replay.spins_at


@pytest.mark.clock
def test_slow_timers_do_not_hold_a_spinning_thread_still_for_good(measure):
    code = SPINS + SLOW_TIMERS.replace("DELAY", DELAYS["slow"])
    result = measure(code, inputs=[100_000], threads=[1], repetitions=1)
    with pytest.raises(NotMeasuredError, match="its threads spin at"):
        result.structural_efficiency(8)


@pytest.mark.clock
def test_spinning_between_tiny_pieces_withholds_the_bound_and_names_the_line(measure):
    result = measure(SPINS, inputs=[100_000], threads=[1], repetitions=1)
    with pytest.raises(NotMeasuredError, match=f"spin at kernel.c:{line_of(SPINS, 'while (turn')}"):
        result.structural_efficiency(8)


@pytest.mark.parametrize(
    ("ending", "outcome", "words"),
    [
        ("*(volatile int *)0 = 1", "fail", "SIGSEGV"),
        ('fputs("at most 8", stderr), exit(2)', "inconclusive", "at most 8"),
    ],
)
def test_a_crash_at_the_count_fails_and_a_refusal_does_not(measure, ending, outcome, words):
    code = f"int main(void) {{ if (THREADS > 8) {ending}; }}"
    (verdict,) = measure(code, threads=[1], repetitions=1, min_structural_efficiency={16: 0.5}).sweep.verdicts
    assert (verdict.outcome, words in verdict.message) == (outcome, True)


def test_a_pool_that_sizes_itself_from_the_machine_gets_the_count(measure, kernel):
    code = """
    static void *sleeper(void *unused) { nap(100); return unused; }
    int main(void) {
        long cpus = THREADS > 1 ? sysconf(_SC_NPROCESSORS_ONLN) : 1;
        pthread_t pool[cpus];
        for (long t = 1; t < cpus; t++) pthread_create(&pool[t], NULL, sleeper, NULL);
        nap(100);
        for (long t = 1; t < cpus; t++) pthread_join(pool[t], NULL);
    }
    """
    result = measure(kernel(code, openmp=False), threads=[1], repetitions=1)
    result.structural_efficiency(37)
    assert {run.threads_seen for run in result.estimates.runs(Cell(0, 1, 37), RunKind.REPLAY)} == {37}


def timed(cell, seconds, **more):
    return [TimedRun(cell, number, 0.0, seconds, {PROGRAM: seconds}, **more) for number in range(5)]


def replayed(cell, bound, *works, **more):
    facts = {"bounds": {PROGRAM: (bound, bound)}, **more}
    return [
        ReplayRun(cell, number, 0.0, work, {PROGRAM: work}, replay=Replay(work), **facts)
        for number, work in enumerate(works)
    ]


def evidence(*runs):
    return Estimates(replace(Sweep("test", [""], [ONE, TWO]), runs=[run for each in runs for run in each]))


def cut_before(serial):
    loop = Loop(-1, LoopKind.FOUND, "", 100, 100, 20, 1, 1, 0.2, [0], [0.01], serial={PROGRAM: serial})
    return {"loops": [loop]}


def test_serial_time_after_the_cut_is_a_share_of_its_own_inputs_work():
    twice = Cell(1, 1, 2)
    runs = [*timed(ONE, 1.0), *replayed(twice, 1.0, 2.0, **cut_before(0.2))]
    weak = Estimates(Sweep("test", ["1", "2"], [ONE, twice], scaling="weak", runs=runs))
    assert weak.replays(twice) == {0: pytest.approx(1 / 1.1)}


@pytest.mark.parametrize(("serial", "expected"), [(0.1, "pass"), (0.109, "inconclusive"), (0.16, "fail")])
def test_the_noise_of_two_surveys_is_no_fall_of_the_bound(serial, expected):
    def side(seconds):
        runs = timed(ONE, 1.0), timed(TWO, 0.55), replayed(MANY, 1.0, *[1.0] * 5, **cut_before(seconds))
        return replace(evidence(*runs).sweep, predict=[64])

    assert compare_stored(side(0.1), side(serial), Settings(), "before").outcome == expected


def test_grown_work_lowers_the_bound_and_its_ceiling_once_pairs_confirm_it():
    alone = evidence(timed(ONE, 1.0), replayed(MANY, 0.9, 3.0, 3.0, 3.0))
    assert work_growth(alone, MANY) == (3.0, 1.0, True)
    paired = evidence(timed(ONE, 1.0), replayed(MANY, 0.9, 3.0, 3.0, 3.0), replayed(ONE, 1.0, 1.0, 1.0))
    assert paired.structural_efficiency(MANY) == pytest.approx(0.3)
    assert paired.structural_efficiency(MANY).high < 0.4


@pytest.mark.parametrize("check", [ScalingCheck(TWO, 0.5, 0.5), StructureCheck(TWO, 0.5)])
@pytest.mark.parametrize(
    ("work", "pairs", "said"),
    [(1.3, 0, ["The bound may be too low"]), (1.3, 2, ["The threads together do 1.3"]), (1.0, 0, [])],
)
def test_a_verdict_says_whether_the_grown_work_in_its_bound_is_confirmed(check, work, pairs, said):
    runs = evidence(
        timed(ONE, 1.0), timed(TWO, 0.7), replayed(TWO, 1.0, work, work), replayed(ONE, 1.0, *[1.0] * pairs)
    )
    details = verdict_of(check, check.decide(runs, last=True), runs).details
    lines = [line for line in details if "the baseline's work" in line]
    assert len(lines) == len(said)
    assert all(map(str.startswith, lines, said))


@pytest.mark.parametrize(("work", "growth"), [(1.4, (1.0, 1.0)), (1.96, (1.4, 1.0)), (2.8, (2.0, 1.4))])
def test_ranks_that_slow_each_other_get_the_benefit_of_the_doubt(work, growth):
    runs = timed(ONE, 1.0), replayed(MANY, 0.9, work, work, work), replayed(ONE, 1.0, 1.0, 1.0)
    ranks = Estimates(replace(evidence(*runs).sweep, mpi="Open MPI"))
    assert work_growth(ranks, MANY)[:2] == pytest.approx(growth)


def test_a_machine_that_has_slowed_down_is_not_grown_work():
    slowed = evidence(timed(ONE, 1.0), replayed(MANY, 0.9, 2.0, 2.0, 2.0), replayed(ONE, 1.0, 1.0, 2.0))
    assert slowed.structural_efficiency(MANY) == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("seconds", "idle", "bound", "words"),
    [(0.5, 0.0, 0.55, "timed runs reached 1.00"), (1.0, 0.5, 1.0, "idle for 50%"), (1.0, 0.0, 1.0, None)],
)
def test_timed_runs_can_contradict_the_replay_but_not_by_slow_work(seconds, idle, bound, words):
    breakdown = TimeBreakdown(seconds, ["0"], [seconds], [Loss("serial", idle)])
    runs = timed(ONE, 1.0), timed(TWO, seconds, breakdown=breakdown), replayed(TWO, bound, 1.0, 1.0, 1.0)
    found = disagreement(evidence(*runs), MANY)
    assert words in found if words else found is None


@pytest.mark.parametrize(
    ("spins", "expected"),
    [
        ([1, 0, 0, 0], "again, closely again, done, done"),
        ([1, 5, 5], "again, closely done, closely done"),
        ([1, 1, 0, 0], "again, closely done, closely again, done"),
        ([1, 0, 0, 1, 0, 0], "again, closely again, done, again, closely again, done"),
        ([1, 0, 1, 0, 0], "again, closely again, again, closely done, done"),
    ],
    ids=["withdrawn", "confirmed", "confirmed by chance", "a second false sign", "no endless repeats"],
)
def test_a_sign_of_spinning_stands_only_if_close_checks_confirm_it(monkeypatch, tmp_path, spins, expected):
    watcher, seen = watching.Watcher(detect(), mpi=False), []
    for number, count in enumerate(spins):
        spec = RunSpec(Cell(0, 1, 8), RunKind.REPLAY, round=str(seen).count("done"))
        monkeypatch.setattr(watching, "read_roster", lambda _, count=count: SimpleNamespace(spins=count))
        (folder := tmp_path / str(number)).mkdir()
        make_pauses_file(str(folder))
        closely = "closely " * ("PASCAL_SPINS" in watcher.environment(spec))
        try:
            with watcher.watching(spec, str(folder), detect().cpus, None):
                pass
            seen.append(f"{closely}done")
        except watching.WrongChecks:
            seen.append(f"{closely}again")
    assert ", ".join(seen) == expected


SHORT_JOBS = f"""#include "{ROOT}/tests/cases/compute.h"
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t more = PTHREAD_COND_INITIALIZER, done = PTHREAD_COND_INITIALIZER;
static int queued, unfinished;
static void *work(void *unused) {{
    for (pthread_mutex_lock(&lock);;) {{
        while (!queued) pthread_cond_wait(&more, &lock);
        queued--;
        pthread_mutex_unlock(&lock);
        compute(0.25);
        pthread_mutex_lock(&lock);
        if (!--unfinished) pthread_cond_signal(&done);
    }}
}}
int main(void) {{
    pthread_t thread;
    for (int i = 0; i < THREADS; i++) pthread_create(&thread, NULL, work, NULL);
    pthread_mutex_lock(&lock);
    for (int batch = 0; batch < 8; batch++) {{
        queued = unfinished = 128;
        pthread_cond_broadcast(&more);
        while (unfinished) pthread_cond_wait(&done, &lock);
    }}
}}
"""


@pytest.mark.clock
def test_a_convoy_that_only_one_cpu_makes_fails_no_threshold(measure):
    result = measure(SHORT_JOBS, threads=[1], repetitions=1, min_structural_efficiency={128: 0.25})
    assert result.sweep.replay_runs
    assert result.sweep.outcome != "fail"
