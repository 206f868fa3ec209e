"""The lines that findings name are those that ran."""

import importlib.util
import os
import platform
import subprocess
import sys

import pytest

from pytest_pascal.diagnosis.diagnose import diagnose
from pytest_pascal.diagnosis.source import Sources
from pytest_pascal.programs import compiled
from pytest_pascal.programs.command import Command
from pytest_pascal.trace.objects import plain_name
from tests.conftest import ROOT, line_of, need, with_serial, write_source

CHOICE = """
int main(void) {
#ifdef FIXED_SHARES
    #pragma omp parallel for schedule(static)
#else
    #pragma omp parallel for schedule(dynamic)
#endif
    for (int i = 0; i < 16; i++) {
#ifdef INNER
        #pragma omp parallel for
#endif
        for (int j = 0; j < 2; j++) nap(i < 8 ? 0 : 5);
    }
}
"""


def serial_line(result):
    return next(each.location for each in result.findings if each.rule == "serial-section")


@pytest.mark.clock
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_directive_that_was_not_compiled_is_not_blamed(measure, kernel, compiler):
    need(compiler)
    top = measure(kernel(CHOICE, flags=["-DFIXED_SHARES"], compiler=compiler), repetitions=1).findings[0]
    assert top.location == f"kernel.c:{line_of(CHOICE, 'schedule(static)')}"
    assert "schedule(static)" in top.advice
    assert "already" not in top.advice


def test_lines_that_were_seen_choose_the_branch_where_there_is_no_line_table():
    source, _ = Sources({"k.c": CHOICE}, seen={"k.c": {6}}).at("k.c:6")
    assert [each.line for each in source.directives({"parallel"}, 1, 99)] == [6, 10]


def test_the_line_of_a_call_is_read_rightly_from_dwarf_5(measure):
    built = compiled.Sources((ROOT / "tests/cases/serial_call.c",), ROOT / "tests/cases", ("-gdwarf-5",))
    assert serial_line(measure(built, repetitions=1)).endswith("serial_call.c:3")


def test_serial_work_between_entries_of_one_region_is_not_placed_inside_it(measure):
    code = """
    int main(void) {
        for (int image = 0; image < 4; image++) {
            #pragma omp parallel for
            for (int i = 0; i < 2; i++) nap(20 * i);
            for (int t = 0; t < 2; t++) // here
                nap(5);
        }
    }"""
    assert serial_line(measure(code, repetitions=1)) == f"kernel.c:{line_of(code, '// here')}"


@pytest.mark.clock
def test_many_short_gaps_do_not_hide_a_few_long_ones(measure):
    code = """
    int main(void) {
        for (int step = 0; step < 4000; step++) {
            if (step >= 3990) nap(5);
            #pragma omp parallel
            getenv("cheap");
        }
    }"""
    losses = next(run.breakdown for run in measure(code, repetitions=1).sweep.runs if run.breakdown).losses
    assert any(loss.cause == "serial" and loss.count < 1000 for loss in losses)


def built_by_hand(tmp_path, *flags, code=None):
    source = write_source(tmp_path / "own.c", code or with_serial(80))
    include = f"-I{ROOT / 'native/include'}"
    marks = ["-Dpascal_start(id)=", "-Dpascal_stop(id)=", "-DPASCALOPS_H"]
    subprocess.run(
        ["gcc", "-O2", "-fopenmp", include, *marks, *flags, source, "-o", tmp_path / "own"], check=True
    )
    return Command(("./own",), tmp_path)


@pytest.mark.parametrize("flags", [["-gdwarf-4", "-no-pie"], ["-gdwarf-5", "-gz"]])
def test_a_source_that_is_newer_than_the_program_is_pointed_out(measure, tmp_path, flags):
    program = built_by_hand(tmp_path, *flags)
    os.utime(tmp_path / "own", (1, 1))
    result = measure(program, repetitions=1)
    assert serial_line(result) == "own.c:4"
    assert "own.c is newer than the program" in " ".join(diagnose(result.estimates).remarks)


