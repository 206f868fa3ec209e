"""What is kept of a marked loop once its trace is gone."""

from __future__ import annotations

import math

import numpy as np

from pytest_pascal.extrapolation.loops import Debt, MarkedLoop
from pytest_pascal.model import Loop, LoopKind
from pytest_pascal.trace.events import Floats, Ints, Kind, group_sum, ordinals

STEP_POINTS = 2048  # enough to see a period
OTHER_POINTS = 200
NAMES: dict[int, LoopKind] = {Kind.SAMPLE: "sample", Kind.STEP: "step", Kind.PARAMOUNT: "paramount"}


def _binned(index: Ints, cost: Floats, count: Ints, most: int) -> tuple[list[int], list[float]]:
    distinct = np.unique(index)
    width = math.ceil(len(distinct) / most)
    bins = np.searchsorted(distinct, index) // width
    means = group_sum(bins, cost) / group_sum(bins, count)
    return distinct[::width].tolist(), [float(f"{mean:.5g}") for mean in means]


def _sampling_variance(loop: MarkedLoop, debt: Debt, entries: int) -> float:
    stood_for = debt.cost * loop.weight
    variance = loop.squared_errors(stood_for).sum() / max(stood_for.sum(), 1e-15) ** 2
    same_picks = len(np.unique(loop.index)) * entries < 1.5 * len(loop.index)
    return float(variance * (entries if same_picks else 1))


def _shares(loop: MarkedLoop, debt: Debt) -> list[float]:
    if loop.kind != Kind.SAMPLE or loop.seat is None or loop.lanes == 1:
        return []
    return [float(f"{share:.5g}") for share in group_sum(loop.seat, debt.cost + debt.owed) if share > 0]


def summarise(loop: MarkedLoop, debt: Debt) -> Loop:
    trace = loop.trace
    entries = len(loop.entries.start)
    totals, frequency = np.unique(loop.declared[loop.way], return_counts=True)
    declared = int(totals[frequency.argmax()])
    typical = loop.declared[loop.way] == declared
    index, variance = loop.index, 0.0
    if loop.kind == Kind.STEP:
        # Threads and ranks pass the same steps; the one that spends longest in them sets the pace.
        typical &= loop.lane == group_sum(loop.lane[typical], debt.cost[typical]).argmax()
        ways = np.unique(loop.way[typical])
        length, ran = int(np.median((loop.ran + loop.left_out())[ways])), int(np.median(loop.ran[ways]))
        index = ordinals(loop.way)
        if loop.truncated and (loop.index[typical] < declared).any():
            typical &= loop.index < declared
        length = declared if loop.overflowed else length
    elif loop.kind == Kind.SAMPLE:
        ran = round(loop.count[typical].sum() / entries) or 1
        reach = (index + loop.count * np.where(loop.truncated, 4 * loop.weight, 1))[typical].max()
        beyond = int(index[typical].max()) + 1
        length = declared if loop.overflowed else beyond if beyond > declared else int(min(reach, declared))
        variance = _sampling_variance(loop, debt, entries)
    else:
        ran = int(loop.begun().max())
        length = declared if trace.ended_early else ran
    most = STEP_POINTS if loop.kind == Kind.STEP else OTHER_POINTS
    points, cost = _binned(index[typical], debt.cost[typical], loop.count[typical], most)
    each = debt.cost / loop.count
    return Loop(
        id=loop.id,
        kind=NAMES[loop.kind],
        location=loop.sites[0].location,
        declared=declared,
        length=length,
        ran=ran,
        entries=entries,
        lanes=loop.lanes,
        seconds=float(debt.cost.sum()),
        index=points,
        cost=cost,
        truncated=loop.truncated,
        variance=variance,
        shares=_shares(loop, debt),
        median_ratio=_median_ratio(each, ran, length) if loop.truncated else 1.0,
    )


def _median_ratio(each: Floats, ran: int, length: int) -> float:
    """The published estimator charges the median for every iteration that did not run."""
    mean = float(each.mean())
    if not mean or length <= ran:
        return 1.0
    return (ran * mean + (length - ran) * float(np.median(each))) / (length * mean)
