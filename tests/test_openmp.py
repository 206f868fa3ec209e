"""Programs without marks, under real OpenMP runtimes."""

import subprocess

import pytest

from pytest_pascal.errors import RunError
from pytest_pascal.programs import native
from pytest_pascal.programs.command import Command
from tests.conftest import line_of, need, write_source

CONSTRUCTS = """
int main(int argc, char **argv) {
    long sum = 0, n = 8 * argc;
    #pragma omp parallel for reduction(+ : sum)
    for (int i = 0; i < 8; i++) nap(5), sum++;
    #pragma omp parallel for schedule(dynamic) reduction(+ : sum)
    for (int i = 0; i < 8; i++) nap(5), sum++;
    #pragma omp parallel for schedule(guided, 1)
    for (int i = 0; i < 8; i++) nap(5);
    #pragma omp parallel for schedule(runtime)
    for (long i = 0; i < n; i++) nap(5);
    #pragma omp parallel for schedule(monotonic : dynamic, 2)
    for (unsigned long long i = 0; i < (unsigned long long)n; i++) nap(5);
    #pragma omp parallel sections
    {
        nap(20);
        #pragma omp section
        nap(20);
    }
    #pragma omp parallel
    #pragma omp single
    for (int i = 0; i < 8; i++) {
        #pragma omp task firstprivate(i) shared(sum)
        { nap(5); __atomic_fetch_add(&sum, i, __ATOMIC_RELAXED); }
    }
    #pragma omp parallel
    #pragma omp single
    #pragma omp taskloop num_tasks(8)
    for (int i = 0; i < 8; i++) nap(5);
    return sum != 16 + 28;
}
"""


@pytest.fixture(params=["gcc", "clang"])
def compiled(request, kernel):
    need(request.param)
    return lambda code, **options: kernel(code, compiler=request.param, **options)


@pytest.mark.clock
def test_every_construct_is_a_region_with_its_line(measure, compiled):
    result = measure(compiled(CONSTRUCTS))
    lines = [number for number, text in enumerate(CONSTRUCTS.split("\n"), 1) if "omp parallel" in text]
    regions = {dotted: result.sweep.regions[key].place for key, dotted in result.estimates.ids.items()}
    assert regions == {str(number): f"kernel.c:{line}" for number, line in enumerate(lines, 1)}
    for number in regions:
        assert result.time(1, region=number) == pytest.approx(0.045, abs=0.02)
        assert result.efficiency(2, region=number) > 0.52
        assert result.structural_efficiency(2, region=number) > 0.85
    assert "no marks, so it was run in full" in result.remarks


@pytest.mark.clock
def test_waits_at_barriers_locks_and_between_regions(measure, compiled):
    code = """
    int main(void) {
        omp_lock_t lock;
        omp_init_lock(&lock);
        #pragma omp parallel
        {
            nap(omp_get_thread_num() ? 20 : 100);
            #pragma omp barrier
            #pragma omp critical(named)
            nap(50);
            #pragma omp barrier
            omp_set_lock(&lock);
            nap(30);
            omp_unset_lock(&lock);
        }
        nap(120);
    }
    """
    runs = measure(compiled(code), repetitions=1).sweep.timed_runs
    (account,) = (run.breakdown for run in runs if run.cell.threads == 2)
    seconds = {}
    for loss in account.losses:
        key = loss.location if loss.cause == "lock" else loss.cause
        seconds[key] = seconds.get(key, 0) + loss.share * account.seconds * 2
    expected = {
        "imbalance": 0.08,
        "serial": 0.12,
        f"kernel.c:{line_of(code, 'omp critical')}": 0.1,
        f"kernel.c:{line_of(code, 'omp_set_lock')}": 0.06,
    }
    assert {key: seconds[key] for key in expected} == pytest.approx(expected, abs=0.03)


def test_nested_regions_and_marks_work_together(measure, compiled):
    code = """
    int main(void) {
        omp_set_max_active_levels(2);
        pascal_start(7);
        #pragma omp parallel
        {
            #pragma omp parallel num_threads(1)
            nap(20);
            pascal_start(8); nap(10); pascal_stop(8);
        }
        pascal_stop(7);
    }
    """
    assert list(measure(compiled(code)).estimates.ids.values()) == ["7", "7.8", "7.1001", "7.1002"]


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_region_in_a_privately_opened_library(measure, kernel, tmp_path, compiler):
    need(compiler)
    library = (
        "void work(void) {\n#pragma omp parallel for schedule(dynamic)\nfor (int i = 0; i < 8; "
        "i++) {\n#pragma omp critical\nnap(1);\n}}"
    )
    source = write_source(tmp_path / "library.c", library)
    subprocess.run(
        [
            compiler,
            "-g",
            "-fopenmp",
            "-shared",
            "-fPIC",
            "-DPASCAL_DISABLE",
            *native.compile_flags(),
            source,
            "-o",
            tmp_path / "lib.so",
        ],
        check=True,
    )
    host = (
        '#include <dlfcn.h>\nint main(void) { ((void (*)(void))dlsym(dlopen("./lib.so", '
        'RTLD_NOW | RTLD_LOCAL), "work"))(); }'
    )
    regions = measure(kernel(host, openmp=False, libs=("dl",))).sweep.regions
    assert [region.place for region in regions.values()] == ["library.c:3"]


