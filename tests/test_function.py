"""pascal.function: set-up, warm-up, pools, and runs that are forked. Kernels tell what they see."""

import collections
import subprocess
import textwrap

import pytest

from tests.side_channel import TELL_IN_PYTHON, TELL_IN_SHELL

PRELUDE = f"""{TELL_IN_PYTHON}
import ctypes, os, sys, threading, time, pytest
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
def run(project, side_channel):
    """Gives how often each line was told."""

    def run(code):
        project.write("test_it.py", PRELUDE + textwrap.dedent(code))
        result = project.run()
        assert result.parseoutcomes().keys() - {"warnings", "warning"} == {"passed"}, result.stdout.str()
        return collections.Counter(side_channel.take())

    return run


@pytest.mark.clock
def test_a_server_sets_up_once_and_every_run_is_a_process_with_the_same_fresh_input(run, project):
    seen = run("""
        import numpy
        tell("import", os.environ.get("PASCAL_THREADS"))
        def make(n):
            tell("setup", os.getpid())
            time.sleep(0.5)
            return numpy.asfortranarray(numpy.random.rand(n, n))
        def kernel(threads, data):
            tell("data", data.sum(), data.flags.f_contiguous)
            tell("pid", os.getpid())
            data[:] = 0
        def test_it(pascal):
            result = pascal.run(pascal.function(kernel, setup=make), inputs=[200], repetitions=4, **ONLY_RUN)
            assert result.time(1) < 0.25
    """)
    (data,), pids, setups = (
        [line for line in seen if line.startswith(word)] for word in ("data", "pid", "setup")
    )
    assert len(pids) == seen[data] >= 8
    assert data.endswith("True")
    assert {seen[setup] for setup in setups} == {1}
    assert len(setups) <= seen["import 1"] + seen["import 2"] < 8
    assert list(project.path.glob(".pascal/cache/parcels/*")) == []


@pytest.mark.clock
def test_warm_up_is_not_timed_or_repeated_and_openmp_survives_it(run, project):
    (project.path / "team.c").write_text(OPENMP)
    subprocess.run(["cc", "-fopenmp", "-shared", "-fPIC", "team.c", "-o", "team.so"], check=True)
    seen = run("""
        team, cold = ctypes.CDLL(os.path.abspath("team.so")).team, [True]
        def kernel(threads, items):
            assert items.pop() == "fresh"
            if cold and cold.pop():
                tell("cold")
                time.sleep(0.5)
            tell("warm-up" if "PASCAL_WARMING_UP" in os.environ else "run", threads, team())
        def test_it(pascal):
            warmed = pascal.function(kernel, setup=lambda _: ["fresh"], warmup=1)
            assert pascal.run(warmed, budget=0, timeout=30).time(2) < 0.25
    """)
    runs, warm_ups = ([seen.pop(f"{what} {n} {n}") for n in (1, 2)] for what in ("run", "warm-up"))
    assert min(runs) >= 3
    assert all(each < made for each, made in zip(warm_ups, runs, strict=True))  # Slow runs replace a server.
    assert seen == {"cold": sum(warm_ups)}


@pytest.mark.parametrize("warmup", [0, 1])
def test_a_set_up_that_uses_openmp_does_not_hang_the_forks(run, project, warmup):
    (project.path / "team.c").write_text(OPENMP)
    subprocess.run(["cc", "-fopenmp", "-shared", "-fPIC", "team.c", "-o", "team.so"], check=True)
    seen = run(f"""
        team, importer = ctypes.CDLL(os.path.abspath("team.so")).team, os.getpid()
        def make(_):
            tell("setup", team(), os.getpid() == importer)
        def kernel(threads, _):
            "PASCAL_WARMING_UP" in os.environ or tell("run", threads, team(), os.getpid() != importer)
        def test_it(pascal):
            pascal.run(pascal.function(kernel, setup=make, warmup={warmup}), timeout=30, **ONLY_RUN)
    """)
    assert set(seen) == {"setup 1 True", "setup 2 True", "run 1 1 True", "run 2 2 True"}


@pytest.mark.clock
def test_a_fork_is_replayed_like_any_program(run, project):
    (project.path / "four.c").write_text(FOUR_PIECES)
    subprocess.run(["cc", "-fopenmp", "-shared", "-fPIC", "four.c", "-o", "four.so"], check=True)
    run("""
        work = ctypes.CDLL(os.path.abspath("four.so")).work
        def kernel(*_): tell(work())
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
    "PASCAL_WARMING_UP" in os.environ or tell(result)
def test_it(pascal):
    pascal.run(pascal.function(kernel, warmup=1), threads=[1], timeout=30, **ONLY_RUN)
""")
    assert seen == {"1": 3}


def test_a_result_that_cannot_be_pickled_is_kept_in_memory_and_still_fresh(run):
    seen = run("""
        import tempfile
        FOLDER = tempfile.TemporaryDirectory()
        def make(_):
            tell("setup")
            time.sleep(0.2)
            return threading.Lock()
        def kernel(threads, lock):
            tell(lock.acquire(blocking=False), os.path.isdir(FOLDER.name))
        def test_it(pascal):
            pascal.run(pascal.function(kernel, setup=make), threads=[1], repetitions=4, **ONLY_RUN)
    """)
    assert seen.pop("setup") < 4
    assert seen == {"True True": 5}  # The folder counts as a change, so the last run is on the real files.


def test_marks_in_setup_run_whole(run):
    seen = run("""
        import pytest_pascal
        def make(n): return list(pytest_pascal.steps(1, range(n))), pytest_pascal.truncated()
        def kernel(threads, made): tell(len(made[0]), made[1])
        def test_it(pascal):
            pascal.run(pascal.function(kernel, setup=make), inputs=[500], threads=[1], rate=0.1, **ONLY_RUN)
    """)
    assert set(seen) == {"500 False"}


def test_env_has_the_count_and_may_size_inner_pools(run, monkeypatch):
    monkeypatch.setenv("SCRIPT", TELL_IN_SHELL + "tell $WORKERS")
    seen = run("""
        import numpy, threadpoolctl
        def kernel(threads, _):
            blas = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
            rust = map(os.getenv, ("POLARS_MAX_THREADS", "RAYON_NUM_THREADS"))
            tell(threads, os.environ["WORKERS"], blas, *rust)
        def test_function(pascal):
            env = {"WORKERS": "n=__nt__", "OMP_NUM_THREADS": 1}
            pascal.run(pascal.function(kernel, env=env), repetitions=1, **ONLY_RUN)
        def test_command(pascal):
            command = pascal.command(["sh", "-c", os.environ["SCRIPT"]], env={"WORKERS": "__nt__"})
            pascal.run(command, repetitions=1, **ONLY_RUN)
    """)
    assert set(seen) == {"1 n=1 {1} 1 1", "2 n=2 {1} 2 2", "1", "2"}


def test_a_fork_that_hangs_is_ended_with_all_that_it_started(project, side_channel):
    psutil = pytest.importorskip("psutil")
    project.write("test_it.py", PRELUDE + textwrap.dedent("""
        import subprocess
        def kernel(*_):
            child = subprocess.Popen(["sleep", "600"], start_new_session=True)
            tell(child.pid, os.getpid(), os.getppid())
            child.wait()
        def test_it(pascal): pascal.run(kernel, timeout=3)
    """))  # fmt: skip
    project.run().stdout.fnmatch_lines(["*timed out after 3 s*"])
    (pids,) = side_channel.take()
    assert not any(psutil.pid_exists(int(pid)) for pid in pids.split())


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
