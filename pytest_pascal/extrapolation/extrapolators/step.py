"""pascal_step: the first steps of a loop whose steps depend on each other."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from statistics import fmean, median

import numpy as np

from pytest_pascal.extrapolation import steps
from pytest_pascal.extrapolation.extrapolators.base import CUT_ERROR, Extrapolator
from pytest_pascal.extrapolation.surveyed_steps import SurveyedSteps
from pytest_pascal.model import Loop
from pytest_pascal.stats import FEWEST, SHORTEST, deviation
from pytest_pascal.stats.estimator import Floats

AS_FAR = 0.9  # of the furthest run: rounding alone makes runs differ by less
FURTHER = 1.75  # so that three extensions take a fifth of a loop to all of it
NEARLY_WHOLE = 0.75  # a rate that saves too little to risk an estimate
LITTLE_LEFT = 0.6  # of the time already seen, as where steps shrink
FEWEST_PERIODS = 3  # seen, before a pattern is reported
MISLED = 0.06  # the first steps' error on a survey, beyond which the survey knows better
SURVEY_ERROR = 0.04  # one run's shape differs by this much from the next's


class Step(Extrapolator):
    shorter_runs_count = True

    @functools.cached_property
    def _furthest(self) -> list[Loop]:
        return [loop for loop in self.loops if loop.seen >= AS_FAR * self.loop.seen]

    @functools.cached_property
    def model(self) -> steps.StepModel:
        return steps.fit_steps(steps.cost_rows(self._furthest), steps.points_in_loop(self.loop))

    @functools.cached_property
    def _surveyed(self) -> SurveyedSteps | None:
        """Where the surveys show that the first steps alone would mislead."""
        if not self.surveys or not self.loop.truncated:
            return None
        surveyed = SurveyedSteps(self.surveys)
        costs = surveyed.costs
        if surveyed.length != self.loop.length:
            return surveyed
        seen = max(1, round(len(costs) * self.loop.seen))
        alone = steps.fit_steps(costs[None, :seen], len(costs)).total(costs[:seen])
        unmet = surveyed.steps_to_run() > self.loop.ran
        return surveyed if unmet or abs(alone / costs.sum() - 1) > MISLED else None

    def doubts_the_survey(self) -> bool:
        return len(self.surveys) < FEWEST and self._surveyed is not None

    def rate_for_the_survey(self) -> float | None:
        needed = self._surveyed.steps_to_run() if self._surveyed else 0
        if needed <= self.loop.ran or not self._surveyed:
            return None
        return (
            1.0
            if needed >= NEARLY_WHOLE * self._surveyed.length
            else round(needed / self.loop.declared + 0.0005, 3)
        )

    def common_error(self) -> float:
        return SURVEY_ERROR / math.sqrt(len(self.surveys)) if self._surveyed else 0.0

    def _as_those_that_ran_further(self, loop: Loop) -> list[float]:
        """For each longer run: its whole time over what a prefix as short as this one would project."""
        ratios = []
        for longer in self._furthest:
            if loop.truncated and loop.seen < AS_FAR * longer.seen:
                costs, points = np.array(longer.cost), steps.points_in_loop(longer)
                prefix = np.interp(loop.seen * points, np.arange(len(costs) + 1), np.cumsum([0, *costs]))
                ratios.append(self.model.total(costs) * loop.seen / max(float(prefix), SHORTEST))
        return ratios

    def _factor(self, loop: Loop, pooled: bool) -> float:
        if self._surveyed and loop.ran >= self._surveyed.steps_to_run():
            return self._surveyed.total(np.array(loop.cost), loop.ran) / (fmean(loop.cost) * loop.length)
        if ratios := self._as_those_that_ran_further(loop):
            return median(ratios)
        costs = np.array(loop.cost)
        return self.model.total(costs) / (float(costs.mean()) * steps.points_in_loop(loop))

    def systematic_error(self) -> float:
        if self._surveyed:
            return CUT_ERROR
        ratios = self._as_those_that_ran_further(self.loops[-1])
        scaling = deviation(np.log(ratios)) / math.sqrt(len(ratios)) if ratios else 0.0
        return math.hypot(scaling, *((CUT_ERROR, self.model.error) if self.loop.truncated else ()))

    def _totals(self, rows: Floats, seen: int) -> list[float]:
        model = steps.fit_steps(rows[:, :seen], rows.shape[1])
        return [model.total(row[:seen]) for row in rows]

    def further_rate(self, error: float) -> float | None:
        if self.published or self._surveyed or self.model.error <= error:
            return None
        rate = round(FURTHER * self.loop.ran / self.loop.declared, 3)
        return 1.0 if rate >= NEARLY_WHOLE or self.model.factor < LITTLE_LEFT else rate

    def notes(self, name: str, ran_further: bool) -> Iterator[str]:
        loop = self.loop
        if self.published:
            return
        if not loop.truncated:
            scaled = " Runs that were cut short are scaled by those." * self.loops[-1].truncated
            text = (
                f"Cannot extrapolate {name}: its first steps fit no one pattern, so it ran in full.{scaled}"
            )
            yield from [text] * ran_further
            return
        if self._surveyed:
            ends = f", where it ends after {self._surveyed.length}" * (self._surveyed.length != loop.length)
            first = f"The first {loop.ran} steps of {name}"
            yield f"{first} do not show the rest, so they are scaled by a full run{ends}."
            return
        if ran_further:
            yield f"Ran further: {name} needed {loop.ran} of {loop.length} steps to support a projection."
        model = self.model
        recurs = 0 < model.period <= loop.ran / FEWEST_PERIODS and steps.points_in_loop(loop) == loop.length
        patterns = {
            f"a {model.trend} trend": model.trend != steps.FLAT,
            "a warm-up, left out": model.warm_up,
            f"a pattern every {model.period} steps": recurs,
        }
        if seen := [text for text, present in patterns.items() if present]:
            yield f"The steps of {name} show {', and '.join(seen)}."
