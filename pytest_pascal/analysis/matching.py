"""What two sweeps have in common, and what else differs besides the code."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence, Set
from typing import NamedTuple

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.evidence import Metric
from pytest_pascal.analysis.ratios import Samples
from pytest_pascal.model import PROGRAM, Cell, Plan, RunKind, Sweep
from pytest_pascal.model.regions import is_same_region
from pytest_pascal.model.sweep import State
from pytest_pascal.shorten.kinds import method_of

SAME_LEVEL = 3  # standard errors


class Side(NamedTuple):
    """One cell at one commit."""

    estimates: Estimates
    cell: Cell

    def replays(self, metric: Metric, slow_motion: bool) -> Samples:
        """Gives those that were, or were not, followed in slow motion."""
        if self.estimates.is_unresolved(self.cell):
            return {}
        samples = self.estimates.samples(metric, self.cell, RunKind.REPLAY).items()
        runs = self.estimates.runs(self.cell, RunKind.REPLAY)
        slow = {run.round for run in runs if run.replay and run.replay.slow_motion}
        return {number: sample for number, sample in samples if (number in slow) == slow_motion}

    def baseline(self) -> Side:
        return Side(self.estimates, self.estimates.baseline(self.cell))


def comparable_views(old: Sweep, new: Sweep) -> tuple[Estimates, Estimates]:
    region = None if is_same_region(old.judged_region, new.judged_region) else PROGRAM  # Marks have changed.
    level = surveyed_by_turns(old, new) or not _same_level(old, new)
    return Estimates(old, region, level), Estimates(new, region, level)


def surveyed_by_turns(old: Sweep, new: Sweep) -> bool:
    """Says whether their surveys met the same machine, so that most of their errors cancel in a ratio."""
    before, after = (
        {run.cell.input: run.round if run.by_turns else None for run in sweep.runs if run.surveyed}
        for sweep in (old, new)
    )
    is_whole = before.keys() == {cell.input for cell in new.cells} and None not in before.values()
    return is_whole and before == after and old.seed == new.seed


def _same_level(old: Sweep, new: Sweep) -> bool:
    """Says whether later steps cost as much more than the first in both surveys, but for their noise.

    That noise would pass for a change, so it is left out of both."""
    before, after = (
        {run.cell.input: loop for run in sweep.timed_runs for loop in run.loops if method_of(loop).by_survey}
        for sweep in (old, new)
    )
    pairs = [(before[index], after[index]) for index in before.keys() & after.keys()]
    return before.keys() == after.keys() and all(
        was.ran * now.length == now.ran * was.length
        and abs(math.log(was.level / now.level)) <= SAME_LEVEL * math.hypot(was.level_error, now.level_error)
        for was, now in pairs
    )


def _bounded_cells(sweep: State, counts: Sequence[int], timed: Set[int]) -> list[Cell]:
    """Lists the cells at the counts that are not `timed`. A sweep of one count alone is not about scaling."""
    fewest = min((cell.workers for cell in sweep.cells), default=0)
    if not fewest or sweep.region in sweep.unlocated or all(cell.workers == fewest for cell in sweep.asked):
        return []
    counts = [workers for workers in counts if workers > fewest and workers not in timed]
    return [cell for workers in counts for cell in sweep.cells_at(workers)]


def predicted_cells(sweep: State) -> list[Cell]:
    """Lists the cells that have no measured time."""
    return _bounded_cells(sweep, sweep.predict, sweep.timed_counts)


def predicted_pairs(old: Sweep, new: Sweep) -> list[tuple[Side, Side]]:
    """Pairs the cells at the counts that the new sweep names, unless both have timed them.

    The old one may lack a bound."""
    before, after = comparable_views(old, new)
    timed = old.timed_counts & new.timed_counts
    known, own = (_by_label(sweep, _bounded_cells(sweep, new.predict, timed)) for sweep in (old, new))
    return [(Side(before, known[key]), Side(after, cell)) for key, cell in own.items() if key in known]


def _by_label(sweep: Plan, cells: Sequence[Cell]) -> dict[tuple[str, int, int, int], Cell]:
    seen: Counter[str] = Counter()
    labels = []
    for text in sweep.inputs:  # a file may repeat an input
        labels.append((text, seen[text]))
        seen[text] += 1
    return {(*labels[cell.input], cell.ranks, cell.threads): cell for cell in cells}


def matching_cells(old: Plan, new: Plan) -> list[tuple[Cell, Cell]]:
    """Gives the parallel cells that both measured. Inputs are matched by their text, not their position."""
    known = _by_label(old, old.cells)
    return [
        (known[key], cell)
        for key, cell in _by_label(new, new.cells).items()
        if key in known and cell != new.baseline(cell)
    ]


def same_hardware(old: Plan, new: Plan) -> bool:
    """Compares the CPUs. Host names change from job to job, and mean nothing."""
    return (old.hardware.cpu, old.hardware.architecture) == (new.hardware.cpu, new.hardware.architecture)


def differences(old: Sweep, new: Sweep) -> list[str]:
    """Says what else has changed between them, besides the code."""
    notes = []
    if not same_hardware(old, new):
        cpus = f"{old.hardware.cpu or 'an unknown CPU'} before, {new.hardware.cpu or 'an unknown CPU'} now"
        notes.append(f"Times are not comparable ({cpus}): only structural efficiency is compared.")
    if old.toolchain != new.toolchain:
        notes.append(f"The toolchain has changed: {old.toolchain} before, {new.toolchain} now.")
    if not is_same_region(old.judged_region, new.judged_region):
        notes.append("The judged region has changed, so the whole program is compared.")
    fewest = [min((cell.workers for cell in side.cells), default=1) for side in (old, new)]
    if fewest[0] != fewest[1]:
        notes.append(
            f"Efficiencies are not comparable: the baseline was {fewest[0]} workers, and is now {fewest[1]}."
        )
    if old.fingerprint and old.fingerprint == new.fingerprint:
        notes.append("The kernel is the same on both sides.")
    return notes
