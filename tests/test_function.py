"""pascal.function: set-up, warm-up, pools, and runs that are forked. Kernels log what they see."""

import collections
import subprocess
import textwrap

import pytest

PRELUDE = """
import ctypes, os, sys, threading, time, pytest
def log(*words):
    with open(os.environ["SEEN"], "a") as file:
        print(*words, file=file)
ONLY_RUN = dict(thread_check=False, budget=0)
"""
OPENMP = """
int team(void) {
    int size = 0;
    #pragma omp parallel reduction(+: size)
    size++;
    return size;
}
"""
FOUR_PIECES = """
void work(void) {
    #pragma omp parallel for
    for (int piece = 0; piece < 4; piece++)
        for (volatile int turn = 0; turn < 10000000; turn++) {}
}
"""


@pytest.fixture
def run(project, tmp_path, monkeypatch):
    """Gives how often each line was logged."""
    monkeypatch.setenv("SEEN", str(log := tmp_path / "seen"))

    def run(code):
        project.write("test_it.py", PRELUDE + textwrap.dedent(code))
        result = project.run()
        assert result.parseoutcomes().keys() - {"warnings", "warning"} == {"passed"}, result.stdout.str()
        return collections.Counter(log.read_text().splitlines())

    return run


def test_setup_runs_once_and_every_run_is_a_process_with_a_fresh_input(run, project):
    seen = run("""
        import numpy
        log("import", os.environ.get("PASCAL_THREADS"))
        def make(n):
            log("setup")
            time.sleep(0.5)
            return numpy.asfortranarray(numpy.random.rand(n, n))
        def kernel(threads, data):
            log("data", data.sum(), data.flags.f_contiguous)
            log("pid", os.getpid())
            data[:] = 0
        def test_it(pascal):
            result = pascal.run(pascal.function(kernel, setup=make), inputs=[200], repetitions=4, **ONLY_RUN)
            assert result.time(1) < 0.25
    """)
    data, pids = ([line for line in seen if line.startswith(word)] for word in ("data", "pid"))
    assert (seen["setup"], len(data), len(pids)) == (1, 1, 8)
    assert data[0].endswith("True")
    assert seen["import 1"] + seen["import 2"] < 8
    assert list(project.path.glob(".pascal/cache/parcels/*")) == []


def test_warm_up_is_not_timed_or_repeated_and_openmp_survives_it(run, project):
    (project.path / "team.c").write_text(OPENMP)
    subprocess.run(["cc", "-fopenmp", "-shared", "-fPIC", "team.c", "-o", "team.so"], check=True)
    seen = run("""
        team, cold = ctypes.CDLL(os.path.abspath("team.so")).team, [True]
        def kernel(threads, items):
            assert items.pop() == "fresh"
            if cold and cold.pop():
                log("cold")
                time.sleep(0.5)
            log(threads, team())
        def test_it(pascal):
            warmed = pascal.function(kernel, setup=lambda _: ["fresh"], warmup=1)
            assert pascal.run(warmed, budget=0, timeout=30).time(2) < 0.25
    """)
    assert seen == {"cold": 2, "1 1": 4, "2 2": 4}


def test_a_fork_is_replayed_like_any_program(run, project):
    (project.path / "four.c").write_text(FOUR_PIECES)
    subprocess.run(["cc", "-fopenmp", "-shared", "-fPIC", "four.c", "-o", "four.so"], check=True)
    run("""
        work = ctypes.CDLL(os.path.abspath("four.so")).work
        def kernel(*_): log(work())
        def test_it(pascal):
            result = pascal.run(pascal.function(kernel, warmup=1), threads=[1], repetitions=1)
            assert result.structural_efficiency(16) == pytest.approx(0.25, abs=0.1)
    """)


UNFORKABLE = {
    "a pool from the import": (
        "POOL = ThreadPoolExecutor(1); POOL.submit(int)\ndef work(): return POOL.submit(int, 1).result()"
    ),
    "a pool from the warm-up": "POOL = ThreadPoolExecutor(1)\nwork = lambda: POOL.submit(int, 1).result()",
    "an open file": "FILE = open(__file__, 'rb', 0)\ndef work(): FILE.read(1); return FILE.tell() - 1",
    "shared memory": "MAP = mmap.mmap(-1, 1)\ndef work(): MAP[0] += 1; return MAP[0] - 1",
}


@pytest.mark.parametrize("state", UNFORKABLE.values(), ids=UNFORKABLE)
def test_what_a_fork_would_lose_or_share_is_made_in_every_run(run, state):
    seen = run(f"""
import mmap
from concurrent.futures import ThreadPoolExecutor
{state}
def kernel(threads, _):
    result = work()
    "PASCAL_WARMING_UP" in os.environ or log(result)
def test_it(pascal):
    pascal.run(pascal.function(kernel, warmup=1), threads=[1], timeout=30, **ONLY_RUN)
""")
    assert seen == {"1": 3}


