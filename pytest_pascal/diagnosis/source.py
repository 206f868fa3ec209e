"""Reads in the source what a trace lacks. Every question starts from a measured line, which is the answer
where the source cannot be parsed."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Set
from pathlib import PurePath

from pytest_pascal.diagnosis import preprocessing, syntax
from pytest_pascal.diagnosis.directives import REGION, Directive, extent, find_directives
from pytest_pascal.diagnosis.syntax import Span, Syntax

FIXED_FORM = (".f", ".for")
FORTRAN = (*FIXED_FORM, ".f90", ".f95", ".f03", ".f08")
UNPARSED = (".py", ".pyx", ".rs")


def split(location: str) -> tuple[str, int]:
    file, _, line = location.rpartition(":")
    return (file, int(line)) if line.isdecimal() and len(line) < 10 else (location, 0)


class Source:
    """Lines count from 1. `compiled`: lines that are known to have code; all of them, if `complete`."""

    def __init__(
        self, file: str, text: str, compiled: Set[int] = frozenset(), complete: bool = False
    ) -> None:
        self.file, self.text = file, ["", *text.split("\n")]
        self._suffix, self._compiled, self._complete = PurePath(file).suffix.lower(), compiled, complete
        c_like = syntax.C if file.endswith(".c") else syntax.CPP
        self._grammar = syntax.FORTRAN if self._suffix in FORTRAN else c_like

    @functools.cached_property
    def uncommented(self) -> list[str]:
        if self._suffix in UNPARSED:
            return [line.partition("//" if self._suffix == ".rs" else "#")[0] for line in self.text]
        lines = preprocessing.in_free_form(self.text) if self._suffix in FIXED_FORM else self.text
        return Syntax(self._grammar, lines).without_comments()

    @functools.cached_property
    def _code(self) -> list[str]:
        code = [""] if self._suffix in UNPARSED else self.uncommented
        regions = {each.line for each in find_directives(code) if self._complete and each.is_one_of(REGION)}
        return preprocessing.as_compiled(code, self._compiled, regions)

    @functools.cached_property
    def syntax(self) -> Syntax:
        return Syntax(self._grammar, preprocessing.for_the_parser(self._code))

    @functools.cached_property
    def _directives(self) -> list[Directive]:
        return list(find_directives(self._code))

    def place(self, line: int) -> str:
        return f"{self.file}:{line}"

    def directives(self, names: Set[str], first: int, last: int) -> list[Directive]:
        return [each for each in self._directives if first <= each.line <= last and each.is_one_of(names)]

    def constructs_before(self, names: Set[str], line: int) -> list[Span]:
        """Lists the constructs that start on this line or earlier, in order."""
        fortran = self._grammar is syntax.FORTRAN
        return [
            extent(each, self._directives, self.syntax, fortran) for each in self.directives(names, 1, line)
        ]

    def function_at(self, line: int) -> Span | None:
        return next((own for own in reversed(self.syntax.functions) if own.holds(line)), None)

    def loops_around(self, line: int) -> list[Span]:
        """Lists the loops round a line, outermost first."""
        return [loop for loop in self.syntax.loops if loop.holds(line)]


class Sources:
    def __init__(
        self,
        texts: Mapping[str, str],
        seen: Mapping[str, Set[int]] | None = None,
        compiled: Mapping[str, Set[int]] | None = None,
    ) -> None:
        """By file: some lines that were `seen` to run, and all that were `compiled`."""
        self._texts, self._seen, self._compiled = texts, seen or {}, compiled or {}
        self._read: dict[str, Source] = {}

    def at(self, location: str) -> tuple[Source | None, int]:
        file, line = split(location)
        if file not in self._texts or not line:
            return None, line
        if file not in self._read:
            lines = self._compiled.get(file) or self._seen.get(file, frozenset())
            self._read[file] = Source(file, self._texts[file], lines, complete=file in self._compiled)
        source = self._read[file]
        return (source if line < len(source.text) else None), line

    def text(self, location: str) -> str | None:
        source, line = self.at(location)
        return source.text[line].strip() if source else None

    def nearest(self, location: str, names: Set[str], reach: int = 3) -> str:
        """Compilers put a runtime call on its directive's line, or on one close to it."""
        source, line = self.at(location)
        lines = [each.line for each in source.directives(names, line - reach, line + reach)] if source else []
        return source.place(min(lines, key=lambda at: (abs(at - line), at))) if source and lines else location
