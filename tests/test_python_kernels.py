import sys
import textwrap

import pytest

import pytest_pascal

IMPORTS = """
import os, sys, time, threading, pytest, pytest_pascal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
"""


@pytest.fixture
def passes(project):
    def run(code, *arguments):
        project.write("test_it.py", IMPORTS + textwrap.dedent(code))
        result = project.run(*arguments)
        assert result.parseoutcomes().keys() - {"warnings", "warning"} == {"passed"}, result.stdout.str()

    return run


def test_outside_a_measured_run_the_marks_run_everything():
    with pytest_pascal.region(1):
        assert list(pytest_pascal.sample(2, "abc")) == list(pytest_pascal.steps(3, "abc")) == list("abc")
    assert not pytest_pascal.truncated()
    with pytest.raises(TypeError, match="needs a sequence"):
        pytest_pascal.sample(1, iter("abc"))


@pytest.mark.clock
def test_closures_marks_and_untimed_imports(passes, project):
    project.write("slow_import.py", "import time; time.sleep(0.4)")
    passes("""
        def test_it(pascal):
            pause = 0.004
            def kernel(threads, n):
                import slow_import
                def work(own):
                    for _ in pytest_pascal.sample(2, own):
                        time.sleep(pause)
                with pytest_pascal.region(1), ThreadPoolExecutor(threads) as pool:
                    list(pool.map(work, [range(t, n, threads) for t in range(threads)]))
            result = pascal.run(kernel, inputs=[200], repetitions=1)
            assert result.time(2, region="program") == pytest.approx(0.42, rel=0.3)
            assert result.time(2, region="1.2") == pytest.approx(0.42, rel=0.3)
            assert result.saving(1) > 0.6
    """)


@pytest.mark.parametrize("mode", ["prepend", "importlib"])
def test_process_pools_and_steps(passes, mode):
    passes(
        """
        def work(seconds):
            with pytest_pascal.region(2):
                time.sleep(seconds)

        def kernel(threads, _):
            with ProcessPoolExecutor(threads) as pool:
                list(pool.map(time.sleep, [0.1] * threads))  # a fork server's workers are slow to start
                for _ in pytest_pascal.steps(1, range(60)):
                    list(pool.map(work, [0.02 / threads] * threads))

        def test_it(pascal):
            result = pascal.run(kernel, repetitions=1, estimator="median")
            assert 1.1 < result.time(1) < 2.5  # the steps that ran took 0.24 s
            assert result.efficiency(2, region=2) > 0.6
        """,
        f"--import-mode={mode}",
    )


def test_a_sample_that_only_hands_work_out_runs_in_full(passes):
    passes("""
        def kernel(threads, _):
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(time.sleep, pytest_pascal.sample(1, [0.005] * 100)))

        def test_it(pascal):
            assert pascal.run(kernel, repetitions=1).time(2) == pytest.approx(0.26, rel=0.3)
    """)


def test_every_pool_has_the_size_asked_for_whatever_the_parent_did(passes, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "7")
    passes("""
        import numpy, threadpoolctl

        def kernel(threads, value):
            assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info()} == {threads}
            assert value.dtype == numpy.int32 and sys.gettrace() is None
            numpy.ones((value, value)) @ numpy.ones((value, value))

        def test_it(pascal):
            assert pascal.run(kernel, inputs=numpy.array([64], numpy.int32), repetitions=1).time(2, 64) > 0
    """)


@pytest.mark.clock
def test_numba_is_compiled_before_it_is_timed(project):
    pytest.importorskip("numba")
    project.write("test_it.py", """
        import numba

        @numba.njit(parallel=True)
        def total(n):
            result = 0.0
            for i in numba.prange(n):
                result += i ** 0.5
            return result

        def kernel(threads, n):
            assert numba.get_num_threads() == threads
            total(n)

        def test_it(pascal):
            assert pascal.run(kernel, inputs=[1000], repetitions=1).time(2) < 0.1
    """)  # fmt: skip
    project.spawn().assert_outcomes(passed=1)


