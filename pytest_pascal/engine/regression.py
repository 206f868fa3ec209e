"""Judges a sweep against another commit's, and confirms a regression with fresh runs before it counts."""

from __future__ import annotations

from dataclasses import replace

from pytest_pascal.checks.comparison import CHECK, Comparison, Side, matching_cells
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.verdicts import Judgement, confidence_to_fail
from pytest_pascal.diagnosis.changes import what_changed
from pytest_pascal.model import PROGRAM, Cell, Sweep, Verdict


def _pairs(old: Sweep, new: Sweep) -> list[tuple[Side, Side]]:
    region = PROGRAM if old.judged_region != new.judged_region else None  # marks were added or removed
    before, after = Estimates(old, region), Estimates(new, region)
    return [
        (Side(before, was), Side(after, now))
        for was, now in matching_cells(old, new)
        if before.has_ratio(was) and after.has_ratio(now)
    ]


def explain_regressions(old: Sweep, new: Sweep, verdicts: list[Verdict]) -> None:
    failed = {each.cell: each for each in verdicts if (each.check, each.outcome) == (CHECK, "fail")}
    for before, after in _pairs(old, new) if failed else []:
        if after.cell in failed:
            failed[after.cell].details += what_changed(before, after)


class RegressionJudge:
    def __init__(self, tolerance: float, reference: str, interleaved: bool, confirm: bool = True) -> None:
        self.tolerance, self.reference, self.interleaved, self.confirm = (
            tolerance,
            reference,
            interleaved,
            confirm,
        )
        self._suspected: dict[Cell, int] = {}  # the first round after the one that raised the suspicion

    def judge(self, old: Sweep, new: Sweep, next_round: int) -> list[Judgement]:
        pairs = _pairs(old, new)
        if not pairs:
            message = f"no parallel count and input was measured both now and at {self.reference}"
            message += f" ({new.why_left_out})" if len(new.cells) == len(new.inputs) else ""
            return [Judgement(Verdict(CHECK, "inconclusive", message))]
        confidence = confidence_to_fail(len(pairs))
        comparisons = [
            Comparison(*pair, self.tolerance, confidence, self.reference, self.interleaved, self.confirm)
            for pair in pairs
        ]
        return [self._confirmed(comparison, next_round) for comparison in comparisons]

    def _confirmed(self, comparison: Comparison, next_round: int) -> Judgement:
        judgement, cell = comparison.judge(), comparison.new.cell
        if judgement.verdict.outcome != "fail":
            self._suspected.pop(cell, None)
            return judgement
        holds = comparison.holds_since(self._suspected.setdefault(cell, next_round)) if self.confirm else True
        if holds:
            return judgement
        if holds is False:
            del self._suspected[cell]
        message = f"{judgement.verdict.message}, but further runs did not confirm it"
        return Judgement(
            replace(judgement.verdict, outcome="inconclusive", message=message),
            comparison.evidence,
            holds is None,
        )


def compare_stored(old: Sweep, new: Sweep, tolerance: float, reference: str) -> list[Verdict]:
    """Where nothing more can be measured."""
    judge = RegressionJudge(tolerance, reference, interleaved=False, confirm=False)
    verdicts = [judgement.verdict for judgement in judge.judge(old, new, 0)]
    explain_regressions(old, new, verdicts)
    return verdicts
