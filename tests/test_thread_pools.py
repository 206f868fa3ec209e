"""A pool of threads that run Python code, with the GIL and without. .ci/installs runs both builds."""

import sysconfig

import pytest

FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))


@pytest.mark.clock
def test_the_bound_of_a_thread_pool_follows_the_gil(project):
    least, most = (0.8, 1) if FREE_THREADED else (0.1, 0.2)
    project.write("test_it.py", f"""
        import sys, threading
        from concurrent.futures import ThreadPoolExecutor

        from pytest_pascal import Result, region

        def count(_):
            total = 0
            for n in range(400_000):
                total += n * n
            return total

        def kernel(threads, _):
            start = None
            if {not FREE_THREADED}:
                # Waits for the GIL time out by the clock, so a busy machine would make too many of them.
                sys.setswitchinterval(10)
                start = threading.Barrier(threads).wait
            with region(1), ThreadPoolExecutor(threads, initializer=start) as pool:
                list(pool.map(count, range(16)))
            assert getattr(sys, "_is_gil_enabled", lambda: True)() is {not FREE_THREADED}

        def test_it(pascal):
            result: Result = pascal.run(kernel, threads=[1], repetitions=1)
            bound = result.structural_efficiency(8)
            print("bound", float(bound))
            assert {least} < bound <= {most}
    """)  # fmt: skip
    project.spawn("-s").assert_outcomes(passed=1)
