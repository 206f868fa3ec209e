"""What every report says of a sweep, as plain text: its table, remarks and findings."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from statistics import median

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.matching import Side, differences, matching_cells, predicted_pairs
from pytest_pascal.analysis.whole_runs import is_whole
from pytest_pascal.diagnosis.curve import curve
from pytest_pascal.diagnosis.diagnose import Diagnosis, diagnose
from pytest_pascal.logs import printable
from pytest_pascal.model import SEVERITY, Cell, Sweep, Verdict, largest, worst
from pytest_pascal.prediction.outlook import outlook
from pytest_pascal.prediction.signs import forecast
from pytest_pascal.report import diagrams
from pytest_pascal.report.regions import judged_name
from pytest_pascal.stats import Figure
from pytest_pascal.verdicts.comparison import REGRESSION
from pytest_pascal.verdicts.implied import time_changes, were_measured_together
from pytest_pascal.verdicts.memory import shown_memory
from pytest_pascal.verdicts.wording import GAINS

SHOWN_FINDINGS = 3
SHOWN_LEFT_OUT = 24
EXPECTED = "The test is marked as expected to fail."  # the note that plugin/outcomes.py adds
COUNTED = {
    "pass": "passed",
    "fail": "failed",
    "error": "with an error",
    "expected failure": "failed as expected",
}
ACCEPTED = "accepted"
NOT_SCALING = ("max_error", "max_memory", "same_output", "work")  # checks whose failure no finding explains
WORST_FIT = 0.1  # a law that is further from the measured speedups does not describe them


def duration(seconds: float) -> str:
    for unit, scale in (("s", 1), ("ms", 1e3)):
        if seconds * scale >= 0.9995:
            return f"{seconds * scale:.3g} {unit}" if seconds < 999 else f"{seconds:.0f} s"
    return f"{seconds * 1e6:.3g} us"


def worst_first(sweeps: list[Sweep]) -> list[Sweep]:
    return sorted(
        sweeps,
        key=lambda sweep: (is_expected(sweep), SEVERITY.index(sweep.outcome), status(sweep) != ACCEPTED),
    )


def heading(estimates: Estimates) -> str:
    sweep = estimates.sweep
    truncated = any(map(estimates.is_estimated, estimates.cells))
    own_count = any(plan.own_count for plan in sweep.truncations.values()) and any(
        run.ended_early for run in sweep.runs
    )
    rate = "pascal_paramount's own count" if own_count else f"rate {sweep.rate}"
    parts = [sweep.program, *([rate] if truncated else []), judged_name(sweep)]
    parts += (["median estimator"] if truncated and sweep.estimator == "median" else []) + (
        ["weak scaling"] if sweep.scaling == "weak" else []
    )
    return ", ".join(filter(None, parts))


def _row(estimates: Estimates, cell: Cell) -> dict[str, str]:
    sweep = estimates.sweep
    row = {
        "input": sweep.inputs[cell.input],
        "ranks" if sweep.mpi else "threads": diagrams.count_label(estimates, cell.ranks, cell.threads)
        * sweep.counted,
    }
    estimated = estimates.is_estimated(cell)
    if estimates.seconds(cell):
        row["time"] = "~" * estimated + duration(estimates.time(cell))
    if estimates.has_ratio(cell):
        efficiency = estimates.efficiency(cell)
        row |= {"speedup": f"{estimates.speedup(cell):.2f}", "efficiency": f"{efficiency:.2f}"}
        row["95% interval"] = "" if estimates.is_baseline(cell) else efficiency.interval(between="-")
    if estimates.replays(cell):
        row["upper bound"] = f"{estimates.structural_efficiency(cell):.2f}"
        if not estimates.runs(cell) and (predicted := forecast(estimates, cell).at(cell.workers)):
            row["predicted"] = f"{predicted.efficiency:.2f}"
    if estimated and (error := estimates.error(cell)) is not None:
        row["error"] = f"{error:.1%}"
    if estimated:
        row["saved"] = f"{estimates.saving(cell):.0%}"
    if joules := [run.energy for run in estimates.runs(cell) if run.energy is not None]:
        row["energy"] = f"{median(joules):.3g} J"
    row["memory"] = shown_memory(estimates, cell)
    row["runs"] = str(len(estimates.runs(cell)) or "")
    outcomes = [verdict.outcome for verdict in sweep.verdicts if verdict.cell == cell]
    unmeasured = (
        "left out"
        if not estimates.runs(cell) and cell in sweep.left_out
        else "not judged"
        if cell.workers in sweep.unjudged
        else ""
    )
    row["verdict"] = worst(outcomes) if outcomes else unmeasured
    return row


def shown_cells(estimates: Estimates) -> list[Cell]:
    sweep = estimates.sweep
    left_out = sweep.left_out if len(sweep.left_out) <= SHOWN_LEFT_OUT else []  # a note names them too
    cells = {*estimates.cells, *left_out, *(verdict.cell for verdict in sweep.verdicts if verdict.cell)}
    return sorted({*cells, *replayed_cells(estimates)}, key=lambda cell: (cell.input, cell.workers, cell))


def cell_table(estimates: Estimates) -> tuple[list[str], list[list[str]]]:
    rows = [_row(estimates, cell) for cell in shown_cells(estimates)]
    order = (
        "input",
        "ranks",
        "threads",
        "time",
        "speedup",
        "efficiency",
        "95% interval",
        "upper bound",
        "predicted",
        "error",
        "saved",
        "memory",
        "energy",
        "runs",
        "verdict",
    )
    columns = [column for column in order if any(row.get(column) for row in rows)]
    return columns, [[row.get(column, "") for column in columns] for row in rows]


def _compared_row(old: Side, new: Side, change: Figure | None, is_paired: bool) -> dict[str, str]:
    before, after = _row(*old), _row(*new)
    if change and is_paired and "time" in after:  # The medians of two commits can come from different rounds.
        before["time"] = "~" * after["time"].startswith("~") + duration(new.estimates.time(new.cell) / change)
    row: dict[str, str] = {name: after[name] for name in ("input", "ranks", "threads") if name in after}
    for name in ("time", "efficiency", "upper bound", "predicted", "memory"):
        row |= {f"{name} before": before.get(name, ""), f"{name} now": after.get(name, "")}
        if name == "time":
            row["time ratio"] = change.shown() if change else ""
    return row | {"verdict": after["verdict"]}


def comparison_table(old: Sweep, new: Sweep) -> tuple[list[str], list[list[str]]]:
    """Gives a row for each count that was timed at both commits, and for each that was predicted."""
    before, after, changes = Estimates(old), Estimates(new), time_changes(old, new)
    predicted = [(was.cell, now.cell) for was, now in predicted_pairs(old, new) if after.replays(now.cell)]
    rows = [
        _compared_row(Side(before, was), Side(after, now), changes.get(now), were_measured_together(old, new))
        for was, now in dict.fromkeys([*matching_cells(old, new), *predicted])
    ]
    columns = [column for column in (rows[0] if rows else ()) if any(row[column] for row in rows)]
    return columns, [[row[column] for column in columns] for row in rows]


def worst_cell(estimates: Estimates) -> Cell | None:
    """Gives the least efficient of those that count, or of all where none does."""
    parallel = [c for c in estimates.cells if estimates.has_ratio(c) and not estimates.is_baseline(c)]
    judged = [cell for cell in parallel if cell.workers not in estimates.sweep.unjudged]
    return min(judged or parallel, key=estimates.efficiency, default=None)


def replayed_cells(estimates: Estimates) -> list[Cell]:
    """Gives those with a bound, fewest workers first."""
    cells = {run.cell for run in estimates.sweep.replay_runs if run.bounds}
    return sorted(
        (c for c in cells if not estimates.is_baseline(c) and estimates.structural_efficiency(c) is not None),
        key=lambda cell: (cell.workers, cell),
    )


def brief(estimates: Estimates) -> str:
    """Gives a sweep's main figures in one line."""
    sweep, parts = estimates.sweep, []
    if cell := worst_cell(estimates):
        what = "estimated efficiency" if estimates.basis(cell) == "estimated" else "efficiency"
        what += " of a step" if cell.input in sweep.unchecked_steps else ""
        parts.append(f"{what} {estimates.efficiency(cell).shown()} at {sweep.describe(cell)}")
    elif cell := largest(filter(estimates.seconds, estimates.cells)):
        about = "an estimated " * estimates.is_estimated(cell)
        parts.append(f"{about}{duration(estimates.time(cell))} at {sweep.describe(cell)}")
    most = max((cell.workers for cell in estimates.cells), default=0)
    if beyond := [cell for cell in replayed_cells(estimates) if cell.workers > most]:
        judged = {verdict.cell for verdict in sweep.verdicts}
        workers = max(beyond, key=lambda cell: (cell in judged, cell.workers)).workers
        bound = min(estimates.structural_efficiency(c) or 0.0 for c in beyond if c.workers == workers)
        parts.append(f"at most {bound:.2f} at {workers} {'workers' if sweep.mpi else 'threads'}")
    if ahead := outlook(estimates):
        own = next(each for each in ahead.curve if each.cell == ahead.cell)
        parts.append(
            f"predicted {own.efficiency:.2f} at {ahead.cell.workers}"
            + ", which is optimistic" * bool(ahead.why_optimistic)
        )
        parts += [ahead.slowdown] if ahead.slowdown else []
    if comparisons(sweep) and sweep.outcome == "pass":
        parts.append(next((verdict.message for verdict in changes(sweep)), "no regression"))
        parts[-1] += ", since its code and data are the same" if sweep.is_same_code else ""
    if any(map(estimates.is_estimated, estimates.cells)) and not any(map(is_whole, sweep.runs)):
        parts.append("no whole run was made" + (", and the survey is cached" if sweep.cached_surveys else ""))
    return "; ".join(parts)


