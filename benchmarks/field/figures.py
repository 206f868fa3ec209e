"""From a measurement to the figures that the product is judged by."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

from benchmarks.field.measure import MARGIN, TIMED_CALLS, Measurement
from benchmarks.field.plain import COUNTS
from benchmarks.field.product import FAULTS, ProductCall

SPLITS = 200


@dataclass(frozen=True)
class Verdict:
    threshold: float
    outcome: str
    grade: str  # right, wrong, inconclusive, fault, or ungraded
    cost: float  # pytest's time over that of one plain run at each count


@dataclass(frozen=True)
class Figures:
    """None stands for a figure that the product did not give, or that needs more rounds."""

    times: list[float]
    efficiency: float
    error: float | None  # relative, and the mean over the counts, as are the next two
    noise: float | None
    saved: float | None
    covered: list[bool]  # whether each count's interval holds the truth
    verdicts: dict[str, Verdict]
    bound: float | None
    no_bound: str
    finding: str
    hooked_times: list[float] | None
    overheads: list[float] | None
    faults: dict[str, str]


def noise_floor(seconds: Sequence[float]) -> float:
    """The error that plain runs have themselves: the mean distance between the medians of random halves."""
    shuffler, half = random.Random(0), len(seconds) // 2
    splits = (shuffler.sample(seconds, len(seconds)) for _ in range(SPLITS))
    return fmean(abs(median(split[:half]) / median(split[half:]) - 1) for split in splits)


def grade(outcome: str, threshold: float, efficiency: float) -> str:
    """Thresholds come from the early rounds. If all rounds put the truth near one, no verdict is wrong."""
    if outcome in FAULTS:
        return "fault"
    if abs(efficiency - threshold) < MARGIN / 2:
        return "ungraded"
    if outcome == "inconclusive":
        return outcome
    return "right" if (outcome == "pass") == (efficiency > threshold) else "wrong"


def _verdict(call: ProductCall, measurement: Measurement) -> Verdict:
    threshold = call.settings.get("min_efficiency", 0.0)  # A comparison of the same work should pass.
    graded = grade(call.outcome, threshold, measurement.efficiency)
    return Verdict(threshold, call.outcome, graded, call.seconds / measurement.round_wall)


def _answer(measurement: Measurement, name: str, *kinds: str) -> Any:
    """From the first of these calls that gave it."""
    calls = (measurement.calls[kind] for kind in kinds if kind in measurement.calls)
    return next((call.answers[name] for call in calls if name in call.answers), None)


def _excess(times: Sequence[float], measurement: Measurement) -> list[float]:
    return [time / true - 1 for time, true in zip(times, measurement.times, strict=True)]


def _top_finding(findings: list[dict[str, Any]] | None) -> str:
    if findings is None:
        return ""
    return f"{findings[0]['rule']} {findings[0]['loss']:.2f}" if findings else "none"


def figures(measurement: Measurement) -> Figures:
    calls = measurement.calls
    estimates, savings = (
        _answer(measurement, name, "below", "fresh", "above", "bound") for name in ("times", "savings")
    )
    intervals = _answer(measurement, "intervals", "below", "fresh", "above", "bound") or []
    hooked = _answer(measurement, "times", "overhead")
    bound = _answer(measurement, "bound", "bound")
    no_bound = _answer(measurement, "no_bound", "bound") or (
        calls["bound"].message if "bound" in calls else "not asked for"
    )
    pools = [measurement.seconds(threads) for threads in COUNTS]
    return Figures(
        times=measurement.times,
        efficiency=measurement.efficiency,
        error=fmean(map(abs, _excess(estimates, measurement))) if estimates else None,
        noise=fmean(map(noise_floor, pools)) if len(pools[0]) > 1 else None,
        saved=fmean(savings) if savings else None,
        covered=[
            low <= true <= high for (low, high), true in zip(intervals, measurement.times, strict=False)
        ],
        verdicts={
            kind: _verdict(calls[kind], measurement)
            for kind in ("below", "above", *TIMED_CALLS)
            if kind in calls
        },
        bound=bound,
        no_bound=no_bound if bound is None else "",
        finding=_top_finding(_answer(measurement, "findings", "bound")),
        hooked_times=hooked,
        overheads=_excess(hooked, measurement) if hooked else None,
        faults={kind: f"{c.outcome}: {c.message}" for kind, c in calls.items() if c.outcome in FAULTS},
    )
