"""Runs that left nothing out. Only they show a program's result and its peak memory."""

from __future__ import annotations

from pytest_pascal.model import Cell, Plan, Run, RunKind, Sweep


def is_whole(run: Run) -> bool:
    if run.kind.traits.whole:
        return True
    return run.kind is RunKind.TIMED and not (run.truncated or run.ended_early or run.told_truncated)


def whole_runs(sweep: Sweep, cell: Cell) -> list[Run]:
    return [run for run in sweep.runs if run.cell == cell and is_whole(run)]


def widest_cells(plan: Plan) -> list[Cell]:
    """Gives, for each input, the cell with the most workers."""
    return list({cell.input: cell for cell in sorted(plan.cells, key=lambda cell: cell.workers)}.values())


def unchecked_cells(sweep: Sweep) -> list[Cell]:
    """Lists the cells whose program was told to skip its own checks, and has had no run to make them in."""
    told = {run.cell for run in sweep.timed_runs if run.told_truncated}
    return [cell for cell in widest_cells(sweep) if cell in told and not whole_runs(sweep, cell)]
