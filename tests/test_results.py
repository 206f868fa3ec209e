"""A program that scales because it computes something else does not pass."""

import dataclasses
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Thread

import numpy as np
import pytest
import scipy.sparse

import pytest_pascal
from pytest_pascal.errors import NotMeasuredError, RunError, SettingError
from pytest_pascal.model import RunKind
from pytest_pascal.programs.function import Function
from pytest_pascal.programs.python_child.outcome import threads_must_succeed
from pytest_pascal.report.summary import failure_text
from pytest_pascal.settings.measuring import parse_setting
from pytest_pascal.verdicts.agreement import Tolerance, difference
from pytest_pascal.verdicts.same_output import DEFAULT_TOLERANCE
from tests.scripted import ScriptedKernel, scripted_sweep


@dataclasses.dataclass
class Fit:
    centres: object


@pytest.mark.parametrize(
    ("first", "second", "place"),
    [
        (1.0, 1 + 1e-7, None),
        (1.0, 1 + 1e-5, "it"),
        (float("nan"), float("nan"), None),
        (1.0, float("nan"), "it"),
        (10**400, 10**400 + 1, "it"),
        (None, 0, "it"),
        (100, 99.9999999, None),
        ("sum 100", "sum 99.9999999", None),
        ("sum 1e+09", "sum 1000000001", None),
        ("-0 007", "0 7", None),
        pytest.param("9" * 5000, "9" * 4999 + "8", "it", id="long integers"),
        (np.array([10**9]), np.array([1e9 + 1]), None),
        (np.array([1.0, 1e-17]), np.array([1.0, -2e-17]), None),
        (np.array([1e9, 1.0]), np.array([1e9, 2.0]), "it[1]"),
        (np.zeros((2, 2)), np.zeros(4), "the shape of it"),
        (np.array(["a", "b"]), np.array(["a", "c"]), "it[1]"),
        (np.array([True, False]), np.array([True, True]), "it[1]"),
        ({"a": [Fit(np.ones(2))]}, {"a": [Fit(np.ones(2) + 1e-9)]}, None),
        ({"a": [Fit(np.ones(2))]}, {"a": [Fit(np.array([1, 2.0]))]}, "it['a'][0].centres[1]"),
        (scipy.sparse.eye(3), scipy.sparse.eye(3).tocsc() * (1 + 1e-9), None),
        ([1, 2], [1, 2, 3], "the length of it"),
        ("E = 1.00000001D+02J\n", "E =  99.9999999J", None),
        ("a\nsum 12", "a\nsum 13", "line 2 of it"),
        ("a\nb", "a", "line 2 of it"),
        ("hash 9a123456789012", "hash 9a123456789013", "it"),
        ("hash 123456789012ab", "hash 123456789013ab", "it"),
    ],
)
def test_results_agree_but_for_rounding(first, second, place):
    found = difference(first, second, DEFAULT_TOLERANCE, "it")
    assert (found and found.place) == place


@pytest.mark.parametrize(
    "form",
    [int, np.int32, "{} primes".format, "Found {}.".format, "-{},0.5".format, lambda n: np.array([1, n])],
)
def test_integers_agree_exactly_unless_a_tolerance_is_stated(form):
    assert difference(form(50847534), form(50847500), DEFAULT_TOLERANCE, "it")
    assert not difference(form(50847534), form(50847500), Tolerance(1e-6, 1e-6), "it")


def test_a_data_frames_integers_stay_exact_beside_floats():
    pandas = pytest.importorskip("pandas")
    first, rounded, other = (
        pandas.DataFrame({"count": [count], "mean": [mean]})
        for count, mean in ((50847534, 1.0), (50847534, 1 + 1e-9), (50847500, 1.0))
    )
    assert not difference(first, rounded, DEFAULT_TOLERANCE, "it")
    assert difference(first, other, DEFAULT_TOLERANCE, "it").place == "it['count'][0]"