def comparisons(sweep: Sweep) -> list[Verdict]:
    return [verdict for verdict in sweep.verdicts if verdict.check == REGRESSION and verdict.cell]


def changes(sweep: Sweep) -> list[Verdict]:
    """Comparisons that pass and yet have news, such as a gain."""
    passed = (verdict for verdict in comparisons(sweep) if verdict.outcome == "pass")
    return [verdict for verdict in passed if verdict.accepted or verdict.message.startswith(GAINS)]


def is_expected(sweep: Sweep) -> bool:
    return EXPECTED in sweep.notes


def accepted(sweep: Sweep) -> list[Verdict]:
    return [verdict for verdict in sweep.verdicts if verdict.accepted]


def status(sweep: Sweep) -> str:
    """Gives the test's status. A test with nothing to meet has not passed anything."""
    if is_expected(sweep):
        return "expected failure"
    if sweep.outcome == "pass" and accepted(sweep):
        return ACCEPTED
    return sweep.outcome if sweep.verdicts else "not gated"


def headline(sweeps: list[Sweep]) -> str:
    counts = Counter(map(status, worst_first(sweeps)))
    parts = (f"{count} {COUNTED.get(name, name)}" for name, count in counts.items())
    return ", ".join(parts) or "no test was measured"


def remarks(estimates: Estimates) -> list[str]:
    sweep, lines = estimates.sweep, []
    if any(map(estimates.is_estimated, estimates.cells)):
        spent, full = estimates.spent(), estimates.full_cost()
        outcome = f"{1 - spent / full:.0%} saved" if spent < full else "none saved, with the checking runs"
        lines.append(
            f"~ estimated. All runs took {duration(spent)}; "
            f"the repetitions in full would take {duration(full)}: {outcome}."
        )
    return [*lines, *sweep.notes, *(differences(sweep.reference, sweep) if sweep.reference else [])]


