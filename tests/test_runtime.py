"""The marks, in really compiled programs."""

import os
import subprocess

import pytest

from pytest_pascal.errors import RunError
from pytest_pascal.programs import native
from tests.conftest import ROOT, need, write_source

LOGGING = """
int main(int argc, char **argv) {
    int n = atoi(argv[1]);
    tell("%d %d start 0", THREADS, getpid());
    #pragma omp parallel for schedule(SCHEDULE)
    for (int i = 0; i < n; i++) {
        MARK;
        tell("%d %d begun %d", THREADS, getpid(), i);
        nap(0.2);
        tell("%d %d finished %d", THREADS, getpid(), i);
        pascal_stop(1);
    }
    tell("%d %d end %d", THREADS, getpid(), pascal_truncated());
}
"""
MARKS = {
    "sample": "if (!pascal_sample(1, i, n)) continue",
    "step": "if (!pascal_step(1, i, n)) continue",
    "paramount": "pascal_paramount(1, 7, n)",
}


@pytest.fixture
def logged(measure, side_channel):
    """Gives the iterations of each count's last run, and the last thing that it told."""

    def run(mark, n, schedule="static", **settings):
        code = LOGGING.replace("MARK", MARKS[mark]).replace("SCHEDULE", schedule)
        result = measure(code, inputs=[n], repetitions=1, budget=0, **settings)
        runs = {}
        for threads, pid, *event in map(str.split, side_channel.take()):
            runs.setdefault((int(threads), pid), []).append(event)
        last_runs = {threads: events for (threads, _), events in runs.items()}
        logs = []
        for _, events in sorted(last_runs.items()):
            begun = sorted(int(index) for what, index in events if what == "begun")
            assert begun == sorted(int(index) for what, index in events if what == "finished")
            logs.append((begun, " ".join(events[-1])))
        return result, logs

    return run


