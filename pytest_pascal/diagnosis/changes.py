"""Under a regression: which region grew, and which cause of loss."""

from __future__ import annotations

from collections import defaultdict

from pytest_pascal.analysis.comparison import Side
from pytest_pascal.diagnosis.diagnose import every_finding
from pytest_pascal.diagnosis.observe import inflation
from pytest_pascal.record import Role

SMALLEST_CHANGE = 0.015


def _region_times(side: Side) -> dict[str, float]:
    estimates = side.estimates
    return {
        dotted: estimates.time(side.cell, (key,))
        for key, dotted in estimates.ids.items()
        if estimates.seconds(side.cell, (key,))
    }


def _grown_region(old: Side, new: Side) -> str | None:
    before, after = _region_times(old), _region_times(new)
    whole = new.estimates.time(new.cell) - old.estimates.time(old.cell)
    growth = {dotted: seconds - before.get(dotted, 0.0) for dotted, seconds in after.items()}
    grown = [dotted for dotted, seconds in growth.items() if seconds > 0.5 * whole > 0]
    if not grown:
        return "the time grew outside all regions" if after and whole > 0 else None
    dotted = max(grown, key=lambda each: (each.count("."), growth[each]))
    region = new.estimates.sweep.regions[next(key for key, own in new.estimates.ids.items() if own == dotted)]
    was = f"{before[dotted]:.4g} s" if dotted in before else "nothing"
    return f"region {dotted} ({region.place}) went from {was} to {after[dotted]:.4g} s"


def _grown_cause(old: Side, new: Side, role: Role) -> str | None:
    """By rule, not by line: lines move between commits."""
    totals: list[dict[str, float]] = [defaultdict(float), defaultdict(float)]
    places: dict[str, str] = {}
    for total, side in zip(totals, (old, new), strict=True):
        for finding in sorted(every_finding(side.estimates, side.cell, role), key=lambda each: each.loss):
            total[finding.rule] += finding.loss
            places[finding.rule] = finding.location
        total["work-inflation"] = inflation(side.estimates, side.cell) if role == "timed" else 0.0
    growth = {rule: totals[1][rule] - totals[0][rule] for rule in totals[1]}
    structural = {
        rule: more for rule, more in growth.items() if rule != "work-inflation" and more > SMALLEST_CHANGE
    }
    rule = max(structural or growth, key=lambda each: growth[each])
    if growth[rule] <= SMALLEST_CHANGE:
        return None
    place = f" at {places[rule]}" if places.get(rule) else ""
    return f"{rule}{place} costs {totals[1][rule]:.2f} of efficiency, up from {max(totals[0][rule], 0):.2f}"


def what_changed(old: Side, new: Side) -> list[str]:
    """Replays are asked first, since no noise is in them."""
    replayed = _grown_cause(old, new, "structure") if old.replays() and new.replays() else None
    changes = _grown_region(old, new), replayed or _grown_cause(old, new, "timed")
    return [f"changed: {text}" for text in changes if text]
