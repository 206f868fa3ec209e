"""Whether one commit scales worse than another."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import median

from pytest_pascal.analysis import stats
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.stats import Figure
from pytest_pascal.analysis.verdicts import FEWEST_PROBES, Judgement, replays_wanted
from pytest_pascal.record import Cell, Outcome, Role, Sweep, Verdict

CHECK = "regression"
TIME_TOLERANCES = 3  # code layout alone moves times by several per cent
MOST_REPLAYS = 16
STORED_DRIFT = 0.35  # how far a shared machine's speed usually differs between two days
BEYOND_DRIFT = 2.3  # a shared core can run at half speed


@dataclass(frozen=True)
class Side:
    estimates: Estimates
    cell: Cell

    def seconds(self, since: int = 0) -> dict[int, float]:
        both = {**self.estimates.seconds(self.cell, role="witness"), **self.estimates.seconds(self.cell)}
        return {number: value for number, value in both.items() if number >= since}

    def replayed_seconds(self) -> list[float]:
        """The parallel time with a CPU for every thread, which a busy neighbour does not lengthen."""
        return [run.account.seconds for run in self.estimates.runs(self.cell, "structure") if run.account]

    def replays(self, since: int = 0) -> list[float]:
        key = "+".join(self.estimates.judged)
        runs = self.estimates.runs(self.cell, "structure")
        return [run.structure[key][0] for run in runs if run.round >= since and key in run.structure]


def matching_cells(old: Sweep, new: Sweep) -> list[tuple[Cell, Cell]]:
    """Parallel cells that both measured. Inputs are matched by their text, not their position."""
    known = {(old.inputs[cell.input], cell.ranks, cell.threads): cell for cell in old.cells}
    fewest = min((cell.workers for cell in new.cells), default=1)
    pairs = [(known.get((new.inputs[cell.input], cell.ranks, cell.threads)), cell) for cell in new.cells]
    return [(before, after) for before, after in pairs if before and after.workers > fewest]


def same_hardware(old: Sweep, new: Sweep) -> bool:
    """Host names change from job to job, and mean nothing."""
    return (old.hardware.cpu, old.hardware.architecture) == (new.hardware.cpu, new.hardware.architecture)


def differences(old: Sweep, new: Sweep) -> list[str]:
    """What else has changed between them, besides the code."""
    notes = []
    if not same_hardware(old, new):
        cpus = f"{old.hardware.cpu or 'an unknown CPU'} before, {new.hardware.cpu or 'an unknown CPU'} now"
        notes.append(f"Times are not comparable ({cpus}): only structural efficiency is compared.")
    if old.toolchain != new.toolchain:
        notes.append(f"The toolchain has changed: {old.toolchain} before, {new.toolchain} now.")
    if old.judged_region != new.judged_region:
        notes.append("The judged region has changed, so the whole program is compared.")
    if old.fingerprint and old.fingerprint == new.fingerprint:
        notes.append("The kernel is the same on both sides.")
    return notes


def structural_loss(old: Side, new: Side, confidence: float) -> Figure | None:
    before, after = old.replays(), new.replays()
    if min(len(before), len(after)) < 2:
        return None
    loss = median(before) - median(after)
    # Disturbances show as single odd replays, which must not decide how wide the interval is.
    spreads = [stats.robust_deviation(values) / math.sqrt(len(values)) for values in (before, after)]
    error = stats.MEDIAN_PENALTY * math.hypot(*spreads, stats.SMALLEST_SPREAD / 2)
    width = stats.quantile(len(before) + len(after) - 2, confidence) * error
    return Figure(loss, loss - width, loss + width)


def _clearly_slower(old: list[float], new: list[float], margin: float, confidence: float) -> bool:
    """By rank: so many old runs beat every new one by the margin that chance cannot explain it."""
    ahead = sum(seconds * margin < min(new) for seconds in old)
    return math.comb(len(old), ahead) / math.comb(len(old) + len(new), ahead) < (1 - confidence) / 2


@dataclass
class Comparison:
    """One cell at two commits. `interleaved`: measured in turns, so that they met the same machine."""

    old: Side
    new: Side
    tolerance: float
    confidence: float
    reference: str
    interleaved: bool = True
    can_measure: bool = True

    def __post_init__(self) -> None:
        self.timeable = same_hardware(self.old.estimates.sweep, self.new.estimates.sweep)
        self.margin = 1 + TIME_TOLERANCES * self.tolerance
        self.loss = structural_loss(self.old, self.new, self.confidence)
        self.before, self.after = self.old.seconds(), self.new.seconds()
        if not self.interleaved:
            self.before = {-1 - number: value for number, value in self.before.items()}
        self.slowdown = stats.ratio(self.after, self.before, self.confidence)
        self.best = min(self.after.values()) / min(self.before.values())
        self.was, self.now = (side.estimates.efficiency(side.cell) for side in (self.old, self.new))
        self.where = self.new.estimates.sweep.describe(self.new.cell)

    def _details(self) -> list[str]:
        details = [f"measured efficiency: {self.was.shown()} before, {self.now.shown()} now"]
        if self.loss is not None:
            before, after = (median(side.replays()) for side in (self.old, self.new))
            details.append(f"structural efficiency, an upper bound: {before:.3f} before, {after:.3f} now")
        times = f"parallel time: {stats.ratio(self.after, self.before).shown()} times what it was"
        return [*details, times if self.timeable else "times are not comparable: the CPU model differs"]

    def _verdict(self, outcome: Outcome, message: str) -> Verdict:
        return Verdict(
            CHECK,
            outcome,
            f"{message} at {self.where}, against {self.reference}",
            self.new.cell,
            self._details(),
        )

    def _lost_structure(self) -> bool:
        """Efficiency also falls when the parallel part gets faster, which is no regression."""
        if self.loss is None or self.loss <= self.tolerance or self.loss.low <= self.tolerance / 2:
            return False
        if not self.timeable:
            return True
        before, after = self.old.replayed_seconds(), self.new.replayed_seconds()
        signs = [self.slowdown, self.best, min(after) / min(before) if before and after else self.best]
        return median(signs) > 1 - self.tolerance

    def _slower(self) -> bool:
        if not self.timeable or self.best <= self.margin or self.slowdown <= self.margin:
            return False
        before, after = list(self.before.values()), list(self.after.values())
        if self.interleaved:
            return self.slowdown.low > self.margin or _clearly_slower(
                before, after, self.margin, self.confidence
            )
        # Stored times met another day's machine. What its speed cannot explain is efficiency lost
        # against a control, or a slowdown beyond any drift.
        controlled = self.new.estimates.controlled_efficiency(self.new.cell, self.confidence)
        lost = controlled is not None and controlled.high < min(self.was.low, 1) - self.tolerance
        if controlled is None and not self.can_measure:
            lost = self.now.high < self.was.low - self.tolerance
        return lost or min(self.slowdown.low, self.best) > BEYOND_DRIFT

    def judge(self) -> Judgement:
        if self._lost_structure() and self.loss is not None:
            before, after = (median(side.replays()) for side in (self.old, self.new))
            message = (
                f"structural efficiency fell from {before:.2f} to {after:.2f}, "
                f"more than tolerance {self.tolerance:g},"
            )
            return Judgement(self._verdict("fail", message))
        if self._slower():
            message = (
                f"parallel time rose by {self.slowdown - 1:.0%}, more than the {self.margin - 1:.0%} allowed,"
            )
            return Judgement(self._verdict("fail", message))

        replays = replays_wanted(self.new.estimates, self.new.cell, MOST_REPLAYS)
        plain = stats.ratio(self.after, self.before)
        loss = structural_loss(self.old, self.new, stats.CONFIDENCE)
        faster = self.timeable and plain.high < 1 and self.best < 1 - self.tolerance
        unknowable = not replays or not self.can_measure or (not self.interleaved and not self.old.replays())
        # A few replays can agree by chance, so the nearer the limit, the more of them a pass takes.
        enough = len(self.new.replays()) >= (
            FEWEST_PROBES if loss is None or loss < self.tolerance / 3 else 2 * FEWEST_PROBES
        )
        held = loss is not None and loss.high <= self.tolerance and (enough or not self.can_measure)
        structure_holds = faster or held or (loss is None and unknowable)
        halfway = (1 + self.margin) / 2
        agree = plain <= halfway or (len(self.after) >= 3 * FEWEST_PROBES and plain.low <= 1)
        quiet_runs_hold = len(self.after) >= FEWEST_PROBES and self.best <= halfway and agree
        time_holds = not self.timeable or plain.high <= self.margin or quiet_runs_hold
        if not self.interleaved and not time_holds:
            time_holds = (
                plain < 1 + STORED_DRIFT and self.now.low >= self.was - TIME_TOLERANCES * self.tolerance
            )
        if loss is None and not self.timeable and unknowable:
            message = (
                f"nothing is comparable with {self.reference}: the CPU model differs, and there is no replay"
            )
            return Judgement(Verdict(CHECK, "inconclusive", message))
        if structure_holds and time_holds:
            gained = faster and plain.high < 1 / self.margin
            return Judgement(
                self._verdict("pass", f"parallel time fell by {1 - plain:.0%}" if gained else "no regression")
            )
        doubt = "structural efficiency" if not structure_holds else f"parallel time ({plain - 1:+.0%})"
        verdict = self._verdict("inconclusive", f"the change in {doubt} cannot be told from noise")
        needs_times = not time_holds or (loss is not None and loss > self.tolerance)
        times: tuple[Role, ...] = ("witness",) if self.interleaved else ("control", "witness")
        return Judgement(verdict, (*(() if structure_holds else replays), *(times if needs_times else ())))

    def holds_since(self, since: int) -> bool | None:
        """Whether runs made after a regression was first seen show it too; None while they are too few."""
        if self._lost_structure():
            was, now = self.old.replays(since if self.interleaved else 0), self.new.replays(since)
            return median(was) - median(now) > self.tolerance if was and now else None
        before, after = self.old.seconds(since if self.interleaved else 0), self.new.seconds(since)
        if len(after) < FEWEST_PROBES or not before:
            return None
        return (
            min(median(after.values()) / median(before.values()), min(after.values()) / min(before.values()))
            > self.margin
        )

    @property
    def evidence(self) -> tuple[Role, ...]:
        return ("structure",) if self._lost_structure() else ("witness",)