@pytest.mark.parametrize("schedule", ["static", "static,3", "dynamic", "guided"])
def test_sample_takes_one_of_each_stratum_and_the_same_at_every_count(logged, schedule):
    _, ((alone, end), (shared, _)) = logged("sample", 200, schedule, rate=0.2)
    assert [index // 5 for index in alone] == list(range(40))
    assert len({index % 5 for index in alone}) > 1
    assert shared == alone
    assert end == "end 1"


def test_five_rounds_at_a_fifth_see_every_iteration_once(measure, side_channel):
    code = LOGGING.replace("MARK", MARKS["sample"]).replace("SCHEDULE", "static")
    result = measure(code, inputs=[100], threads=[1], repetitions=5, survey=False)
    timed = result.estimates.runs(result.sweep.cells[0])
    assert sorted(index for run in timed for index in run.loops[0].index) == list(range(100))


def test_steps_run_a_prefix_and_the_program_goes_on(logged):
    _, logs = logged("step", 100, threads=[1], rate=0.2, estimator="median")
    assert logs == [(list(range(20)), "end 1")]


@pytest.mark.parametrize(("rate", "count"), [(None, 7), (0.25, 25)])
def test_paramount_ends_the_program_once_all_have_finished_what_they_began(logged, rate, count):
    result, logs = logged("paramount", 100, rate=rate)
    assert [len(begun) for begun, _ in logs] == [count, count]
    assert not any(last.startswith("end") for _, last in logs)
    assert "the rest of the program was not measured" in result.remarks


@pytest.mark.parametrize("mark", MARKS)
def test_a_rate_of_one_runs_everything(logged, mark):
    result, logs = logged(mark, 30, rate=1)
    assert logs == [(list(range(30)), "end 0")] * 2
    assert result.saving(2) == 0


@pytest.mark.parametrize("mark", MARKS)
@pytest.mark.parametrize("iterations", [0, 1, 3])
def test_more_threads_than_iterations(logged, mark, iterations):
    _, logs = logged(mark, iterations, threads=[8])
    assert [begun for begun, _ in logs] == [list(range(iterations))] * 2


@pytest.mark.clock
@pytest.mark.parametrize("mark", MARKS.values(), ids=MARKS)
def test_a_loop_shorter_than_it_declared_ends_and_is_named(measure, mark):
    code = (
        "int main(void) "
        f"{{ int n = 1000; for (int i = 0; i < 5; i++) {{ {mark}; nap(1); pascal_stop(1); }} }}"
    )
    result = measure(code, threads=[1], rate=0.5, timeout=20)
    assert "declares total_it = 1000" in result.remarks
    assert result.time(1) < 0.1


@pytest.mark.clock
@pytest.mark.parametrize("mark", MARKS.values(), ids=MARKS)
@pytest.mark.parametrize("instrument", ["auto", "none"])
def test_every_thread_passes_the_marks_with_barriers_inside(measure, mark, instrument):
    code = f"""
    int main(void) {{
        #pragma omp parallel
        for (int i = 0, n = {"100 * THREADS" if "paramount" in mark else 100}; i < 100; i++) {{
            {mark};
            nap(6.0 / THREADS);
            #pragma omp barrier
            pascal_stop(1);
        }}
    }}
    """
    result = measure(code, threads=[1, 3], instrument=instrument, timeout=30)
    assert result.time(1) == pytest.approx(0.62, rel=0.3)
    assert result.time(3) == pytest.approx(0.21, rel=0.5)


def test_a_loop_that_waits_for_convergence_is_not_skipped_for_ever(measure):
    code = """
    int main(void) {
        for (int i = 0, done = 0; done < 50; i++) {
            if (!pascal_step(1, i, 100)) continue;
            done++;
            pascal_stop(1);
        }
    }
    """
    assert "declares total_it = 100" in measure(code, threads=[1], timeout=20, estimator="median").remarks


@pytest.mark.clock
def test_regions_nest_repeat_recurse_and_take_variable_ids(measure):
    code = """
    void down(int depth) { pascal_start(9); nap(5); if (depth) down(depth - 1); pascal_stop(9); }
    int main(void) {
        pascal_start(0)
        for (int id = 101; id < 103; id++)
            for (int again = 0; again < 3; again++) {
                pascal_start(id); nap(10 * (id - 100)); pascal_stop(id);
            }
        #pragma omp parallel
        { pascal_start(5); nap(40); pascal_stop(5); }
        pascal_stop(0)
        down(3);
    }
    """
    result = measure(code, instrument="manual")
    assert list(result.estimates.ids.values()) == ["0", "0.5", "0.101", "0.102", "9"]
    for region, seconds in {101: 0.03, "0.102": 0.06, 5: 0.04, 0: 0.13, 9: 0.02, None: 0.15}.items():
        assert seconds <= result.time(2, region=region) < 1.6 * seconds


def test_a_region_entered_more_often_than_it_is_logged_keeps_its_time(measure):
    code = """
    int main(void) {
        for (int i = 0; i < 20000; i++) { pascal_start(1); if (i == 19000) nap(200); pascal_stop(1); }
    }
    """
    assert 0.2 <= measure(code, threads=[1], repetitions=1).time(1, region=1) < 0.4


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("pascal_stop(4);", r"pascal_stop\(4\) at .*kernel.c:2 has no start"),
        ("for (int i = 0; i < 9; i++) (void)pascal_step(1, i, 9);", "still open when the next began"),
        ("for (int i = 0; i < 70; i++) pascal_start(i);", "nest more than 64 deep"),
        (
            "for (int i = 0; i < 3000; i++) { pascal_start(i); pascal_stop(i); }",
            "more than 2048 different marks",
        ),
        ("pascal_start(-1);", "is negative"),
        ("pascal_paramount(1, 0, 10); pascal_stop(1);", "at least 1"),
    ],
)
def test_misuse_is_named(measure, body, message):
    with pytest.raises(RunError, match=message):
        measure(f"int main(void) {{ {body} }}", threads=[1])