@pytest.mark.clock
def test_without_line_information_the_function_is_named(measure, tmp_path):
    code = with_serial(0, each="i < 10 ? 8 : 0")
    top = measure(built_by_hand(tmp_path, code=code), repetitions=1).findings[0]
    assert top.location == "main._omp_fn.0 in own"


@pytest.mark.clock
def test_a_lock_in_a_library_is_placed_at_the_users_call(measure, kernel, tmp_path):
    library = """
    static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER;
    void store(void) { pthread_mutex_lock(&guard); nap(5); pthread_mutex_unlock(&guard); }
    """
    source, product = write_source(tmp_path / "store.c", library), tmp_path / "libstore.so"
    subprocess.run(
        ["cc", f"-I{ROOT / 'native/include'}", "-shared", "-fPIC", source, "-o", product], check=True
    )
    code = """
    void store(void);
    int main(void) {
        #pragma omp parallel for
        for (int i = 0; i < 20; i++) {
            store(); // here
            nap(1);
        }
    }"""
    built = compiled.Sources((write_source(tmp_path / "kernel.c", code), product), tmp_path)
    top = measure(built, repetitions=1).findings[0]
    assert (top.rule, top.location) == ("lock-contention", f"kernel.c:{line_of(code, '// here')}")


@pytest.mark.clock
@pytest.mark.skipif(not importlib.util.find_spec("mpi4py"), reason="mpi4py is not installed")
def test_a_wait_in_mpi4py_has_its_python_line(measure, tmp_path):
    need("mpiexec")
    script = """
    import time
    from mpi4py import MPI
    for _ in range(4):
        sum(range(5_000_000 * (MPI.COMM_WORLD.rank == 0)))
        MPI.COMM_WORLD.Barrier()
    """
    write_source(tmp_path / "ranks.py", script)
    top = measure(
        Command((sys.executable, "ranks.py"), tmp_path), threads=[1], ranks=[2], repetitions=1
    ).findings[0]
    assert (top.rule, top.location, top.related) == ("wait-at-collective", "ranks.py:6", ("ranks.py:5",))


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_Znwm", "operator new"),
        ("_ZNSt6localeC1Ev", "std::locale::locale"),
        ("_ZNKSt6vectorIiSaIiEE4sizeEv", "std::vector::size"),
        ("_Z3maxIiET_S0_S0_", "max"),
        ("_ZNSolsEi", "std::ostream::operator<<"),
        ("__libc_malloc", "malloc"),
        ("_RINvNtCs1234_5shape4sort5mergedEB4_", "shape::sort::merge"),
        ("_ZN5shape4sort5merge17h0123456789abcdefE", "shape::sort::merge"),
    ],
)
def test_functions_have_plain_names(symbol, name):
    assert plain_name(symbol) == name


WRONG_TABLES = """
#include <signal.h>
#include <setjmp.h>
void count_down(long);
__asm__(".text; count_down: .cfi_startproc; push $8; 1: dec %rdi; jnz 1b; pop %rax; ret; .cfi_endproc");
static sigjmp_buf back;
static void on_fault(int signal) { siglongjmp(back, 1); }
int main(void) {
    #pragma omp parallel for
    for (int i = 0; i < 2; i++) count_down(50000000);
    signal(SIGSEGV, on_fault);
    for (volatile long i = 0; i < 100000000; i++) {} // here
    if (!sigsetjmp(back, 1)) *(volatile int *)8 = 1;
}"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the kernel has assembly for x86-64")
def test_a_profile_survives_wrong_unwind_tables_and_leaves_faults_to_the_program(measure):
    result = measure(WRONG_TABLES, repetitions=1)
    assert serial_line(result) == f"kernel.c:{line_of(WRONG_TABLES, '// here')}"
