"""Under a regression: which region grew, which cause of loss, and which lines were edited."""

from __future__ import annotations

import difflib
from collections import defaultdict

from pytest_pascal.analysis.ledger import inflation
from pytest_pascal.analysis.matching import Side
from pytest_pascal.diagnosis.diagnose import every_finding
from pytest_pascal.diagnosis.source import Source, Sources, split
from pytest_pascal.model import RunKind, Sweep
from pytest_pascal.verdicts.agreement import LONGEST_LINE

SMALLEST_CHANGE = 0.015  # half of the default tolerance
SHOWN_EDITS = 5  # more point nowhere


def _region_times(side: Side) -> dict[str, float]:
    estimates = side.estimates
    return {
        dotted: estimates.time(side.cell, (key,))
        for key, dotted in estimates.ids.items()
        if estimates.seconds(side.cell, (key,))
    }


def _grown_region(old: Side, new: Side) -> str | None:
    if not all(side.estimates.seconds(side.cell) for side in (old, new)):  # a predicted count
        return None
    before, after = _region_times(old), _region_times(new)
    was, now = (side.estimates.time(side.cell) for side in (old, new))
    whole = now - was if now > (1 + SMALLEST_CHANGE) * was else 0.0
    growth = {dotted: seconds - before.get(dotted, 0.0) for dotted, seconds in after.items()}
    grown = [dotted for dotted, seconds in growth.items() if seconds > 0.5 * whole > 0]
    if not grown:
        return "the time grew outside all regions" if after and whole > 0 else None
    dotted = max(grown, key=lambda each: (each.count("."), growth[each]))
    region = new.estimates.sweep.regions[next(key for key, own in new.estimates.ids.items() if own == dotted)]
    earlier = f"{before[dotted]:.4g} s" if dotted in before else "nothing"
    return f"region {dotted} ({region.place}) went from {earlier} to {after[dotted]:.4g} s"


def _grown_cause(old: Side, new: Side, kind: RunKind) -> tuple[str, str] | None:
    """By rule, not by line: lines move between commits. Gives the words, and the place."""
    if not all(any(run.breakdown for run in side.estimates.runs(side.cell, kind)) for side in (old, new)):
        return None
    totals: list[dict[str, float]] = [defaultdict(float), defaultdict(float)]
    places: dict[str, str] = {}
    for total, side in zip(totals, (old, new), strict=True):
        for finding in sorted(every_finding(side.estimates, side.cell, kind), key=lambda each: each.loss):
            total[finding.rule] += finding.loss
            places[finding.rule] = finding.location
        total["work-inflation"] = inflation(side.estimates, side.cell) if kind is RunKind.TIMED else 0.0
    growth = {rule: totals[1][rule] - totals[0][rule] for rule in totals[1]}
    structural = {
        rule: more for rule, more in growth.items() if rule != "work-inflation" and more > SMALLEST_CHANGE
    }
    rule = max(structural or growth, key=lambda each: growth[each])
    if growth[rule] <= SMALLEST_CHANGE:
        return None
    place = places.get(rule, "")
    costs = f"costs {totals[1][rule]:.2f} of efficiency, up from {max(totals[0][rule], 0):.2f}"
    costs += ", in the replay" if kind is RunKind.REPLAY else ""
    return f"{rule}{f' at {place}' if place else ''} {costs}", place


def _statements(file: str, text: str) -> dict[int, str]:
    """Gives the statements by line, without comments and blank lines."""
    lines = Source(file, text).uncommented
    return {number: line.strip() for number, line in enumerate(lines) if line.strip()}


def _edits(old: Sweep, new: Sweep, near: str) -> list[str]:
    """Lists the edits, nearest to the finding first."""
    edits, sources = [], Sources(new.sources)
    for file in new.sources.keys() & old.sources.keys():
        before, after = (_statements(file, side.sources[file]) for side in (old, new))
        gone, numbers = list(before.values()), list(after)
        matcher = difflib.SequenceMatcher(None, gone, list(after.values()))
        for tag, removed, _, first, last in matcher.get_opcodes() if numbers else []:
            if tag != "equal":
                line = numbers[min(first, len(numbers) - 1)]
                span = f"{line}-{numbers[last - 1]}" if last > first + 1 else str(line)
                text = sources.text(f"{file}:{line}") if last > first else f"(removed) {gone[removed]}"
                distance = file != split(near)[0], abs(line - split(near)[1]), file
                edits.append((distance, f"edited: {file}:{span}: {text}"[:LONGEST_LINE]))
    more = [f"and {len(edits) - SHOWN_EDITS} more edits"] if len(edits) > SHOWN_EDITS else []
    return [text for _, text in sorted(edits)[:SHOWN_EDITS]] + more


def what_changed(old: Side, new: Side) -> list[str]:
    """Replays are asked first, since no noise is in them."""
    cause, place = _grown_cause(old, new, RunKind.REPLAY) or _grown_cause(old, new, RunKind.TIMED) or ("", "")
    changes = [f"changed: {text}" for text in (_grown_region(old, new), cause) if text]
    return [*changes, *_edits(old.estimates.sweep, new.estimates.sweep, place)]
