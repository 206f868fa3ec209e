"""The one estimator: a trimmed mean of logarithms, with a 95% interval.

Noise multiplies times, so they are compared as logarithms. The standard error is Tukey and McLaughlin's.
Two or three rounds say little of their own spread, so it is pooled with the usual one, as in a moderated
t-test.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri, ndtri, stdtrit

from pytest_pascal.stats.figure import SHORTEST, WIDEST, Figure

Floats = NDArray[np.float64]

TAIL = 0.025  # lies beyond each end of a 95% interval
TRIMMED = 0.2  # of the values at each end, so that a burst of noise over a fifth of them moves nothing
FEWEST_ROUNDS = 2  # that can contradict each other
FEWEST = 3  # values of which one can be told to be the odd one
USUAL_WEIGHT = 3  # The usual spread counts as this many rounds, since programs differ threefold in theirs.
OUTLYING = 14.826  # median deviations: ten standard ones, where hyperfine also draws the line
LEAST_OUTLYING = 0.1  # less is not worth a word, however well the others agree


@dataclass(frozen=True)
class Estimate:
    """Describes a positive quantity. The centre and the errors are in natural logarithms."""

    count: int
    centre: float
    error: float  # the standard error
    freedom: float
    systematic: float = 0.0  # a standard deviation that more runs would not shrink

    @property
    def value(self) -> float:
        return math.exp(self.centre)

    @property
    def low(self) -> float:
        return math.exp(self.centre - self.half_width())

    @property
    def high(self) -> float:
        return math.exp(self.centre + self.half_width())

    def half_width(self, more_rounds: int = 0) -> float:
        """Gives that of the interval as it is, or as it would be after more rounds like these."""
        error = self.error * math.sqrt(self.count / (self.count + more_rounds))
        chance = stdtrit(self.freedom + more_rounds, TAIL) * error
        return min(math.hypot(chance, ndtri(TAIL) * self.systematic), -math.log(SHORTEST))

    def scaled(self, factor: float) -> Estimate:
        return replace(self, centre=self.centre + math.log(max(factor, SHORTEST)))

    def inverse(self) -> Estimate:
        return replace(self, centre=-self.centre)

    def with_systematic(self, systematic: float) -> Estimate:
        """Adds this error to any that it has."""
        return replace(self, systematic=math.hypot(self.systematic, systematic))

    def figure(self, value: float | None = None, fewest: int = FEWEST_ROUNDS) -> Figure:
        """Gives the interval with `value`, which is the centre unless another convention sets it."""
        value, low, high = self.value if value is None else value, self.low, self.high
        rough = self.count < fewest or high > WIDEST * low
        figure = Figure(value, min(low, value), max(high, value), rough)
        figure.count = self.count
        return figure


def deviation(values: Sequence[float] | Floats) -> float:
    return float(np.std(values, ddof=1)) if len(values) > 1 else 0.0


def outliers(values: Sequence[float]) -> int:
    """Counts those that are far above the rest."""
    if len(values) < FEWEST:
        return 0
    logs = np.log(np.maximum(values, SHORTEST))
    above = logs - np.median(logs)
    return int((above > max(OUTLYING * float(np.median(abs(above))), LEAST_OUTLYING)).sum())


def estimate(values: Iterable[float], usual_spread: float) -> Estimate:
    """`usual_spread` is the relative standard deviation that one such value has in most programs."""
    logs = np.sort(np.log(np.maximum(list(values), SHORTEST)))
    count = len(logs)
    cut = int(TRIMMED * count)
    kept = logs[cut : count - cut]
    squares = float(np.clip(logs, kept[0], kept[-1]).var()) * count**2 / len(kept)
    freedom, usual = len(kept) - 1, usual_spread**2
    if freedom:  # Values that agree too well for the usual spread rule it out, so it is no floor.
        usual = min(usual, squares / float(chdtri(freedom, 1 - TAIL)))
    variance = (squares + USUAL_WEIGHT * usual) / (freedom + USUAL_WEIGHT)
    return Estimate(count, float(kept.mean()), math.sqrt(variance / count), freedom + USUAL_WEIGHT)


def compare(above: Iterable[float], below: Iterable[float], usual_spread: float) -> Estimate:
    """Gives the ratio of two samples that are not paired, with Welch's degrees of freedom."""
    one, other = estimate(above, usual_spread), estimate(below, usual_spread)
    error = math.hypot(one.error, other.error)
    weight = sum((side.error / error) ** 4 / side.freedom for side in (one, other)) if error else 1.0
    return Estimate(one.count, one.centre - other.centre, error, 1 / weight)
