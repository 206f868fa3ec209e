"""The check of one commit against another."""

from __future__ import annotations

from dataclasses import dataclass

from pytest_pascal import stats
from pytest_pascal.checks import needs
from pytest_pascal.checks.blame import blame, gauge_slowdown
from pytest_pascal.checks.decision import Decision, Reason
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.evidence import BOUND, REPLAYED_TIME, TIME, Metric
from pytest_pascal.checks.matching import Side, comparable_views, matching_cells, same_hardware
from pytest_pascal.model import Cell, Commit, RunKind, Sweep
from pytest_pascal.stats import Answer, Estimate, Figure, Look
from pytest_pascal.stats.rule import is_below

REGRESSION = "regression"
TIME_TOLERANCES = 3  # code layout alone moves times by several per cent
BEYOND_DRIFT = 2.3  # from one day to another, a shared core can fall to half its speed
FEWEST_TO_EXCUSE = 6  # one burst of a neighbour can slow all of the reference's first three runs


@dataclass(frozen=True)
class RegressionCheck:
    """`paired`: both commits are measured in turns, so that they meet the same machine."""

    old: Side
    new: Side
    tolerance: float
    paired: bool
    name: str = REGRESSION

    @property
    def cell(self) -> Cell:
        return self.new.cell

    @property
    def margin(self) -> float:
        return 1 + TIME_TOLERANCES * self.tolerance

    @property
    def timeable(self) -> bool:
        return same_hardware(self.old.estimates.sweep, self.new.estimates.sweep)

    def _change(self, metric: Metric, kind: RunKind) -> Estimate | None:
        """New over old."""
        old, new = (side.estimates.values(metric, side.cell, kind) for side in (self.old, self.new))
        return stats.compare(new, old, metric.assumed_spread, self.paired) if old and new else None

    def decide(self, evidence: Estimates, look: Look) -> Decision:
        commits = tuple(Commit) if self.paired else (Commit.TESTED,)
        time = self._change(TIME, RunKind.TIMED) if self.timeable else None
        figures = {"time": time.figure() if time else None, **self._efficiencies()}
        structure = self._structure(look)
        replays = needs.replays(evidence, self.cell, commits=commits) if structure is Answer.UNKNOWN else ()
        timed = needs.timed(self.cell, *[evidence.baseline(self.cell)] * (not self.paired), commits=commits)
        if not time:
            reasons = {Answer.MEETS: Reason.MET, Answer.MISSES: Reason.STRUCTURE, None: Reason.NOT_COMPARABLE}
            return Decision(reasons.get(structure, Reason.NOISY_STRUCTURE), figures, replays)
        # Efficiency also falls when the parallel part gets faster, which is no regression.
        faster = look.at_most(time, 1 - self.tolerance) is Answer.MEETS
        holds = look.at_most(time, self.margin)
        sound = structure in (Answer.MEETS, None)
        if (holds is Answer.MEETS and sound) or (faster and (time.count >= FEWEST_TO_EXCUSE or look.last)):
            return Decision(Reason.FASTER if is_below(time, 1 / self.margin) else Reason.MET, figures)
        if structure is Answer.MISSES and self._no_faster(time):
            return Decision(Reason.STRUCTURE, figures)
        if holds is Answer.MISSES:
            return Decision(Reason.SLOWER, figures) if self.paired else self._since_then(time, figures, look)
        if holds is Answer.MEETS and structure is Answer.UNKNOWN:
            return Decision(Reason.NOISY_STRUCTURE, figures, replays + timed * (time.value < 1))
        return Decision(Reason.NOISE if self.paired else Reason.OTHER_DAY, figures, timed + replays)

    def _efficiencies(self) -> dict[str, Figure | None]:
        figures: dict[str, Figure | None] = {}
        for when, (estimates, cell) in (("before", self.old), ("now", self.new)):
            figures |= {
                when: estimates.efficiency(cell),
                f"bound {when}": estimates.structural_efficiency(cell),
            }
        return figures

    def _structure(self, look: Look) -> Answer | None:
        """Whether the bound is within the tolerance of what it was. None where it cannot be replayed."""
        if change := self._change(BOUND, RunKind.REPLAY):
            before = self.old.estimates.estimate(BOUND, self.old.cell, RunKind.REPLAY).value
            return look.at_least(change, 1 - self.tolerance / before)
        had = needs.can_replay(*self.old) if self.paired else self.old.estimates.replays(self.old.cell)
        return Answer.UNKNOWN if had and needs.can_replay(*self.new) else None

    def _no_faster(self, time: Estimate) -> bool:
        """A busy neighbour blurs the measured time, but not the replayed one."""
        signs = filter(None, (time, self._change(REPLAYED_TIME, RunKind.REPLAY)))
        gain = 1 - self.tolerance
        return time.value > gain and any(is_below(sign.inverse(), 1 / gain) for sign in signs)

    def _since_then(self, time: Estimate, figures: dict[str, Figure | None], look: Look) -> Decision:
        """A stored time met another day's machine. What that cannot explain is a slowdown beyond any drift,
        or lost efficiency that is the code's."""
        (was, old_cell), (now, cell) = self.old, self.new
        if look.at_most(time, BEYOND_DRIFT) is Answer.MISSES:
            return Decision(Reason.SLOWER, figures)
        lowest = min(was.efficiency(old_cell).low, 1) - self.tolerance
        efficiency = now.efficiency_estimate(cell)
        if not is_below(efficiency, lowest):
            return Decision(Reason.OTHER_DAY, figures)
        cause = blame(now, cell, lowest)
        as_measured = cause is Reason.UNBLAMED and look.last and not gauge_slowdown(now, cell)
        if look.at_least(efficiency, lowest) is Answer.MISSES and (cause.outcome == "fail" or as_measured):
            return Decision(Reason.SLOWER, figures)
        more = needs.timed(cell, now.baseline(cell)) + needs.beside_a_timed_run(cell, RunKind.CONTROL)
        return Decision(Reason.OTHER_DAY, figures, more)


def regression_checks(old: Sweep, new: Sweep, tolerance: float, paired: bool) -> list[RegressionCheck]:
    """One for each parallel cell that both have measured."""
    before, after = comparable_views(old, new)
    return [
        RegressionCheck(Side(before, was), Side(after, now), tolerance, paired)
        for was, now in matching_cells(old, new)
        if before.has_ratio(was) and after.has_ratio(now)
    ]
