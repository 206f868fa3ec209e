"""Why workers are idle, in real programs whose work takes a known CPU time, and the advice on schedules."""

import re

import numpy as np
import pytest

from pytest_pascal.diagnosis.diagnose import diagnose
from pytest_pascal.diagnosis.schedules import LoopCosts
from pytest_pascal.trace.cython import as_written
from tests.conftest import ROOT, line_of, need

COMPUTE = f'#include "{ROOT}/tests/cases/compute.h"'


def place(code, text):
    return f"kernel.c:{line_of(code, text) + 1}"


def top_finding(measure, code, count=8, **settings):
    """The verdict and the cause come from replays, which no noise is in."""
    result = measure(
        code, threads=[1], repetitions=1, min_structural_efficiency={count: 0.95}, margin=0, **settings
    )
    return result.findings[0]


def loop(clauses, iterations, each):
    return f"""{COMPUTE}
    int main(void) {{
        #pragma omp parallel for {clauses}
        for (int i = 0; i < {iterations}; i++) compute({each});
    }}
    """


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (
            loop("num_threads(THREADS > 1 ? 2 : 1)", 16, 3).replace(
                "3);", '3); _Pragma("omp parallel") compute(0.1);'
            ),
            "only 2 of 8 workers can ever work at {}: it runs with a team of 2",
        ),
        (loop("", 3, 16), "only 3 of 8 workers can ever work at {}: too few"),
        (loop("schedule(static, 100)", 400, 0.1), "only 4 of 8 workers can ever work at {}: too few"),
    ],
    ids=["team", "iterations", "chunks"],
)
def test_a_limit_on_concurrency_says_how_many_can_work_and_where(measure, code, words):
    finding = top_finding(measure, code, thread_check=False)
    assert finding.cause == "limited-concurrency"
    assert words.format(place(code, "omp parallel")) in finding.text
    assert ("schedule(dynamic" in finding.advice) == ("schedule" in code)


def test_advice_has_a_chunk_size_and_its_gain(measure):
    finding = top_finding(measure, loop("", 2000, "i * 4e-5"))
    assert finding.cause == "load-imbalance"
    size, gain = re.search(
        r"schedule\(dynamic, (\d+)\) is predicted to gain (\S+) at 8", finding.advice
    ).groups()
    assert 1 <= int(size) <= 2000 / 8 / 8
    assert float(gain) == pytest.approx(0.45, abs=0.1)


def test_no_chunks_are_advised_where_handing_them_out_costs_more_than_they_gain():
    costs = LoopCosts(np.array([1e-6, 3e-6]), entries=1)
    assert costs.seconds(2, 2, 0.0) == pytest.approx(3e-6)
    assert costs.seconds(100, 2, 0.0) == pytest.approx(2e-6, rel=0.03)
    assert costs.seconds(100, 2, 1e-7) == pytest.approx(1e-5)


STAGGERED = f"""{COMPUTE}
static void *work(void *unused) {{ compute(40.0 / THREADS); return unused; }}
int main(void) {{
    pthread_t threads[64];
    for (int i = 0; i < THREADS; i++) {{
        compute(40.0 / THREADS);
        pthread_create(&threads[i], NULL, work, NULL);
    }}
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}}
"""


@pytest.mark.clock
def test_workers_that_start_late_are_not_uneven_work(measure):
    finding = top_finding(measure, STAGGERED)
    assert (finding.cause, finding.location) == ("start-up", place(STAGGERED, "pthread_create"))


POLLS = f"""{COMPUTE}
static _Atomic int posted, finished;
static void *serve(void *unused) {{
    for (int seen = 0; seen < 8; seen++) {{
        while (posted == seen) usleep(12000);
        compute(12.0 / THREADS);
        finished++;
    }}
    return unused;
}}
int main(void) {{
    pthread_t threads[64];
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, serve, NULL);
    while (posted < 8) {{
        usleep(300);
        if (finished == posted * THREADS) posted++;
    }}
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}}
"""


@pytest.mark.clock
def test_workers_that_sleep_while_work_waits_are_named_at_their_sleep(measure):
    finding = measure(POLLS, repetitions=2).findings[0]
    assert finding.cause == "sleeping"
    assert finding.location in (place(POLLS, "usleep(12000)"), place(POLLS, "usleep(300)"))


SKEWED = f"""{COMPUTE}
#include <mpi.h>
int main(int argc, char **argv) {{
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (!rank) compute(100);
    pascal_start(1);
    MPI_Allreduce(MPI_IN_PLACE, &rank, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    compute(60.0 / size);
    pascal_stop(1);
    MPI_Finalize();
}}
"""


@pytest.mark.clock
def test_a_wait_for_work_before_the_mark_says_so(measure, kernel):
    need("mpicc")
    result = measure(kernel(SKEWED, mpi=True), threads=[1], ranks=[1, 2], repetitions=1)
    (finding, *_) = diagnose(result.estimates).findings
    assert f"the wait at {place(SKEWED, 'Allreduce')} is for work before the mark" in finding.text
    assert "put MPI_Barrier before the mark" in finding.advice


def test_split_dwarf_has_its_lines(measure, kernel):
    code = loop("", 4, 1)
    regions = measure(kernel(code, flags=["-gsplit-dwarf"]), threads=[1], repetitions=1).sweep.regions
    assert [region.place for region in regions.values()] == [place(code, "omp parallel")]


GENERATED = """/* Generated by Cython 3.0.11 */
int helper;
  /* "pkg/fast.pyx":12
 *     for i in prange(n):             # <<<<<<<<<<<<<<
 */
  work();
  /* "View.MemoryView":99
 */
  slice();
/* --- Runtime support code --- */
int other;
"""


def test_cythons_lines_map_back_to_the_pyx(tmp_path):
    (tmp_path / "pkg").mkdir()
    (tmp_path / "pkg/fast.pyx").touch()
    (tmp_path / "pkg/fast.c").write_text(GENERATED)
    found = [as_written(tmp_path, "pkg/fast.c", line) for line in (2, 6, 9, 11)]
    assert found == [None, (str(tmp_path / "pkg/fast.pyx"), 12), None, None]
    assert as_written(tmp_path, "pkg/fast.pyx", 3) == ("pkg/fast.pyx", 3)