@pytest.mark.parametrize(("given", "outcome"), [({}, "fail"), ({"output_tolerance": 1e-6}, "pass")])
def test_a_count_that_is_slightly_off_fails_by_default(measure, given, outcome):
    code = 'int main(void) { printf("%d primes", 50847534 - THREADS); }'
    sweep = measure(code, same_output=True, thread_check=False, repetitions=1, **given).sweep
    assert sweep.outcome == outcome


def test_no_tolerance_means_exactly():
    for first, second in ((2**63, 2**63 + 1), ("9007199254740992", "9007199254740993")):
        assert difference(first, second, Tolerance(0, 0), "it")
    assert difference(np.array([2**62]), np.array([2**62 + 1]), Tolerance(0, 0), "it")


PRINTS = """
int main(int argc, char **argv) {
    int n = 40, done = 0;
    #pragma omp parallel for reduction(+ : done)
    for (int i = 0; i < n; i++) {
        if (!pascal_sample(1, i, n)) continue;
        nap(1), done++;
        pascal_stop(1);
    }
    for (int i = 0; argc > 1 && i < 20000; i++) printf("line %d of %d\\n", i, i == 10000 ? THREADS : 0);
    printf("on %d threads\\nFinal energy: %.12f\\n", THREADS, done + 1e-9 * THREADS);
}
"""


@pytest.mark.parametrize(
    ("given", "outcome", "words"),
    [
        ({"same_output": r"Final energy: (\S+)"}, "pass", "agrees with that at 1 thread"),
        ({"same_output": r"energy: (\S+)", "output_tolerance": 0}, "fail", "'40.000000002000'"),
        ({"same_output": True}, "fail", "line 1 of stdout is 'on 2 threads'"),
        ({"same_output": r"^line 10000 of (\d)", "inputs": ["long"]}, "fail", "match 1 in stdout is '2'"),
        ({"same_output": "Total: (.*)"}, "fail", "matches nothing"),
        ({"same_output": lambda one, two: "on 1" in one and "on 2" in two}, "pass", "agrees"),
        ({"same_output": lambda one, two: one == two}, "fail", "by the test's function"),
        ({"same_output": True, "threads": [1]}, "inconclusive", "needs a second count"),
    ],
)
def test_same_output_compares_full_runs_whatever_the_rate_and_the_budget(measure, given, outcome, words):
    sweep = measure(PRINTS, rate=0.2, budget=0, repetitions=1, **given).sweep
    assert (sweep.outcome, words in failure_text(sweep)) == (outcome, True), failure_text(sweep)


def test_whole_timed_runs_serve_and_a_result_that_never_repeats_is_named(measure):
    result = measure(PRINTS, rate=1, same_output="energy: (.*)")
    assert "Final energy: 40.000000002" in result.output(2)
    assert {run.kind for run in result.sweep.runs} - {RunKind.CALIBRATION} == {RunKind.TIMED}
    sweep = measure(
        'int main(void) { printf("process %x!", getpid()); }',
        same_output=True,
        output_tolerance=0,
        thread_check=False,
    ).sweep
    assert "differs even between runs at 1 thread" in failure_text(sweep)


def test_nothing_to_compare_is_no_pass_and_a_bad_setting_says_why(measure):
    sweep = measure("int main(void) {}", same_output=True, thread_check=False, repetitions=1).sweep
    assert (sweep.outcome, "prints nothing" in failure_text(sweep)) == ("inconclusive", True)
    with pytest.raises(SettingError, match="return True or False"):
        measure(PRINTS, same_output=lambda one, two: None, repetitions=1)
    with pytest.raises(SettingError, match="As a regular expression"):
        parse_setting("same_output", "energy (", "a test")


@pytest.fixture
def python(measure, tmp_path):
    """Give it local functions: for any other, each run would import this module."""
    return lambda kernel, **given: measure(
        Function.of(kernel, tmp_path), **{"repetitions": 1, "thread_check": False} | given
    )


def test_a_return_value_is_compared_and_handed_back_however_large(python):
    def roots(threads, n):
        found = np.zeros(n)
        for step in pytest_pascal.steps(1, range(50)):
            found[step] = step**0.5
        found[-1] = threads
        return {"roots": found}

    result = python(roots, inputs=[100_000], rate=0.2, same_output=True)
    assert "the return value['roots'][99999] is 2.0, and 1.0 at 1 thread" in failure_text(result.sweep)
    assert result.output(2)["roots"][49] == 7
    assert python(roots, inputs=[100_000], rate=1, threads=[1]).output(1)["roots"].shape == (100_000,)