def curve_lines(estimates: Estimates) -> list[str]:
    return [line for found in (curve(estimates), outlook(estimates)) if found for line in found.lines()]


def finding_lines(diagnosis: Diagnosis) -> list[str]:
    lines = []
    for finding in diagnosis.findings[:SHOWN_FINDINGS]:
        lines.append(
            finding.title + (f" costs {finding.loss:.2f}" if finding.loss else "") + f": {finding.text}"
        )
        for place in dict.fromkeys((finding.location, *finding.related)):
            if (text := diagnosis.sources.text(place)) is not None:
                lines.append(f"    {place}: {text[:160]}")
        lines += [f"    {finding.advice}"] if finding.advice else []
    return [*lines, *diagnosis.remarks]


def loss_lines(diagnosis: Diagnosis) -> list[str]:
    def listed(values: dict[str, float]) -> str:
        return ", ".join(f"{name} {round(value, 2) + 0:.2f}" for name, value in values.items())

    lines = (
        [f"Lost efficiency: {listed(diagnosis.losses)}", f"POP metrics: {listed(diagnosis.pop)}"]
        if diagnosis.losses
        else []
    )
    return [*lines, *(str(law) for law in diagnosis.laws if law.error <= WORST_FIT)]


def deciding(sweep: Sweep) -> list[Verdict]:
    return [verdict for verdict in sweep.verdicts if verdict.outcome == sweep.outcome]


