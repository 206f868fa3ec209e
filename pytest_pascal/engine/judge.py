"""Puts every check to a sweep's evidence."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.diagnosis.changes import what_changed
from pytest_pascal.model import PROGRAM, Need, Sweep, Verdict
from pytest_pascal.settings.measuring import Settings
from pytest_pascal.verdicts.advice import MoreTime, advice, more_repetitions
from pytest_pascal.verdicts.comparison import REGRESSION, Tolerances
from pytest_pascal.verdicts.decision import Check, Decision, Reason
from pytest_pascal.verdicts.gaps import gaps
from pytest_pascal.verdicts.implied import comparisons, work_checks
from pytest_pascal.verdicts.memory import rise_warnings
from pytest_pascal.verdicts.regression import ManyCoresCheck, RegressionCheck
from pytest_pascal.verdicts.thresholds import ScalingCheck, StructureCheck
from pytest_pascal.verdicts.wording import verdict_of

SHORTEST_JUDGED = 0.005  # seconds; a process takes one or two thousandths to start


@dataclass(frozen=True)
class Decisions:
    evidence: Estimates
    made: Sequence[tuple[Check, Decision]]
    unmatched: Sequence[Verdict] = ()
    accepted: bool = False  # a regression will not fail the test

    @property
    def failed(self) -> bool:
        """Says whether nothing is left to find out.

        After an accepted regression, the other checks still count."""
        failures = {check.name for check, decision in self.made if decision.outcome == "fail"}
        open_checks = {check.name for check, decision in self.made if decision.needs}
        return bool(failures) and not (self.accepted and failures == {REGRESSION} and open_checks - failures)

    @property
    def needs(self) -> list[Need]:
        """Lists the runs that the checks need.

        Every check's most telling need comes before any check's second."""
        ranked = [(rank, need) for _, decision in self.made for rank, need in enumerate(decision.needs)]
        return [need for _, need in sorted(ranked, key=lambda pair: pair[0])]

    def verdicts(self, more_time: MoreTime = more_repetitions) -> list[Verdict]:
        worded = [
            verdict_of(check, decision, self.evidence, advice(check, decision, self.evidence, more_time))
            for check, decision in self.made
            if decision.reason not in (Reason.NOT_COMPARED, Reason.NO_SIGN)
        ]
        return [*worded, *self.unmatched]


def _if_long_enough(check: Check, decision: Decision, evidence: Estimates) -> Decision:
    """Withholds a failure of scaling that starting a process and its threads would explain."""
    baseline, sweep = evidence.baseline(check.cell), evidence.sweep
    is_on_time = isinstance(check, (ScalingCheck, StructureCheck, RegressionCheck, ManyCoresCheck))
    if (
        not is_on_time
        or decision.outcome != "fail"
        or decision.reason is Reason.CRASHED
        or sweep.reported_time
    ):
        return decision
    is_short = (
        evidence.seconds(baseline, (PROGRAM,)) and evidence.time(baseline, (PROGRAM,)) < SHORTEST_JUDGED
    )
    return Decision(Reason.TOO_SHORT) if is_short and evidence.time(baseline) < SHORTEST_JUDGED else decision


def decide(
    sweep: Sweep,
    checks: Sequence[Check],
    settings: Settings,
    paired: bool,
    last: bool,
    accepted: bool = False,
) -> Decisions:
    """`last` says that no more runs will be made."""
    compared = comparisons(sweep, Tolerances.of(settings), paired)
    evidence, every = Estimates(sweep), [*checks, *compared]
    made = [(check, _if_long_enough(check, check.decide(evidence, last), evidence)) for check in every]
    # A result that was compared says more about the work than any timing does.
    if not settings.same_output:
        made += [(check, check.decide(evidence, last)) for check in work_checks(sweep)]
    if not sweep.reference or any(isinstance(check, RegressionCheck) for check in compared):
        return Decisions(evidence, made, accepted=accepted)
    message = f"no parallel count and input was measured both now and at {sweep.reference_name}"
    message += f" ({sweep.why_left_out})" if len(sweep.cells) == len(sweep.inputs) else ""
    message += ". Measure both with the same inputs, on two cores or more"
    return Decisions(evidence, made, [Verdict(REGRESSION, "inconclusive", message)], accepted)


def _accepted(verdict: Verdict, why: str) -> Verdict:
    if not why or verdict.check != REGRESSION or verdict.outcome == "pass":
        return verdict
    return replace(verdict, outcome="pass", message=f"accepted by {why}: {verdict.message}", accepted=True)


def explained(sweep: Sweep, accepted_by: str = "") -> Sweep:
    """Adds what has changed under each regression. `accepted_by`: what makes regressions pass."""
    failed = [each for each in sweep.verdicts if (each.check, each.outcome) == (REGRESSION, "fail")]
    cells = {each.cell for each in failed}
    checks = comparisons(sweep, Tolerances(0, 0, 0), paired=False) if failed else []
    sides = {check.cell: (check.old, check.new) for check in checks if check.cell in cells}
    verdicts = [
        replace(each, details=[*each.details, *what_changed(*sides[each.cell])])
        if each in failed and each.cell in sides
        else each
        for each in sweep.verdicts
    ]
    if accepted_by and failed:  # measuring stopped at the failure, so a doubt beside it is only unfinished
        verdicts = [each for each in verdicts if (each.check, each.outcome) != (REGRESSION, "inconclusive")]
    verdicts = sorted((_accepted(each, accepted_by) for each in verdicts), key=lambda each: not each.accepted)
    return replace(sweep, verdicts=verdicts)


def compare_stored(old: Sweep, new: Sweep, settings: Settings, name: str, accepted_by: str = "") -> Sweep:
    """Judges `new` against `old`, where nothing more can be measured."""
    sweep = replace(new, reference=old, reference_name=name)
    verdicts = decide(sweep, [], settings, paired=False, last=True).verdicts()
    sweep = explained(
        replace(sweep, verdicts=[each for each in verdicts if each.check == REGRESSION]), accepted_by
    )
    return sweep.with_warnings(*gaps(sweep), *rise_warnings(old, new))
