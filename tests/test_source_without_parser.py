"""Where tree-sitter is not installed, comments and directives are still told from code."""

import sys

import pytest

from pytest_pascal.diagnosis import syntax
from pytest_pascal.diagnosis.directives import REGION
from pytest_pascal.diagnosis.source import Source

C = """int main(void) { // é secret
    /* a secret
    #pragma omp parallel */
    #pragma omp parallel for // secret
    for (int i = 0; i < 9; i++) puts("// kept");
} // secret"""
FORTRAN = """program main ! é secret
    ! a secret
    ! !$omp parallel
    !$omp parallel do
    do i = 1, 9; print *, "! kept"; end do
end program ! secret"""


@pytest.mark.parametrize(
    ("file", "text"), [("a.c", C), ("a.cpp", C), ("a.f90", FORTRAN)], ids=["c", "cpp", "f"]
)
def test_only_the_extent_of_loops_and_functions_is_lost(monkeypatch, file, text):
    monkeypatch.setitem(sys.modules, "tree_sitter", None)
    for name in ("C", "CPP", "FORTRAN"):
        grammar = getattr(syntax, name)
        monkeypatch.setattr(syntax, name, syntax.Grammar(grammar.name, grammar.parts))
    source = Source(file, text)
    code = "\n".join(source.uncommented)
    assert "kept" in code
    assert "secret" not in code
    assert len(source.uncommented) == len(source.text)
    assert source.constructs_before(REGION, 6) == [(4, 4)]
    assert (source.function_at(5), source.loops_around(5)) == (None, [])