@pytest.mark.skipif(not getattr(sys, "_is_gil_enabled", lambda: True)(), reason="there is no GIL")
def test_the_gil_is_found_with_its_line(passes):
    passes("""
        def count(_):
            return sum(n * n for n in range(100_000))

        def kernel(threads, _):
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(count, range(12)))

        def test_it(pascal):
            top = pascal.run(kernel, repetitions=3).findings[0]
            assert (top.rule, top.location) == ("gil", f"test_it.py:{count.__code__.co_firstlineno + 1}")
    """)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "lock = threading.Lock(); pascal.run(lambda threads, _: lock)",
            "*cannot be sent to a fresh process*lock*",
        ),
        ("pascal.run(lambda threads: None)", "*is called as kernel(threads, input)*"),
        ("pascal.run(lambda threads, _: 1 / 0)", "*ZeroDivisionError*"),
        ("pascal.run(lambda threads, _: (yield))", "*returned a generator and did no work*"),
        ("import asyncio; pascal.run(lambda threads, _: asyncio.sleep(1))", "*returned a coroutine*"),
        (
            "pascal.run(lambda threads, _: list(ThreadPoolExecutor(4).map(time.sleep, [0.1] * 4)))",
            "*used 5 threads, just as it did when asked for one*",
        ),
        (
            "import numpy, threadpoolctl as pools; "
            "pascal.run(lambda *_: numpy and pools.threadpool_limits(3))",
            "*set-up error: the thread pool of * has 3 threads*",
        ),
        ("pascal.run(lambda threads, _: None)", "*used 1 thread, not the 2 asked for*"),
    ],
)
def test_what_cannot_run_gets_a_message(project, body, message):
    project.write("test_it.py", f"{IMPORTS}\ndef test_it(pascal):\n    {body}\n")
    result = project.run()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines([message])


def test_a_python_lock_is_found_with_its_line(passes):
    passes("""
        guard = threading.Lock()
        def work(_):
            with guard:
                time.sleep(0.01)

        def kernel(threads, _):
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(work, range(20)))

        def test_it(pascal):
            top = pascal.run(kernel, repetitions=3).findings[0]
            assert top.rule == "lock-contention"
            assert top.location == f"test_it.py:{work.__code__.co_firstlineno + 1}"
    """)


def test_a_pools_short_tasks_are_not_taken_for_sending_their_data(passes):
    passes("""
        import multiprocessing
        from pytest_pascal.model import Need, RunKind, RunSpec
        from pytest_pascal.model.profile import Sign

        def work(_, seconds=0.004):
            total, until = 0, time.thread_time() + seconds
            while time.thread_time() < until:
                for number in range(5000):
                    total ^= number & 7

        def kernel(threads, _):
            work(None, 0.6)
            with multiprocessing.get_context("fork").Pool(threads) as pool:
                pool.map(work, range(150), chunksize=1)

        def test_it(pascal):
            result = pascal.run(kernel, repetitions=1)
            result._gather(lambda sweep: [Need((RunSpec(sweep.cells[-1], RunKind.PROFILE),), 1)])
            costs = [cost for run in result._sweep.profile_runs if run.profile for cost in run.profile.costs]
            sending = sum(cost.seconds for cost in costs if cost.sign is Sign.TRANSFER)
            assert sending < 0.25 * sum(cost.seconds for cost in costs), sending
    """)


def test_a_name_with_lock_in_it_is_no_lock(passes):
    passes("""
        def work(number):
            with open(os.devnull) as block: time.sleep(0.01 if number else 0.2)

        def kernel(threads, _):
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(work, range(4)))

        def test_it(pascal):
            rules = [finding.rule for finding in pascal.run(kernel, repetitions=1).findings]
            assert rules and "lock-contention" not in rules
    """)


@pytest.mark.skipif(not getattr(sys, "_is_gil_enabled", lambda: True)(), reason="there is no GIL")
def test_the_gil_is_blamed_on_the_line_that_holds_it_not_the_one_that_waits(passes):
    passes("""
        def work(_):
            for _ in range(4): time.sleep(0.0005)
            for number in range(400_000):
                if number < 0: number += 1

        def kernel(threads, _):
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(work, range(8)))

        def test_it(pascal):
            findings = pascal.run(kernel, repetitions=1, threads=[4]).findings
            places = [finding.location for finding in findings if finding.rule == "gil"]
            assert places in [[f"test_it.py:{work.__code__.co_firstlineno + n}"] for n in (2, 3)]
    """)
