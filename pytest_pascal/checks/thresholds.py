"""The checks of `min_efficiency`, `min_speedup` and `min_structural_efficiency`."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import median

from pytest_pascal.checks import needs, self_check
from pytest_pascal.checks.blame import blame, without_luck
from pytest_pascal.checks.decision import Decision, Reason, decided
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.evidence import CEILING
from pytest_pascal.checks.growth import work_growth
from pytest_pascal.checks.systematic import distrust
from pytest_pascal.model import Cell
from pytest_pascal.stats import Answer, Look
from pytest_pascal.stats.rule import is_below

FAR_ABOVE = 1.3  # times its limit, where one replay settles a bound: nine times what replays differ by
BOUND_LEEWAY = 0.1  # caches can lift efficiency this far above the bound; beyond it, the bound is in doubt


def _replay_allows(evidence: Estimates, cell: Cell, limit: float, look: Look) -> Decision:
    """It passes by the bound, and fails only by the ceiling, which gives the program every benefit."""
    bound, ceiling = evidence.bound_estimate(cell), evidence.bound_estimate(cell, metric=CEILING)
    more = needs.replays(evidence, cell)
    if not bound or not ceiling:
        return Decision(Reason.NO_REPLAY, needs=more)
    if bound.value > FAR_ABOVE * limit:
        return Decision(Reason.MET)
    if look.at_least(ceiling, limit) is Answer.MISSES:
        return Decision(Reason.MISSED)
    growth = work_growth(evidence, cell)
    shared = ceiling.value * growth.least / growth.likely >= limit
    gap = Decision(Reason.UNSEEN_SHARING if shared else Reason.GROWING_WORK, needs=more * growth.needs_pairs)
    doubt = gap if ceiling.value >= limit else Decision(Reason.NOISE, needs=more)
    return decided(look.at_least(bound, limit), more) | doubt


@dataclass(frozen=True)
class StructureCheck:
    cell: Cell
    limit: float
    name: str = "min_structural_efficiency"

    def decide(self, evidence: Estimates, look: Look) -> Decision:
        cell, figures = self.cell, {"bound": evidence.structural_efficiency(self.cell)}
        if evidence.is_baseline(cell):
            return Decision(Reason.MET, figures)
        if evidence.sweep.crash(cell):
            return Decision(Reason.CRASHED)
        decision = _replay_allows(evidence, cell, self.limit, look).showing(figures)
        if decision.reason is Reason.NO_REPLAY:
            return decision
        if not look.last and (unchecked := self_check.needed(evidence, cell)):
            return Decision(Reason.NOISE, figures, decision.needs + unchecked)
        return Decision(Reason.CONTRADICTED) if self_check.disagreement(evidence, cell) else decision


@dataclass(frozen=True)
class ScalingCheck:
    """`limit` is as the user gave it, and `lowest` is the efficiency that it stands for."""

    cell: Cell
    limit: float
    lowest: float
    name: str = "min_efficiency"

    def decide(self, evidence: Estimates, look: Look) -> Decision:
        cell, lowest = self.cell, self.lowest
        measured, bound = evidence.efficiency(cell), evidence.structural_efficiency(cell)
        figures = {"measured": measured, "bound": bound, "copies": evidence.controlled_efficiency(cell)}
        if evidence.is_baseline(cell):
            return Decision(Reason.MET if lowest <= 1 else Reason.MISSED, figures)
        estimate, timed = evidence.efficiency_estimate(cell), needs.timed(cell, evidence.baseline(cell))
        unsettled = Decision(Reason.NOISE, needs=timed)
        if measured < lowest:
            miss = decided(look.at_least(estimate, lowest)) & unsettled
            return (self._by_replay(evidence, look) & (miss | blame(evidence, cell, lowest))).showing(figures)
        if look.at_least(estimate if look.last else without_luck(evidence, cell), lowest) is not Answer.MEETS:
            return unsettled.showing(figures)
        # The published estimator is left to speak for itself; the doubt is still among the warnings.
        doubted = evidence.sweep.estimator != "median" and distrust(evidence, cell)
        return Decision(Reason.DISTRUSTED if doubted else Reason.MET, figures)

    def _by_replay(self, evidence: Estimates, look: Look) -> Decision:
        """A replay can confirm a miss, where timed runs agree with it. It has nothing else to say."""
        cell, lowest, bound = self.cell, self.lowest, evidence.structural_efficiency(self.cell)
        replayed = _replay_allows(evidence, cell, lowest, look)
        # A limit above 1 counts on a gain from the caches, which only timed runs can refute.
        refuted = lowest <= 1 or is_below(evidence.efficiency_estimate(cell), lowest)
        agree = bound and evidence.efficiency(cell) < bound.high + BOUND_LEEWAY
        if replayed.outcome == "fail" and refuted and agree:
            return Decision(Reason.STRUCTURE)
        breakdowns = filter(None, (run.breakdown for run in evidence.traced_runs(cell)))
        busy = median([sum(each.busy) / each.seconds / cell.workers for each in breakdowns] or [0])
        # It sees only idle time, and one shows whether more could settle it.
        more = replayed.needs if bound and bound < lowest else needs.replays(evidence, cell, 1)
        return Decision(Reason.MET, needs=more * (busy < lowest))