def test_a_region_that_is_never_stopped_gets_a_warning(measure):
    assert "never stopped" in measure("int main(void) { pascal_start(1); nap(1); }", threads=[1]).remarks


@pytest.mark.parametrize("suffix", [".c", ".cpp"])
@pytest.mark.parametrize("mark", MARKS.values(), ids=MARKS)
@pytest.mark.parametrize("disabled", [False, True])
def test_outside_the_tool_a_program_runs_in_full_and_leaves_nothing(tmp_path, suffix, mark, disabled):
    code = f"""
    int main(void) {{
        int n = 50, ran = 0;
        for (int i = 0; i < n; i++) {{ {mark}; ran++; pascal_stop(1); }}
        return ran != 50 || pascal_truncated();
    }}
    """
    source, program = write_source(tmp_path / f"k{suffix}", code), tmp_path / "k"
    flags = ["-DPASCAL_DISABLE", *native.compile_flags()] if disabled else native.outside_flags()
    compiler = "cc" if suffix == ".c" else "c++"
    subprocess.run([compiler, "-Wall", "-Wextra", "-Werror", *flags, source, "-o", program], check=True)
    before = set(tmp_path.iterdir())
    done = subprocess.run([program], cwd=tmp_path, capture_output=True, check=True)
    assert (done.stdout, done.stderr, set(tmp_path.iterdir())) == (b"", b"", before)


STRESS = """
static pthread_barrier_t barrier;
static void *work(void *number) {
    for (int entry = 0; entry < 20; entry++) {
        pascal_start(1);
        for (long i = (long)number; i < 100000; i += 4) {
            if (!pascal_sample(2, i, 100000)) continue;
            if (i % 64 == 0) { pascal_start(3); pascal_stop(3); }
            pascal_stop(2);
        }
        pascal_stop(1);
    }
    for (int i = 0; i < 100; i++) {
        if (!pascal_step(4, i, 100)) continue;
        pthread_barrier_wait(&barrier);
        pascal_stop(4);
    }
    for (int i = 0; i < 1000 && getenv("END_EARLY"); i++) { pascal_paramount(5, 50, 4000); pascal_stop(5); }
    return NULL;
}
int main(void) {
    pthread_t threads[4];
    pthread_barrier_init(&barrier, NULL, 4);
    for (int again = 0; again < 3; again++) {
        for (long t = 0; t < 4; t++) pthread_create(&threads[t], NULL, work, (void *)t);
        for (long t = 0; t < 4; t++) pthread_join(threads[t], NULL);
    }
}
"""


@pytest.mark.parametrize("sanitizer", ["thread", "address,undefined"])
def test_the_runtime_is_clean_under_sanitizers(tmp_path, sanitizer):
    need("gcc", "setarch")
    parts = [*ROOT.glob("native/runtime/*.c"), *ROOT.glob("native/marks/*.c")]
    flags = [
        "-g",
        "-O1",
        f"-fsanitize={sanitizer}",
        "-fno-sanitize-recover=all",
        f"-I{ROOT / 'native/include'}",
        f"-I{ROOT / 'native/runtime'}",
        "-pthread",
    ]
    flags.append("-fno-sanitize=null")  # misfires on a thread-local's address once the linker has relaxed it
    subprocess.run(
        ["gcc", *flags, write_source(tmp_path / "k.c", STRESS), *parts, "-o", tmp_path / "k"], check=True
    )
    for ending in ({}, {"END_EARLY": "1"}):
        env = {
            **os.environ,
            "PASCAL_TRACE": str(tmp_path),
            "PASCAL_RATE": "200000",
            "PASCAL_STALLS": "1",
            **ending,
        }
        # Older sanitizers do not cope with every address layout.
        done = subprocess.run(
            ["setarch", "-R", tmp_path / "k"],
            env=env,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert (done.returncode, done.stderr) == (0, "")
    assert len(list(tmp_path.glob("*.trace"))) == 2
