"""pascal_step: the first steps run, and stand for the rest."""

from __future__ import annotations

import numpy as np

from pytest_pascal.model import LoopKind
from pytest_pascal.shorten.kinds.events import Costs, MarkedLoop, Shape
from pytest_pascal.trace.arrays import Bools, Floats, group_sum, ordinals


class StepLoop(MarkedLoop):
    name = LoopKind.STEP
    most_points = 2048  # enough to see a period

    def _left_out(self) -> Floats:
        """Gives the steps, for each visit. A loop that asks only once past the cut has left by `break`."""
        broke = self.skipped == 1
        return np.where(broke, np.maximum(self.declared - self.ran, 1), self.skipped).astype(np.float64)

    def costs(self, start: Floats, stop: Floats, beside: list[MarkedLoop]) -> Costs:
        """Costs each step.

        Code between a stop and the next step belongs to the step, unless skipped steps run it too."""
        begin, end, visit = start[self.events], stop[self.events], self.visit
        inside = self.index < self.declared[visit]
        closing = inside & (self.is_last | ~np.roll(inside, -1))
        skipping = np.zeros(len(self.visits))
        skipping[visit[closing]] = stop[self.visits[visit[closing]]] - end[closing]
        paid = np.where(self.skipped > 1, np.maximum(skipping, 0) / np.maximum(self.skipped, 1), 0)
        gap = np.where(closing, 0, np.maximum(self.gaps(start, stop, beside) - paid[visit], 0))
        typical_gap = np.median(gap[~closing]) if (~closing).any() else 0.0
        own = end - begin + np.where(closing, typical_gap, gap)
        seen = np.maximum(group_sum(visit, inside, len(self.visits)), 1)
        others = self.weight - 1 if self.overflowed else (self._left_out() / seen)[visit] * inside
        return Costs(own, end + gap, own * others)

    def shape(self, costs: Costs, declared: int, typical: Bools) -> Shape:
        # Threads and ranks pass the same steps; the one that spends longest in them sets the pace.
        typical = typical & (self.thread == group_sum(self.thread[typical], costs.own[typical]).argmax())
        visits = np.flatnonzero(np.bincount(self.visit[typical]))
        length = declared if self.overflowed else int(np.median((self.ran + self._left_out())[visits]))
        if self.truncated and (self.index[typical] < declared).any():
            typical &= self.index < declared
        return Shape(int(np.median(self.ran[visits])), length, typical, ordinals(self.visit))
