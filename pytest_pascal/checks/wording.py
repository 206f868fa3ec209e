"""Turns decisions into verdicts: what was found, against which limit, and on what evidence."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from pytest_pascal.checks.decision import Check, Decision, Reason
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.estimation_error import ErrorCheck, wrong_total
from pytest_pascal.checks.growth import work_growth
from pytest_pascal.checks.regression import RegressionCheck
from pytest_pascal.checks.self_check import disagreement
from pytest_pascal.checks.systematic import distrust
from pytest_pascal.checks.thresholds import ScalingCheck, StructureCheck
from pytest_pascal.model import Cell, RunKind, Verdict
from pytest_pascal.stats import Figure

Words = tuple[str, list[str]]  # the message, and the details under it

DOUBTS = {
    Reason.NOISE: "the runs scatter too much to be sure",
    Reason.MACHINE: "independent copies and a cache-resident loop slow down too, so the machine is the limit",
    Reason.CONTENTION: "other processes held its CPUs for long enough to explain that",
    Reason.UNBLAMED: "that could not be told from the machine's own slowdown",
    Reason.UNSEEN_SHARING: "its threads may share work out in a way that the replay cannot see",
    Reason.GROWING_WORK: "that rests on its work having grown, which may be the machine's doing",
}
CAUSES = {
    Reason.STRUCTURE: "The way the work is shared out allows no more, on any machine.",
    Reason.GAUGE_STEADY: "A cache-resident loop on the same CPUs does not slow down like this, so the cause "
    "is the program, and not the machine's noise.",
    Reason.COPIES_STEADY: "Independent copies do not slow down like this, so the machine is not the cause.",
}


def verdict_of(check: Check, decision: Decision, evidence: Estimates, unfinished: str = "") -> Verdict:
    """`unfinished`: why the runs that it still needs were not made."""
    message, details = _words(check, decision, evidence)
    return Verdict(
        check.name, decision.outcome, message + f" ({unfinished})" * bool(unfinished), check.cell, details
    )


def why_no_replay(evidence: Estimates, cell: Cell) -> str:
    runs, sweep = evidence.runs(cell, RunKind.REPLAY), evidence.sweep
    if sweep.instrument == "none":
        return 'instrument="none" records nothing to replay'
    if contradiction := disagreement(evidence, cell):
        return contradiction
    if abandoned := [each for each in sweep.abandoned if (each.cell, each.kind) == (cell, RunKind.REPLAY)]:
        return abandoned[0].why
    if any(run.log_full for run in runs):
        return "the run has more events than the log holds; use a smaller input or rate"
    return "its threads could not be followed on one CPU" if runs else "no replay run was made"


def _runs(count: int) -> str:
    return f"from {count} run{'s' * (count != 1)}"


def _known(decision: Decision) -> Mapping[str, Figure]:
    return {name: figure for name, figure in decision.figures.items() if figure is not None}


def _but(decision: Decision, figure: Figure) -> str:
    if decision.reason is Reason.NOISE and figure.rough:
        return ", but there are too few runs to be sure"
    return f", but {DOUBTS[decision.reason]}" if decision.reason in DOUBTS else ""


@functools.singledispatch
def _words(check: Check, decision: Decision, evidence: Estimates) -> Words:
    raise NotImplementedError(type(check))


@_words.register
def _scaling(check: ScalingCheck, decision: Decision, evidence: Estimates) -> Words:
    what, scale = (
        ("speedup", evidence.growth(check.cell)) if check.name == "min_speedup" else ("efficiency", 1)
    )
    figures = {name: figure.scaled(scale) for name, figure in _known(decision).items()}
    measured = figures.pop("measured")
    relation = "is below" if measured < check.limit else "meets"
    message = f"{what} {measured:.2f} {relation} {check.name} {check.limit:g}"
    message += f" at {evidence.sweep.describe(check.cell)}{_but(decision, measured)}"
    message += f", but {distrust(evidence, check.cell)}" if decision.reason is Reason.DISTRUSTED else ""
    labels = {"bound": "structural, an upper bound", "copies": "against independent copies on the same CPUs"}
    return message, [
        f"{evidence.basis(check.cell)}: {measured.shown()}, {_runs(len(evidence.runs(check.cell)))}",
        *(f"{labels[name]}: {figure.shown()}" for name, figure in figures.items()),
        *([CAUSES[decision.reason]] if decision.reason in CAUSES else []),
    ]


@_words.register
def _structure(check: StructureCheck, decision: Decision, evidence: Estimates) -> Words:
    where = evidence.sweep.describe(check.cell)
    if decision.reason is Reason.CRASHED:
        return next(
            each.why for each in evidence.sweep.abandoned if each.crashed and each.cell == check.cell
        ), []
    if decision.reason in (Reason.NO_REPLAY, Reason.CONTRADICTED):
        return f"no structural efficiency at {where}: {why_no_replay(evidence, check.cell)}", []
    bound = _known(decision)["bound"]
    relation = "is below" if bound < check.limit else "meets"
    message = f"structural efficiency {bound:.2f} (an upper bound) {relation} {check.name}"
    message += f" {check.limit:g} at {where}"
    growth = work_growth(evidence, check.cell).likely
    return message + _but(decision, bound), [
        f"replayed: {bound.shown()}, {_runs(len(evidence.replays(check.cell)))}",
        *[f"The threads together do {growth:.1f} times the baseline's work."] * (growth > 1),
    ]


@_words.register
def _error(check: ErrorCheck, decision: Decision, evidence: Estimates) -> Words:
    cell, where, figures = check.cell, evidence.sweep.describe(check.cell), _known(decision)
    if decision.reason is Reason.NOTHING_ESTIMATED:
        return f"nothing was estimated at {where}", []
    if decision.reason is Reason.NO_FULL_RUN:
        return f"no full run was made at {where}", []
    error = figures["error"]
    relation = "exceeds" if error > check.limit else "meets"
    message = f"estimation error {error:.1%} {relation} max_error {100 * check.limit:g}% at {where}"
    if decision.reason is Reason.WRONG_TOTAL:
        message = message if error > check.limit else f"max_error cannot be trusted at {where}"
        message += f": {wrong_total(evidence, cell)}"
    return message + _but(decision, error), [
        f"estimated {evidence.time(cell).shown(4)} s, "
        f"full runs {evidence.time(cell, kind=RunKind.FULL).shown(4)} s",
        *(
            [f"the method's error inside the full runs: {figures['inside']:.1%}"]
            if "inside" in figures
            else []
        ),
        *["Raise the rate; for independent iterations, use pascal_sample."]
        * (decision.reason is Reason.MISSED),
    ]


@_words.register
def _regression(check: RegressionCheck, decision: Decision, evidence: Estimates) -> Words:
    figures, sweep = _known(decision), evidence.sweep
    time, before, now = (figures.get(name, Figure(1.0)) for name in ("time", "bound before", "bound now"))
    headlines = {
        Reason.MET: "no regression",
        Reason.FASTER: f"parallel time fell by {1 - time:.0%}",
        Reason.STRUCTURE: f"structural efficiency fell from {before:.2f} to {now:.2f}, "
        f"more than tolerance {check.tolerance:g},",
        Reason.SLOWER: f"parallel time rose by {time - 1:.0%}, more than the {check.margin - 1:.0%} allowed,",
        Reason.NOISE: f"the change in parallel time ({time - 1:+.0%}) cannot be told from noise",
        Reason.NOISY_STRUCTURE: "the change in structural efficiency cannot be told from noise",
        Reason.OTHER_DAY: f"the change in parallel time ({time - 1:+.0%}) could not be judged, "
        "since the machine may have changed its speed (--pascal-against measures both commits now),",
        Reason.NOT_COMPARABLE: "nothing is comparable, since the CPU model differs and there is no replay,",
    }
    basis = evidence.basis(check.cell)
    details = [f"{basis} efficiency: {figures['before'].shown()} before, {figures['now'].shown()} now"]
    if {"bound before", "bound now"} <= figures.keys():
        details.append(f"structural efficiency, an upper bound: {before:.3f} before, {now:.3f} now")
    details.append(
        f"parallel time: {time.shown()} times what it was"
        if check.timeable
        else "times are not comparable: the CPU model differs"
    )
    return (
        f"{headlines[decision.reason]} at {sweep.describe(check.cell)}, against {sweep.reference_name}",
        details,
    )
