"""The checks of `min_efficiency`, `min_speedup` and `min_structural_efficiency`."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import median

from pytest_pascal.checks import needs, self_check
from pytest_pascal.checks.blame import blame, gauge_slowdown
from pytest_pascal.checks.decision import Decision, Reason
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.evidence import CEILING, MEAN_GAUGE
from pytest_pascal.checks.growth import work_growth
from pytest_pascal.checks.systematic import distrust
from pytest_pascal.model import Cell, RunKind
from pytest_pascal.stats import Answer, Look
from pytest_pascal.stats.rule import FALSE_ALARM, is_below

FAR_ABOVE = 1.3  # times its limit, where one replay settles a bound: nine times what replays differ by
BOUND_LEEWAY = 0.1  # caches can lift efficiency this far above the bound; beyond it, the bound is in doubt
ASK_COPIES = (Reason.UNBLAMED, Reason.MACHINE, Reason.COPIES_STEADY)


@dataclass(frozen=True)
class StructureCheck:
    cell: Cell
    limit: float
    name: str = "min_structural_efficiency"

    def decide(self, evidence: Estimates, look: Look) -> Decision:
        if evidence.is_baseline(self.cell):
            return self.as_replayed(evidence, look)
        if any(each.crashed and each.cell == self.cell for each in evidence.sweep.abandoned):
            return Decision(Reason.CRASHED)
        decision = self.as_replayed(evidence, look)
        unchecked = () if look.last else self_check.needed(evidence, self.cell)
        if decision.reason is Reason.NO_REPLAY:
            return decision
        if unchecked:
            return Decision(Reason.NOISE, decision.figures, decision.needs + unchecked)
        return Decision(Reason.CONTRADICTED) if self_check.disagreement(evidence, self.cell) else decision

    def as_replayed(self, evidence: Estimates, look: Look) -> Decision:
        """Without the checks on the replay itself."""
        cell, figures = self.cell, {"bound": evidence.structural_efficiency(self.cell)}
        bound, ceiling = evidence.bound_estimate(cell), evidence.bound_estimate(cell, metric=CEILING)
        if evidence.is_baseline(cell):
            return Decision(Reason.MET, figures)
        if not bound or not ceiling:
            return Decision(Reason.NO_REPLAY, needs=needs.replays(evidence, cell))
        if bound.value > FAR_ABOVE * self.limit or look.at_least(bound, self.limit) is Answer.MEETS:
            return Decision(Reason.MET, figures)
        if look.at_least(ceiling, self.limit) is Answer.MISSES:
            return Decision(Reason.MISSED, figures)
        if look.at_least(bound, self.limit) is Answer.MISSES and ceiling.value >= self.limit:
            growth = work_growth(evidence, cell)
            if ceiling.value * growth.least / growth.likely >= self.limit:
                return Decision(Reason.UNSEEN_SHARING, figures)
            return Decision(Reason.GROWING_WORK, figures, needs.replays(evidence, cell) * growth.needs_pairs)
        return Decision(Reason.NOISE, figures, needs.replays(evidence, cell))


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
        if measured >= lowest:
            # A baseline that met slower CPUs flatters the program, until further rounds even that out.
            luck = None if look.last else gauge_slowdown(evidence, cell, MEAN_GAUGE)
            if look.at_least(estimate.scaled(min(luck.value, 1) if luck else 1), lowest) is not Answer.MEETS:
                return Decision(Reason.NOISE, figures, timed)
            # The published estimator is left to speak for itself; the doubt is still among the warnings.
            doubted = evidence.sweep.estimator != "median" and distrust(evidence, cell)
            return Decision(Reason.DISTRUSTED if doubted else Reason.MET, figures)
        structure = StructureCheck(cell, lowest).as_replayed(evidence, look)
        # A limit above 1 counts on a gain from the caches, which only timed runs can refute.
        refuted = lowest <= 1 or is_below(estimate, lowest)
        if structure.outcome == "fail" and refuted and bound and measured < bound.high + BOUND_LEEWAY:
            return Decision(Reason.STRUCTURE, figures)
        cause = blame(evidence, cell, lowest) if is_below(estimate, lowest) else Reason.NOISE
        if cause.outcome == "fail" and look.at_least(estimate, lowest) is Answer.MISSES:
            return Decision(cause, figures)
        # One replay shows whether more could settle it.
        replays = structure.needs if bound and bound < lowest else needs.replays(evidence, cell, 1)
        wanted = replays * self._idles(evidence) + timed
        if cause in ASK_COPIES and is_below(estimate, lowest, FALSE_ALARM):  # they are of no use before
            wanted += needs.beside_a_timed_run(cell, RunKind.CONTROL)
        return Decision(Reason.NOISE if cause.outcome == "fail" else cause, figures, wanted)

    def _idles(self, evidence: Estimates) -> bool:
        """Whether idle time, which is all that a replay sees, could explain a miss."""
        breakdowns = filter(None, (run.breakdown for run in evidence.traced_runs(self.cell)))
        busy = [sum(each.busy) / each.seconds / self.cell.workers for each in breakdowns]
        return median(busy or [0]) < self.lowest
