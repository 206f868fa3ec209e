"""The charts of where the time goes: at each count, on each thread, and along one run."""

from __future__ import annotations

from collections import defaultdict

import msgspec

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.ledger import SYNCHRONISATION, pooled_breakdown
from pytest_pascal.diagnosis.diagnose import Diagnosis, diagnose
from pytest_pascal.model import Cell, Run, RunKind, TimeBreakdown
from pytest_pascal.report.charts import Chart, count_name, rounded
from pytest_pascal.report.diagrams import count_label
from pytest_pascal.report.summary import duration, replayed_cells
from pytest_pascal.trace.accounting import IMBALANCE, OVERHEAD, SERIAL

MOST_COUNTS = 10  # bars; each takes a diagnosis
USEFUL, UNEXPLAINED = "useful work", "not explained"
WHOLE_RUN = 0.99  # of its time: a timeline that reaches this far shows all of it
HARDLY_WORKS = 0.1  # of the busiest thread's work
STRETCHED = 1.02
MOST = 0.5  # of the idle time
LITTLE_IDLE = 0.04  # of all threads' time: where it lies is of no interest


def _spread(cells: list[Cell]) -> list[Cell]:
    if len(cells) <= MOST_COUNTS:
        return cells
    return [cells[round(step * (len(cells) - 1) / (MOST_COUNTS - 1))] for step in range(MOST_COUNTS)]


def _timed_parts(estimates: Estimates, cell: Cell) -> dict[str, float]:
    losses = diagnose(estimates, cell).losses
    return {USEFUL: estimates.efficiency(cell), **losses} if losses else {}


def _replayed_parts(estimates: Estimates, cell: Cell) -> dict[str, float]:
    """Splits the replayed loss.

    The bound is the median of several replays, so their losses are scaled to fit it."""
    bound, breakdown = (
        estimates.structural_efficiency(cell),
        pooled_breakdown(estimates, cell, RunKind.REPLAY),
    )
    if bound is None:
        return {}
    parts: dict[str, float] = defaultdict(float)
    for loss in breakdown.losses if breakdown else ():
        parts[loss.cause if loss.cause in (SERIAL, IMBALANCE, OVERHEAD) else SYNCHRONISATION] += loss.share
    lost, named = max(1 - bound, 0.0), sum(parts.values())
    scale = min(lost / named, 1.0) if named else 0.0
    scaled = {name: share * scale for name, share in parts.items()}
    return {USEFUL: bound, **scaled, UNEXPLAINED: lost - named * scale}


def lost_time(estimates: Estimates, focus: Cell | None) -> list[Chart]:
    """Charts the lost time at the input of the diagnosis. Where nothing was timed, the replay stands in."""
    sweep, replayed = estimates.sweep, replayed_cells(estimates)
    timed = [
        cell for cell in estimates.cells if estimates.has_ratio(cell) and not estimates.is_baseline(cell)
    ]
    if not (focus := focus or (replayed[-1] if replayed else None)):
        return []
    cells = [cell for cell in {*timed, *replayed} if cell.input == focus.input or sweep.scaling == "weak"]
    bars = {}
    for cell in _spread(sorted(cells, key=lambda cell: (cell.workers, cell))):
        name = count_label(estimates, cell.ranks, cell.threads)
        if cell in timed and (parts := _timed_parts(estimates, cell)):
            bars[name] = parts
        elif cell not in timed and (parts := _replayed_parts(estimates, cell)):
            bars[f"{name} (bound)"] = parts
    names = dict.fromkeys(name for parts in bars.values() for name, share in parts.items() if round(share, 3))
    given = sweep.inputs[focus.input] if len(sweep.inputs) > 1 and sweep.scaling != "weak" else ""
    reading = (f"At input {given}. " if given else "") + "Useful work is the efficiency. "
    reading += "Inflation is the same work taking longer in parallel. " if "inflation" in names else ""
    reading += "A bound sees idle time alone." * any(cell not in timed for cell in cells)
    chart = {
        "kind": "stack",
        "title": "Where the time goes",
        "reading": reading.strip(),
        "rowName": count_name(estimates),
        "labels": list(bars),
        "about": {"input": sweep.inputs[focus.input] if sweep.scaling != "weak" else "each count's own"},
        "parts": {name: [round(parts.get(name, 0.0), 4) for parts in bars.values()] for name in names},
    }
    return [chart] if bars else []