def worth_saying(sweep: Sweep) -> list[Verdict]:
    """Lists the verdicts to show.

    Measuring stops at the first failure, so a doubt beside one is only unfinished."""
    return [verdict for verdict in deciding(sweep) if verdict.outcome != "pass" or verdict.accepted]


def telling(sweep: Sweep) -> list[Verdict]:
    """Says what a reviewer should hear of, with what the commit changed first."""
    return sorted(worth_saying(sweep) or changes(sweep), key=lambda verdict: verdict.check != REGRESSION)


def why(estimates: Estimates) -> str:
    """Gives its verdict's reason in one line."""
    sweep = estimates.sweep
    texts = [*(verdict.message for verdict in telling(sweep)), *sweep.warnings, brief(estimates)]
    return texts[0] or heading(estimates)


def failure_text(sweep: Sweep) -> str:
    """Words a failure. The first line is measured value against limit; the evidence and the causes follow."""
    failed = deciding(sweep)
    lines = [
        line
        for verdict in failed
        for line in (verdict.message, *(f"  {detail}" for detail in verdict.details))
    ]
    if any(verdict.check != "max_error" for verdict in failed):
        found = finding_lines(diagnose(Estimates(sweep)))
        lines += ["", *found] if found else []
        if (ahead := outlook(Estimates(sweep))) and ahead.slowdown:
            lines.append(f"On {ahead.target}, it is predicted to be {ahead.slowdown}.")
    return "\n".join(map(printable, [*lines, *(f"warning: {warning}" for warning in sweep.warnings)]))


@dataclass
class Tally:
    """Of one comparison between two sets of tests."""

    reference: str
    compared: list[str] = field(default_factory=list)
    new: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)  # those of the missing that did run

    @classmethod
    def of(cls, reference: str, sweeps: list[Sweep], earlier_names: list[str]) -> Tally:
        compared = [
            sweep.name for sweep in sweeps if any(v.check == REGRESSION and v.cell for v in sweep.verdicts)
        ]
        # A test that reports several times has a sweep for each, whose name begins with its own.
        parts = {
            name: [
                sweep.name for sweep in sweeps if sweep.reported_time and sweep.name.startswith(f"{name}[")
            ]
            for name in earlier_names
        }
        known = {each for name in earlier_names for each in parts[name] or [name]}
        earlier_names = [name for name in earlier_names if not parts[name]]
        tried = [
            sweep.name
            for sweep in sweeps
            if sweep.reference_name or sweep.outcome in ("error", "inconclusive")
        ]
        unmatched = [name for name in tried if (name in known or not known) and name not in compared]
        failed = [sweep.name for sweep in sweeps if any(v.check == REGRESSION for v in sweep.verdicts)]
        unmatched += [name for name in failed if name not in (*compared, *unmatched)]
        accounted = {*compared, *unmatched}
        new = [sweep.name for sweep in sweeps if sweep.name not in accounted]
        missing = [
            name for name in dict.fromkeys([*earlier_names, *unmatched]) if name not in (*compared, *new)
        ]
        return cls(reference, compared, new, missing, unmatched)

    def lines(self) -> list[str]:
        counts = (
            f"Against {self.reference}: {len(self.compared)} compared, {len(self.new)} new, "
            f"{len(self.missing)} missing"
        )
        return [
            counts,
            *(f"  new: {name}" for name in self.new),
            *(
                f"  missing: {name}"
                + (" (it ran, but could not be compared)" if name in self.unmatched else "")
                for name in self.missing
            ),
        ]
