"""What a cell's runs show of the machine: other processes, uneven CPUs, and CPUs that slow each other."""

from __future__ import annotations

from statistics import median

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.evidence import Evidence
from pytest_pascal.model import PROGRAM, Cell, RunKind
from pytest_pascal.model.runs import DISTURBED
from pytest_pascal.stats import FEWEST_ROUNDS

CONTENDED, LEAST_CONTENTION = 0.1, 0.02  # of its workers' time, and seconds: two of the kernel's ticks
FITS_IN_CACHE = 8 << 20  # bytes; a program this small puts no load on memory
MOST_SENSITIVITY = 1.5  # A core's other thread also takes half of its caches, which the gauge does not use.


def is_contended(evidence: Evidence, cell: Cell) -> bool:
    """Says whether other processes took enough of its CPUs to be the cause of its waits."""
    runs = [run for run in evidence.runs(cell) if run.breakdown or run.contention]
    capacity = cell.workers * sum((run.observed or run.times)[PROGRAM] for run in runs)
    return sum(run.contention for run in runs) > CONTENDED * capacity + LEAST_CONTENTION


def was_never_even(evidence: Evidence, cell: Cell) -> bool:
    runs = evidence.runs(cell)
    return bool(runs) and all(run.lost_to_uneven_cpus for run in runs)


def peak_bytes(evidence: Evidence, cell: Cell) -> int:
    """Gives 0 where it is not known."""
    return max((run.peak_bytes for run in evidence.runs(cell)), default=0)


def gauged_slowdown(evidence: Evidence, cell: Cell, kind: RunKind = RunKind.TIMED) -> float | None:
    """Gives the most by which these CPUs slow each other for a program that does not wait for memory."""
    if not (readings := [run.crowding for run in evidence.runs(cell, kind) if run.crowding]):
        return None
    return float(median(readings) ** MOST_SENSITIVITY) if median(readings) > 1 + DISTURBED else 1.0


def mutual_slowdown(evidence: Estimates, cell: Cell, last: bool) -> float | None:
    """Gives the factor by which the CPUs slow each other. It is None while only copies could tell.

    Independent copies slow down where two CPUs are one core. They also do where memory bandwidth runs out,
    which is the program's own limit. The gauge tells the two apart, and without it the program's size."""
    gauged, copies = gauged_slowdown(evidence, cell), evidence.slowdown_of_copies(cell)
    if gauged == 1 or (gauged is None and peak_bytes(evidence, cell) >= FITS_IN_CACHE):
        return 1.0
    if not copies or (copies.count < FEWEST_ROUNDS and not last):
        return (gauged or 1.0) if last else None
    is_shown = gauged or copies.low > 1 or not last
    return max(min(copies.value, gauged or copies.value), 1.0) if is_shown else 1.0
