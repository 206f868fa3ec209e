"""Runs that take turns, on real programs. Nothing here depends on how fast or how busy the machine is."""

import os
import signal
import subprocess
import time

import psutil
import pytest

from pytest_pascal.errors import RunCrash
from pytest_pascal.model import MARKED, PROGRAM, RunKind
from pytest_pascal.programs.command import Command
from pytest_pascal.programs.function import Function
from pytest_pascal.programs.native import BIND_RANK
from pytest_pascal.run import pauses, turns
from pytest_pascal.run.executor import NoTurns
from pytest_pascal.run.gauge import Gauge, Reading
from tests.conftest import ROOT, need

BRIEF = {"repetitions": 1, "budget": 0}
INCLUDE = f'#include "{ROOT}/tests/cases/compute.h"\n'
# It prints how long it took by the wall's clock, which goes on during its pauses.
STEPS = """
int main(int argc, char **argv) {
    double begun = seconds_of(CLOCK_MONOTONIC);
    BEFORE;
    for (int step = 0; step < 100; step++) {
        #pragma omp parallel for
        for (int part = 0; part < 2; part++) compute(1);
    }
    AFTER;
    printf("%f", seconds_of(CLOCK_MONOTONIC) - begun);
}
"""


EXPIRES = """static pthread_cond_t never; static pthread_mutex_t lock; struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until); until.tv_nsec += 2e8;
    until.tv_sec += until.tv_nsec / 1000000000, until.tv_nsec %= 1000000000;
    pthread_mutex_lock(&lock); pthread_cond_timedwait(&never, &lock, &until)"""


def steps(before="", after="", head=""):
    return INCLUDE + head + STEPS.replace("BEFORE", before).replace("AFTER", after)


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    """Other tests keep the CPUs busy."""
    monkeypatch.setattr(turns, "PATIENCE", 0)
    monkeypatch.setattr(turns, "LEAST_PATIENCE", 0)


def assert_pauses_are_left_out(result, key=PROGRAM):
    """Both runs were under way at once, and yet their times add up to no more than the longer one lasted."""
    runs = result.sweep.timed_runs
    assert [run.by_turns for run in runs] == [True, True], result.sweep.why_in_sequence
    lasted = [float(run.output.stdout) for run in runs]
    own = [run.times[key] for run in runs]
    assert all(seconds > 0.095 for seconds in own)
    assert min(lasted[0] - own[0], lasted[1] - own[1]) > 0.02
    assert sum(own) < max(lasted) + min(own) / 2


def test_a_compiled_programs_trace_holds_no_pause(measure):
    result = measure(steps("pascal_start(1)", "pascal_stop(1)"), **BRIEF)
    assert_pauses_are_left_out(result, MARKED)
    for run in result.sweep.timed_runs:
        regions = sum(seconds for key, seconds in run.times.items() if "@" in key)
        assert regions <= run.times[MARKED] <= run.wall


def test_a_process_tree_is_paused_whatever_sessions_it_makes(measure, kernel, tmp_path):
    program = kernel(steps("pascal_start(1)", "pascal_stop(1)")).prepare(tmp_path / "cache", False).argv[0]
    result = measure(Command(("sh", "-c", f"setsid --wait sh -c '{program}; true'; true"), tmp_path), **BRIEF)
    assert_pauses_are_left_out(result, MARKED)


def test_a_python_kernel_takes_turns(measure, tmp_path):
    def spin(threads, _):
        begun, end = time.monotonic(), time.thread_time() + 0.15
        while time.thread_time() < end:
            pass
        print(time.monotonic() - begun)

    assert_pauses_are_left_out(measure(Function.of(spin, tmp_path), thread_check=False, **BRIEF))


@pytest.mark.parametrize("wrapper", ["mpicc.openmpi", "mpicc.mpich"])
def test_ranks_take_turns_and_their_launcher_notices_nothing(measure, kernel, wrapper):
    need(wrapper)
    code = """
    #include <mpi.h>
    int main(int argc, char **argv) {
        int rank, size;
        MPI_Init(&argc, &argv);
        MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &size);
        double begun = seconds_of(CLOCK_MONOTONIC);
        for (int step = 0; step < 10; step++) compute(50.0 / size), MPI_Barrier(MPI_COMM_WORLD);
        if (!rank) printf("%f", seconds_of(CLOCK_MONOTONIC) - begun);
        MPI_Finalize();
    }
    """
    result = measure(kernel(INCLUDE + code, mpi=True, compiler=wrapper), threads=[1], ranks=[1, 2], **BRIEF)
    runs = result.sweep.timed_runs
    assert [(run.by_turns, run.output.stderr) for run in runs] == [(True, "")] * 2
    assert all(0.24 < run.times[PROGRAM] < float(run.output.stdout) - 0.02 for run in runs)


