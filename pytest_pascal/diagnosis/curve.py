"""The bound from 2 to 128 threads, the count beyond which more gain little, and what limits it there."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pytest_pascal.analysis import needs
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.growth import work_growth
from pytest_pascal.analysis.ledger import pooled_breakdown
from pytest_pascal.analysis.self_check import disagreement
from pytest_pascal.model import Cell, Need, RunKind, RunSpec, Sweep, largest
from pytest_pascal.trace import accounting

COUNTS = (2, 4, 8, 16, 32, 64, 128)
MOST_TELLING_FIRST = (128, 8, 32, 4, 16, 64, 2)
LARGE = 16  # a threshold at this count, or above, brings the curve
CURVE_SECONDS = 3.0  # for replays of its own; the other counts are interpolated
MOST_RANKS = 32  # each is a process, and starting more takes many seconds
LITTLE_GAIN = 1.25  # in speed-up, from twice the threads
PERFECT = 1e-4  # a serial fraction that stands for none, and has a logarithm
GROWING_WORK = "work that grows with the threads"
CAUSES = {
    accounting.SERIAL: "serial work",
    accounting.IMBALANCE: "too little or uneven work",
    accounting.OVERHEAD: "handing out work",
    accounting.LOCK: "waiting for a lock",
    accounting.GIL: "waiting for the GIL",
}


@dataclass(frozen=True)
class Point:
    workers: int
    efficiency: float
    replayed: bool  # else it is estimated from the counts that were

    @property
    def speedup(self) -> float:
        return self.workers * self.efficiency


@dataclass(frozen=True)
class Curve:
    cell: Cell  # that a threshold named
    points: list[Point]
    knee: int | None  # None if the last doubling still gains
    cause: str  # of the largest loss just beyond the knee, or at the end; empty if little is lost
    location: str
    spins_at: str

    def lines(self) -> list[str]:
        values = (f"{each.workers}: {'~' * (not each.replayed)}{each.efficiency:.2f}" for each in self.points)
        estimated = " (~ estimated from the others)" if not all(each.replayed for each in self.points) else ""
        gain = f"Beyond {self.knee}, more gain little" if self.knee else "Each doubling still gains"
        place = f" at {self.location}" if self.location else ""
        return [
            f"Upper bound on efficiency, by count: {', '.join(values)}{estimated}",
            f"{gain}{f'. The largest loss is {self.cause}{place}' * bool(self.cause)}.",
            *(
                [f"Threads spin at {self.spins_at}. That time is not counted as work."]
                if self.spins_at
                else []
            ),
        ]


def _asked(estimates: Estimates) -> Cell | None:
    cell = largest(
        each.cell
        for each in estimates.sweep.verdicts
        if each.check == "min_structural_efficiency" and each.cell and estimates.replays(each.cell)
    )
    return cell if cell and cell.workers >= LARGE and not disagreement(estimates, cell) else None


def _at(sweep: Sweep, cell: Cell, workers: int) -> Cell:
    return Cell(cell.input, workers, 1) if sweep.mpi else Cell(cell.input, 1, workers)


def needed(sweep: Sweep) -> list[Need]:
    """Gives one replay at each count, the most telling first.

    Under weak scaling a count needs its own input."""
    estimates = Estimates(sweep)
    if not (cell := _asked(estimates)) or sweep.scaling == "weak":
        return []
    fewest, most = estimates.baseline(cell).workers, MOST_RANKS if sweep.mpi else max(COUNTS)
    cells = [_at(sweep, cell, workers) for workers in MOST_TELLING_FIRST if fewest < workers <= most]
    return [Need((RunSpec(each, RunKind.REPLAY),), 1) for each in cells if needs.can_replay(estimates, each)]


def interpolated(known: dict[int, float], counts: list[int]) -> list[Point]:
    """Fills in the other counts.

    Karp and Flatt's serial fraction is constant under Amdahl's law, and falls as a power of the count under a
    fixed imbalance. So it is interpolated on logarithmic scales, and held beyond the ends."""
    at = np.array(sorted(known))
    fractions = np.maximum((1 / np.array([known[count] for count in at]) - 1) / (at - 1), PERFECT)
    between = np.exp(np.interp(np.log(counts), np.log(at), np.log(fractions)))
    return [
        Point(count, known.get(count, 1 / (1 + fraction * (count - 1))), count in known)
        for count, fraction in zip(counts, between.tolist(), strict=True)
    ]


def knee_of(points: list[Point]) -> int | None:
    """Gives the first count from which no doubling gains much."""
    knee = None
    doublings = [each for each in points if each.workers in COUNTS]
    for fewer, more in reversed(list(zip([Point(1, 1.0, True), *doublings], doublings, strict=False))):
        if more.speedup >= LITTLE_GAIN * fewer.speedup:
            break
        knee = fewer.workers
    return knee


def _cause(estimates: Estimates, cell: Cell) -> tuple[str, str]:
    breakdown = pooled_breakdown(estimates, cell, RunKind.REPLAY)
    losses = breakdown.losses if breakdown else []
    idle = sum(loss.share for loss in losses)
    grown = (1 - idle) * (1 - 1 / work_growth(estimates, cell).likely)
    worst = max(losses, key=lambda loss: loss.share, default=None)
    if not worst or grown > worst.share:
        return GROWING_WORK * (grown > 0), ""
    if idle < 1 - 1 / LITTLE_GAIN:
        return "", ""
    return CAUSES.get(worst.cause, "waiting for other ranks"), worst.location or worst.other


def curve(estimates: Estimates) -> Curve | None:
    """Gives the curve, if a threshold asked for a large count and got a bound."""
    sweep = estimates.sweep
    if not (cell := _asked(estimates)):
        return None
    counts = sorted(each for each in {*COUNTS, cell.workers} if each > estimates.baseline(cell).workers)
    cells = {count: _at(sweep, cell, count) for count in counts} | {cell.workers: cell}
    known = {
        count: float(bound)
        for count, each in cells.items()
        if (bound := estimates.structural_efficiency(each))
    }
    if not known:
        return None
    points = interpolated(known, counts)
    knee = knee_of(points)
    beyond = min((count for count in known if knee and count > knee), default=max(known))
    spins = (run.replay.spins_at for run in estimates.runs(cell, RunKind.REPLAY) if run.replay)
    return Curve(cell, points, knee, *_cause(estimates, cells[beyond]), next(filter(None, spins), ""))
