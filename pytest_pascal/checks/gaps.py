"""What a reader would take to have been checked, and was not."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_pascal.checks.comparison import REGRESSION
from pytest_pascal.checks.matching import Side, predicted_pairs
from pytest_pascal.checks.needs import can_replay
from pytest_pascal.checks.self_check import disagreement
from pytest_pascal.checks.whole_runs import unchecked_cells
from pytest_pascal.checks.wording import why_no_replay
from pytest_pascal.model import Sweep


def _why_not(sweep: Sweep, old: Side, new: Side) -> str:
    """A side that was tried in vain says more than one that was then not tried."""
    for side, when in ((new, ""), (old, f"at {sweep.reference_name}, ")):
        if not can_replay(*side) or disagreement(*side):
            return when + why_no_replay(*side)
    if all(estimates.replays(cell) for estimates, cell in (old, new)):
        return "only one commit's threads could be followed call by call, so the bounds are not alike"
    if new.cell.workers not in old.estimates.sweep.predict:
        return f"{sweep.reference_name} holds no bound at that count"
    return "its replay runs did not fit the budget"


def _bounds_not_compared(sweep: Sweep) -> Iterator[str]:
    """The first input stands for all that lack a count's bound."""
    compared, said = {each.cell for each in sweep.verdicts if each.check == REGRESSION}, set()
    for old, new in predicted_pairs(sweep.reference, sweep) if sweep.reference else ():
        if new.cell not in compared and new.cell.workers not in said:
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
