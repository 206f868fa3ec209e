"""Programs that time themselves, run for a fixed time or read stdin, and regions that are named by line."""

import re

import numpy as np
import pytest

from pytest_pascal.commits.lines import region_at
from pytest_pascal.errors import RunError, SettingError
from pytest_pascal.model.regions import keys_for
from pytest_pascal.reported.locating import locate
from pytest_pascal.reported.printed import UNNAMED, Report, printed_times
from pytest_pascal.settings.measuring import resolve
from pytest_pascal.store.reading import read_any
from pytest_pascal.trace.events import Kind, Payload, Site, Thread, Trace
from tests.conftest import ROOT, line_of

COMPUTE = f'#include "{ROOT}/tests/cases/compute.h"'
NAMED = r'reported_time=r"(?P<name>\w+) took (?P<seconds>\S+)"'


@pytest.mark.parametrize(
    "printed",
    [
        "0.25",
        "2.5e-1",
        "2.5D-01",
        ".25",
        "0,25",
        "0.25s",
        "250ms",
        "250000us",
        "0.25,",
        "\x1b[1m0.25\x1b[0m",
        "0.25\r",
    ],
)
def test_a_time_is_read_as_programs_print_it(printed):
    assert printed_times(r"Time: (\S+)$", f"Time: {printed}\n")[UNNAMED].seconds == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("printed", "cause"),
    [
        ("nan", "not a number"),
        ("-1", "not a number"),
        ("1.2.3", "not a number"),
        ("1,250", "decimal comma"),
        ("1e400", "too large"),
    ],
)
def test_any_other_text_is_refused_with_its_cause(printed, cause):
    with pytest.raises(RunError, match=cause):
        printed_times(r"Time: (\S+)", f"Time: {printed}")


def test_the_times_of_one_name_are_added_up():
    found = printed_times(r"(?P<name>\w) (\S+)", "b 1\na 2\nb 3")
    assert [(name, each.seconds) for name, each in found.items()] == [("b", 4), ("a", 2)]


@pytest.mark.parametrize("pattern", ["no group", r"(\d)(\d)", "(", 3.5])
def test_a_pattern_must_say_which_group_is_the_time(pattern):
    with pytest.raises(SettingError, match="reported_time must be"):
        resolve(("the test", {"reported_time": pattern}))


def test_a_compiled_pattern_keeps_its_flags():
    pattern = resolve(("the test", {"reported_time": re.compile(r"time (\S+)", re.IGNORECASE)})).reported_time
    assert printed_times(pattern, "TIME 2")[UNNAMED].seconds == 2


def readings(*seen):
    """Each is a place, the time that the program was told, and the time of the run without its pauses."""
    places, told, ran = (np.array(column) for column in zip(*seen, strict=True))
    sites = [Site(Kind.CLOCK, 0) for _ in range(places.max() + 1)]
    return Trace(0, 9, sites, [Thread()], ran, ran, Payload((told * 1e9).astype(np.int64)), places)


def test_pauses_are_taken_out_of_the_part_that_was_timed():
    found = locate(readings((0, 0.0, 0.0), (1, 1.0, 1.0), (2, 4.0, 2.0), (3, 4.5, 2.5)), Report(3.0, 1e-4))
    assert (*found.spans.start, *found.spans.stop, found.unpaused) == pytest.approx((1, 2, 1 / 3))


def test_a_mean_is_found_among_the_trials():
    trace = readings((0, 0.0, 0.0), (1, 1.0, 1.0), (2, 2.0, 2.0), (1, 2.5, 2.5), (2, 4.5, 3.5))
    found = locate(trace, Report(1.5, 1e-4))
    assert (found.spans.seconds, found.repeats, found.unpaused) == pytest.approx((2, 2, 2 / 3))


def test_a_time_that_fits_two_parts_or_none_is_not_located():
    trace = readings((0, 0.0, 0.0), (1, 1.0, 1.0), (2, 3.0, 3.0), (3, 4.0, 4.0))
    assert [locate(trace, Report(seconds, 1e-4)) for seconds in (1.0, 1.7)] == [None, None]


def stating(good, bad):
    """The process takes little time, and makes up its figures."""
    return f"""
    int main(void) {{
        #pragma omp parallel
        nap(20);
        FILE *log = fopen("log", "a");
        fputs("ran\\n", log);
        printf("good took %.6f\\nsetup took %.6f\\n", {good} / THREADS, {bad});
    }}
    """


@pytest.mark.clock
def test_each_name_gets_a_verdict_from_the_same_runs(project):
    result = project.test(f"{NAMED}, min_efficiency=0.8", kernel=stating(2.0, 3.0)).run("--pascal-save")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*setup: efficiency 0.50 is below min_efficiency 0.8*"])
    (record,) = project.path.glob(".pascal/store/**/*.json*")
    good, bad = read_any(record).sweeps
    assert [(each.name.rpartition("::")[2], each.outcome) for each in (good, bad)] == [
        ("test_scales[good]", "pass"),
        ("test_scales[setup]", "fail"),
    ]
    assert [run.started for run in good.timed_runs] == [run.started for run in bad.timed_runs][
        : len(good.timed_runs)
    ]
    assert (project.path / "log").read_text() == "ran\n"


def test_each_name_is_compared_and_can_be_asked_for(project):
    body = """
    result = pascal.run(pascal.build('kernel.c'))
    assert (result.time(2, region="good"), result.efficiency(2, region="setup")) == pytest.approx((1, 0.5))
    """
    project.test(NAMED, body, stating(2.0, 3.0)).commit()
    same = project.run("--pascal-against=HEAD")
    same.assert_outcomes(passed=1)
    same.stdout.fnmatch_lines(["*2 compared, 0 new, 0 missing"])
    project.write("kernel.c", stating(2.0, 6.0))
    slower = project.run("--pascal-against=HEAD")
    slower.stdout.fnmatch_lines(["*setup: parallel time rose by 100%*", "*test_scales?good?: pass*"])