def test_a_rank_that_its_launcher_starts_during_a_pause_waits_for_its_turn(tmp_path):
    (file := tmp_path / pauses.FILE).write_bytes(pauses.LAYOUT.pack(0, 1, 0, 1, 0, 0, 1))
    with subprocess.Popen([BIND_RANK, "/bin/true"], env={"PASCAL_TRACE": str(tmp_path)}) as rank:
        try:
            with pytest.raises(subprocess.TimeoutExpired):
                rank.wait(0.5)
        finally:
            with file.open("r+b") as thawed:
                thawed.write(bytes(pauses.LAYOUT.size))
    assert rank.returncode == 0


def test_cut_runs_and_replays_take_turns(measure):
    code = steps().replace("step++) {", "step++) { pascal_paramount(1, 40, 100);")
    code = code.replace("compute(1);", "compute(1);\npascal_stop(1);")
    result = measure(code, min_structural_efficiency={2: 0.01, 4: 0.01}, repetitions=1, survey=False)
    replays = [run for run in result.sweep.runs if run.kind is RunKind.REPLAY]
    assert all(run.by_turns and run.truncated for run in result.sweep.timed_runs)
    assert any(run.by_turns for run in replays)
    assert result.structural_efficiency(2) > 0.8
    assert 0.35 < result.structural_efficiency(4) < 0.55


@pytest.mark.clock
@pytest.mark.parametrize(
    ("code", "why"),
    [
        (steps("nap(100)"), "it sleeps"),
        (steps("poll(NULL, 0, 100)", head="#include <poll.h>\n"), "it sleeps"),
        (steps(EXPIRES), "it sleeps"),
        (
            steps("syscall(SYS_nanosleep, &(struct timespec){0, 9e8}, 0)", head="#include <sys/syscall.h>\n"),
            "it waits for",
        ),
        (
            steps(
                "if (epoll_wait(epoll_create1(0), (struct epoll_event[1]){}, 1, 1)) abort()",
                head="#include <sys/epoll.h>\n",
            ),
            "a call that a pause would interrupt",
        ),
        (
            steps().replace("step < 100", "seconds_of(CLOCK_MONOTONIC) < begun + 0.4"),
            "it follows the clock",
        ),
    ],
    ids=["sleeps", "polls", "expires", "waits", "epoll", "clock"],
)
def test_a_program_that_pauses_would_change_runs_in_sequence(measure, monkeypatch, code, why):
    monkeypatch.setattr("pytest_pascal.engine.turns._undisturbed_time", lambda run: run.wall)
    monkeypatch.setattr("pytest_pascal.engine.fixed_time.refuse", lambda runners, budget: None)
    sweep = measure(code, threads=[1, 2, 3] if "clock" in why else [1, 2], **BRIEF).sweep
    assert why in sweep.why_in_sequence
    assert sweep.timed_runs
    assert not any(run.by_turns for run in sweep.timed_runs)


@pytest.mark.clock
def test_replays_that_cannot_take_turns_leave_the_timed_rounds_alone(measure, monkeypatch):
    play = turns.Conductor.play

    def short_of_memory(self, lanes, *more):
        if lanes[0].is_replay:
            raise NoTurns("memory is short")
        return play(self, lanes, *more)

    monkeypatch.setattr(turns.Conductor, "play", short_of_memory)
    sweep = measure(steps(), min_structural_efficiency={2: 0.01, 4: 0.01}, **BRIEF).sweep
    assert {run.by_turns for run in sweep.timed_runs} == {True}
    assert {run.by_turns for run in sweep.runs if run.kind is RunKind.REPLAY} == {False}


def test_runs_that_would_not_fit_in_memory_together_run_in_sequence(measure, monkeypatch):
    monkeypatch.setattr(turns, "available_bytes", lambda: 100 << 20)
    code = steps("volatile char *all = malloc(60 << 20); for (int i = 0; i < 60 << 20; i += 4096) all[i] = 1")
    assert "fit in memory together" in measure(code, **BRIEF).sweep.why_in_sequence


