"""pascal_step: the first steps, which a survey scales. Without one, their later half stands for the rest."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import numpy as np

from pytest_pascal.model import Loop
from pytest_pascal.model.loops import EarlierEstimate
from pytest_pascal.shorten.kinds import prefix
from pytest_pascal.shorten.kinds.base import CUT_ERROR, OWN_SURVEY_ERROR, SCALES_ALIKE, Extrapolator
from pytest_pascal.shorten.kinds.surveyed_steps import SurveyedSteps
from pytest_pascal.stats import FEWEST_ROUNDS
from pytest_pascal.stats.estimator import Floats
from pytest_pascal.trace.arrays import TINY

NEARLY_WHOLE = 0.75  # a rate that saves too little to risk an estimate
SURVEY_ERROR = 0.04  # One run's shape differs by this much from the next's, so a survey tells no less.


def _flat_total(costs: Floats, points: float) -> float:
    """Charges the mean of the later half, which is past any warm-up, for the steps that did not run."""
    return float(costs.sum() + costs[len(costs) // 2 :].mean() * (points - len(costs)))


class Step(Extrapolator):
    is_serial = True

    @functools.cached_property
    def _by_count(self) -> dict[int, SurveyedSteps]:
        counts = sorted({survey.workers for survey in self.surveys})
        return {
            count: SurveyedSteps([each for each in self.surveys if each.workers == count]) for count in counts
        }

    @functools.cached_property
    def _is_scaled_apart(self) -> bool:
        """Says whether a survey at fewer threads contradicts what that at the most would estimate for it."""
        *others, widest = self._by_count.values()
        ran = self.loop.ran
        misfits = [
            widest.total(each.costs[: each.points_in(ran)], ran)
            / each.total(each.costs[: each.points_in(ran)], ran)
            for each in others
        ]
        is_as_long = all(each.length == widest.length for each in others)
        return not is_as_long or any(abs(math.log(ratio)) > SCALES_ALIKE for ratio in misfits)

    @functools.cached_property
    def _surveyed(self) -> SurveyedSteps | None:
        """Gives the survey to scale by, where one shows that the first steps alone would mislead."""
        if not self.surveys or not self.loop.truncated:
            return None
        surveyed = self._by_count[max(self._by_count)]
        if self._is_scaled_apart:
            return self._by_count.get(self.workers, surveyed)
        if surveyed.length != self.loop.length or surveyed.steps_to_run() > self.loop.ran:
            return surveyed
        flat = _flat_total(surveyed.costs[: surveyed.points_in(self.loop.ran)], len(surveyed.costs))
        return surveyed if abs(flat / surveyed.costs.sum() - 1) > SURVEY_ERROR else None

    def is_misled(self) -> bool:
        if not self._surveyed:
            return False
        costs, seen = self._surveyed.costs, self._surveyed.points_in(self.loop.ran)
        return abs(math.log(_flat_total(costs[:seen], len(costs)) / costs.sum())) > SCALES_ALIKE

    def _factor(self, loop: Loop, pooled: bool) -> float:
        costs = np.array(loop.cost)
        if loop.earlier_estimate:
            return loop.earlier_estimate.factor
        if self._surveyed:
            return self._surveyed.total(costs, loop.ran) / (float(costs.mean()) * loop.length)
        return _flat_total(costs, len(costs) / loop.seen) * loop.seen / float(costs.sum())

    def _totals(self, rows: Floats, seen: int) -> list[float]:
        if self._surveyed:
            scale = rows.shape[1] / self._surveyed.length
            return [self._surveyed.total(row[:seen], round(seen / scale)) * scale for row in rows]
        return [_flat_total(row[:seen], len(row)) for row in rows]

    def systematic_error(self) -> float:
        if earlier := self._earlier_estimate:
            return earlier.systematic_error
        if self.surveys:
            return OWN_SURVEY_ERROR if self._is_scaled_apart else CUT_ERROR
        costs = prefix.recurring(np.maximum(prefix.cost_rows(self.loops), TINY))
        later = costs[len(costs) // 2 :]
        return math.hypot(CUT_ERROR, float(later.std() / later.mean()) / math.sqrt(len(later)))

    def common_error(self) -> float:
        if earlier := self._earlier_estimate:
            return earlier.common_error
        return SURVEY_ERROR / math.sqrt(len(self.surveys)) if self._surveyed else 0.0

    @property
    def _earlier_estimate(self) -> EarlierEstimate | None:
        return next((loop.earlier_estimate for loop in self.loops if loop.earlier_estimate), None)

    def needs_a_survey(self) -> bool:
        return not (self.surveys or self.published or self._earlier_estimate) and bool(
            prefix.drift(self.loops)
        )

    def doubts_the_survey(self) -> bool:
        most = max(self._by_count, default=0)
        return sum(each.workers == most for each in self.surveys) < FEWEST_ROUNDS and self.is_misled()

    def distrust(self, least_efficiency: float) -> str | None:
        if not self.needs_a_survey():
            return None
        return (
            f"the first steps of {self.loop.name} drift ({prefix.drift(self.loops):+.0%} across them), so "
            "they do not stand for the rest. Set survey=True, and a full run scales them."
        )

    def rate_for_the_survey(self) -> float | None:
        needed = max((each.steps_to_run() for each in self._by_count.values()), default=0)
        if not self._surveyed or needed <= self.loop.ran:
            return None
        is_nearly_whole = needed >= NEARLY_WHOLE * self._surveyed.length
        return 1.0 if is_nearly_whole else math.ceil(1000 * needed / self.loop.declared) / 1000

    def notes(self, name: str, ran_further: bool) -> Iterator[str]:
        loop = self.loop
        if ran_further and not loop.truncated:
            yield f"The costly steps of {name} come late, so it ran in full."
        if self._surveyed:
            ends = (
                ""
                if self._surveyed.length == loop.length
                else f", where it ends after {self._surveyed.length}"
            )
            first = f"The first {loop.ran} steps of {name}"
            yield f"{first} do not show the rest, so they are scaled by a full run{ends}."
