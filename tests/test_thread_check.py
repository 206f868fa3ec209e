"""What is a set-up error, and what only looks like one."""

import os

import pytest

from pytest_pascal.errors import RunError
from pytest_pascal.model import RunKind
from pytest_pascal.run.thread_check import SERIAL_REGIONS, fixed_threads
from tests.conftest import need
from tests.test_hooks import case


def seen(result):
    return {run.cell.threads: run.threads_seen for run in result.sweep.runs if run.kind is RunKind.TIMED}


@pytest.fixture(params=["gcc", "clang"])
def compiled(request, kernel):
    need(request.param)
    return lambda code: kernel(code, compiler=request.param)


def region(clause="", before=""):
    return f"int main(int argc, char **argv) {{ {before}\n#pragma omp parallel {clause}\nnap(1);\n}}"


def test_thousands_of_threads_in_batches_count_as_one_batch(measure, kernel):
    code = """
    static void *work(void *unused) { return unused; }
    int main(void) {
        pthread_t threads[8];
        for (int started = 0; started < 3000; started += THREADS) {
            for (int t = 0; t < THREADS; t++) pthread_create(&threads[t], NULL, work, NULL);
            for (int t = 0; t < THREADS; t++) pthread_join(threads[t], NULL);
        }
    }
    """
    assert seen(measure(kernel(code, openmp=False), threads=[1, 2, 4], repetitions=1)) == {1: 2, 2: 3, 4: 5}


def test_detached_threads_count_while_they_live(measure, kernel):
    code = """
    static _Atomic int done;
    static void *work(void *unused) { pthread_detach(pthread_self()); nap(20); done++; return unused; }
    int main(void) {
        pthread_t thread;
        for (int started = 0; started < 8; nap(50)) {
            for (int t = 0; t < THREADS; t++, started++) pthread_create(&thread, NULL, work, NULL);
            while (done < started) nap(1);
        }
    }
    """
    assert seen(measure(kernel(code, openmp=False), threads=[1, 4], repetitions=1)) == {1: 2, 4: 5}


def test_an_if_clause_may_keep_every_region_serial(measure, compiled):
    result = measure(compiled(region("if (argc > 100)")), repetitions=1)
    assert SERIAL_REGIONS in result.remarks
    assert result.structural_efficiency(4) < 0.4


def test_regions_that_use_their_threads_get_no_note(measure):
    code = region(before="\n#pragma omp parallel if (argc > 100)\nnap(1);")
    assert SERIAL_REGIONS not in measure(code, repetitions=1).remarks


@pytest.mark.parametrize(
    ("code", "env", "message"),
    [
        (region("if (argc > 100)"), {"OMP_THREAD_LIMIT": "1"}, "OMP_THREAD_LIMIT is 1"),
        (region(), {"OMP_THREAD_LIMIT": "1"}, "OMP_THREAD_LIMIT is 1"),
        (region(before="omp_set_num_threads(1);"), {}, "OpenMP used 1 thread, not the 2"),
        (region("num_threads(3)"), {}, "OpenMP used 3 threads, not the 2"),
        (region("num_threads(3)\n#pragma omp parallel"), {}, "3 threads, just as it did when asked for one"),
    ],
    ids=["limit and clause", "limit", "call", "clause", "clause round an idle nest"],
)
def test_a_count_that_is_set_elsewhere_is_an_error(measure, compiled, monkeypatch, code, env, message):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(RunError, match=f"set-up error.*{message}"):
        measure(compiled(code), repetitions=1)


@pytest.mark.parametrize(
    ("outer", "inner", "expected"),
    [
        ("2", "THREADS", {1: 2, 4: 8}),
        ("THREADS", "2", {1: 2, 4: 8}),
        ("THREADS > 1 ? 2 : 1", "(THREADS + 1) / 2", {1: 1, 4: 4}),
        ("1", "THREADS", {1: 1, 4: 4}),
    ],
)
def test_nested_teams_multiply(measure, compiled, outer, inner, expected):
    clauses = f"num_threads({outer})\n#pragma omp parallel num_threads({inner})"
    code = region(clauses, "omp_set_max_active_levels(2);")
    assert seen(measure(compiled(code), threads=[1, 4], repetitions=1)) == expected


def test_a_run_that_skips_all_parallel_code_is_no_error(measure):
    assert measure(case("restart.c"), rate=0.2, repetitions=1).time(2) > 0


def test_a_lost_fopenmp_is_an_error_in_a_marked_program_too(measure, kernel):
    code = """
    int main(void) {
        for (int i = 0; i < 100; i++) {
            if (!pascal_step(1, i, 100)) continue;
            #pragma omp parallel
            nap(1);
            pascal_stop(1);
        }
    }
    """
    with pytest.raises(RunError, match="Is -fopenmp missing"):
        measure(kernel(code, openmp=False), rate=0.2)


@pytest.mark.clock
def test_a_pool_that_stops_short_is_timed_but_gets_no_bound(measure, kernel):
    code = """
    static void *work(void *unused) { nap(5); return unused; }
    int main(void) {
        pthread_t thread;
        if (THREADS > 1) pthread_create(&thread, NULL, work, NULL), pthread_join(thread, NULL);
    }
    """
    result = measure(kernel(code, openmp=False), threads=[1, 4], min_structural_efficiency={16: 0.7})
    assert seen(result) == {1: 1, 4: 2}
    assert "stop at the number of CPUs" in result.remarks


def test_onetbb_is_not_taken_for_a_lost_fopenmp(measure, kernel):
    code = """
    #include <tbb/global_control.h>
    #include <tbb/parallel_for.h>
    int main() {
        tbb::global_control limit(tbb::global_control::max_allowed_parallelism, THREADS);
        tbb::parallel_for(0, 16, [](int) { nap(2); });
    }
    """
    if not os.environ.get("CI") and not os.path.exists("/usr/include/tbb"):
        pytest.skip("oneTBB is not installed")
    built = kernel(code, "k.cpp", openmp=False, libs=("tbb",))
    result = measure(built, threads=[1, 2, 8], min_structural_efficiency={16: 0.7})
    assert "stop at the number of CPUs" in result.remarks
    assert "-fopenmp" not in result.remarks


@pytest.mark.parametrize(
    ("counts", "python", "wrong"),
    [
        ({1: 5, 2: 5}, False, True),
        ({1: 2, 2: 2}, False, True),
        ({1: 2, 2: 2}, True, False),
        ({1: 2, 8: 2}, True, True),
        ({1: 2, 4: 5}, False, False),
        ({1: 1, 4: 1}, False, False),
        ({1: 0, 4: 0}, False, False),
        ({4: 4}, False, False),
    ],
)
def test_the_same_count_at_both_ends_is_fixed(counts, python, wrong):
    assert bool(fixed_threads(counts, python)) == wrong
