"""What a reader would take to have been checked, and was not."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.matching import Side, predicted_pairs
from pytest_pascal.checks.self_check import disagreement
from pytest_pascal.checks.whole_runs import unchecked_cells
from pytest_pascal.checks.wording import why_no_replay
from pytest_pascal.model import Cell, RunKind, Sweep


def _lacks_bound(estimates: Estimates, cell: Cell) -> bool:
    return not estimates.replays(cell) or bool(disagreement(estimates, cell))


def _why_not(sweep: Sweep, old: Side, new: Side) -> str:
    """A side that was tried in vain says more than one that was then not tried."""
    for (estimates, cell), when in ((new, ""), (old, f"at {sweep.reference_name}, ")):
        tried = estimates.runs(cell, RunKind.REPLAY) or any(
            each.cell == cell for each in estimates.sweep.abandoned
        )
        if _lacks_bound(estimates, cell) and (tried or estimates.sweep.instrument == "none"):
            return when + why_no_replay(estimates, cell)
    if new.cell.workers not in old.estimates.sweep.predict:
        return f"{sweep.reference_name} holds no bound at that count"
    return "its replay runs did not fit the budget"


def _bounds_not_compared(sweep: Sweep) -> Iterator[str]:
    """The first input stands for all that lack a count's bound."""
    said = set()
    for old, new in predicted_pairs(sweep.reference, sweep) if sweep.reference else ():
        if (_lacks_bound(*old) or _lacks_bound(*new)) and new.cell.workers not in said:
            said.add(new.cell.workers)
            yield f"scaling at {sweep.describe(new.cell)} was not compared: {_why_not(sweep, old, new)}"


def gaps(sweep: Sweep) -> list[str]:
    """For a sweep that has been judged. One that failed was left unfinished on purpose."""
    if sweep.outcome in ("fail", "error"):
        return []
    unchecked = [
        f"the kernel's own checks, under truncated(), did not run at {sweep.describe(cell)}: "
        "no full run fitted the budget. Raise budget, or set rate=1."
        for cell in unchecked_cells(sweep)[:1]
    ]
    return [*_bounds_not_compared(sweep), *unchecked]
