"""Peak memory of all of a program's processes."""

import pytest

import pytest_pascal
from pytest_pascal.errors import SettingError
from pytest_pascal.model import RunKind
from pytest_pascal.report.summary import cell_table, failure_text
from pytest_pascal.settings.measuring import parse_setting

MB = 1e6
FILL = """
#include <string.h>
#include <sys/wait.h>
static void *volatile kept;
static void fill(double megabytes) { kept = memset(malloc(megabytes * 1e6), 1, megabytes * 1e6); }
"""


def program(body):
    return FILL + "int main(int argc, char **argv) {\n" + body + "\n}"


FOR_EACH_THREAD = program("""
#pragma omp parallel
{ fill(atof(argv[1])); nap(20. / THREADS); }
""")


@pytest.mark.parametrize(
    ("typed", "size"),
    [
        (1000, 1000),
        ("2 GB", 2e9),
        ("1.5GiB", 1.5 * 2**30),
        ("512m", 512e6),
        ("1: 1 GB, 8: 2GB", {1: 1e9, 8: 2e9}),
    ],
)
def test_sizes_as_people_type_them(typed, size):
    assert parse_setting("max_memory", typed, "a test") == size


@pytest.mark.parametrize("typed", ["2 GBit", "-1", 0, "lots", "1,500 MB", True])
def test_what_is_no_size_is_refused(typed):
    with pytest.raises(SettingError, match="max_memory must be"):
        parse_setting("max_memory", typed, "a test")


@pytest.mark.clock
def test_memory_that_grows_with_the_threads_is_measured_shown_found_and_limited(measure):
    result = measure(FOR_EACH_THREAD, inputs=[50], max_memory={1: "80 MB", 2: "80 MB"}, repetitions=1)
    assert [result.memory(1), result.memory(2)] == pytest.approx([52 * MB, 102 * MB], abs=3 * MB)
    assert result.memory(2).low <= result.memory(2) <= result.memory(2).high
    assert [each.outcome for each in result.sweep.verdicts] == ["pass", "fail"]
    assert "MB exceeds max_memory 80 MB at 2 threads" in failure_text(result.sweep)
    assert "memory" in cell_table(result.estimates)[0]
    assert "each thread adds" in next(each.text for each in result.findings if each.rule == "memory-growth")


def test_processes_add_up_and_what_they_share_counts_once(measure):
    forks = program("""
    fill(60);
    for (int i = 0; i < 3; i++) if (!fork()) return fill(20), nap(700), 0;
    while (wait(NULL) > 0) {}
    """)
    assert measure(forks, threads=[1], repetitions=1).memory(1) == pytest.approx(122 * MB, abs=8 * MB)


def test_the_trace_does_not_count(measure):
    marks = program("""
    for (int id = 1; id <= 24; id++)
        for (int i = 0; i < 16000; i++) {
            pascal_start(id);
            for (double end = omp_get_wtime() + 3e-6; omp_get_wtime() < end;) {} /* or it is not logged */
            pascal_stop(id);
        }
    """)
    result = measure(marks, threads=[1], repetitions=1)
    assert result.memory(1) < 5 * MB < result.sweep.runs[0].peak_bytes


def test_a_cut_run_gives_only_a_floor_so_a_full_one_is_made(measure):
    leaks = program("""
    for (int step = 0; step < 100; step++) {
        if (!pascal_step(1, step, 100)) continue;
        kept = memset(malloc(500000), 1, 500000), nap(2);
        pascal_stop(1);
    }
    """)
    result = measure(leaks, threads=[1], repetitions=1, rate=0.2, estimator="median")
    assert any(text.startswith(">=") for text in cell_table(result.estimates)[1][0])
    assert result.memory(1) == pytest.approx(52 * MB, abs=3 * MB)
    assert [run.kind for run in result.sweep.runs].count(RunKind.FULL) == 1
    limited = measure(
        leaks, threads=[1], repetitions=1, rate=0.2, estimator="median", max_memory="30 MB", budget=0
    )
    assert limited.sweep.outcome == "fail"


@pytest.mark.clock
def test_a_commit_that_doubles_memory_is_reported_and_fails_if_that_is_judged(project, cli):
    kernel = program(
        "fill(%d);\npascal_start(1);\n#pragma omp parallel\nnap(20. / THREADS);\npascal_stop(1);"
    )
    project.test("predict=[], tolerance=1, time_tolerance=10", kernel=kernel % 20).commit()
    project.run("--pascal-save=before").assert_outcomes(passed=1)
    assert pytest_pascal.load(next(project.path.glob(".pascal/store/*"))).memory(2) > 20 * MB
    project.write("kernel.c", kernel % 40)
    result = project.run("--pascal-against=HEAD", "--pascal-save=after")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*warning: peak memory rose from 2* MB to 4* MB*"])
    result = project.run("--pascal-against=HEAD", "--pascal-memory-tolerance=20%")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["peak memory rose by *more than the 20% allowed*", "*edited: *fill(40);"])
    relaxed = ["compare", "before", "after", "--tolerance=1", "--time-tolerance=10"]
    assert [cli(*relaxed, f"--memory-tolerance={share}")[0] for share in ("20%", "150%")] == [1, 0]
