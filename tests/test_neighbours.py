"""Other plugins, hostile parents, and being killed."""

import contextlib
import os
import random
import signal
import textwrap
import time

import psutil
import pytest

from pytest_pascal.store.reading import read_any
from tests.conftest import EVEN
from tests.side_channel import TELL_IN_PYTHON

STAMPED = EVEN.replace("int n =", 'tell("kernel"); int n =')


def test_under_xdist_other_workers_are_held_back(project, side_channel):
    project.test("min_efficiency=0.4", kernel=STAMPED)
    project.write("test_busy.py", TELL_IN_PYTHON + textwrap.dedent("""
        import pytest, time
        @pytest.mark.parametrize("_", range(30))
        def test_busy(_):
            for word in ("begin", "end"):
                tell(word)
                time.sleep(0.03)
    """))  # fmt: skip
    result = project.spawn("-n2", "test_it.py", "test_busy.py", "--pascal-save")
    result.assert_outcomes(passed=31)
    result.stdout.fnmatch_lines(["test_it.py::test_scales: pass, *", "Record: *"])
    words = side_channel.take()
    first, count = words.index("kernel"), words.count("kernel")
    assert words[first : first + count] == ["kernel"] * count
    assert words[:first].count("begin") == words[:first].count("end")


def test_with_coverage_timeout_warnings_as_errors_and_a_pinned_parent(project):
    project.write(".coveragerc", "[run]\npatch = subprocess")
    project.write("conftest.py", "import os\nos.sched_setaffinity(0, {min(os.sched_getaffinity(0))})")
    project.write("test_it.py", f"""
        import os, sys, threading
        def kernel(threads, _):
            assert sys.gettrace() is None and "coverage" not in sys.modules
            assert len(os.sched_getaffinity(0)) == min(threads, {len(os.sched_getaffinity(0))})
            for _ in range(threads):
                threading.Thread().start()
        def test_it(pascal):
            pascal.run(kernel, repetitions=1)
    """)  # fmt: skip
    project.spawn("--cov=.", "--timeout=100", "-W", "error").assert_outcomes(passed=1)


def started_in(folder):
    """Lists processes by their working folder. One that is ending has none."""
    found = []
    for pid in set(psutil.pids()) - {os.getpid()}:
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{pid}/cwd") == str(folder):
                found.append(pid)
    return found


def assert_none_left(folder):
    deadline = time.monotonic() + 20
    while started_in(folder):
        assert time.monotonic() < deadline, started_in(folder)
        time.sleep(0.05)


def test_pytest_timeout_ends_a_kernel_that_hangs(project):
    project.test(kernel="int main(void) { if (!fork()) setsid(); pause(); }").spawn(
        "--timeout=3", "-o", "timeout_func_only=true"
    ).assert_outcomes(failed=1)
    assert_none_left(project.path)


def test_ctrl_c_keeps_what_was_finished(project, side_channel):
    project.test("repetitions=500, survey=False", kernel=STAMPED)
    with project.start("--pascal-save") as run:
        for _ in range(10):
            side_channel.wait()
        run.send_signal(signal.SIGINT)
        text = run.communicate()[0]
    assert "error: interrupted" in text
    assert len(project.documents()[0]["data"]) >= 4
    assert read_any(next(project.path.glob(".pascal/store/*"))).sweeps[0].runs
    assert_none_left(project.path)


@pytest.mark.timeout(900)
def test_killed_at_random_moments(project):
    """PASCAL_KILLS=50 makes this the long version."""
    options = ["--pascal-save", "-p", "no:benchmark", "-p", "no:hypothesispytest"]
    forking = EVEN.replace("int n =", "if (!fork()) { setsid(); pause(); } int n =")
    begun = time.monotonic()
    project.test(kernel=forking).spawn(*options).assert_outcomes(passed=1)
    whole, moments = time.monotonic() - begun, random.Random(0)
    for number in range(int(os.environ.get("PASCAL_KILLS", "6"))):
        project.write("kernel.c", f"{forking} int version = {number // 2};")
        with project.start(*options) as run:
            time.sleep(moments.uniform(0.2, 1.05) * whole)
            run.kill()
        assert_none_left(project.path)
        for path in project.path.glob(".pascal/*/*.json"):
            read_any(path)
    project.spawn(*options, "--pascal-compare", "--pascal-tolerance=0.3").assert_outcomes(passed=1)


def test_a_killed_pytest_keeps_finished_tests_and_no_stale_file(project, side_channel):
    waiting = EVEN.replace(
        "int n =", 'if (argv[1] && fopen("wait", "r")) { tell("waiting"); pause(); } int n ='
    )
    body = "pascal.run(pascal.build('kernel.c')); pascal.run(pascal.build('kernel.c'), inputs=[10])"
    project.test("repetitions=1", body, waiting).run().assert_outcomes(passed=1)
    assert len(project.documents()) == 2
    project.write("wait", "")
    with project.start() as run:
        side_channel.wait()
        run.kill()
    assert len(project.documents()) == 1


def test_two_runs_share_a_store(project):
    project.test("repetitions=1")
    with project.start("--pascal-save=same") as first, project.start("--pascal-save=same") as second:
        assert [run.communicate() and run.returncode for run in (first, second)] == [0, 0]
    assert [read_any(path).name for path in project.path.glob(".pascal/store/*")] == ["same", "same"]