def test_a_result_that_cannot_be_pickled_is_kept_in_memory_and_still_fresh(run):
    seen = run("""
        import tempfile
        FOLDER = tempfile.TemporaryDirectory()
        def make(_):
            log("setup")
            time.sleep(0.2)
            return threading.Lock()
        def kernel(threads, lock):
            log(lock.acquire(blocking=False), os.path.isdir(FOLDER.name))
        def test_it(pascal):
            pascal.run(pascal.function(kernel, setup=make), threads=[1], repetitions=4, **ONLY_RUN)
    """)
    assert seen["True True"] == 4
    assert seen["setup"] < 4


def test_marks_in_setup_run_whole(run):
    seen = run("""
        import pytest_pascal
        def make(n): return list(pytest_pascal.steps(1, range(n))), pytest_pascal.truncated()
        def kernel(threads, made): log(len(made[0]), made[1])
        def test_it(pascal):
            pascal.run(pascal.function(kernel, setup=make), inputs=[500], threads=[1], rate=0.1, **ONLY_RUN)
    """)
    assert set(seen) == {"500 False"}


def test_env_has_the_count_and_may_size_inner_pools(run):
    seen = run("""
        import numpy, threadpoolctl
        def kernel(threads, _):
            blas = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
            rust = map(os.getenv, ("POLARS_MAX_THREADS", "RAYON_NUM_THREADS"))
            log(threads, os.environ["WORKERS"], blas, *rust)
        def test_function(pascal):
            env = {"WORKERS": "n=__nt__", "OMP_NUM_THREADS": 1}
            pascal.run(pascal.function(kernel, env=env), repetitions=1, **ONLY_RUN)
        def test_command(pascal):
            command = pascal.command(["sh", "-c", 'echo $WORKERS >> "$SEEN"'], env={"WORKERS": "__nt__"})
            pascal.run(command, repetitions=1, **ONLY_RUN)
    """)
    assert set(seen) == {"1 n=1 {1} 1 1", "2 n=2 {1} 2 2", "1", "2"}


def test_a_fork_that_hangs_is_ended_with_all_that_it_started(project):
    psutil = pytest.importorskip("psutil")
    project.write("test_it.py", """
        import os, subprocess, pathlib
        def kernel(*_):
            child = subprocess.Popen(["sleep", "600"], start_new_session=True)
            pathlib.Path("pids").write_text(f"{child.pid} {os.getpid()} {os.getppid()}")
            child.wait()
        def test_it(pascal): pascal.run(kernel, timeout=3)
    """)  # fmt: skip
    project.run().stdout.fnmatch_lines(["*timed out after 3 s*"])
    assert not any(psutil.pid_exists(int(pid)) for pid in (project.path / "pids").read_text().split())


def test_mistakes_are_named(project):
    project.write("test_it.py", """
        import pytest
        def kernel(threads, data): pass
        def broken(_): raise OSError("no such mesh")
        @pytest.mark.parametrize("given", [
            dict(setup=[1]), dict(setup=lambda: 1), dict(warmup=-1), dict(env="A=1"), dict(setup=broken),
        ])
        def test_it(pascal, given): pascal.run(pascal.function(kernel, **given))
    """)  # fmt: skip
    result = project.run()
    result.assert_outcomes(failed=5)
    result.stdout.fnmatch_lines(
        [
            "setup must be a function of the input*",
            "*is called as setup(input)*",
            "warmup must be a number of calls*",
            "env must map names to values*",
            "OSError: no such mesh",
        ]
    )
    assert "python_child" not in result.stdout.str()


def test_unittest_classes_and_subtests_fail_without_our_traceback(project):
    project.write("test_it.py", """
        import unittest, pytest
        class Scaling(unittest.TestCase):
            @pytest.fixture(autouse=True)
            def keep(self, pascal): self.pascal = pascal
            def test_error(self): self.pascal.run(self.pascal.command("false"))
            def test_too_few_cores(self):
                settings = dict(threads=[1, 999], oversubscribe=False)
                self.pascal.run(self.pascal.command("true"), **settings).time(999)
            def test_in_a_subtest(self):
                with self.subTest(size=1): self.pascal.run(self.pascal.command("true"), thraeds=1)
    """)  # fmt: skip
    result = project.run()
    result.stdout.fnmatch_lines(["false exited with status 1*", "unknown setting 'thraeds'*"])
    result.stdout.fnmatch_lines(["SKIPPED*inconclusive: too few cores*"])
    assert (result.ret, "pytest_pascal/" in result.stdout.str()) == (1, False)
