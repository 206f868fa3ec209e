"""Peak memory: its figure, and the checks of `max_memory` and `memory_tolerance`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from pytest_pascal import stats
from pytest_pascal.analysis import needs
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.evidence import Evidence, Metric
from pytest_pascal.analysis.matching import comparable_views, matching_cells
from pytest_pascal.analysis.ratios import Ratio
from pytest_pascal.analysis.whole_runs import whole_runs
from pytest_pascal.model import Cell, Need, Run, Sweep
from pytest_pascal.stats import Estimate, Figure, Limit
from pytest_pascal.verdicts.comparison import Comparison
from pytest_pascal.verdicts.decision import Decision, Reason, judged

# Runs differ only by how their threads' allocations overlap, and by which pages of libraries are read.
MEMORY = Metric(lambda _, run, __: run.memory or None, 0.02)
MARGIN = 0.03  # A peak within this share of its limit may get either verdict.
MOST_RUNS = 6  # full runs are costly, and memory that six leave in doubt is at its limit
NOTABLE_RISE, LEAST_NOTABLE = 0.2, 10e6  # a share and bytes, beyond which a rise gets a warning
LEAST_RISE = 1e6  # bytes: the loader and the allocator move a small program's peak by less
UNITS = (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("bytes", 1))


def shown_size(size: float) -> str:
    return next(f"{size / scale:.3g} {unit}" for unit, scale in UNITS if size >= 0.9995 * scale or scale == 1)


def _values(evidence: Evidence, runs: Sequence[Run]) -> list[float]:
    return [value for run in runs if (value := MEMORY.of(evidence, run, ()))]


def _whole_values(evidence: Evidence, cell: Cell) -> list[float]:
    return _values(evidence, whole_runs(evidence.sweep, cell))


def _peak(values: list[float]) -> Estimate:
    estimate = stats.estimate(values, MEMORY.usual_spread)
    return estimate.scaled(median(values) / estimate.value)


def _figure(values: list[float]) -> Figure | None:
    return _peak(values).figure(median(values)) if values else None


def peak_memory(evidence: Evidence, cell: Cell) -> Figure | None:
    """Gives the peak memory of runs that left nothing out."""
    return _figure(_whole_values(evidence, cell))


def peak_so_far(evidence: Evidence, cell: Cell) -> Figure | None:
    """Gives the peak memory of the timed runs.

    Where they were cut short, a full run takes at least as much."""
    return _figure(_values(evidence, evidence.runs(cell)))


def like_for_like(*sides: tuple[Evidence, Cell]) -> list[Figure]:
    """Gives each side's peak, from whole runs if all have some, or else from timed ones.

    Empty if one lacks it."""
    for peak in (peak_memory, peak_so_far):
        if len(peaks := [found for side in sides if (found := peak(*side))]) == len(sides):
            return peaks
    return []


def shown_memory(evidence: Evidence, cell: Cell) -> str:
    """Words the memory for a table."""
    if whole := peak_memory(evidence, cell):
        return shown_size(whole)
    return f">={shown_size(cut)}" if (cut := peak_so_far(evidence, cell)) else ""


def rise_warnings(old: Sweep, new: Sweep) -> list[str]:
    """Warns of the cell whose memory rose most, whether or not that is gated."""
    views, rises = comparable_views(old, new), []
    for cells in matching_cells(old, new):
        if peaks := like_for_like(*zip(views, cells, strict=True)):
            before, now = peaks
            if now - before > max(NOTABLE_RISE * before, LEAST_NOTABLE):
                rises.append((now / before, before, now, new.describe(cells[1])))
    return [
        f"peak memory rose from {shown_size(before)} to {shown_size(now)} at {where}. "
        "memory_tolerance limits such a rise."
        for _, before, now, where in sorted(rises)[-1:]
    ]


def _within(estimate: Estimate, limit: Limit, last: bool, more: tuple[Need, ...]) -> Decision:
    """Judges memory. Memory repeats well enough for one run to show a miss."""
    return (
        Decision(Reason.MISSED) if limit.is_missed(estimate) else judged(Ratio(estimate), limit, last, more)
    )


@dataclass(frozen=True)
class MemoryCheck:
    """`required`: it gets a full run if it has none. Any other is judged only if its runs were whole."""

    cell: Cell
    limit: float
    required: bool = True
    name: str = "max_memory"

    def decide(self, evidence: Estimates, last: bool) -> Decision:
        if not (values := _whole_values(evidence, self.cell)):
            return Decision(Reason.NO_FULL_RUN if self.required else Reason.NOT_COMPARED)
        peak, more = _peak(values), needs.full_run(self.cell, count=MOST_RUNS)
        return _within(peak, Limit.at_most(self.limit, MARGIN * self.limit), last, more).showing(
            {"memory": _figure(values)}
        )


@dataclass(frozen=True)
class MemoryRegressionCheck(Comparison):
    required: bool = True

    def decide(self, evidence: Estimates, last: bool) -> Decision:
        old, new = _whole_values(*self.old), _whole_values(*self.new)
        if not old or not new:
            return Decision(Reason.NO_FULL_RUN if self.required else Reason.NOT_COMPARED)
        rise = stats.compare(new, old, MEMORY.usual_spread)
        limit = Limit.rise_of(max(self.tolerances.memory or 0, LEAST_RISE / median(old)))
        decision = _within(rise, limit, last, needs.full_run(self.cell, self.commits, MOST_RUNS))
        return decision.showing({"before": _figure(old), "now": _figure(new)})
