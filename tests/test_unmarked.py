"""Programs without marks, cut short by a survey. They sleep, so their times hold on any machine."""

import subprocess
import textwrap

import pytest

from pytest_pascal import PascalError
from pytest_pascal.model import RunKind
from pytest_pascal.programs.command import Command
from pytest_pascal.programs.function import Function
from pytest_pascal.programs.native import INCLUDE
from tests.conftest import line_of, need

STEP = """
static void step(double ms) {
    #pragma omp parallel for
    for (int i = 0; i < 2; i++) nap(ms / 2);
}
"""
MANY_REGIONS = (
    STEP
    + """
int main(void) {
    nap(40);
    for (int s = 0; s < 50; s++) {
        step(4);
        #pragma omp parallel for
        for (int i = 0; i < 2; i++) nap(3);
    }
}
"""
)
SHAPES = {
    "a time loop inside one region": """
    int main(void) {
        #pragma omp parallel
        for (int s = 0; s < 50; s++) {
            #pragma omp for
            for (int i = 0; i < 2; i++) nap(5);
        }
    }""",
    "one dynamic loop": """
    int main(void) {
        #pragma omp parallel for schedule(dynamic)
        for (int i = 0; i < 125; i++) nap(4);
    }""",
    "tasks": """
    int main(void) {
        #pragma omp parallel
        #pragma omp single
        for (int i = 0; i < 125; i++) {
            #pragma omp task
            nap(4);
        }
    }""",
    "a pool": """
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static int left = 125;
    static void *work(void *unused) {
        for (;; nap(4)) {
            pthread_mutex_lock(&lock);
            int item = left--;
            pthread_mutex_unlock(&lock);
            if (item <= 0) return unused;
        }
    }
    int main(void) {
        pthread_t others[8];
        for (int t = 1; t < THREADS; t++) pthread_create(&others[t], NULL, work, NULL);
        work(NULL);
        for (int t = 1; t < THREADS; t++) pthread_join(others[t], NULL);
    }""",
    "readers": """
    static FILE *file;
    static _Atomic int left = 125;
    static void *work(void *unused) {
        for (char block[64]; left-- > 0 && fread(block, 1, sizeof block, file);) nap(4);
        return unused;
    }
    int main(void) {
        pthread_t others[8];
        file = fopen("/dev/zero", "r");
        for (int t = 1; t < THREADS; t++) pthread_create(&others[t], NULL, work, NULL);
        work(NULL);
        for (int t = 1; t < THREADS; t++) pthread_join(others[t], NULL);
    }""",
    "pthread barriers": """
    static pthread_barrier_t barrier;
    static void *work(void *unused) {
        for (int s = 0; s < 50; s++) { nap(10.0 / THREADS); pthread_barrier_wait(&barrier); }
        return unused;
    }
    int main(void) {
        pthread_t others[8];
        pthread_barrier_init(&barrier, NULL, THREADS);
        for (int t = 1; t < THREADS; t++) pthread_create(&others[t], NULL, work, NULL);
        work(NULL);
        for (int t = 1; t < THREADS; t++) pthread_join(others[t], NULL);
    }""",
}


@pytest.fixture(autouse=True)
def idle_threads_sleep(monkeypatch):
    """One that spins would hold up a sleeper's waking, where the machine is busy."""
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")


def in_main(body):
    return STEP + "int main(int argc, char **argv) {\n" + textwrap.dedent(body) + "\n}"


def surveys(result):
    return sum(run.kind is RunKind.SURVEY for run in result.sweep.runs)


def assert_cut(result, share=0.5, threads=(1, 2)):
    """Counts steps, which no neighbour can change. Scripted programs check the estimates."""
    runs = [run for run in result.sweep.timed_runs if run.cell.workers in threads]
    assert all(run.truncated and run.loops[0].seen < share for run in runs), result.remarks


@pytest.mark.clock
def test_without_a_stated_rate_timed_runs_stay_whole(measure):
    result = measure(MANY_REGIONS, repetitions=1, region="loop")
    assert (result.saving(1), result.saving(2), surveys(result)) == (0, 0, 0)
    assert result.time(1) == pytest.approx(0.5, rel=0.3)


