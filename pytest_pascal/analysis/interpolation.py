"""The bound at counts that were not replayed, from those that were."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.model import Cell, RunKind, Sweep

COUNTS = (2, 4, 8, 16, 32, 64, 128)
MOST_RANKS = 32  # each is a process, and starting more takes many seconds
PERFECT = 1e-4  # a serial fraction that stands for none, and has a logarithm
FEW_AT_ONCE = 0.75  # of the workers; where no more ever work at one time, the program has a hard limit


@dataclass(frozen=True)
class Point:
    workers: int
    efficiency: float
    replayed: bool  # else it is estimated from the counts that were

    @property
    def speedup(self) -> float:
        return self.workers * self.efficiency


def at_count(sweep: Sweep, cell: Cell, workers: int) -> Cell:
    """Gives the cell of the same input with so many workers."""
    if workers == cell.workers:
        return cell
    return Cell(cell.input, workers, 1) if sweep.mpi else Cell(cell.input, 1, workers)


def concurrency_limit(estimates: Estimates, cell: Cell) -> int | None:
    """Gives how many workers can ever work at once, where every replay finds that far fewer than all."""
    found = [run.replay.at_once for run in estimates.runs(cell, RunKind.REPLAY) if run.replay]
    return max(found) if found and all(found) and max(found) <= FEW_AT_ONCE * cell.workers else None


def interpolated(known: Mapping[int, float], counts: Sequence[int], limit: int | None = None) -> list[Point]:
    """Fills in the other counts. Workers beyond `limit` add nothing.

    Karp and Flatt's serial fraction is constant under Amdahl's law, and falls as a power of the count under a
    fixed imbalance. So it is interpolated on logarithmic scales, and held beyond the ends."""

    def working(count: int) -> int:
        return min(count, limit or count)

    speedups = {working(count): count * known[count] for count in sorted(known, reverse=True)}
    at = np.array(sorted(speedups))
    fractions = np.maximum(
        (at / np.array([speedups[count] for count in at]) - 1) / np.maximum(at - 1, 1), PERFECT
    )
    points = []
    for count in counts:
        fraction = np.exp(np.interp(np.log(working(count)), np.log(at), np.log(fractions)))
        speedup = working(count) / (1 + float(fraction) * (working(count) - 1))
        fewer, more = ([speedups[each] for each in side] for side in (at[at <= count], at[at > count]))
        if more and (not fewer or fewer[-1] <= more[0]):  # Fewer workers are no faster, unless work grows.
            speedup = min(speedup, more[0])
        points.append(Point(count, known.get(count, speedup / count), count in known))
    return points


def bound_points(estimates: Estimates, cell: Cell, counts: Sequence[int]) -> list[Point]:
    """Gives the bound at these counts, for the cell's input. It is empty if none of them was replayed."""
    cells = {count: at_count(estimates.sweep, cell, count) for count in counts}
    known = {
        count: float(bound)
        for count, each in cells.items()
        if (bound := estimates.structural_efficiency(each))
    }
    return interpolated(known, counts, concurrency_limit(estimates, cells[max(known)])) if known else []