def test_runs_that_clash_go_on_in_sequence_but_a_crash_is_an_error(measure):
    head = "#include <sys/socket.h>\n#include <sys/un.h>\n"
    address = f'(struct sockaddr_un){{AF_UNIX, "\\0clash-{os.urandom(6).hex()}"}}'
    clash = f"if (bind(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&{address}, sizeof(struct sockaddr_un)))"
    result = measure(steps(f"{clash} return 3", head=head), **BRIEF)
    assert result.sweep.why_in_sequence == "it failed when runs took turns"
    assert "exited with status 3" in result.warnings[0]
    with pytest.raises(RunCrash, match="SIGSEGV"):
        measure(steps(f"{clash} *(volatile int *)0 = 0", head=head), **BRIEF)


def test_turns_wait_for_even_cpus_and_a_baseline_moves_to_the_fastest(measure, monkeypatch):
    if len(cpus := sorted(os.sched_getaffinity(0))) < 2:
        pytest.skip("it takes two CPUs")
    readings = []

    def uneven_at_first(self):
        slow = len(readings) < slow_readings
        readings.append(
            Reading({cpu: 2000 if slow and cpu == self._cpus[0] else 1000 for cpu in self._cpus}, 5e-8)
        )
        return readings[-1]

    monkeypatch.setattr(Gauge, "read", uneven_at_first)
    code = steps(after='extern int sched_getcpu(void); fprintf(stderr, "%d", sched_getcpu())')
    slow_readings = 10**9
    runs = {run.cell.workers: run for run in measure(code, **BRIEF).sweep.timed_runs}
    assert (runs[1].uneven, runs[2].uneven, runs[2].latency) == (0, 1, 5e-8)
    assert int(runs[1].output.stderr) != cpus[0]
    monkeypatch.setattr(turns, "LEAST_PATIENCE", 60)
    slow_readings = len(readings) + 20
    assert [run.uneven for run in measure(code, **BRIEF).sweep.timed_runs] == [0, 0]


def test_an_intruder_counts_by_its_share_of_the_cpus():
    assert Reading({}, intruders=1).unevenness([0, 1]) == 1
    assert Reading({}, intruders=1).unevenness(range(64)) == 1 / 32
    assert Reading({0: 1000, 1: 1250}).unevenness([0, 1]) == pytest.approx(0.4)
    assert Reading({0: 1000, 1: 1050}).is_even


def test_the_gauge_reads_each_cpu_and_the_latency_between_two():
    cpus = sorted(os.sched_getaffinity(0))[:2]
    gauge = Gauge(cpus, online=10**6)
    try:
        reading = next(reading for reading in (gauge.read() for _ in range(2000)) if reading.loops)
    finally:
        gauge.close()
    assert list(reading.loops) == cpus
    assert reading.crowding > 0
    assert (reading.latency is None) == (len(cpus) == 1)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return found


def statuses(processes):
    found = []
    for process in processes:
        try:
            found.append(process.status())
        except psutil.NoSuchProcess:
            continue
    return [status for status in found if status != psutil.STATUS_ZOMBIE]


@pytest.fixture
def under_way(project):
    """Gives pytest, and the names of its descendants at a moment when two programs take turns."""
    script = "./kernel; true"
    build = "cc -O1 -fopenmp kernel.c -o kernel"
    body = f"pascal.run(pascal.command(['sh', '-c', {script!r}], build={build!r}), repetitions=1, budget=0)"
    project.test(body=body, kernel=steps().replace("step < 100", "step < 300"))

    def both():
        try:
            children = psutil.Process(pytest_process.pid).children(recursive=True)
            named = {child: child.name() for child in children}
        except psutil.NoSuchProcess:
            return None
        programs = [child for child, name in named.items() if name == "kernel"]
        return len(programs) == 2 and psutil.STATUS_STOPPED in statuses(programs) and named

    with project.start("-q") as pytest_process:
        try:
            yield pytest_process, wait_until(both)
        finally:
            pytest_process.kill()


def test_no_process_stays_stopped_after_ctrl_z_and_the_round_is_made_again(under_way):
    pytest_process, children = under_way
    pytest_process.send_signal(signal.SIGSTOP)
    wait_until(lambda: not statuses(child for child, name in children.items() if name == "kernel"))
    assert psutil.STATUS_STOPPED not in statuses(children)
    pytest_process.send_signal(signal.SIGCONT)
    assert "1 passed" in pytest_process.communicate()[0]


@pytest.mark.parametrize("supervisors_too", [False, True])
def test_no_process_is_left_after_sigkill(under_way, supervisors_too):
    pytest_process, children = under_way
    pytest_process.send_signal(signal.SIGSTOP)
    for child, name in children.items():
        if supervisors_too and "supervis" in name:
            child.kill()
    pytest_process.kill()
    wait_until(lambda: not statuses(children))
