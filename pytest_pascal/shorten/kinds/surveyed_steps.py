"""What full runs show of a loop's steps that no prefix can: its length, late phases and rare heavy steps."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pytest_pascal.model import Loop
from pytest_pascal.shorten.kinds import prefix
from pytest_pascal.trace.arrays import TINY, Floats

MOST_NOISE = 2.3  # times the first steps' cost that noise can make one: a shared core falls to half speed
SLIGHT = 0.03  # of the loop's time: heavy steps that add less need not be seen
LIKE_THE_OTHERS = 0.25  # of a typical heavy step: a smaller one says nothing of those
SEEN_ENOUGH = 0.1  # of the heavy steps' time, which then stands for the rest of it


class SurveyedSteps:
    """Steps are usual or heavy, and the two scale apart: output is serial where the steps are not."""

    def __init__(self, surveys: Sequence[Loop]) -> None:
        self.length = int(np.median([survey.length for survey in surveys]))
        self.costs = prefix.recurring(np.maximum(prefix.cost_rows(surveys), TINY))
        first = np.median(self.costs[: max(prefix.FEWEST_STEPS, len(self.costs) // 10)])
        excess = np.where(self.costs > MOST_NOISE * first, self.costs - first, 0)
        typical = float(excess @ excess) / max(float(excess.sum()), TINY)
        self._usual = np.where(excess > LIKE_THE_OTHERS * typical, first, self.costs)
        self._heavy = self.costs - self._usual

    def steps_to_run(self) -> int:
        """Counts the first steps among which there are some heavy ones."""
        if self._heavy.sum() < SLIGHT * self.costs.sum():
            return 0
        seen = int(np.searchsorted(np.cumsum(self._heavy), SEEN_ENOUGH * self._heavy.sum())) + 1
        return int(np.ceil(seen * self.length / len(self.costs)))

    def points_in(self, steps: int) -> int:
        return int(np.clip(round(steps * len(self.costs) / self.length), 1, len(self.costs)))

    def total(self, costs: Floats, ran: int) -> float:
        """Gives the whole loop's seconds, from the costs of its first `ran` steps."""
        seen = self.points_in(ran)
        own = np.diff(
            np.interp(np.linspace(0, 1, seen + 1), np.linspace(0, 1, len(costs) + 1), np.cumsum([0, *costs]))
        )
        own *= seen / len(costs)
        usual, heavy = self._usual[:seen], self._heavy[:seen]
        plain = heavy == 0
        ratio = own[plain].sum() / usual[plain].sum() if plain.any() else own.sum() / self.costs[:seen].sum()
        heavy_ratio = max((own - ratio * usual)[~plain].sum(), 0) / heavy.sum() if heavy.any() else ratio
        # They are serial at worst, and at best as parallel as the others.
        heavy_ratio = np.clip(heavy_ratio, min(ratio, 1) / MOST_NOISE, max(ratio, 1) * MOST_NOISE)
        rest = ratio * self._usual[seen:].sum() + heavy_ratio * self._heavy[seen:].sum()
        return float(own.sum() + rest) * self.length / len(self.costs)