def test_a_pattern_that_matches_nothing_shows_the_output(measure):
    with pytest.raises(RunError, match=r"(?s)matches nothing.*good took"):
        measure(stating(2.0, 3.0), reported_time=r"Time: (\S+)")


TIMES_ONE_PART = f"""{COMPUTE}
int main(void) {{
    compute(60);
    double start = omp_get_wtime();
    #pragma omp parallel
    compute(80.0 / THREADS);
    printf("Time: %.6f\\n", omp_get_wtime() - start);
}}
"""


@pytest.mark.clock
def test_the_timed_part_takes_turns_and_has_its_own_bound(measure):
    result = measure(TIMES_ONE_PART, reported_time=r"Time: (\S+)")
    assert all(run.by_turns for run in result.sweep.timed_runs)
    assert 0.075 < result.time(1) < 0.12
    assert result.structural_efficiency(8) > 0.8


FILLS_ITS_TIME = """
int main(void) {
    long done = 0;
    for (double end = omp_get_wtime() + 0.3; omp_get_wtime() < end; done++) {
        #pragma omp parallel for
        for (int i = 0; i < 64; i++) for (volatile int j = 0; j < 9000; j++) {}
    }
    printf("each: %g\\n", 0.3 / done);
}
"""


@pytest.mark.clock
def test_a_program_that_fills_a_fixed_time_is_an_error_that_names_the_setting(measure):
    with pytest.raises(RunError, match=r"(?s)runs for a fixed time.*reported_time"):
        measure(FILLS_ITS_TIME, min_efficiency=0.7)
    assert measure(FILLS_ITS_TIME, reported_time=r"each: (\S+)", repetitions=1).time(1) < 0.05


GOOGLE = """
#include <benchmark/benchmark.h>
static void shared(benchmark::State &state) {
    for (auto _ : state) {
        #pragma omp parallel
        nap(16.0 / THREADS);
    }
}
static void serial(benchmark::State &state) { for (auto _ : state) nap(16); }
BENCHMARK(shared)->UseRealTime()->Arg(8);
BENCHMARK(serial)->Name("serial<a+b>")->Iterations(3);
BENCHMARK_MAIN();
"""


@pytest.mark.clock
def test_each_google_benchmark_is_measured_and_bounded_on_its_own(project):
    body = """
    kernel = pascal.build("kernel.cpp", libs=["benchmark"])
    result = pascal.run(kernel, inputs=["--benchmark_min_time=0.05"], repetitions=1)
    assert 0.016 < result.time(1, region="shared/8") < 0.024
    assert result.efficiency(2, region="serial<a+b>/iterations:3") < 0.65
    assert 0.65 < result.efficiency(2, region="shared/8")
    assert result.structural_efficiency(4, region="shared/8/real_time") > 0.7
    """
    project.test("", body).write("kernel.cpp", GOOGLE)
    project.run().assert_outcomes(passed=1)


def test_every_run_reads_stdin_from_its_start(project):
    project.write("data/in put.txt", "41\n")
    body = """
    reader = pascal.command(["sh", "-c", 'read n && echo $((n + 1))'], stdin="data/in put.txt")
    assert pascal.run(reader).output(2) == "42\\n"
    with pytest.raises(Exception, match="stdin names .*gone.txt, which does not exist"):
        pascal.run(pascal.command("cat", stdin="gone.txt"))
    """
    result = project.test("thread_check=False", body).run()
    assert "AssertionError" not in result.stdout.str()
    assert len(project.documents()[0]["data"]) == 6


KEYS = ["program", "@src/a.c:10", "1@src/a.c:10", "@src/a.c:11", "@lib/a.c:40"]


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        ("src/a.c:10", KEYS[1:3]),
        ("a.c:12", KEYS[3:4]),
        (r"..\src\a.c : 11", KEYS[3:4]),
        ("/home/p/lib/a.c:40", KEYS[4:]),
        ("a.c:20", []),
    ],
)
def test_a_region_is_found_by_its_file_and_line(typed, found):
    assert keys_for(resolve(("the test", {"region": typed})).region, KEYS) == found


TWO_REGIONS = """
int main(void) {
    #pragma omp parallel // first
    nap(5);
    nap(1);
    nap(1);
    #pragma omp parallel // second
    nap(6);
}
"""


def test_a_line_judges_its_region_and_a_wrong_one_lists_them(measure):
    line = line_of(TWO_REGIONS, "second")
    assert measure(TWO_REGIONS, region=f"kernel.c:{line}", repetitions=1).estimates.judged == (
        f"@kernel.c:{line}",
    )
    with pytest.raises(Exception, match=rf"The regions are: .*2 \(kernel.c:{line}\)"):
        measure(TWO_REGIONS, region="kernel.c:99")
    with pytest.raises(SettingError, match="reported_time is not set"):
        measure(TWO_REGIONS, region="solver")


def test_a_line_is_followed_to_the_other_commit(tmp_path):
    for name, text in (("now", "a\nnew\nnew\nb\nregion\n"), ("then", "a\nb\nregion\n")):
        (tmp_path / name / "src").mkdir(parents=True)
        (tmp_path / name / "src/k.c").write_text(text)
    assert region_at("k.c:5", tmp_path / "now", tmp_path / "now", tmp_path / "then") == "k.c:3"
