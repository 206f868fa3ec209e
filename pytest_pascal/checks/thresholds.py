"""The checks of `min_efficiency`, `min_speedup` and `min_structural_efficiency`."""

from __future__ import annotations

import math
from dataclasses import dataclass

from pytest_pascal.checks import needs, self_check
from pytest_pascal.checks.blame import blame
from pytest_pascal.checks.decision import Decision, Reason, decided
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.evidence import ADJUSTMENT, CEILING, MEAN_GAUGE
from pytest_pascal.checks.systematic import distrust
from pytest_pascal.model import Cell
from pytest_pascal.stats import Look

FAR_ABOVE = 1.3  # times its limit, where one replay settles a bound: nine times what replays differ by


@dataclass(frozen=True)
class StructureCheck:
    cell: Cell
    limit: float
    name: str = "min_structural_efficiency"

    def decide(self, evidence: Estimates, look: Look) -> Decision:
        """It passes by the bound, and fails only by the ceiling, which gives the program every benefit."""
        cell, limit, figures = self.cell, self.limit, {"bound": evidence.structural_efficiency(self.cell)}
        if evidence.is_baseline(cell):
            return Decision(Reason.MET, figures)
        if evidence.sweep.crash(cell):
            return Decision(Reason.CRASHED)
        bound, ceiling = evidence.bound_estimate(cell), evidence.bound_estimate(cell, metric=CEILING)
        more, unchecked = needs.closer_bound(evidence, cell, limit), self_check.needed(evidence, cell)
        if not bound or not ceiling:
            return Decision(Reason.NO_REPLAY, needs=more)
        passes = math.exp(min(bound.logs)) > FAR_ABOVE * limit or look.meets(bound, limit)
        doubt = Reason.CEILING_MAY if evidence.straddles(cell, limit) else Reason.NOISE
        decision = decided(passes, look.misses(ceiling, limit), more, doubt=doubt).showing(figures)
        if unchecked and not look.last:
            return Decision(Reason.NOISE, figures, decision.needs + unchecked)
        return Decision(Reason.CONTRADICTED) if self_check.disagreement(evidence, cell) else decision


def _discount(evidence: Estimates, cell: Cell, look: Look) -> float:
    """The factor that takes two things out of an efficiency: the luck of a baseline on slower CPUs, and the
    adjustment for a cell on slower ones, which its own threads may have caused. Further rounds even out what
    is chance. So the last look takes off only the part of the adjustment that is more than chance."""
    luck, adjustment = (evidence.over_baseline(metric, cell) for metric in (MEAN_GAUGE, ADJUSTMENT))
    if not luck or not adjustment:
        return 1.0
    return min(adjustment.most(), 1) if look.last else min(luck.value, adjustment.value, 1)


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
        if measured < lowest:
            return blame(evidence, cell, lowest, look).showing(figures)
        estimate = evidence.efficiency_estimate(cell)
        if not look.meets(estimate.scaled(_discount(evidence, cell, look)), lowest):
            doubt = Reason.FLATTERED if look.meets(estimate, lowest) else Reason.NOISE
            return Decision(doubt, figures, needs.timed(cell, evidence.baseline(cell)))
        # The published estimator is left to speak for itself; the doubt is still among the warnings.
        doubted = evidence.sweep.estimator != "median" and distrust(evidence, cell)
        return Decision(Reason.DISTRUSTED if doubted else Reason.MET, figures)
