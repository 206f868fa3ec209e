"""The bound from 2 to 128 threads, the count beyond which more gain little, and what limits it there."""

from __future__ import annotations

from dataclasses import dataclass

from pytest_pascal.analysis import needs
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.evidence import ON_REPLAYS
from pytest_pascal.analysis.growth import work_growth
from pytest_pascal.analysis.interpolation import COUNTS, MOST_RANKS, Point, at_count, bound_points
from pytest_pascal.analysis.ledger import pooled_breakdown
from pytest_pascal.analysis.self_check import disagreement
from pytest_pascal.diagnosis.diagnose import every_finding
from pytest_pascal.model import Cell, Need, RunKind, RunSpec, Sweep, largest
from pytest_pascal.trace import accounting

MOST_TELLING_FIRST = (128, 8, 32, 4, 16, 64, 2)
LARGE = 16  # a threshold at this count, or above, brings the curve
CURVE_SECONDS = 3.0  # for replays of its own; the other counts are interpolated
LITTLE_GAIN = 1.25  # in speed-up, from twice the threads
GROWING_WORK = "work that grows with the threads"
CAUSES = {
    accounting.SERIAL: "serial work",
    accounting.IMBALANCE: "too little or uneven work",
    accounting.OVERHEAD: "handing out work",
    accounting.LOCK: "waiting for a lock",
    accounting.GIL: "waiting for the GIL",
}


NAMED_BY_FINDINGS = {
    "serial-section": "serial work",
    "limited-concurrency": "a limit on how many can work",
    "sleeping": "sleeping while work waits",
    "start-up": "starting the workers",
}


@dataclass(frozen=True)
class Curve:
    cell: Cell  # that a threshold named
    points: list[Point]
    knee: int | None  # None if the last doubling still gains, or too few counts were replayed to tell
    cause: str  # of the largest loss just beyond the knee, or at the end; empty if little is lost
    location: str
    spins_at: str

    def lines(self) -> list[str]:
        values = (f"{each.workers}: {'~' * (not each.replayed)}{each.efficiency:.2f}" for each in self.points)
        estimated = " (~ estimated from the others)" if not all(each.replayed for each in self.points) else ""
        fewer, most = self.points[-2:] if len(self.points) > 1 else self.points * 2
        gain = (
            "Each doubling still gains"
            if fewer.replayed and most.replayed
            else "The replays show no count beyond which more gain little"
        )
        gain = f"Beyond {self.knee}, more gain little" if self.knee else gain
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
        if each.check in ON_REPLAYS and each.cell and estimates.replays(each.cell)
    )
    return cell if cell and cell.workers >= LARGE and not disagreement(estimates, cell) else None


def needed(sweep: Sweep) -> list[Need]:
    """Gives one replay at each count, the most telling first.

    Under weak scaling a count needs its own input."""
    cell = _asked(Estimates(sweep))
    return at_each_count(sweep, cell) if cell and sweep.scaling != "weak" else []


def at_each_count(sweep: Sweep, cell: Cell) -> list[Need]:
    estimates = Estimates(sweep)
    fewest, most = estimates.baseline(cell).workers, MOST_RANKS if sweep.mpi else max(COUNTS)
    cells = [at_count(sweep, cell, workers) for workers in MOST_TELLING_FIRST if fewest < workers <= most]
    return [Need((RunSpec(each, RunKind.REPLAY),), 1) for each in cells if needs.can_replay(estimates, each)]


def knee_of(points: list[Point]) -> int | None:
    """Gives the first count from which no doubling gains much, if replays have shown that."""
    knee = None
    doublings = [each for each in points if each.workers in COUNTS]
    for fewer, more in reversed(list(zip([Point(1, 1.0, True), *doublings], doublings, strict=False))):
        if more.speedup >= LITTLE_GAIN * fewer.speedup:
            break
        knee = fewer.workers
    from_there = [each for each in points if knee and each.workers >= knee and each.replayed]
    # Beyond one thread, nothing is interpolated. Any other knee takes two replays that are level.
    return knee if len(from_there) + (knee == 1) > 1 else None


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
    found = max(every_finding(estimates, cell, RunKind.REPLAY), key=lambda each: each.loss, default=None)
    if found and found.cause in NAMED_BY_FINDINGS:
        return NAMED_BY_FINDINGS[found.cause], found.location
    place = found.location if found else worst.location or worst.other
    return CAUSES.get(worst.cause, "waiting for other ranks"), place


def curve(estimates: Estimates) -> Curve | None:
    """Gives the curve, if a threshold asked for a large count and got a bound."""
    sweep = estimates.sweep
    if not (cell := _asked(estimates)):
        return None
    counts = sorted(each for each in {*COUNTS, cell.workers} if each > estimates.baseline(cell).workers)
    if not (points := bound_points(estimates, cell, counts)):
        return None
    knee, known = knee_of(points), [point.workers for point in points if point.replayed]
    beyond = at_count(
        sweep, cell, min((count for count in known if knee and count > knee), default=max(known))
    )
    spins = (run.replay.spins_at for run in estimates.runs(cell, RunKind.REPLAY) if run.replay)
    return Curve(cell, points, knee, *_cause(estimates, beyond), next(filter(None, spins), ""))
