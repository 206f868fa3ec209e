"""Errors that no interval shows."""

from __future__ import annotations

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.model import Cell

TOO_SHORT = 1e-4  # seconds; waking a thread takes as long


def distrust(estimates: Estimates, cell: Cell) -> str | None:
    """Says why this cell's efficiency cannot be trusted, however narrow its interval."""
    base = estimates.baseline(cell)
    if cell != base and estimates.seconds(base) and estimates.time(base) < TOO_SHORT:
        return (
            "what is judged lasts under 0.1 ms, too short to show scaling. Move the marks, "
            "or use a larger input."
        )
    least = estimates.efficiency(cell).low if estimates.has_ratio(cell) else 0.0
    cut = [loop for run in estimates.runs(base)[:1] for loop in run.loops if loop.truncated]
    return next(filter(None, (estimates.extrapolator(base, loop).distrust(least) for loop in cut)), None)
