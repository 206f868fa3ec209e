"""What a reader would take to have been checked, and was not."""

from __future__ import annotations

from pytest_pascal.analysis.whole_runs import unchecked_cells
from pytest_pascal.model import Sweep


def gaps(sweep: Sweep) -> list[str]:
    """Lists them for a sweep that has been judged. One that failed was left unfinished on purpose."""
    if sweep.outcome in ("fail", "error"):
        return []
    return [
        f"the kernel's own checks, under truncated(), did not run at {sweep.describe(cell)}: "
        "no full run fitted the budget. Raise budget, or set rate=1."
        for cell in unchecked_cells(sweep)[:1]
    ]