@pytest.mark.parametrize(
    ("shape", "compiler"),
    [(shape, "gcc") for shape in SHAPES]
    + [(shape, "clang") for shape in ("a time loop inside one region", "tasks")],
)
def test_every_shape_is_cut(measure, kernel, shape, compiler):
    need(compiler)
    assert_cut(measure(kernel(SHAPES[shape], compiler=compiler), rate=0.2, repetitions=2), 0.7)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("schedule", ["guided", "monotonic: dynamic, 7"])
def test_a_survey_runs_every_iteration_once(measure, kernel, compiler, schedule):
    need(compiler)
    code = f"""
    int main(int argc, char **argv) {{
        long sum = 0, last = 0;
        #pragma omp parallel for schedule({schedule}) reduction(+:sum) lastprivate(last)
        for (long i = 300000 * argc; i > 0; i -= 3) {{ sum += i; last = i; }}
        unsigned long long total = 0;
        #pragma omp parallel for schedule({schedule}) reduction(+:total)
        for (unsigned long long i = 5; i < 100005ull * argc; i += 2) total += i;
        return sum != 15000150000 || last != 3 || total != 2500200000;
    }}"""
    measure(kernel(code, compiler=compiler), repetitions=2, region="program")


def test_fortran_is_cut(measure, kernel):
    need("gfortran")
    code = """
    program solver
      use iso_c_binding
      interface
        subroutine usleep(time) bind(c)
          import
          integer(c_int), value :: time
        end subroutine
      end interface
      integer :: s, i
      do s = 1, 50
        !$omp parallel do
        do i = 1, 2
          call usleep(5000)
        end do
      end do
    end program
    """
    assert_cut(measure(kernel(code, "solver.f90"), rate=0.2, repetitions=2), 0.7)


@pytest.mark.parametrize(
    "exchange",
    [
        "MPI_Allreduce(MPI_IN_PLACE, &x, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD)",
        "MPI_Sendrecv_replace(&x, 1, MPI_INT, n - 1 - r, 0, n - 1 - r, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)",
    ],
    ids=["collective", "halo"],
)
def test_all_ranks_end_together(measure, kernel, exchange):
    need("mpicc")
    code = f"""
    #include <mpi.h>
    int main(int argc, char **argv) {{
        int r, n, x = 0;
        MPI_Init(&argc, &argv);
        MPI_Comm_rank(MPI_COMM_WORLD, &r);
        MPI_Comm_size(MPI_COMM_WORLD, &n);
        for (int s = 0; s < 30; s++) {{ nap(40.0 / n); {exchange}; }}
        MPI_Finalize();
    }}"""
    result = measure(kernel(code, mpi=True), rate=0.2, repetitions=1, threads=[1], ranks=[1, 2])
    assert_cut(result, 0.7)


def test_openmp_inside_a_python_call_is_cut(measure, kernel, tmp_path):
    library = tmp_path / "libsteps.so"
    source = kernel(STEP + "void solve(void) { for (int s = 0; s < 50; s++) step(10); }").sources[0]
    subprocess.run(["cc", "-shared", "-fPIC", "-fopenmp", f"-I{INCLUDE}", source, "-o", library], check=True)

    def call(threads, _):
        import ctypes

        ctypes.CDLL(str(library)).solve()

    assert_cut(measure(Function.of(call, tmp_path), rate=0.2, repetitions=1), 0.7)


@pytest.mark.clock
def test_a_heavy_chunk_at_the_end_is_in_the_estimate(measure):
    loop = "#pragma omp parallel for schedule(dynamic)\nfor (int i = 0; i < 100; i++) nap(i == 95 ? 200 : 2);"
    result = measure(in_main(loop), rate=0.2, repetitions=1)
    assert result.efficiency(2) < 0.8


@pytest.mark.clock
def test_steps_that_depend_on_the_threads_are_not_cut(measure):
    batches = "for (int i = 0; i < 80; i += THREADS) {\n#pragma omp parallel\nnap(4);\n}"
    result = measure(in_main(batches), rate=0.2)
    assert (result.saving(1), "depend on the thread count" in result.remarks) == (0, True)
    assert result.efficiency(2) == pytest.approx(1, abs=0.3)


