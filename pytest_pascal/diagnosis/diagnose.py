"""Examines one cell, from its runs' breakdowns to findings."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field

from pytest_pascal.analysis import ledger
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.fitness import is_contended
from pytest_pascal.analysis.ledger import pooled_breakdown
from pytest_pascal.diagnosis import (
    charge_rules,
    contention_rules,
    idle_rules,
    inflation_rules,
    message_rules,
    thread_rules,
)
from pytest_pascal.diagnosis.facts import SMALLEST_FINDING, Case, Finding, Idle, Inflated, derive
from pytest_pascal.diagnosis.keeping import sources_of
from pytest_pascal.diagnosis.laws import Law, fit_laws
from pytest_pascal.diagnosis.memory_growth import memory_findings
from pytest_pascal.diagnosis.observe import observe
from pytest_pascal.diagnosis.source import Sources, split
from pytest_pascal.model import Cell, RunKind, TimeBreakdown, largest
from pytest_pascal.prediction.signs import forecast

SMALL_CAUSES = 3  # One that explains less than a third of a loss is not its cause.
CROWDING = 1.2  # copies that slow down by this much show that the CPUs are shared, beyond any noise
# Importing these registers their rules.
RULE_MODULES = (thread_rules, contention_rules, inflation_rules, message_rules, idle_rules, charge_rules)


@dataclass
class Diagnosis:
    cell: Cell | None = None
    breakdown: TimeBreakdown | None = None
    findings: list[Finding] = field(default_factory=list)
    recommended_workers: int | None = None
    losses: dict[str, float] = field(default_factory=dict)
    pop: dict[str, float] = field(default_factory=dict)
    laws: list[Law] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # what is the machine's, and what is missing
    sources: Sources = field(default_factory=lambda: Sources({}))


def focus(estimates: Estimates) -> Cell | None:
    """Gives the cell that failed, or else the largest judged count at the last input."""
    sweep = estimates.sweep
    failed = [v.cell for v in sweep.verdicts if v.outcome == "fail" and v.cell and v.check != "max_error"]
    parallel = [cell for cell in estimates.cells if cell.workers > 1 and estimates.has_ratio(cell)]
    judged = [cell for cell in parallel if cell.workers not in sweep.unjudged]
    return largest(failed or judged or parallel)


def _distinct(findings: list[Finding], smallest: float = SMALLEST_FINDING) -> list[Finding]:
    """Drops the findings that others explain.

    Each loss is reported once, by the finding that explains most."""
    large = sorted((each for each in findings if each.loss >= smallest), key=lambda each: -each.loss)
    roots = {each: {root for root in each.roots() if isinstance(root, (Idle, Inflated))} for each in large}
    # A finding about waits may add a little slower work to them, which does not make it another finding.
    core = {each: {root for root in own if isinstance(root, Idle)} or own for each, own in roots.items()}
    return [
        each
        for position, each in enumerate(large)
        if not any(
            other.absorbs and core[each] <= roots[other] and (not each.absorbs or place < position)
            for place, other in enumerate(large)
            if other is not each
        )
    ]


def _within(lacking: float, findings: list[Finding]) -> list[Finding]:
    """Caps the findings.

    Together they cost no more than the efficiency lacks. The largest come first, and keep most."""
    kept = []
    for finding in findings:
        if lacking >= SMALLEST_FINDING:
            kept.append(dataclasses.replace(finding, loss=min(finding.loss, lacking)))
        lacking -= finding.loss
    return kept


def _examine(estimates: Estimates, cell: Cell, breakdown: TimeBreakdown, sources: Sources) -> Case:
    case = Case(estimates, cell, breakdown, sources)
    case.facts = list(observe(case))
    derive(case)
    return case


def every_finding(estimates: Estimates, cell: Cell, kind: RunKind) -> list[Finding]:
    """Lists every finding, however small."""
    breakdown, sources = pooled_breakdown(estimates, cell, kind), sources_of(estimates.sweep)
    return _distinct(_examine(estimates, cell, breakdown, sources).known(Finding), 0.0) if breakdown else []


NO_WAITS = (
    'No waits were recorded, so nothing is diagnosed. That takes instrument="auto" and a dynamic binary.'
)


def diagnose(estimates: Estimates, cell: Cell | None = None) -> Diagnosis:
    sweep, cell = estimates.sweep, cell or focus(estimates)
    if cell is None:
        return Diagnosis()
    breakdown, remarks = _own_waits(estimates, cell)
    found = Diagnosis(cell, breakdown, memory_findings(estimates), remarks=remarks)
    found.laws, found.sources = fit_laws(estimates, cell.input), sources_of(sweep)
    if breakdown is None:
        found.remarks += [] if sweep.foreign else [NO_WAITS]
        return found

    case = _examine(estimates, cell, ledger.within_the_loss(estimates, cell, breakdown), found.sources)
    lacking = _lacking(estimates, cell)
    found.findings[:0] = _within(lacking, _distinct(case.known(Finding))) or _for_any_miss(case, lacking)
    farms = (roles.farm for roles in case.known(message_rules.MasterAndWorkers))
    found.recommended_workers = next((farm.recommended for farm in farms), None)
    if pooled_breakdown(estimates, cell) and estimates.has_ratio(cell):
        found.losses = ledger.split_losses(estimates, cell, breakdown, [fact.loss for fact in case.idle()])
        found.pop = ledger.pop_factors(found.losses)
        found.remarks += _on_the_machine(estimates, cell, found.findings)
    found.remarks += _missing(estimates, cell, found)
    return found


def _for_any_miss(case: Case, lacking: float) -> list[Finding]:
    """Gives a missed threshold its largest finding, however small, or else the facts and the line."""
    estimates, cell = case.estimates, case.cell
    verdicts = estimates.sweep.verdicts
    if lacking <= 0 or not any(
        each.cell == cell and each.outcome == "fail" and each.check.startswith("min_") for each in verdicts
    ):
        return []
    small = _distinct(case.known(Finding), lacking / SMALL_CAUSES)
    if small:
        return [dataclasses.replace(small[0], loss=min(small[0].loss, lacking))]
    idle = min(sum(loss.share for loss in case.breakdown.losses), lacking)
    costs = (cost for run in case.profile_runs if run.profile for cost in run.profile.costs if cost.stack)
    place = next((cost.stack[-1] for cost in costs), case.callers.of(case.breakdown.place))
    text = f"no known cause fits: waiting costs {idle:.2f}, and slower work {lacking - idle:.2f}"
    text += f"; most of the work is at {place}" if place else ""
    return [Finding(text, inflation_rules.RULE, lacking, place, "", because=tuple(case.known(Inflated)))]


def _own_waits(estimates: Estimates, cell: Cell) -> tuple[TimeBreakdown | None, list[str]]:
    """Gives the waits that are the code's. Where threads had to share CPUs, only the replay shows those."""
    measured, replayed = pooled_breakdown(estimates, cell), pooled_breakdown(estimates, cell, RunKind.REPLAY)
    if not measured:
        return replayed, []
    copies = estimates.controlled_efficiency(cell) if cell.workers in estimates.sweep.crowded else None
    is_crowded = copies is not None and copies > CROWDING * estimates.efficiency(cell)
    if not (replayed and is_crowded) and not is_contended(estimates, cell):
        return measured, []
    excused = 1.0 if is_crowded else ledger.waits_for_others(estimates, cell)
    who = "Its own threads" if is_crowded else "Other processes"
    how = "are taken from the replay" if replayed else "count only where they are too long for that"
    remark = f"{who} competed for the CPUs, so waits between threads {how}."
    return ledger.with_replayed_waits(measured, replayed, excused), [remark]


