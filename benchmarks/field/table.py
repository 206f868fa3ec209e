"""The table, in Markdown, and the lines beneath it."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean, median

from benchmarks.field.figures import Figures, Verdict, figures
from benchmarks.field.measure import BOUND_AT, MARGIN, TIMED_CALLS, Measurement
from benchmarks.field.plain import COUNTS

COLUMNS = (
    *("Program", "Runtime", "Lines", "Efficiency", "Error", "Noise", "Saved"),
    *(f"{MARGIN} below", f"{MARGIN} above", f"Bound at {BOUND_AT}", "Top finding"),
    *(f"Hooked / plain at {count}" for count in COUNTS),
    "Faults",
)
GRADES = ("right", "wrong", "inconclusive", "fault")
MISSING = "-"
LEGEND = (
    "Error and noise are means over the counts; noise is the distance between two halves of the plain runs. "
    "Beside a verdict is pytest's time over that of one plain run at each count. A verdict is ungraded where "
    f"later rounds moved the truth to within {MARGIN / 2} of its threshold."
)


def _line(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "/") for cell in cells) + " |"


def _share(value: float | None) -> str:
    return MISSING if value is None else f"{value:.1%}"


def _brief(message: str, width: int) -> str:
    return textwrap.shorten(message, width, placeholder=" ...")


def _verdict(verdict: Verdict | None) -> str:
    if verdict is None:
        return MISSING
    remark = f" ({verdict.grade})" if verdict.grade in ("wrong", "ungraded") else ""
    return f"{verdict.outcome}{remark}, {verdict.cost:.1f}x"


def _overheads(found: Figures) -> list[str]:
    if not (found.hooked_times and found.overheads):
        return [f"{MISSING} / {time:.2f} s" for time in found.times]
    rows = zip(found.hooked_times, found.times, found.overheads, strict=True)
    return [f"{hooked:.2f} / {plain:.2f} s, {overhead:+.1%}" for hooked, plain, overhead in rows]


def header() -> str:
    return f"{_line(COLUMNS)}\n|{'---|' * len(COLUMNS)}"


def row(measurement: Measurement) -> str:
    start = [measurement.name, measurement.runtime]
    if measurement.problem:
        return _line([*start, *[MISSING] * (len(COLUMNS) - len(start) - 1), "not measured"])
    found = figures(measurement)
    no_bound = found.no_bound.partition(": ")[2] or found.no_bound  # the reason, after "no bound at ..."
    return _line(
        [
            *start,
            "yes" if measurement.has_lines else "no",
            f"{found.efficiency:.2f}",
            *map(_share, (found.error, found.noise, found.saved)),
            *(_verdict(found.verdicts.get(kind)) for kind in ("below", "above")),
            f"none: {_brief(no_bound, 70)}" if found.bound is None else f"{found.bound:.2f}",
            found.finding or MISSING,
            *_overheads(found),
            ", ".join(f"{measurement.calls[kind].outcome} ({kind})" for kind in found.faults) or "none",
        ]
    )


def _mean(values: Iterable[float | None]) -> str:
    known = [value for value in values if value is not None]
    return _share(fmean(known) if known else None)


def _verdict_lines(verdicts: Sequence[Verdict]) -> list[str]:
    grades = Counter(verdict.grade for verdict in verdicts)
    graded = len(verdicts) - grades["ungraded"]
    shares = ", ".join(f"{grades[grade]} {grade} ({grades[grade] / max(graded, 1):.0%})" for grade in GRADES)
    lines = [f"Verdicts: {shares}; {grades['ungraded']} ungraded"]
    if costs := [verdict.cost for verdict in verdicts if verdict.grade != "fault"]:
        lines.append(f"Time to a verdict: median {median(costs):.1f}x, worst {max(costs):.1f}x")
    return lines


def _cost_lines(kind: str, found: dict[str, Figures]) -> list[str]:
    verdicts = {name: each.verdicts[kind] for name, each in found.items() if kind in each.verdicts}
    if not verdicts:
        return []
    listed = "; ".join(f"{name} {_verdict(verdict)}" for name, verdict in verdicts.items())
    return [f"Cost, {kind}: median {median(each.cost for each in verdicts.values()):.2f}x ({listed})"]


def _overhead_lines(found: dict[str, Figures]) -> list[str]:
    overheads = [
        (overhead, name, count)
        for name, each in found.items()
        if each.overheads
        for count, overhead in zip(COUNTS, each.overheads, strict=True)
    ]
    if not overheads:
        return []
    worst, name, count = max(overheads)
    typical = median(overhead for overhead, _, _ in overheads)
    return [f"Overhead: median {typical:+.1%}, worst {worst:+.1%} ({name} at {count})"]


def summary(measurements: Sequence[Measurement]) -> str:
    found = {each.name: figures(each) for each in measurements if not each.problem}
    every = found.values()
    lines = [
        *_verdict_lines([verdict for each in every for verdict in each.verdicts.values()]),
        f"Estimates: mean error {_mean(each.error for each in every)}, "
        f"mean noise {_mean(each.noise for each in every)}, mean saved {_mean(each.saved for each in every)}",
        f"Intervals: {sum(sum(each.covered) for each in every)} of "
        f"{sum(len(each.covered) for each in every)} hold the truth",
        *(line for kind in TIMED_CALLS for line in _cost_lines(kind, found)),
        f"Cut short: {sum(bool(each.saved) for each in every)} of {len(every)} programs",
        *_overhead_lines(found),
        f"Bounds: {sum(each.bound is not None for each in every)} of {len(every)} programs",
        f"Faults: {sum(bool(each.faults) for each in every)} of {len(every)} programs",
        *(
            f"{name} ({kind}): {_brief(fault, 400)}"
            for name, each in found.items()
            for kind, fault in each.faults.items()
        ),
        *(f"{each.name} was not measured: {each.problem}" for each in measurements if each.problem),
    ]
    return "\n".join(f"- {line}" for line in lines) + f"\n\n{LEGEND}"
