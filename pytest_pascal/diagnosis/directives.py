"""OpenMP's directives. To a parser of the language, each is only a pragma or a comment."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from pytest_pascal.diagnosis.preprocessing import commands
from pytest_pascal.diagnosis.syntax import Span, Syntax

REGION = frozenset({"parallel"})
ONE_THREAD = frozenset({"single", "master", "masked"})
LOOP = frozenset({"for", "do"})
WORK_SHARING = LOOP | {"sections", "taskloop"}
TASK = frozenset({"task"})
EXCLUSIVE = frozenset({"critical", "ordered"})
COMBINING = ("end", "target", "teams", "distribute", "parallel", "master", "masked")
CLAUSE = re.compile(r"(\w+)\s*(\([^)]*\))?")


class Directive(NamedTuple):
    line: int
    names: tuple[str, ...]  # of its constructs, as ("parallel", "for")
    schedule: str  # its clause, as written

    def is_one_of(self, names: Set[str]) -> bool:
        return self.names[0] != "end" and not names.isdisjoint(self.names)


def find_directives(code: Sequence[str]) -> Iterator[Directive]:
    for lines, text in commands(code):
        clauses = list(CLAUSE.finditer(text.removeprefix("pragma")))
        sentinel, *words = [clause[1].lower() for clause in clauses] or [""]
        if sentinel == "omp" and words:
            # Fortran allows `enddo`. A clause that follows `parallel` is taken for a name, which is harmless.
            words[:1] = (
                filter(None, words[0].partition("end")[1:]) if words[0].startswith("end") else words[:1]
            )
            count = next((at for at, word in enumerate(words, 1) if word not in COMBINING), len(words))
            schedule = next((clause[0] for clause in clauses if clause[1].lower() == "schedule"), "")
            yield Directive(lines.start, tuple(words[:count]), schedule)


def extent(directive: Directive, directives: Sequence[Directive], syntax: Syntax, fortran: bool) -> Span:
    """Its construct: the next statement, or in Fortran all that comes before the matching `end`."""
    if fortran and not directive.is_one_of(LOOP | {"taskloop"}):
        depth, name = 0, directive.names[0]
        for later in directives[directives.index(directive) :]:
            if later.names[: 1 + (later.names[0] == "end")][-1] == name and LOOP.isdisjoint(later.names):
                depth += -1 if later.names[0] == "end" else 1
                if not depth:
                    return Span(directive.line, later.line)
    statement = syntax.statement_after(directive.line)
    return Span(directive.line, statement.last if statement else directive.line)