def test_a_main_loop_is_named_and_judged_apart_from_a_long_set_up(measure):
    code = in_main("nap(300);\nfor (int s = 0; s < 20; s++) step(1);")
    result = measure(code, region="loop", repetitions=1)
    assert f"main loop: 20 steps at kernel.c:{line_of(code, 'pragma')}," in result.remarks
    assert result.time(1) < result.time(1, region="program") - 0.29


def test_ranks_are_cut_though_one_alone_makes_no_call(measure, kernel):
    need("mpicc")
    code = """
    #include <mpi.h>
    int main(int argc, char **argv) {
        int n;
        MPI_Init(&argc, &argv);
        MPI_Comm_size(MPI_COMM_WORLD, &n);
        for (int s = 0; s < 30; s++) { nap(20.0 / n); if (n > 1) MPI_Barrier(MPI_COMM_WORLD); }
        MPI_Finalize();
    }"""
    result = measure(kernel(code, mpi=True), rate=0.2, repetitions=1, threads=[1], ranks=[1, 2])
    assert_cut(result, threads=[2])
    assert "At 1 rank x 1 thread it passes nothing that a run could end at" in result.remarks


def test_a_short_run_that_lacks_its_threads_is_no_set_up_error(measure):
    code = """int main(void) {
        const char *plan = getenv("PASCAL_PROGRESS");
        long last_step = 0;
        if (plan) sscanf(plan, "%*d:%*d:%*d:%*d:%ld", &last_step);
        if (last_step) omp_set_num_threads(1);
        for (int step = 0; step < 40; step++) {
            #pragma omp parallel
            nap(10.0 / omp_get_num_threads());
        }
    }"""
    result = measure(code, rate=0.2, repetitions=2)
    assert "A short run ended before its workers had started" in result.remarks
    assert result.saving(2) == 0


def static_loop(body, clause=""):
    loop = f"#pragma omp parallel for {clause}\nfor (int i = 0; i < 100; i++) {{ {body} }}"
    return f"static long own[2];\nint main(void) {{\n{loop}\nreturn own[0] < 0;\n}}"


@pytest.mark.clock
def test_one_static_loop_is_sampled_without_a_mark(measure):
    result = measure(static_loop("nap(0.5 + i * 0.1);"), rate=0.2, repetitions=2)
    assert "main loop: 100 iterations" in result.remarks
    assert_cut(result, 0.21)
    assert (result.time(1), result.efficiency(2)) == pytest.approx((0.555, 0.69), rel=0.15)


@pytest.mark.parametrize(
    ("body", "clause", "compiler"),
    [
        ("own[omp_get_thread_num()]++; nap(2);", "", "gcc"),
        ("nap(i * 0.04);", "schedule(static, 1)", "gcc"),
        ("nap(2);", "", "clang"),
    ],
    ids=["indexed by thread", "dealt out in turn", "LLVM"],
)
def test_a_static_loop_that_cannot_be_sampled_runs_whole(measure, kernel, body, clause, compiler):
    need(compiler)
    result = measure(kernel(static_loop(body, clause), compiler=compiler), rate=0.2, repetitions=2)
    assert (result.saving(1), result.saving(2), result.warnings) == (0, 0, [])
    assert "A mark in the loop at kernel.c:" in result.remarks


@pytest.mark.parametrize(
    "listing",
    [
        'glob_t found; glob("data/*", 0, 0, &found);',
        'glob_t found; glob("*/*.in", 0, 0, &found);',
        'struct dirent **names; scandir("data", &names, 0, 0);',
        'opendir("data");',
        'ftw("data", ignore, 4);',
    ],
)
def test_a_survey_is_cached_until_a_folder_that_it_listed_changes(measure, kernel, tmp_path, listing):
    headers = "".join(f"#include <{name}.h>\n" for name in ("glob", "dirent", "ftw"))
    ignore = "static int ignore(const char *path, const struct stat *status, int kind) { return 0; }\n"
    built = kernel(headers + ignore + in_main(f"{listing}\nfor (int s = 0; s < 30; s++) step(2);"))
    (tmp_path / "data").mkdir()
    was_cached = []
    for name in ("a.in", "a.in", "b.in"):
        (tmp_path / "data" / name).touch()
        was_cached.append(bool(measure(built, rate=0.2, repetitions=1, threads=[2]).sweep.cached_surveys))
    assert was_cached == [False, True, False]


