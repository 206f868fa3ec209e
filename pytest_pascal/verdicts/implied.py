"""The checks that follow from what has been measured, and not from a threshold."""

from __future__ import annotations

from pytest_pascal.analysis.matching import Side, comparable_views, matching_cells, predicted_pairs
from pytest_pascal.analysis.whole_runs import widest_cells
from pytest_pascal.model import Cell, Sweep
from pytest_pascal.stats import Figure
from pytest_pascal.verdicts.comparison import REGRESSION, Comparison, Tolerances
from pytest_pascal.verdicts.less_work import LEAST_WORK, WORK, WorkCheck, work_ratio
from pytest_pascal.verdicts.memory import MemoryRegressionCheck
from pytest_pascal.verdicts.regression import ManyCoresCheck, RegressionCheck

AnyComparison = RegressionCheck | ManyCoresCheck | MemoryRegressionCheck


def _measured_pairs(old: Sweep, new: Sweep) -> list[tuple[Side, Side]]:
    before, after = comparable_views(old, new)
    return [
        (Side(before, was), Side(after, now))
        for was, now in matching_cells(old, new)
        if before.has_ratio(was) and after.has_ratio(now)
    ]


def comparisons(sweep: Sweep, tolerances: Tolerances, paired: bool) -> list[AnyComparison]:
    """With the sweep's reference: at each parallel cell that both have measured, and at each predicted."""
    if not sweep.reference:
        return []
    measured, widest = _measured_pairs(sweep.reference, sweep), widest_cells(sweep)
    checks: list[AnyComparison] = [RegressionCheck(*sides, tolerances, paired) for sides in measured]
    checks += [
        ManyCoresCheck(*sides, tolerances, paired) for sides in predicted_pairs(sweep.reference, sweep)
    ]
    if tolerances.memory is not None:
        checks += [
            MemoryRegressionCheck(old, new, tolerances, paired, required=new.cell in widest)
            for old, new in measured
        ]
    return checks


def were_measured_together(old: Sweep, new: Sweep) -> bool:
    return bool(new.seed) and old.seed == new.seed


def time_changes(old: Sweep, new: Sweep) -> dict[Cell, Figure]:
    """Gives the ratios that the comparisons judge, measured or else predicted."""
    changes, is_paired = {}, were_measured_together(old, new)
    for pairs, change in (
        (predicted_pairs, Comparison.predicted_time),
        (_measured_pairs, Comparison.time_change),
    ):
        for sides in pairs(old, new):
            if time := change(Comparison(*sides, Tolerances(0, 0), is_paired)):
                changes[sides[1].cell] = time.estimate.figure()
    return changes


def work_checks(sweep: Sweep) -> list[WorkCheck]:
    """Plans the checks for less work.

    Less work is a regression where the other commit did all of it. A test that demands an efficiency above 1
    expects a gain from the caches."""
    earlier = (
        {new.cell: old for old, new in _measured_pairs(sweep.reference, sweep)} if sweep.reference else {}
    )
    sound = {
        cell: old for cell, old in earlier.items() if (work := work_ratio(*old)) and work.value >= LEAST_WORK
    }
    return [
        WorkCheck(cell, sound.get(cell), REGRESSION if cell in sound else WORK)
        for cell in sweep.cells
        if cell != sweep.baseline(cell) and sweep.limits.get(cell.workers, 0) <= 1
    ]
