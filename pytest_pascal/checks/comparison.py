"""Whether one commit scales worse than another."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median

from pytest_pascal import stats
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.verdicts import FEWEST_PROBES, Judgement, replays_wanted
from pytest_pascal.model import Cell, Outcome, Role, Sweep, Verdict
from pytest_pascal.stats import Figure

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
        seconds = self.estimates.separate_seconds(self.cell)
        return {number: value for number, value in seconds.items() if number >= since}

    def replayed_seconds(self) -> list[float]:
        """The parallel time with a CPU for every thread, which a busy neighbour does not lengthen."""
        return [run.account.seconds for run in self.estimates.runs(self.cell, "structure") if run.account]

    def replays(self, since: int = 0) -> list[float]:
        key = "+".join(self.estimates.judged)
        runs = self.estimates.runs(self.cell, "structure")
        return [run.structure[key][0] for run in runs if run.round >= since and key in run.structure]


def _by_label(sweep: Sweep) -> dict[tuple[str, int, int, int], Cell]:
    seen: Counter[str] = Counter()
    labels = []
    for text in sweep.inputs:  # a file may repeat an input
        labels.append((text, seen[text]))
        seen[text] += 1
    return {(*labels[cell.input], cell.ranks, cell.threads): cell for cell in sweep.cells}


def matching_cells(old: Sweep, new: Sweep) -> list[tuple[Cell, Cell]]:
    """Parallel cells that both measured. Inputs are matched by their text, not their position."""
    known = _by_label(old)
    return [
        (known[key], cell)
        for key, cell in _by_label(new).items()
        if key in known and cell != new.baseline(cell)
    ]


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
    fewest = [min((cell.workers for cell in side.cells), default=1) for side in (old, new)]
    if fewest[0] != fewest[1]:
        notes.append(
            f"Efficiencies are not comparable: the baseline was {fewest[0]} workers, and is now {fewest[1]}."
        )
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


def _fastest_over(new: Iterable[float], old: Iterable[float]) -> float:
    return max(min(new), stats.SHORTEST) / max(min(old), stats.SHORTEST)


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
        self.change = stats.ratio(self.after, self.before)  # of the parallel time
        self.slowdown = stats.ratio(
            self.after, self.before, self.confidence
        )  # the same, with the interval to fail by
        self.best = _fastest_over(self.after.values(), self.before.values())
        self.was, self.now = (side.estimates.efficiency(side.cell) for side in (self.old, self.new))
        self.where = self.new.estimates.sweep.describe(self.new.cell)

    def _details(self) -> list[str]:
        details = [f"measured efficiency: {self.was.shown()} before, {self.now.shown()} now"]
        if self.loss is not None:
            before, after = (median(side.replays()) for side in (self.old, self.new))
            details.append(f"structural efficiency, an upper bound: {before:.3f} before, {after:.3f} now")
        times = f"parallel time: {self.change.shown()} times what it was"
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
        signs = [self.slowdown, self.best, _fastest_over(after, before) if before and after else self.best]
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

    def _faster(self) -> bool:
        return self.timeable and self.change.high < 1 and self.best < 1 - self.tolerance

    def _surely_faster(self) -> bool:
        """One burst of a neighbour can slow all of the first few runs on one side."""
        no_more_to_come = not self.interleaved or not self.can_measure
        return self._faster() and (len(self.before) >= 2 * FEWEST_PROBES or no_more_to_come)

    def _replays_wanted(self) -> tuple[Role, ...]:
        return replays_wanted(self.new.estimates, self.new.cell, MOST_REPLAYS)

    def _no_replay_to_come(self) -> bool:
        none_stored = not self.interleaved and not self.old.replays()
        return none_stored or not self.can_measure or not self._replays_wanted()

    def _structure_holds(self) -> bool:
        loss = structural_loss(self.old, self.new, stats.CONFIDENCE)
        if loss is None:
            return self._no_replay_to_come()  # then times alone decide
        # A few replays can agree by chance, so the nearer the limit, the more of them a pass takes.
        needed = FEWEST_PROBES if loss < self.tolerance / 3 else 2 * FEWEST_PROBES
        return loss.high <= self.tolerance and (len(self.new.replays()) >= needed or not self.can_measure)

    def _time_holds(self) -> bool:
        if not self.timeable or self.change.high <= self.margin:
            return True
        # Noise widens the interval, but the fastest runs and the medians may both be well inside it.
        halfway, runs = (1 + self.margin) / 2, len(self.after)
        medians_agree = self.change <= halfway or (runs >= 3 * FEWEST_PROBES and self.change.low <= 1)
        if runs >= FEWEST_PROBES and self.best <= halfway and medians_agree:
            return True
        # Against a record: a change that another day's machine explains, with efficiency as it was.
        as_efficient = self.now.low >= self.was - TIME_TOLERANCES * self.tolerance
        return not self.interleaved and self.change < 1 + STORED_DRIFT and as_efficient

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

        if self.loss is None and not self.timeable and self._no_replay_to_come():
            message = (
                f"nothing is comparable with {self.reference}: the CPU model differs, and there is no replay"
            )
            return Judgement(Verdict(CHECK, "inconclusive", message))
        structure_holds, time_holds = self._surely_faster() or self._structure_holds(), self._time_holds()
        if structure_holds and time_holds:
            gained = self._faster() and self.change.high < 1 / self.margin
            message = f"parallel time fell by {1 - self.change:.0%}" if gained else "no regression"
            return Judgement(self._verdict("pass", message))
        doubt = "structural efficiency" if not structure_holds else f"parallel time ({self.change - 1:+.0%})"
        wants: tuple[Role, ...] = () if structure_holds else self._replays_wanted()
        if not time_holds or self._faster() or (self.loss is not None and self.loss > self.tolerance):
            wants += ("witness",) if self.interleaved else ("control", "witness")
        return Judgement(
            self._verdict("inconclusive", f"the change in {doubt} cannot be told from noise"), wants
        )

    def holds_since(self, since: int) -> bool | None:
        """Whether runs made after a regression was first seen show it too; None while they are too few."""
        if self._lost_structure():
            was, now = self.old.replays(since if self.interleaved else 0), self.new.replays(since)
            return median(was) - median(now) > self.tolerance if was and now else None
        before, after = self.old.seconds(since if self.interleaved else 0), self.new.seconds(since)
        if len(after) < FEWEST_PROBES or not before:
            return None
        return min(stats.ratio(after, before), _fastest_over(after.values(), before.values())) > self.margin

    @property
    def evidence(self) -> tuple[Role, ...]:
        return ("structure",) if self._lost_structure() else ("witness",)
