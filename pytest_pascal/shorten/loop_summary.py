"""What is kept of a marked loop once its trace is gone."""

from __future__ import annotations

import math

import numpy as np

from pytest_pascal.model import Loop
from pytest_pascal.shorten.kinds.events import Costs, MarkedLoop
from pytest_pascal.shorten.kinds.published import median_ratio
from pytest_pascal.trace.arrays import Floats, Ints, group_sum, groups

DIGITS = 5  # more than timings repeat to, and short in a record


def _rounded(values: list[float]) -> list[float]:
    return [float(f"{value:.{DIGITS}g}") for value in values]


def _binned(index: Ints, cost: Floats, count: Ints, most: int) -> tuple[list[int], list[float]]:
    """At most `most` points: the first index of each, and the mean cost of an iteration there."""
    rank = groups(index)
    distinct = np.empty(rank.max() + 1, np.int64)
    distinct[rank] = index
    width = math.ceil(len(distinct) / most)
    bins = rank // width
    return distinct[::width].tolist(), _rounded((group_sum(bins, cost) / group_sum(bins, count)).tolist())


def summarise(loop: MarkedLoop, costs: Costs, overlap: dict[str, float]) -> Loop:
    """`overlap`: the loop's projected seconds inside each region."""
    totals, total = np.unique(loop.declared, return_inverse=True)
    declared = int(totals[np.bincount(total[loop.visit]).argmax()])
    shape = loop.shape(costs, declared, (loop.declared == declared)[loop.visit])
    typical = shape.typical
    index, cost = _binned(shape.index[typical], costs.own[typical], loop.count[typical], loop.most_points)
    return Loop(
        id=loop.id,
        kind=loop.name,
        location=loop.sites[0].location,
        declared=declared,
        length=shape.length,
        ran=shape.ran,
        entries=len(loop.entries.start),
        threads=loop.threads,
        seconds=float(costs.own.sum()),
        index=index,
        cost=cost,
        truncated=loop.truncated,
        variance=shape.variance,
        shares=_rounded(shape.shares),
        median_ratio=median_ratio(costs.own / loop.count, shape.ran, shape.length) if loop.truncated else 1.0,
        overlap=overlap,
    )
