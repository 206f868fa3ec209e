"""The checks of the thresholds on efficiency and speedup: measured, structural and predicted."""

from __future__ import annotations

from dataclasses import dataclass, replace

from pytest_pascal import stats
from pytest_pascal.analysis import needs, self_check
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.evidence import CEILING
from pytest_pascal.analysis.fitness import mutual_slowdown
from pytest_pascal.analysis.growth import work_growth
from pytest_pascal.analysis.ratios import Ratio
from pytest_pascal.analysis.systematic import distrust
from pytest_pascal.model import Cell
from pytest_pascal.prediction import signs
from pytest_pascal.settings.measuring import DEFAULT_MARGIN
from pytest_pascal.stats import Limit
from pytest_pascal.verdicts.decision import MOST_FOR_A_QUIET_MOMENT, MOST_IN_VAIN, Decision, Reason, judged

USUAL_CACHE_GAIN = 0.01  # as a standard deviation: real programs often run a per cent or two above the bound


@dataclass(frozen=True)
class StructureCheck:
    cell: Cell
    limit: float
    margin: float = DEFAULT_MARGIN
    name: str = "min_structural_efficiency"

    def decide(self, evidence: Estimates, last: bool) -> Decision:
        """Judges the bound.

        It passes by the bound, and fails only by the ceiling, which gives the program every benefit."""
        return self._by_replays(evidence, last, 1.0).showing(
            {"bound": evidence.structural_efficiency(self.cell)}
        )

    def _by_replays(self, evidence: Estimates, last: bool, burden: float) -> Decision:
        """Judges the bound divided by `burden`."""
        cell = self.cell
        if evidence.is_baseline(cell):
            return Decision(Reason.MET)
        if evidence.sweep.crash(cell):
            return Decision(Reason.CRASHED)
        bound, ceiling = evidence.bound_estimate(cell), evidence.bound_estimate(cell, metric=CEILING)
        more, unchecked = (
            needs.closer_bound(evidence, cell, self.limit * burden),
            self_check.needed(evidence, cell),
        )
        if not bound or not ceiling:
            return Decision(Reason.NO_REPLAY, needs=more)
        limit, bound, ceiling = (
            Limit.at_least(self.limit, self.margin),
            bound.scaled(1 / burden),
            ceiling.scaled(1 / burden),
        )
        if evidence.is_unresolved(cell) and limit.allows(ceiling):
            return Decision(Reason.NO_REPLAY)
        could_be_wrong = not limit.allows(bound) or self_check.may_hide_waits(evidence, cell)
        if unchecked and could_be_wrong and not last:
            return Decision(Reason.NO_REPLAY, needs=unchecked)
        if self_check.disagreement(evidence, cell):
            return Decision(Reason.NO_REPLAY)
        if limit.allows(bound) or not limit.allows(ceiling):
            return judged(Ratio(bound if limit.allows(bound) else ceiling), limit, last, more)
        return Decision(Reason.CEILING_MAY, needs=more)


@dataclass(frozen=True)
class PredictionCheck(StructureCheck):
    """Judges the likely prediction. Its range is the doubt about the target, which no run here can lessen."""

    name: str = "min_predicted_efficiency"

    def decide(self, evidence: Estimates, last: bool) -> Decision:
        predicted = signs.forecast(evidence, self.cell).at(self.cell.workers)
        decision = self._by_replays(evidence, last, predicted.burden if predicted else 1.0)
        if decision.outcome == "pass" and not predicted:
            return Decision(Reason.NO_REPLAY)
        decision = decision.needing(signs.needed(evidence, self.cell) if decision.outcome != "fail" else ())
        return decision.showing(
            {
                "predicted": predicted.efficiency if predicted else None,
                "bound": evidence.structural_efficiency(self.cell),
            }
        )


