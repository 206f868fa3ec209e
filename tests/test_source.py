"""What is read from source text: loops, functions and OpenMP's constructs."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_pascal.diagnosis.directives import EXCLUSIVE, LOOP, ONE_THREAD, REGION, TASK
from pytest_pascal.diagnosis.source import Source

C = """\
namespace grid {
template <class T>
auto Mesh<T>::relax(int n)
    -> void {
    const char *text = R"(} for (;;) {)"; /* #pragma omp single
    #pragma omp master */
    if (n)
#pragma omp parallel for ordered \\
            schedule(monotonic: dynamic, 4) // omp critical
        for (auto &cell : cells)
            if (cell.odd) cell.flip();
            else
                cell.keep();
    do {
#pragma omp taskwait
        n--;
    } while (n);
#ifdef BACKWARD
    for (int i = n; i--;) {
#else
    for (int i = 0; i < n; i++) {
#endif
        step(i);
    }
    done();
}
}
"""
FREE = """\
module m
contains
subroutine relax(a)
  !$OMP PARALLEL PRIVATE(i)
  !$omp do private(j) &
  !$omp& schedule(guided)
  rows: do i = 1, n
    do while (a(i) > 0) ! end do
      a(i) = a(i) - 1; print *, "! end do"
    enddo
  end do rows
  !$omp enddo
  !$omp single
  call save(a)
  !$omp endsingle
  !$OMP END PARALLEL
end subroutine
end module
"""
FIXED = """\
      SUBROUTINE RELAX(A, N)
C     DO NOT CHANGE
C$OMP PARALLEL DO
C$OMP+SCHEDULE(STATIC, 8)
      DO 10 I = 1, N
      DO 10 J = 1,
     &          N
         A(I) = A(I) + J
   10 CONTINUE
      CALL SAVE(A)
      END
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("file", "code", "loops", "function", "region", "schedule"),
    [
        (
            "k.cpp",
            C,
            {5: [], 13: [(10, 13)], 16: [(14, 17)], 23: [(19, 24)], 25: []},
            (3, 26),
            (8, 13),
            "schedule(monotonic: dynamic, 4)",
        ),
        ("k.F90", FREE, {9: [(7, 11), (8, 10)], 14: []}, (3, 17), (4, 16), "schedule(guided)"),
        ("k.f", FIXED, {2: [], 8: [(5, 9), (6, 9)], 10: []}, (1, 11), (3, 9), "SCHEDULE(STATIC, 8)"),
    ],
    ids=["C++", "free form", "fixed form"],
)
def test_loops_functions_and_constructs(file, code, loops, function, region, schedule, newline):
    source = Source(file, code.replace("\n", newline))
    assert {line: source.loops_around(line) for line in loops} == loops
    assert source.function_at(region[0]) == function
    assert source.constructs_before(REGION, 99) == [region]
    assert [each.schedule for each in source.directives(LOOP, 1, 99)] == [schedule]


def test_comments_clauses_and_longer_names_are_no_constructs():
    assert Source("k.cpp", C).directives(ONE_THREAD | EXCLUSIVE | TASK, 1, 99) == []
    assert Source("k.f90", FREE).constructs_before(ONE_THREAD, 99) == [(13, 15)]


@pytest.mark.parametrize(
    ("file", "code"),
    [
        (
            "k.c",
            "void f() {\nMPI_Comm_rank(w, &s->me);\nint n = 9 * s->me;\nint m = 2;\nwhile (n--)\ng(m);\n}",
        ),
        (
            "k.f90",
            "program p\nCALL MPI_COMM_RANK(w, ME, e)\nN = 9 * me\nm = 2\ndo i = 1, n\ncall g(m)\nend do\nend",
        ),
    ],
)
def test_a_loops_bound_is_traced_to_the_rank(file, code):
    syntax = Source(file, code).syntax
    assert syntax.passed_to("comm_rank", 1) == {"me"}
    assert {"n", "m"} <= syntax.variables_for(6)
    assert [(each.line, each.target) for each in syntax.assignments() if "me" in each.reads] == [(3, "n")]


@given(st.sampled_from([("k.cpp", C), ("k.c", C), ("k.f90", FREE), ("k.f", FIXED)]), st.data())
def test_damaged_source_gives_spans_inside_the_file(sample, data):
    file, code = sample
    start, length = data.draw(st.integers(0, len(code))), data.draw(st.integers(0, 80))
    source = Source(file, code[:start] + data.draw(st.text(max_size=5)) + code[start + length :])
    last = len(source.text)
    spans = [*source.constructs_before(REGION | LOOP, last), *source.syntax.loops, *source.syntax.functions]
    assert all(1 <= span.first <= span.last <= last for span in spans)
    assert len(source.uncommented) == last


def test_a_large_source_file_is_read_quickly():
    code = "".join(f"void f{n}(void) {{\n#pragma omp parallel\n  for (;;) g({n});\n}}\n" for n in range(3000))
    begun, source = time.process_time(), Source("k.c", code)
    assert source.constructs_before(REGION, 11999)[-1] == (11998, 11999)
    assert time.process_time() - begun < 20