def test_files_are_a_full_runs_afterwards(measure, tmp_path):
    body = """
    char name[32];
    sprintf(name, "own-%d.txt", THREADS);
    FILE *shared = fopen("out.txt", "w"), *own = fopen(name, "w");
    fclose(fopen("scratch", "w"));
    for (int s = 0; s < 30; s++) { step(4); fprintf(shared, "%d\\n", s); fflush(shared); }
    fputs("done", own);
    remove("scratch");
    """
    result = measure(in_main(body), rate=0.2)
    result.structural_efficiency(8)
    assert result.saving(1) > 0.5
    assert (tmp_path / "out.txt").read_text().split() == [str(step) for step in range(30)]
    assert {path.name: path.read_text() for path in tmp_path.glob("own-*")} == {
        "own-1.txt": "done",
        "own-2.txt": "done",
    }
    assert not (tmp_path / "scratch").exists()


def test_a_script_does_not_go_on_after_its_solver_was_ended(measure, kernel, tmp_path, monkeypatch):
    monkeypatch.setattr("pytest_pascal.programs.process.POLL_SECONDS", 1000)  # so only its bell can end it
    solver = kernel(in_main('for (int s = 0; s < 40; s++) step(10);\nputs("converged");')).prepare(
        tmp_path, False
    )
    script = Command(("sh", "-c", f"{solver.argv[0]} > log; grep -q converged log"), tmp_path)
    assert_cut(measure(script, rate=0.2, repetitions=2), 0.7)


def test_a_python_kernels_survey_is_cached_until_its_set_up_or_a_module_would_differ(project):
    library = project.write("steps.c", STEP + "void steps(int count) { while (count--) step(6); }")
    subprocess.run(
        ["cc", "-fopenmp", "-shared", "-fPIC", f"-I{INCLUDE}", library, "-o", "steps.so"], check=True
    )
    project.write("test_it.py", """
        import ctypes
        def load(_):
            import factor
            return int(open("deck").read()) * factor.TIMES
        def kernel(threads, count):
            ctypes.CDLL("./steps.so").steps(count)
        def test_it(pascal):
            pascal.run(pascal.function(kernel, setup=load), repetitions=1, budget=0, rate=0.2)
    """)  # fmt: skip
    for deck, times, cached in [(30, "1", False), (30, "1", True), (40, "1", False), (40, "1 + 1", False)]:
        project.write("deck", str(deck))
        project.write("factor.py", f"TIMES = {times}")
        text = project.start("-v").communicate()[0]
        assert f"main loop: {deck * len(times.split('+'))} steps" in text
        assert ("taken from the cache" in text) == cached


def test_a_survey_is_cached_until_a_file_that_it_read_changes(measure, kernel, tmp_path):
    loop = 'int n;\nif (fscanf(fopen("deck", "r"), "%d", &n)) for (int s = 0; s < n; s++) step(6);'
    built = kernel(in_main(f'fopen("mounts", "r");\n{loop}'))
    (tmp_path / "mounts").symlink_to("/proc/self/mounts")
    found = []
    for steps in (30, 30, 60):
        (tmp_path / "deck").write_text(str(steps))
        result = measure(built, rate=0.2, repetitions=1)
        found.append((bool(surveys(result)), result.sweep.main_loops[0].steps))
    assert found == [(True, 30), (False, 30), (True, 60)]


