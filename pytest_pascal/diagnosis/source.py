"""Reads in the source what a trace lacks. C, C++ and Fortran are scanned, not parsed: a guess at a
line is checked against nothing, so every question has the trace's own location to fall back on."""

from __future__ import annotations

import bisect
import functools
import itertools
import re
from dataclasses import dataclass

FORTRAN = (".f", ".for", ".f90", ".f95", ".f03", ".f08")
NOISE = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|\'(?:\\.|[^\'\\\n])\'', re.DOTALL)
LOOP = re.compile(r"(?:^|[;{})])\s*(?:for\b|while\b|do\b)|^\s*\w+\s*:\s*do\b", re.IGNORECASE)
CALL = re.compile(r"\b([A-Za-z_]\w*)\s*\(|\bcall\s+(\w+)", re.IGNORECASE)
TRIVIAL = re.compile(
    r"if|for|while|switch|return|sizeof|assert|free|exit|\w*alloc\w*|\w*printf|puts|ato[ilf]|strto\w+|getenv|"
    r"pascal_\w+|omp_\w+|pthread_\w+|mpi_\w+|clock\w*|join|emplace_back|push_back|reserve|size|int|real|write|read",
    re.IGNORECASE,
)
PARALLEL = re.compile(r"omp\s+parallel|pthread_(?:create|join)|std::j?thread|\.join\(", re.IGNORECASE)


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
        if re.search(r"omp\s+parallel(?!\s+do)", self.code[line], re.IGNORECASE):
            return next(iter(self.lines(r"omp\s+end\s+parallel", line, len(self.code))), line)
        if not re.search(r"\bdo\b", self.code[line], re.IGNORECASE):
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
        return next(
            (function for function in self.functions if function.first <= line <= function.last), None
        )

    def callers(self, line: int) -> list[int]:
        """This line, the first call of the function that it is in, the call of that one, and so on."""
        chain = [line]
        while (inner := self.function_at(chain[-1])) and len(chain) < 6:
            calls = [
                at
                for at in self.lines(rf"\b{inner.name}\b", 1, len(self.code))
                if self.function_at(at) not in (None, inner)
            ]
            if not calls:
                break
            chain.append(calls[0])
        return chain

    def _weight(self, line: int) -> int:
        """How likely the statement here is to take long: 0 for not at all."""
        body = "\n".join(self.code[line : self.end_of(line) + 1])
        if self.code[line].lstrip().startswith(("#", "!")) or PARALLEL.search(body):
            return 0
        is_loop = bool(LOOP.search(self.code[line]))
        names = {
            name.lower()
            for pair in CALL.findall(body if is_loop else self.code[line])
            for name in pair
            if name
        }
        own = [function for function in self.functions if function.name.lower() in names]
        bodies = ["\n".join(self.code[function.first : function.last + 1]) for function in own]
        if any(PARALLEL.search(text) for text in bodies):
            return 0
        unknown = not self.fortran and any(not TRIVIAL.fullmatch(name) for name in names)
        loops = len(self.lines(LOOP.pattern, line, self.end_of(line))) if is_loop else 0
        return 2 * loops + (3 if own or any("sleep" in name for name in names) else int(unknown))

    def heaviest(self, lines: list[int]) -> int | None:
        weights = {line: self._weight(line) for line in lines}
        return max(weights, key=lambda line: weights[line]) if any(weights.values()) else None

    def loop_called_by(self, line: int) -> int | None:
        called = [
            own
            for own in self.functions
            if re.search(rf"\b{own.name}\b", self.code[line]) and own != self.function_at(line)
        ]
        return self.heaviest(
            [at for own in called for at in self.lines(LOOP.pattern, own.first + 1, own.last)]
        )

    def between(self, after: int, before: int, within: tuple[int, int] | None) -> int | None:
        """The likeliest work after one construct and before another. 0 stands for the program's edge."""
        for start in self.callers(after) if after else [0]:
            for end in self.callers(before) if before else [0]:
                function = self.function_at(start or end)
                if not function or (start and end and function != self.function_at(end)):
                    continue
                first, last = function.first + 1, function.last
                around = [
                    at
                    for at in self.lines(LOOP.pattern, first, min(start, end) - 1)
                    if self.end_of(at) >= max(start, end)
                ]
                if start and end and end <= start:  # round the loop that holds both
                    loop = around[-1] if around else None
                    lines = (
                        [*range(self.end_of(start) + 1, self.end_of(loop) + 1), *range(loop + 1, end)]
                        if loop
                        else []
                    )
                else:
                    lines = list(range(self.end_of(start) + 1 if start else first, end or last))
                lines = [at for at in lines if not (end and at < end <= self.end_of(at))]
                if within and function.first <= within[0] < within[1] <= function.last:
                    lines = [at for at in lines if within[0] <= at <= within[1]]
                if line := self.heaviest(lines):
                    return line
        return None


class Sources:
    def __init__(self, texts: dict[str, str]) -> None:
        self._texts = texts
        self._read: dict[str, Source] = {}

    def at(self, location: str) -> tuple[Source | None, int]:
        file, line = split(location)
        if file not in self._texts or not line:
            return None, line
        if file not in self._read:
            self._read[file] = Source(file, self._texts[file])
        source = self._read[file]
        return (source if line < len(source.code) else None), line

    def serial_work(self, after: str, before: str, mark: str) -> tuple[str, str] | None:
        """The likeliest statement between two places, and the loop that it calls, if it is a call.
        Files of one language are read as one, so that calls can be followed from file to file."""
        start, _, stop = mark.rpartition("-")
        known = next(filter(None, (self.at(place)[0] for place in (after, before, start))), None)
        if not known or known.file.endswith(".py"):
            return None
        files = [
            file
            for file in self._texts
            if file.lower().endswith(FORTRAN) == known.fortran and not file.endswith(".py")
        ]
        starts = list(itertools.accumulate((self._texts[file].count("\n") + 1 for file in files), initial=0))
        whole = Source(known.file, "\n".join(self._texts[file] for file in files))

        def joined(place: str) -> int:
            file, line = split(place)
            return starts[files.index(file)] + line if file in files and self.at(place)[0] else 0

        def apart(line: int | None) -> str:
            position = bisect.bisect_left(starts, line or 0) - 1
            return f"{files[position]}:{line - starts[position]}" if line else ""

        first = joined(start)
        within = (first, first + int(stop) - split(start)[1]) if first and stop.isdecimal() else None
        line = whole.between(joined(after), joined(before), within)
        return (apart(line), apart(whole.loop_called_by(line))) if line else None

    def text(self, location: str) -> str | None:
        source, line = self.at(location)
        return source.text[line].strip() if source else None

    def nearest(self, location: str, pattern: str, reach: int = 3) -> str:
        """Compilers put a runtime call on its directive's line, or on one close to it."""
        source, line = self.at(location)
        lines = source.lines(pattern, line - reach, line + reach) if source else []
        return source.place(min(lines, key=lambda at: (abs(at - line), at))) if source and lines else location
