"""pascal_paramount: the first iterations, after which the program is ended."""

from __future__ import annotations

import numpy as np

from pytest_pascal.model import Loop
from pytest_pascal.shorten.kinds import prefix
from pytest_pascal.shorten.kinds.base import Extrapolator
from pytest_pascal.stats.estimator import Floats

INCREDIBLE_EFFICIENCY = 1.3  # caches seldom gain as much


class Paramount(Extrapolator):
    replayed_whole = True  # on one CPU, the first thread would take all of the count
    total_advice = " pascal_paramount counts over all threads and entries."

    def _factor(self, loop: Loop, pooled: bool) -> float:
        costs = np.array(loop.cost)
        return loop.seen + (1 - loop.seen) * prefix.steady_mean(costs, loop.threads) / float(costs.mean())

    def _totals(self, rows: Floats, seen: int) -> list[float]:
        return [row[:seen].sum() + prefix.steady_mean(row[:seen]) * (len(row) - seen) for row in rows]

    def distrust(self, least_efficiency: float) -> str | None:
        if change := prefix.drift(self.loops):
            return (
                f"the first iterations of {self.loop.name} drift ({change:+.0%} across them), so they do not "
                "stand for the rest. Mark it with pascal_sample, or with pascal_step if they depend on each "
                "other."
            )
        if least_efficiency > INCREDIBLE_EFFICIENCY:
            return (
                f"{self.loop.name} is estimated to scale better than perfectly. Either threads start at "
                "iterations of other costs (use pascal_sample), or total_it does not count the iterations of "
                "all threads."
            )
        return None
