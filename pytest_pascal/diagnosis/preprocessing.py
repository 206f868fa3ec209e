"""What a compiler does to lines before it parses them. Every line keeps its number, which counts from 1."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence, Set

CONTINUATION_COLUMN = 5


def in_free_form(lines: Sequence[str]) -> list[str]:
    """Rewrites fixed-form Fortran, whose columns mark comments and continuations, in free form."""
    free: list[str] = []
    previous = 0
    for number, line in enumerate(lines):
        line = "!" + line[1:] if line.startswith(("c", "C", "*")) else line
        margin, mark = line[:CONTINUATION_COLUMN], line[CONTINUATION_COLUMN : CONTINUATION_COLUMN + 1]
        if margin.lower() in (" " * CONTINUATION_COLUMN, "!$omp") and mark.strip(" 0\t") and free:
            free[previous] += " &"
            line = f"{margin} {line[CONTINUATION_COLUMN + 1 :]}"
        free.append(line)
        if line.lower().startswith("!$omp") or line.strip()[:1] not in ("", "!", "#"):
            previous = number
    return free


def commands(code: Sequence[str]) -> Iterator[tuple[range, str]]:
    """Gives the lines of each preprocessor command or Fortran directive, and its text after `#` or `!$`."""
    lines = iter(enumerate(code[1:], 1))
    for first, line in lines:
        text, last = line.strip(), first
        if text.lower().startswith(("#", "!$omp")):
            while text.endswith(("\\", "&")) and (following := next(lines, None)):
                last, rest = following[0], following[1].strip()
                text = f"{text[:-1]} {rest[5:].lstrip(' &') if rest.lower().startswith('!$omp') else rest}"
            yield range(first, last + 1), text.lstrip("#!$ \t").partition("//")[0]


def _conditionals(code: Sequence[str]) -> Iterator[list[tuple[str, range]]]:
    """For every `#if`: the command and the lines of each branch."""
    opened: list[list[tuple[range, str]]] = []
    for lines, text in commands(code):
        if text.startswith("if"):
            opened.append([(lines, text)])
        elif opened and text.startswith(("el", "endif")):
            opened[-1].append((lines, text))
            if text.startswith("endif"):
                pairs = itertools.pairwise(opened.pop())
                yield [(command, range(own.stop, after.start)) for (own, command), (after, _) in pairs]


def as_compiled(code: Sequence[str], compiled: Set[int], regions: Set[int]) -> list[str]:
    """Blanks the branches that were not taken. `regions` always leave a trace among `compiled`."""
    kept = list(code)
    for branches in _conditionals(code):
        any_seen = any(not compiled.isdisjoint(lines) for _, lines in branches)
        for command, lines in branches:
            never = command.split() == ["if", "0"]
            if compiled.isdisjoint(lines) and (any_seen or never or not regions.isdisjoint(lines)):
                kept[lines.start : lines.stop] = [""] * len(lines)
    return kept


def for_the_parser(code: Sequence[str]) -> list[str]:
    """Takes out the preprocessor's commands, which may stand where no grammar allows them.

    Where each branch of an `#if` opens the same block, the first stands for all."""
    bare = list(code)
    for branches in _conditionals(code):
        texts = [(lines, "".join(bare[lines.start : lines.stop])) for _, lines in branches]
        for lines in [lines for lines, text in texts if text.count("{") != text.count("}")][1:]:
            bare[lines.start : lines.stop] = [""] * len(lines)
    for lines, _ in commands(code):
        bare[lines.start : lines.stop] = [""] * len(lines)
    return bare[1:]