def by_the_bound(evidence: Estimates, cell: Cell, lowest: float, last: bool) -> Decision:
    """Fails an efficiency that the replay surely rules out. A bound never passes one."""
    if lowest > 1:  # The test counts on the caches, of which a replay knows nothing.
        return Decision(Reason.NO_SIGN)
    more = needs.replays(evidence, cell, MOST_IN_VAIN, stats.FEWEST_ROUNDS)
    ceiling = evidence.bound_estimate(cell, metric=CEILING)
    if not ceiling or (work_growth(evidence, cell).needs_pairs and not last):
        return Decision(Reason.NO_SIGN, needs=more)
    if ceiling.value >= lowest:
        return Decision(Reason.NO_SIGN)
    is_sure = ceiling.with_systematic(USUAL_CACHE_GAIN).high < lowest
    if not is_sure or (ceiling.count < stats.FEWEST_ROUNDS and not last):
        return Decision(Reason.NO_SIGN, needs=more)
    if (unchecked := self_check.needed(evidence, cell)) and not last:
        return Decision(Reason.NO_SIGN, needs=unchecked)
    return Decision(Reason.NO_SIGN if self_check.disagreement(evidence, cell) else Reason.STRUCTURE)


def by_timed_runs(evidence: Estimates, cell: Cell, limit: Limit, last: bool) -> Decision:
    """Judges the measured efficiency. A miss stands unless the CPUs are shown to slow each other as much."""
    ratio, more = evidence.efficiency_ratio(cell), needs.timed(cell, evidence.baseline(cell))
    decision = judged(ratio, limit, last, more)
    if decision.outcome != "fail":
        return decision
    copies = needs.controls(evidence, cell, MOST_FOR_A_QUIET_MOMENT, stats.FEWEST_ROUNDS)
    if (slowdown := mutual_slowdown(evidence, cell, last)) is None:
        return Decision(Reason.MACHINE, needs=copies)
    decision = judged(replace(ratio, most=ratio.most * slowdown), limit, last, copies)
    return replace(decision, reason=Reason.MACHINE) if decision.reason is Reason.DISTURBED else decision


@dataclass(frozen=True)
class ScalingCheck:
    """`limit` is as the user gave it, and `lowest` is the efficiency that it stands for."""

    cell: Cell
    limit: float
    lowest: float
    margin: float = DEFAULT_MARGIN
    name: str = "min_efficiency"

    def decide(self, evidence: Estimates, last: bool) -> Decision:
        cell = self.cell
        measured, bound = evidence.efficiency(cell), evidence.structural_efficiency(cell)
        figures = {"measured": measured, "bound": bound, "copies": evidence.controlled_efficiency(cell)}
        if evidence.is_baseline(cell):
            return Decision(Reason.MET if self.lowest <= 1 else Reason.MISSED, figures)
        decision = by_timed_runs(evidence, cell, Limit.at_least(self.lowest, self.margin), last)
        # The published estimator is left to speak for itself; the doubt is still among the warnings.
        if decision.outcome == "pass" and evidence.sweep.estimator != "median" and distrust(evidence, cell):
            return Decision(Reason.DISTRUSTED, figures)
        if (
            decision.outcome == "inconclusive"
            and evidence.efficiency_ratio(cell).cases[0].value < self.lowest
        ):
            ruled_out = by_the_bound(evidence, cell, self.lowest, last)
            decision = ruled_out if ruled_out.outcome == "fail" else decision.needing(ruled_out.needs)
        return decision.showing(figures)


@dataclass(frozen=True)
class UntimedCheck(ScalingCheck):
    """Holds the bound against a threshold at a count that this machine cannot time."""

    required: bool = True  # No other count speaks for it, so the test cannot pass.

    def decide(self, evidence: Estimates, last: bool) -> Decision:
        decision = by_the_bound(evidence, self.cell, self.lowest, last)
        if decision.outcome != "fail" and self.required:
            decision = replace(decision, reason=Reason.TOO_FEW_CORES)
        return decision.showing({"bound": evidence.structural_efficiency(self.cell)})