def test_a_record_holds_no_output(project):
    project.test("repetitions=1, predict=[], rate=1", kernel=PRINTS).run("--pascal-save").assert_outcomes(
        passed=1
    )
    (path,) = project.path.glob(".pascal/store/*")
    assert "40.000000002" not in path.read_text()
    with pytest.raises(NotMeasuredError, match="files hold none"):
        pytest_pascal.load(path).output(2)


def test_an_assertion_under_truncated_gets_a_full_run_or_is_said_not_to_have_run(python):
    def wrong_on_two(threads, n):
        total = 0
        for _ in pytest_pascal.steps(1, range(n)):
            time.sleep(0.001)
            total += threads
        if not pytest_pascal.truncated():
            assert total == n

    with pytest.raises(RunError, match="assert total == n"):
        python(wrong_on_two, inputs=[80], rate=0.2)
    (warning,) = python(wrong_on_two, inputs=[80], rate=0.2, budget=0).warnings
    assert "under truncated(), did not run at 2 threads" in warning


def test_an_exception_in_a_worker_thread_is_an_error(python):
    def dies_in_a_thread(threads, _):
        thread = Thread(target=lambda: 1 / 0)
        thread.start()
        thread.join()

    with pytest.raises(RunError, match=r"(?s)1 / 0.*a worker thread of the kernel raised ZeroDivisionError"):
        python(dies_in_a_thread)


def test_so_is_one_in_a_future_unless_the_kernel_has_seen_it():
    def divide(look):
        with threads_must_succeed(), ThreadPoolExecutor(2) as pool:
            look(pool.submit(divmod, 1, 0))
            pool.submit(divmod, 2, 0)

    def handle(future):
        with pytest.raises(ZeroDivisionError):
            future.result()

    with pytest.raises(SystemExit, match="ZeroDivisionError"):
        divide(lambda future: None)
    divide(handle)
    divide(lambda future: future.exception())


LESS_WORK = """
int main(void) {
    int n = 16 / THREADS / THREADS, done = 0;
    #pragma omp parallel for reduction(+ : done)
    for (int i = 0; i < n; i++) nap(10), done++;
    printf("%d done\\n", done);
}
"""


@pytest.mark.clock
def test_less_work_with_more_threads_fails_and_shows_the_last_lines(measure):
    sweep = measure(LESS_WORK, min_efficiency=0.7).sweep
    text = failure_text(sweep)
    assert (sweep.outcome, "does less work at 2 threads" in text) == ("fail", True)
    assert ("16 done" in text, "4 done" in text) == (True, True)


def test_a_program_that_stops_early_shows_why(measure):
    code = """
    int main(void) {
        #pragma omp parallel
        nap(1);
        if (THREADS > 1) return fputs("n is not divisible", stderr) < 0;
        nap(200), puts("sum 3.5");
    }
    """
    sweep = measure(code).sweep
    assert (sweep.outcome, "n is not divisible" in failure_text(sweep)) == ("fail", True)


def test_less_work_in_silence_is_in_doubt_and_a_regression_where_it_is_new():
    half = ScriptedKernel(sharing=0.5, noise=0.02)
    alone = scripted_sweep(half, min_efficiency=0.7)
    assert (alone.outcome, "same_output" in failure_text(alone)) == ("inconclusive", True)
    assert scripted_sweep(half, against=ScriptedKernel(noise=0.02)).outcome == "fail"
    assert scripted_sweep(half, min_efficiency=1.5).outcome == "pass"
    assert scripted_sweep(ScriptedKernel(sharing=0.8), min_efficiency=0.7).outcome == "pass"


def test_a_baseline_that_was_slowed_at_first_is_not_less_work():
    assert scripted_sweep(ScriptedKernel(slow_runs=(0, 2, 3)), repetitions=2).verdicts == []
