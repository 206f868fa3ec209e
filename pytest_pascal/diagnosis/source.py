"""Reads in the source what a trace lacks. C, C++ and Fortran are scanned, not parsed: macros and missing
headers would defeat a parser, and every question has a measured location to fall back on."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass

FORTRAN = (".f", ".for", ".f90", ".f95", ".f03", ".f08")
NOISE = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|\'(?:\\.|[^\'\\\n])\'', re.DOTALL)
LOOP = r"(?:^|[;{})])\s*(?:for\b|while\b|do\b)|^\s*\w+\s*:\s*do\b"
REACH = 1000  # lines that a loop or construct may span


def split(location: str) -> tuple[str, int]:
    file, _, line = location.rpartition(":")
    return (file, int(line)) if line.isdecimal() and len(line) < 10 else (location, 0)


@dataclass(frozen=True)
class Function:
    name: str
    first: int
    last: int


class Source:
    """Lines count from 1."""

    def __init__(self, file: str, text: str) -> None:
        self.file = file
        self.fortran = file.lower().endswith(FORTRAN)
        self.text = ["", *text.split("\n")]
        if self.fortran:
            bare = re.sub(r"!(?!\$omp)[^\n]*", "", text, flags=re.IGNORECASE)
        else:
            bare = NOISE.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), text)
        self.code = ["", *bare.split("\n")]

    def _conditionals(self) -> Iterator[list[range]]:
        """The lines of each branch, for every `#if`."""
        opened: list[list[int]] = []
        for line in self.lines(r"^\s*#\s*(if|el|endif)", 1, len(self.code)):
            word = self.code[line].strip("# \t")
            if word.startswith("if"):
                opened.append([line])
            elif opened:
                opened[-1].append(line)
                if word.startswith("endif"):
                    yield [range(first + 1, last) for first, last in itertools.pairwise(opened.pop())]

    def leave_out_uncompiled(self, compiled: Set[int], complete: bool) -> None:
        """Blanks the branches that the preprocessor did not take. `complete`: no other line has code."""
        for branches in list(self._conditionals()):
            unseen = [lines for lines in branches if compiled.isdisjoint(lines)]
            for lines in unseen:
                has_region = complete and self.lines(r"omp\s+parallel", lines.start, lines.stop - 1)
                never = re.fullmatch(r"\s*#\s*if\s+0\s*", self.code[lines.start - 1])
                if len(unseen) < len(branches) or has_region or never:
                    self.code[lines.start : lines.stop] = [""] * len(lines)

    def place(self, line: int) -> str:
        return f"{self.file}:{line}"

    def lines(self, pattern: str, first: int, last: int) -> list[int]:
        span = range(max(first, 1), min(last + 1, len(self.code)))
        return [line for line in span if re.search(pattern, self.code[line], re.IGNORECASE)]

    def directive(self, line: int) -> str:
        """The line with its continuations."""
        text = self.code[line].strip() if line < len(self.code) else ""
        return f"{text[:-1]} {self.directive(line + 1)}" if text.endswith(("\\", "&")) else text

    def end_of(self, line: int) -> int:
        """The last line of the statement or construct that starts here."""
        if not 0 < line < len(self.code):
            return line
        if self.fortran:
            return self._fortran_end(line)
        depth, continued = 0, False
        for number in range(line, len(self.code)):
            text = self.code[number].strip()
            if text.startswith("#") or continued:
                continued = text.endswith("\\")
                continue
            for character in text:
                depth += (character in "({") - (character in ")}")
                if depth < 0 or (depth == 0 and character in ";}"):
                    return number
        return line

    def _fortran_end(self, line: int) -> int:
        if block := re.search(
            r"omp\s+(parallel(?!\s+do)|single|master|masked)", self.code[line], re.IGNORECASE
        ):
            return next(iter(self.lines(rf"omp\s+end\s+{block[1]}", line, len(self.code))), line)
        if not re.search(r"(?<!end)(?<!end )\bdo\b", self.code[line], re.IGNORECASE):
            return line
        depth = 0
        for number in self.lines(r"^\s*(\w+\s*:\s*)?(do\b|end\s*do\b)", line, len(self.code)):
            depth += -1 if self.code[number].strip().lower().startswith("end") else 1
            if depth <= 0:
                return number
        return line

    @functools.cached_property
    def functions(self) -> list[Function]:
        found: list[Function] = []
        header = r"^\s*(?!end)(?:[\w()=*]+\s+)*(?:subroutine|function|program)\s+(\w+)"
        header = header if self.fortran else r"^(?!\s*(?:#|else|return))[\w\s:<>,*&~]*?\b(\w+)\s*\("
        for line, text in enumerate(self.code):
            match = re.match(header, text[:300], re.IGNORECASE)
            if not match or (found and line <= found[-1].last):
                continue
            if self.fortran:
                ends = self.lines(
                    r"^\s*(end\s*(subroutine|function|program|$)|contains\b)", line, len(self.code)
                )
                found.append(Function(match[1], line, ends[0] if ends else line))
            elif "{" in "".join(self.code[line : self.end_of(line) + 1]):
                found.append(Function(match[1], line, self.end_of(line)))
        return found

    def function_at(self, line: int) -> Function | None:
        return next((own for own in self.functions if own.first <= line <= own.last), None)

    def around(self, pattern: str, line: int) -> list[int]:
        """The lines with this pattern whose statement or construct holds `line`, outermost first."""
        return [at for at in self.lines(pattern, line - REACH, line) if self.end_of(at) >= line]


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
            self._read[file] = Source(file, self._texts[file])
            lines = self._compiled.get(file) or self._seen.get(file, frozenset())
            self._read[file].leave_out_uncompiled(lines, complete=file in self._compiled)
        source = self._read[file]
        return (source if line < len(source.code) else None), line

    def text(self, location: str) -> str | None:
        source, line = self.at(location)
        return source.text[line].strip() if source else None

    def nearest(self, location: str, pattern: str, reach: int = 3) -> str:
        """Compilers put a runtime call on its directive's line, or on one close to it."""
        source, line = self.at(location)
        lines = source.lines(pattern, line - reach, line + reach) if source else []
        return source.place(min(lines, key=lambda at: (abs(at - line), at))) if source and lines else location