def _lacking(estimates: Estimates, cell: Cell) -> float:
    if not pooled_breakdown(estimates, cell):
        predicted = forecast(estimates, cell).at(cell.workers)
        return 1 - (predicted.efficiency if predicted else estimates.structural_efficiency(cell) or 0.0)
    is_relative = estimates.has_ratio(cell) and not estimates.is_baseline(cell)
    return 1 - estimates.efficiency(cell) if is_relative else 1.0


def _on_the_machine(estimates: Estimates, cell: Cell, findings: list[Finding]) -> list[str]:
    sweep, efficiency, copies = (
        estimates.sweep,
        estimates.efficiency(cell),
        estimates.controlled_efficiency(cell),
    )
    unexplained = 1 - efficiency - sum(finding.loss for finding in findings)
    if unexplained <= 2 * SMALLEST_FINDING or copies is None or copies <= efficiency + unexplained / 2:
        return []
    why = sweep.unjudged.get(cell.workers) or (
        sweep.why_left_out if cell.workers in sweep.crowded else "noise"
    )
    return [
        f"{unexplained:.2f} of the loss is the machine's ({why}), not the code's: "
        "independent copies slow down too."
    ]


def _missing(estimates: Estimates, cell: Cell, diagnosis: Diagnosis) -> list[str]:
    remarks = []
    if any(run.log_full for run in estimates.runs(cell)):
        remarks.append("The trace is cut off where the event log filled up, so this covers the part before.")
    stale = {file for run in estimates.sweep.profile_runs if run.profile for file in run.profile.stale}
    for file, line in dict.fromkeys(split(finding.location) for finding in diagnosis.findings):
        if file in stale:
            remarks.append(f"{file} is newer than the program, so its lines may have moved: build it again.")
        elif file and not line:
            remarks.append(f"{file} has no line information: build with -g.")
        elif file and file not in estimates.sweep.sources:
            remarks.append(
                f"The source file {file} is missing, so the line is only near the cause and the "
                "advice is general."
            )
    return list(dict.fromkeys(remarks))
