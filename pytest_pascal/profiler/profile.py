"""Sums a profile run's stack samples by line."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

import numpy as np
from msgspec.structs import replace

from pytest_pascal.model.profile import MAIN_WAITING, MAIN_WORKING, THREADS, Cost, Profile, Sign
from pytest_pascal.profiler.hotspots import Placed
from pytest_pascal.programs.python_child.watcher import AT_LOCK, IN_POOL, INTERPRETING, PICKLING, TRANSFERRING
from pytest_pascal.trace.accounting import WAIT_CAUSES
from pytest_pascal.trace.arrays import TINY, Bools, Floats
from pytest_pascal.trace.events import Kind, StackSample, Trace

MOST_STACKS = 200  # recursion makes countless others, which count under their innermost line
MOST_COSTS = 600  # the rest are too small to matter, and would swell the record
OFTEN_AT_A_LOCK = 1 / 40  # of the threads' samples; taking a free lock is far quicker than that
OFTEN_INTERPRETING = 0.1  # of the same; with less, threads are in calls that keep the GIL
AT_THE_SAME_TIME = 0.02  # seconds: a few time slices
CAUSES = {kind: cause for kinds, cause in WAIT_CAUSES.items() for kind in kinds}


def _with_nearest_lines(samples: list[StackSample], busy: Bools) -> Iterator[tuple[str, ...]]:
    """Gives the stacks a line.

    A library's own thread works for a line that is calling a library, or else for the first thread's."""
    first: tuple[str, ...] = ()
    calling = None
    for sample, works in zip(samples, busy.tolist(), strict=True):
        if sample.stack and sample.thread == 0:
            first = sample.stack
        if sample.sign is Sign.TRANSFER:  # Python's frames are seen later, by when a task may have begun
            yield sample.stack if sample.stack and sample.python_state in (PICKLING, TRANSFERRING) else first
            continue
        if sample.stack and sample.callee and works:
            calling = sample
        yield sample.stack or (
            calling.stack if calling and sample.now - calling.now < AT_THE_SAME_TIME else first
        )


def _callers(trace: Trace, placed: Placed) -> dict[str, str]:
    seen: dict[str, Counter[str]] = defaultdict(Counter)
    activity = placed.activity
    for sample, row in zip(placed.samples, placed.rows.tolist(), strict=True):
        if row >= 0 and sample.stack and not activity.busy[row] and (event := activity.inner[row]) >= 0:
            site = trace.sites[trace.site[event]]
            if not site.line:
                seen[f"{CAUSES.get(site.kind, '')} {site.location}".strip()][sample.stack[-1]] += 1
    seen.pop("", None)
    places = {site.location for site in trace.sites if site.kind != Kind.LOCK_HOLD}
    names = {place: name for place, name in trace.site_names.items() if place in places}
    return {**names, **{place: lines.most_common(1)[0][0] for place, lines in seen.items()}}


def find_profile(trace: Trace, placed: Placed, clock: Callable[[Floats], Floats]) -> Profile:
    """`clock` gives projected time, and stands still outside the judged region."""
    samples = placed.samples
    since, now, cpu, queued = np.array([(own.since, own.now, own.cpu, own.queued) for own in samples]).T
    weight = (clock(now) - clock(since)) / np.maximum(now - since, TINY)
    busy = (placed.rows >= 0) & placed.activity.busy[placed.rows]
    transfers = np.array([sample.sign is Sign.TRANSFER for sample in samples])  # the trace calls it waiting
    worked = np.where(transfers, cpu, busy * np.maximum(now - since - queued, cpu)) * weight
    idleness = placed.idleness * busy * weight
    amounts = np.column_stack((worked, idleness, weight * [sample.faults for sample in samples]))
    sums: dict[Cost, Floats] = defaultdict(lambda: np.zeros(3))
    for number, (sample, stack) in enumerate(zip(samples, _with_nearest_lines(samples, busy), strict=True)):
        if worked[number] > 0:
            sums[Cost(stack, 0.0, sample.callee, sample.sign, sample.writer)] += amounts[number]
    for key in sorted(sums, key=lambda key: -sums[key][0])[MOST_STACKS:]:
        small = sums.pop(key)
        sums[replace(key, stack=key.stack[-1:])] += small
    costs = [
        Cost(key.stack, float(seconds), key.callee, key.sign, key.writer, float(idle), float(faults))
        for key, (seconds, idle, faults) in sums.items()
    ]
    seconds = float(np.ptp(clock(np.array([since.min(), now.max()]))))
    return Profile(
        costs=sorted(costs, key=lambda cost: -cost.seconds)[:MOST_COSTS],
        runnable=float(((cpu + queued) * weight * busy).sum()) / max(seconds, TINY),
        callers=_callers(trace, placed),
        compiled=trace.compiled_lines,
        stale=trace.stale_sources,
    )


def python_lines(trace: Trace) -> dict[str, str]:
    """Gives the most frequent line of the main thread and of the others, by what they were doing."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    idle = 0
    for sample in trace.stack_samples:
        if sample.python_state is None:
            continue
        weight, state = round((sample.now - sample.since) * 1e6), sample.python_state
        line = next((line for line in reversed(sample.stack) if line.rpartition(":")[0].endswith(".py")), "")
        if not line:
            idle += weight
        elif sample.thread == 0:
            counts[MAIN_WAITING if state == IN_POOL else MAIN_WORKING][line] += weight
        else:
            for who in {THREADS, state} & {THREADS, AT_LOCK, INTERPRETING}:
                counts[who][line] += weight
    if counts[AT_LOCK].total() < max(counts[THREADS].total() * OFTEN_AT_A_LOCK, idle / 2):
        del counts[AT_LOCK]
    if counts[INTERPRETING].total() < counts[THREADS].total() * OFTEN_INTERPRETING:
        del counts[INTERPRETING]
    return {who: seen.most_common(1)[0][0] for who, seen in counts.items() if seen}
