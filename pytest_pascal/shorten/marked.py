"""Asks for the whole runs that check and scale the marked loops of one input."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pytest_pascal.model import Cell
from pytest_pascal.model.sweep import Results
from pytest_pascal.shorten.kinds import Extrapolator, extrapolator_for


def _extrapolators(results: Results, cell: Cell) -> list[Extrapolator]:
    runs = [run for run in results.timed_runs if run.cell == cell]
    return [
        extrapolator_for(results, cell, loop, runs)
        for run in runs[:1]
        for loop in run.loops
        if loop.truncated
    ]


def lacks_other_counts(results: Results, cells: Sequence[Cell], widest: Cell) -> bool:
    """Says whether a loop of steps has never run whole at some count, where it might take other steps."""
    surveyed = {loop.workers for loop in results.surveyed_loops.get(widest.input, ())}
    has_steps = any(each.is_serial and not each.published for each in _extrapolators(results, widest))
    return has_steps and len(cells) > 1 and not surveyed >= {cell.workers for cell in cells}


def wanted_surveys(
    results: Results, cells: Sequence[Cell], widest: Cell, is_asked: bool
) -> Iterator[tuple[Sequence[Cell], bool]]:
    """Lists groups of cells to survey together, the most telling first, each with whether it is optional."""
    methods = [each for each in _extrapolators(results, widest) if not each.by_survey]
    is_new = any(not (each.surveys or each.published) for each in methods)
    if lacks_other_counts(results, cells, widest):
        yield cells, not any(each.is_misled() for each in methods)
    if is_new:
        yield [widest], not (is_asked or any(each.needs_a_survey() for each in methods))
    elif any(each.doubts_the_survey() for each in methods):
        yield [widest], True
