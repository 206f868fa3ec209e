"""A program that does less work with more threads would pass every other check."""

from __future__ import annotations

import re
from dataclasses import dataclass
from statistics import median

from pytest_pascal import stats
from pytest_pascal.analysis import needs
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.evidence import Metric
from pytest_pascal.analysis.matching import Side
from pytest_pascal.analysis.ratios import BETWEEN_COUNTS, Samples, paired
from pytest_pascal.model import Cell, Need, Output, Run, RunKind, RunSpec
from pytest_pascal.stats import Estimate
from pytest_pascal.verdicts.agreement import NUMBER
from pytest_pascal.verdicts.decision import Decision, Reason

WORK = "work"
LEAST_WORK = 2 / 3  # of the baseline's. Larger caches seldom save more, and the usual mistakes lose half
WORTH_A_REPLAY = 0.9  # of the baseline's work, with another output. Sound programs take more, not less
FEWEST_TO_DOUBT = 6  # rounds: a shared core can run at half speed for the first three
SHORTEST_BASELINE = 0.02  # seconds; a shorter run is mostly its start
LEAST_BUSY = 0.5  # of a baseline run is spent on a CPU, or its CPU time says nothing of its work
KEPT_DIGITS = 4  # that two sums in different orders still share
# A time that is printed with few digits can repeat, and is rightly shorter with more threads.
TIMING = re.compile(r"time|elapsed|took|wall|speed|flop|/s\b|[\dN] ?[mun]?s(ec(ond)?s?)?\b", re.IGNORECASE)


def _cpu_of_all(run: Run) -> float | None:
    return run.cpu if run.cpu and not (run.truncated or run.ended_early) else None


CPU = Metric(lambda _, run, __: _cpu_of_all(run))


def _baseline_cpu(estimates: Estimates, cell: Cell) -> Samples:
    runs = estimates.runs(base := estimates.baseline(cell))
    busy = median(run.cpu / max(run.wall - run.contention, stats.SHORTEST) for run in runs) >= LEAST_BUSY
    return estimates.samples(CPU, base) if busy else {}


def work_ratio(estimates: Estimates, cell: Cell) -> Estimate | None:
    """Gives the most work that it can have done, over the baseline's.

    Workers times time is one limit on that, and CPU time is another, which also holds where the workers are
    mostly idle. Threads that wait spin in a timed run, and sleep in a replay run."""
    base = estimates.baseline(cell)
    if cell == base or not estimates.has_ratio(cell) or estimates.time(base) < SHORTEST_BASELINE:
        return None
    limits = [estimates.efficiency_ratio(cell).cases[0].inverse()]
    theirs, expected = _baseline_cpu(estimates, cell), estimates.growth(cell) / estimates.ideal(cell)
    for kind in (RunKind.TIMED, RunKind.REPLAY):
        if (ours := estimates.samples(CPU, cell, kind)).keys() & theirs.keys():
            limits.append(paired(ours, theirs, BETWEEN_COUNTS).estimate.scaled(1 / expected))
    return min(limits, key=lambda limit: limit.value)


def timed_outputs(estimates: Estimates, cell: Cell) -> list[Output]:
    return [run.output for run in estimates.runs(cell) if run.output]


def _lines(output: Output, counts: set[int]) -> set[str]:
    """Without what rightly depends on the count: the count itself, and a sum's last digits."""

    def rounded(found: re.Match[str]) -> str:
        value = float(found[0].lower().replace("d", "e"))
        return "N" if value in counts else f"{value:.{KEPT_DIGITS}g}"

    return {" ".join(NUMBER.sub(rounded, line).split()) for line in output.stdout.splitlines()} - {""}


def _prints_otherwise(estimates: Estimates, cell: Cell) -> bool:
    """Says whether it lacks a line that every run of the baseline prints."""
    base = estimates.baseline(cell)
    counts = {cell.threads, cell.ranks, base.threads, base.ranks}
    ours, theirs = ([_lines(each, counts) for each in timed_outputs(estimates, own)] for own in (cell, base))
    if not ours or len(theirs) < stats.FEWEST_ROUNDS:
        return False
    lacking = set.intersection(*theirs) - set.union(*ours)
    return any(not TIMING.search(line) for line in lacking)


@dataclass(frozen=True)
class WorkCheck:
    """`old`: the same cell at the commit that this one is compared with."""

    cell: Cell
    old: Side | None = None
    name: str = WORK

    def decide(self, evidence: Estimates, last: bool) -> Decision:
        cell, work = self.cell, work_ratio(evidence, self.cell)
        if not work or work.value >= WORTH_A_REPLAY:
            return Decision(Reason.NO_SIGN)
        replays = self._replays(evidence)
        if work.value >= LEAST_WORK:
            return Decision(Reason.NO_SIGN, needs=replays)
        figures, more = {"work": work.figure()}, needs.timed(cell, evidence.baseline(cell)) + replays
        if work.count < FEWEST_TO_DOUBT and not last:
            return Decision(Reason.NO_SIGN, needs=more)
        if work.high >= LEAST_WORK:
            return Decision(Reason.NO_SIGN, needs=more if work.count < 2 * FEWEST_TO_DOUBT else ())
        if _prints_otherwise(evidence, cell):
            return Decision(Reason.OTHER_OUTPUT, figures)
        return Decision(
            Reason.LESS_THAN_BEFORE if self._is_new(evidence, work) else Reason.SUPERLINEAR, figures
        )

    def _replays(self, evidence: Estimates) -> tuple[Need, ...]:
        """Asks for replays.

        On a busy machine threads spin for long enough to hide the work that is missing."""
        cell, base = self.cell, evidence.baseline(self.cell)
        telling = _baseline_cpu(evidence, cell) and needs.can_replay(evidence, cell)
        if not telling or not _prints_otherwise(evidence, cell):
            return ()
        return (Need((RunSpec(cell, RunKind.REPLAY), RunSpec(base, RunKind.TIMED)), FEWEST_TO_DOUBT),)

    def _is_new(self, evidence: Estimates, work: Estimate) -> bool:
        """Says whether the other commit did all its work, and no slower baseline explains the change."""
        if not self.old or not (before := work_ratio(*self.old)):
            return False
        was, old_cell = self.old
        slower = evidence.time(evidence.baseline(self.cell)) / was.time(was.baseline(old_cell))
        return work.value * max(slower, 1) < LEAST_WORK * min(before.value, 1)
