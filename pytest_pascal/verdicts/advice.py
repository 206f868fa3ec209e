"""Says what would settle a verdict that is in doubt. It names only what can help."""

from __future__ import annotations

import math
from collections.abc import Callable

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.growth import work_growth
from pytest_pascal.analysis.needs import can_replay
from pytest_pascal.model import RunKind
from pytest_pascal.verdicts.comparison import Comparison
from pytest_pascal.verdicts.decision import Check, Decision, Reason

MoreTime = Callable[[Decision], str]  # says how to get the runs that it needs; empty if they cannot be had

BOTH_NOW = "Use --pascal-against, which measures both commits now"
REMEDIES = {
    Reason.OTHER_DAY: BOTH_NOW,
    Reason.NOT_COMPARABLE: BOTH_NOW,
    Reason.MACHINE: "Run it on CPUs that are separate cores, or gate min_structural_efficiency",
    Reason.DISTURBED: "Run it where nothing else runs",
    Reason.TOO_SHORT: "Use a larger input",
    Reason.EMPTY_OUTPUT: "Return or print its result, or leave same_output out",
}


def more_repetitions(decision: Decision) -> str:
    """Serves where nothing more can be measured, as between two files."""
    return "Measure both again with more repetitions"


def advice(check: Check, decision: Decision, evidence: Estimates, more_time: MoreTime) -> str:
    reason, is_record = decision.reason, isinstance(check, Comparison) and not check.paired
    if reason in (Reason.NOISE, Reason.NOT_SHOWN):
        by_more_runs = more_time(decision) if decision.more_rounds < math.inf else ""
        return by_more_runs or _beyond_more_runs(check, evidence)
    if reason is Reason.NO_REPLAY:
        return _without_a_bound(check, decision, evidence, more_time)
    if reason is Reason.CEILING_MAY:
        by_more_runs = more_time(decision) if work_growth(evidence, check.cell).needs_pairs else ""
        return by_more_runs or "Gate min_efficiency on a machine with that many cores"
    if reason is Reason.DISTURBED and is_record:
        return "Measure both where nothing else runs"
    return REMEDIES.get(reason, "")


def _beyond_more_runs(check: Check, evidence: Estimates) -> str:
    """Gives advice where more runs cannot help. What remains of the interval is the error of the method."""
    runs = (*evidence.runs(check.cell), *evidence.runs(check.cell, RunKind.REPLAY))
    if any(run.truncated for run in runs):
        return "More short runs would not decide it: set rate=1"
    wider = "widen its tolerance" if isinstance(check, Comparison) else "move the limit, or widen margin"
    return f"It is too near its limit for more runs to decide: {wider}"


def _without_a_bound(check: Check, decision: Decision, evidence: Estimates, more_time: MoreTime) -> str:
    sweep = evidence.sweep
    if decision.needs and (by_more_runs := more_time(decision)):
        return by_more_runs
    if not isinstance(check, Comparison):
        return "Gate min_efficiency instead"
    if check.cell in sweep.asked:
        remedy = "name only counts that this machine has, and set predict=[]"
    else:
        remedy = "set predict=[]"
    if not check.paired and can_replay(*check.new) and can_replay(*check.old):
        return f"Save the record again, or {remedy}"
    return f"To compare the timed counts alone, {remedy}"