def _drawn_run(estimates: Estimates, pooled: TimeBreakdown) -> Run | None:
    runs = (run for run in estimates.sweep.runs if run.breakdown and pooled.timeline)
    return next((run for run in runs if run.breakdown and run.breakdown.timeline is pooled.timeline), None)


def _is_whole(breakdown: TimeBreakdown) -> bool:
    line = breakdown.timeline
    return bool(line and line.stop and max(line.stop) - min(line.start) >= WHOLE_RUN * breakdown.seconds)


def _only_starts_the_workers(breakdown: TimeBreakdown, workers: int) -> bool:
    """Says so of the first thread, which is then no worker, and is not idle in place of one."""
    return len(breakdown.threads) > workers and breakdown.busy[0] < HARDLY_WORKS * max(breakdown.busy)


def _thread_shares(breakdown: TimeBreakdown, workers: int) -> Chart:
    """Of the run that the timeline shows, and from its spans where it shows all: the two must agree."""
    busy, line = list(breakdown.busy), breakdown.timeline
    reading = "The share of the time that each one worked and did not wait, in "
    if line and _is_whole(breakdown):
        busy = [0.0] * len(busy)
        for thread, start, stop, label in zip(line.thread, line.start, line.stop, line.label, strict=True):
            busy[thread] += (stop - start) * (line.labels[label][0] == "work")
        reading += "the run of the timeline."
    else:
        reading += "the whole of the run whose first part the timeline shows." if line else "a typical run."
    first = int(_only_starts_the_workers(breakdown, workers))
    reading += " The thread that only starts the workers is left out." * first
    return {
        "kind": "bars",
        "title": "Efficiency of each thread or rank",
        "reading": reading,
        "labels": breakdown.threads[first:],
        "values": [rounded(seconds / breakdown.seconds) for seconds in busy[first:]],
        "unit": "share of the time",
        "wide": True,
    }


def _what_ran(estimates: Estimates, run: Run) -> str:
    if run.kind is RunKind.REPLAY:
        return "A replay, as if every thread had a core."
    whole, ran = (sum(times.get(key, 0.0) for key in estimates.judged) for times in (run.times, run.observed))
    if not ran or whole < STRETCHED * ran:
        return "One run."
    return (
        f"An estimate of a full run: {duration(ran)} ran, and the part that was cut short is stretched, "
        f"so that the whole is {whole / ran:.1f} times as long."
    )


def _where_idle(breakdown: TimeBreakdown, workers: int) -> str:
    """Names the idle stretches, where a few hold most of the idleness."""
    idle = 1 - sum(breakdown.busy) / (breakdown.seconds * workers)
    worst = [period for period in breakdown.worst if period[2] > idle / 10]
    held = sum(lost for _, _, lost in worst)
    if idle < LITTLE_IDLE or held <= MOST * idle:
        return ""
    joined: list[list[float]] = []
    for start, stop, _ in sorted(worst):
        if joined and start <= joined[-1][1]:
            joined[-1][1] = stop
        else:
            joined.append([start, stop])
    spans = " and ".join(
        f"from {duration(start) if start else 0} to {duration(stop)}" for start, stop in joined
    )
    return f"{min(held / idle, 1):.0%} of the idle time lies {spans}."


def of_one_run(estimates: Estimates, diagnosis: Diagnosis) -> list[Chart]:
    if not diagnosis.breakdown or not diagnosis.cell:
        return []
    run = _drawn_run(estimates, diagnosis.breakdown)
    if not run or not (breakdown := run.breakdown) or not (line := breakdown.timeline) or not line.stop:
        return [
            _thread_shares(
                msgspec.structs.replace(diagnosis.breakdown, timeline=None), diagnosis.cell.workers
            )
        ]
    shown = f"Only {duration(max(line.stop) - min(line.start))} of {duration(breakdown.seconds)} is shown."
    sentences = (
        _what_ran(estimates, run),
        "" if _is_whole(breakdown) else shown,
        _where_idle(breakdown, run.cell.workers),
    )
    lanes = list(breakdown.threads)
    lanes[0] = "starts the workers" if _only_starts_the_workers(breakdown, run.cell.workers) else lanes[0]
    timeline = {
        "kind": "timeline",
        "title": "Timeline",
        "reading": " ".join(filter(None, sentences)),
        "lanes": lanes,
        "wide": True,
        **msgspec.to_builtins(line),
    }
    return [timeline, _thread_shares(breakdown, run.cell.workers)]
