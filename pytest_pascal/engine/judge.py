"""Puts every check to a sweep's evidence."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from pytest_pascal.checks.decision import Check, Decision
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.regression import REGRESSION, RegressionCheck, regression_checks
from pytest_pascal.checks.wording import verdict_of
from pytest_pascal.diagnosis.changes import what_changed
from pytest_pascal.model import Need, Sweep, Verdict
from pytest_pascal.stats import Look


@dataclass(frozen=True)
class Decisions:
    evidence: Estimates
    made: Sequence[tuple[Check, Decision]]
    unmatched: Sequence[Verdict] = ()

    @property
    def failed(self) -> bool:
        return any(decision.outcome == "fail" for _, decision in self.made)

    @property
    def needs(self) -> list[Need]:
        """Every check's most telling need comes before any check's second."""
        ranked = [(rank, need) for _, decision in self.made for rank, need in enumerate(decision.needs)]
        return [need for _, need in sorted(ranked, key=lambda pair: pair[0])]

    def verdicts(self, unfinished: str = "") -> list[Verdict]:
        """`unfinished`: why the runs that are still needed were not made."""
        worded = [
            verdict_of(check, decision, self.evidence, unfinished if decision.needs else "")
            for check, decision in self.made
        ]
        return [*worded, *self.unmatched]


def decide(
    sweep: Sweep, checks: Sequence[Check], tolerance: float, paired: bool, look: Callable[[int], Look]
) -> Decisions:
    """`look` is given the number of checks that share the chance of a false alarm."""
    compared = regression_checks(sweep.reference, sweep, tolerance, paired) if sweep.reference else []
    evidence, every = Estimates(sweep, extra_rounds=True), [*checks, *compared]
    made = [(check, check.decide(evidence, look(len(every)))) for check in every]
    if compared or not sweep.reference:
        return Decisions(evidence, made)
    message = f"no parallel count and input was measured both now and at {sweep.reference_name}"
    message += f" ({sweep.why_left_out})" if len(sweep.cells) == len(sweep.inputs) else ""
    return Decisions(evidence, made, [Verdict(REGRESSION, "inconclusive", message)])


def explained(sweep: Sweep, tolerance: float) -> Sweep:
    """With what has changed under each regression."""
    failed = {each.cell for each in sweep.verdicts if (each.check, each.outcome) == (REGRESSION, "fail")}
    checks: list[RegressionCheck] = []
    if failed and sweep.reference:
        checks = regression_checks(sweep.reference, sweep, tolerance, paired=False)
    changes = {check.cell: what_changed(check.old, check.new) for check in checks if check.cell in failed}
    verdicts = [
        replace(each, details=[*each.details, *changes[each.cell]])
        if each.check == REGRESSION and each.cell in changes
        else each
        for each in sweep.verdicts
    ]
    return replace(sweep, verdicts=verdicts)


def compare_stored(old: Sweep, new: Sweep, tolerance: float, name: str) -> Sweep:
    """Judges `new` against `old`, where nothing more can be measured."""
    sweep = replace(new, reference=old, reference_name=name)
    verdicts = decide(sweep, [], tolerance, False, Look.final).verdicts()
    return explained(replace(sweep, verdicts=verdicts), tolerance)
