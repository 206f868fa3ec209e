"""What the source says about the places that a trace names."""

from __future__ import annotations

from collections.abc import Set

from pytest_pascal.diagnosis.directives import REGION
from pytest_pascal.diagnosis.facts import Case
from pytest_pascal.diagnosis.source import split
from pytest_pascal.model import Hotspot, Loss


def region_around(case: Case, location: str) -> tuple[int, int]:
    """Gives the lines of the parallel construct around a place; (0, 0) if there is none."""
    source, line = case.sources.at(location)
    regions = source.constructs_before(REGION, line) if source else []
    return next((region for region in reversed(regions) if region.last + 1 >= line), (0, 0))


def directive_for(case: Case, loss: Loss, names: Set[str]) -> str | None:
    """Gives the directive that a stretch of work inside a parallel construct belongs to."""
    source, line = case.sources.at(loss.location)
    first, last = region_around(case, loss.location)
    end = split(loss.other)[1]
    lines = [each.line for each in source.directives(names, first, last)] if source and first else []
    if not source or not lines:
        return None
    if first < end <= last:  # it ends at a barrier
        return source.place(max([at for at in lines if at <= end] or lines[:1]))
    return source.place(lines[-1] if line > first else lines[0])


def directive_over(case: Case, hotspot: Hotspot | None, names: Set[str]) -> str | None:
    """Gives the innermost directive whose block holds a line of the stack, in whatever function."""
    for place in reversed(hotspot.stack if hotspot else []):
        source, line = case.sources.at(place)
        if source and (
            around := [each for each in source.constructs_before(names, line) if each.holds(line)]
        ):
            return source.place(around[-1].first)
    return None


def _in_one_function(case: Case, place: str, other: str) -> bool:
    (source, line), (theirs, at) = case.sources.at(place), case.sources.at(other)
    function = source.function_at(line) if source and source is theirs else None
    return function is not None and function.holds(at)


def statement(case: Case, hotspot: Hotspot) -> tuple[str, str]:
    """Gives the line that the work starts from, or the loop round it; and the line that does the work.

    Compilers give the call that starts a parallel region the line of whatever came before it. So the function
    that holds the region says more than where the stacks part."""
    stack, ends = hotspot.stack, (hotspot.location, hotspot.other)
    if split(stack[-1])[0].endswith((".py", ".pyx")):
        return stack[-1], ""
    near = [[_in_one_function(case, place, end) for end in ends] for place in stack]
    depth = max((depth for depth in range(len(stack)) if any(near[depth])), default=hotspot.branch)
    called = "".join(stack[depth + 1 :][-1:])  # The calls in between may be mere wrappers.
    settled = any(near[depth]) and all(close or not end for close, end in zip(near[depth], ends, strict=True))
    others = [split(other) for other in (*ends, *(() if settled else hotspot.beside))]
    source, line = case.sources.at(stack[depth])
    for loop in source.loops_around(line) if source else []:
        assert source
        if not any(file == source.file and loop.holds(at) for file, at in others):
            return source.place(loop.first), called
    return stack[depth], called


def split_by_rank(case: Case, hotspot: Hotspot) -> list[str]:
    """Gives the lines that compute, from the rank, what the loops or calls on the stack depend on."""
    for place in reversed(hotspot.stack):
        source, line = case.sources.at(place)
        if not source or not (ranks := source.syntax.passed_to("comm_rank", 1)):
            continue
        used, assignments = source.syntax.variables_for(line), source.syntax.assignments()
        lines = {
            each.line
            for each in assignments
            if each.line < line and each.target in used and each.reads & ranks
        }
        if lines:
            return [source.place(at) for at in sorted(lines)[-2:]]
    return []