@pytest.mark.parametrize(
    ("variable", "is_kept"), [("BUILD_MODE", False), ("CI_MESH", False), ("CI_JOB_ID", True)]
)
def test_a_survey_is_cached_until_a_variable_changes_that_may_matter(
    measure, kernel, monkeypatch, variable, is_kept
):
    """The program names only CI_MESH. A library might read BUILD_MODE, which no CI system sets."""
    built = kernel(in_main('for (int s = 0; s < (getenv("CI_MESH") ? 30 : 31); s++) step(4);'))
    was_surveyed = []
    for value in ("1", "1", "2"):
        monkeypatch.setenv(variable, value)
        was_surveyed.append(bool(surveys(measure(built, rate=0.2, repetitions=1, threads=[2], budget=0))))
    assert was_surveyed == [True, False, not is_kept]


def test_a_run_that_leaves_the_path_brings_a_new_survey(measure, kernel, tmp_path):
    body = """
    if (access("other", F_OK)) for (int s = 0; s < 30; s++) step(4);
    else for (int s = 0; s < 45; s++) {
        #pragma omp parallel for
        for (int i = 0; i < 2; i++) nap(2);
    }
    """
    built = kernel(in_main(body))
    measure(built, rate=0.2, repetitions=1)
    (tmp_path / "other").touch()
    result = measure(built, rate=0.2, repetitions=2)
    assert (result.sweep.main_loops[0].steps, result.saving(1) > 0.5) == (45, True)


@pytest.mark.clock
def test_without_a_survey_an_endless_program_gets_its_steps_efficiency(measure):
    result = measure(in_main("for (;;) step(6);"), rate="auto", survey=False, budget=1, repetitions=2)
    assert result.efficiency(2) == pytest.approx(1, abs=0.3)
    with pytest.raises(PascalError, match="no total time"):
        result.time(1)


def test_millions_of_regions_get_a_bound(measure):
    body = "for (int s = 0; s < 1200000; s++) {\n#pragma omp parallel\n{ volatile int x = s; }\n}"
    result = measure(in_main(body), threads=[1], repetitions=1)
    assert 0 < result.structural_efficiency(8) <= 1
    assert not any(run.log_full for run in result.sweep.runs if run.kind is RunKind.REPLAY)


MARKED = {
    "a heavy iteration": (
        """
        #pragma omp parallel for schedule(dynamic)
        for (int i = 0; i < 100; i++) {
            if (!pascal_sample(1, i, 100)) continue;
            nap(i == 95 ? 200 : 1);
            pascal_stop(1);
        }
        """,
        0.3,
        0.62,
    ),
    "serial output": (
        "for (int s = 0; s < 100; s++) { STEP(s, 100) step(2); if (s % 25 == 0) nap(50); END }",
        0.4,
        0.67,
    ),
    "a late phase": (
        "for (int s = 0; s < 80; s++) { STEP(s, 80) step(2); if (s > 69) nap(20); END }",
        0.36,
        0.64,
    ),
    "convergence": (
        "for (int s = 0; s < 250; s++) { STEP(s, 250) step(4); END if (s == 74) break; }",
        0.3,
        1,
    ),
    "a restart": ("for (int s = 500; s < 580; s++) { STEP(s, 580) step(4); END }", 0.32, 1),
    "counting down": ("for (int s = 79; s >= 0; s--) { STEP(s, 80) step(4); END }", 0.32, 1),
}


@pytest.mark.clock
@pytest.mark.parametrize("case", MARKED)
def test_marked_loops_have_no_blind_spot(measure, case):
    body, seconds, efficiency = MARKED[case]
    marks = "\n#define STEP(s, n) if (!pascal_step(1, s, n)) continue;\n#define END pascal_stop(1);\n"
    result = measure(marks + in_main(body), repetitions=2)
    assert result.time(1) == pytest.approx(seconds, rel=0.3), result.remarks
    assert result.efficiency(2) == pytest.approx(efficiency, rel=0.25), result.remarks


def test_an_estimate_without_a_survey_says_what_it_cannot_see_and_so_does_a_long_set_up(measure):
    body = """
    nap(200);
    for (int s = 0; s < 60; s++) { if (!pascal_step(1, s, 60)) continue; step(2); pascal_stop(1); }
    """
    remarks = measure(in_main(body), survey=False, estimator="median", repetitions=1).remarks
    assert "a later phase, a rare costly step or an early end is not seen" in remarks
    assert "is serial set-up or wind-down outside the marks" in remarks