@pytest.mark.clock
def test_fortran_regions_and_marks(measure, kernel):
    need("gfortran")
    code = """
    program rows
      use pascalops
      use, intrinsic :: iso_c_binding
      interface
        subroutine usleep(microseconds) bind(c)
          import; integer(c_int), value :: microseconds
        end subroutine
      end interface
      integer(8) :: n = 100
      call pascal_start(3)
      !$omp parallel do schedule(dynamic)
      do i = 1, 100
        if (.not. pascal_sample(1, i - 1, n)) cycle
        call usleep(4000)
        call pascal_stop(1)
      end do
      call pascal_stop(3)
      if (.not. pascal_truncated()) error stop
    end program
    """
    result = measure(kernel(code, "rows.f90"), budget=0)
    assert result.time(2, region=1) == pytest.approx(0.21, rel=0.25)
    assert result.sweep.regions["3.1"].place == f"rows.f90:{line_of(code, 'pascal_sample')}"
    assert list(result.estimates.ids.values()) == ["3", "3.1", "3.1001"]


@pytest.mark.clock
def test_a_static_binary_is_timed_whole_and_says_so(measure, kernel):
    result = measure(kernel("int main(void) { nap(100); }", flags=["-static"], openmp=False))
    assert "could not attach" in result.remarks
    assert result.time(2) >= 0.1


def test_a_million_region_entries_fit_the_log_and_keep_their_time(measure):
    code = """
    int main(void) {
        for (int i = 0; i < 1000000; i++) {
            #pragma omp parallel
            if (i == 999999) nap(300);
        }
    }
    """
    result = measure(code, threads=[1], repetitions=1)
    assert result.sweep.runs[0].log_full
    assert result.sweep.runs[0].peak_bytes < 400 << 20
    assert 0.3 < result.time(1, region=1) < result.sweep.runs[0].wall  # the one run with hooks


@pytest.mark.parametrize(
    ("clause", "options", "env", "message"),
    [
        ("num_threads(3)", {}, {}, "OpenMP used 3 threads, not the 2 asked for"),
        ("", {"openmp": False}, {}, "used 1 thread, not the 2 asked for. Is -fopenmp missing"),
        ("", {}, {"OMP_THREAD_LIMIT": "1"}, "OMP_THREAD_LIMIT is 1"),
    ],
)
def test_other_thread_counts_than_asked_for_are_a_set_up_error(
    measure, kernel, monkeypatch, clause, options, env, message
):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(RunError, match=f"set-up error.*{message}"):
        measure(
            kernel(f"int main(void) {{\n#pragma omp parallel {clause}\nnap(1);\n}}", **options),
            min_efficiency=0.5,
        )


def test_output_and_exit_status_do_not_change(compiled, measure, tmp_path):
    built = compiled(
        CONSTRUCTS.replace("return sum != 16 + 28", 'printf("sum %ld", sum); fputs("done", stderr); return 3')
    )
    with pytest.raises(RunError, match=r"(?s)status 3.*stderr ---\ndone\n--- stdout ---\nsum 44$"):
        measure(Command(built.prepare(tmp_path, mpi=False).argv, tmp_path))


@pytest.mark.clock
@pytest.mark.parametrize(("threads", "expected"), [(2, 1 / 1.1), (8, 1 / 1.7), (32, 1 / 4.1)])
def test_structural_efficiency_follows_amdahl(measure, threads, expected):
    code = """
    int main(void) {
        pascal_start(1);
        nap(64);
        #pragma omp parallel for
        for (int i = 0; i < 32; i++) nap(18);
        pascal_stop(1);
    }
    """
    assert measure(code, repetitions=1, threads=[1]).structural_efficiency(threads) == pytest.approx(
        expected, abs=0.06
    )


@pytest.mark.clock
@pytest.mark.parametrize(("schedule", "lowest", "highest"), [("static", 0.4, 0.68), ("dynamic", 0.8, 1.0)])
def test_threads_that_compute_on_one_cpu_are_replayed_as_if_each_had_its_own(
    measure, schedule, lowest, highest
):
    code = f"""
    int main(void) {{
        pascal_start(1);
        #pragma omp parallel for schedule({schedule})
        for (int i = 0; i < 400; i++)
            for (volatile double x = 0; x < 300 * i; x += 1) {{}}
        pascal_stop(1);
    }}
    """
    assert lowest < measure(code, repetitions=1, threads=[1]).structural_efficiency(8) <= highest


@pytest.mark.clock
def test_an_ordered_section_is_serial_in_the_replay(measure, compiled):
    code = """
    int main(void) {
        #pragma omp parallel for ordered schedule(static, 1)
        for (int i = 0; i < 16; i++) {
            #pragma omp ordered
            nap(5);
        }
    }
    """
    assert measure(compiled(code), threads=[1], repetitions=1).structural_efficiency(4) < 0.35
