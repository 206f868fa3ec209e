"""The main loop of a program without marks. Its runs hold the survey's projection already."""

from __future__ import annotations

import math

from pytest_pascal.model import Loop
from pytest_pascal.shorten.kinds.base import CUT_ERROR, OWN_SURVEY_ERROR, Extrapolator
from pytest_pascal.stats.estimator import Floats

GUESSED = 0.5  # the relative error of time whose scaling was not seen


class Found(Extrapolator):
    by_survey = True

    def factor(self, loop: Loop, pooled: bool) -> float:
        return self._factor(loop, pooled)

    def _factor(self, loop: Loop, pooled: bool) -> float:
        return 1.0

    def _totals(self, rows: Floats, seen: int) -> list[float]:
        return [float(row.sum()) for row in rows]

    def systematic_error(self) -> float:
        if self.loop.by_own_survey:
            return OWN_SURVEY_ERROR
        return math.hypot(CUT_ERROR, GUESSED * self.loop.unseen)

    def common_error(self) -> float:
        return self.loop.level_error
