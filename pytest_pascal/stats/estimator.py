"""The one estimator: a trimmed mean of logarithms, with Tukey and McLaughlin's standard error.

Noise multiplies times, so they are compared as logarithms. One process is one sample.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from pytest_pascal.stats.figure import SHORTEST, WIDEST, Figure

Floats = NDArray[np.float64]

TRIMMED = 0.2  # of the runs at each end, so that a burst of noise over a fifth of them moves nothing
FEWEST = 3  # runs that show their own spread; with two, the 95% interval is 13 standard errors wide
SMALLEST_SPREAD = 0.003  # runs that agree better than this do so by luck
SUPPORT = 0.1  # the chance of error allowed to evidence that only backs up a miss
OUTLYING = 14.826  # median deviations: ten standard ones, where hyperfine also draws the line
LEAST_OUTLYING = 0.1  # less is not worth a word, however well the others agree
TAIL = 0.025  # beyond each end of a 95% interval


@dataclass(frozen=True)
class Estimate:
    """Of a positive quantity. All but the counts are in natural logarithms."""

    logs: Floats  # winsorized: the trimmed ones are moved to the nearest that is kept
    overhang: Floats  # how far the trimmed ones lay beyond it, with their signs
    kept: int
    centre: float
    error: float  # the standard error
    freedom: float
    least_error: float  # what is known of the noise without looking at the runs under test
    systematic: float = 0.0  # a standard deviation that more runs would not shrink

    @property
    def count(self) -> int:
        return len(self.logs)

    @property
    def value(self) -> float:
        return math.exp(self.centre)

    def scaled(self, factor: float) -> Estimate:
        shift = math.log(max(factor, SHORTEST))
        return replace(self, logs=self.logs + shift, centre=self.centre + shift)

    def inverse(self) -> Estimate:
        return replace(self, logs=-self.logs, overhang=-self.overhang, centre=-self.centre)

    def with_systematic(self, systematic: float) -> Estimate:
        """Added to any that it has."""
        return replace(self, systematic=math.hypot(self.systematic, systematic))

    def margin(self, tail: float) -> float:
        """How far the truth lies on one side of the centre, but for the chance `tail`."""
        margin = math.hypot(stdtrit(self.freedom, tail) * self.error, ndtri(tail) * self.systematic)
        return min(margin, -math.log(SHORTEST))

    def most(self, tail: float = SUPPORT) -> float:
        """What the truth is at most, but for the chance `tail`."""
        return math.exp(self.centre + self.margin(tail))

    def figure(self, value: float | None = None) -> Figure:
        """The 95% interval around `value`, which is the centre unless another convention sets it."""
        value, spread = self.value if value is None else value, math.exp(self.margin(TAIL))
        low, high = min(self.value / spread, value), max(self.value * spread, value)
        return Figure(value, low, high, rough=self.count < FEWEST or spread**2 > WIDEST)


def deviation(values: Sequence[float] | Floats) -> float:
    return float(np.std(values, ddof=1)) if len(values) > 1 else 0.0


def outliers(values: Sequence[float]) -> int:
    """How many are far above the rest."""
    if len(values) < FEWEST:
        return 0
    logs = np.log(np.maximum(values, SHORTEST))
    above = logs - np.median(logs)
    return int((above > max(OUTLYING * float(np.median(abs(above))), LEAST_OUTLYING)).sum())


def estimate(values: Iterable[float], assumed_spread: float) -> Estimate:
    """`assumed_spread`: the relative standard deviation of one value, for where there are too few to tell."""
    taken = np.sort(np.log(np.maximum(list(values), SHORTEST)))
    count = len(taken)
    cut = int(TRIMMED * (count - 1))  # five runs are too few to spare two
    middle = taken[cut : count - cut]
    logs, kept = np.clip(taken, middle[0], middle[-1]), len(middle)
    if count < FEWEST:
        error, freedom = max(assumed_spread, deviation(logs)) / math.sqrt(count), math.inf
    else:
        spread = max(deviation(logs), SMALLEST_SPREAD)
        error, freedom = spread * math.sqrt((count - 1) / (kept * (kept - 1))), kept - 1
    return Estimate(logs, taken - logs, kept, float(middle.mean()), error, freedom, assumed_spread / count)


def compare(
    tested: Mapping[int, float], reference: Mapping[int, float], assumed_spread: float, paired: bool = True
) -> Estimate:
    """Tested over reference, each given by round. Runs of one round met the same machine, so they are
    compared in pairs, and so are those that have lost their partners, in order. Runs that share no round are
    compared as two samples, as Yuen does."""
    below = estimate(reference.values(), assumed_spread)
    rounds = tested.keys() & reference.keys() if paired else ()
    if rounds:
        pairs = zip(*([*rounds, *sorted(side.keys() - rounds)] for side in (tested, reference)), strict=False)
        ratios = (tested[own] / max(reference[other], SHORTEST) for own, other in pairs)
        ratio = estimate(ratios, assumed_spread * math.sqrt(2))
    else:
        above = estimate(tested.values(), assumed_spread)
        error = math.hypot(above.error, below.error)
        weight = sum((side.error / error) ** 4 / side.freedom for side in (above, below))
        ratio = replace(
            above.scaled(1 / below.value), error=error, freedom=1 / weight if weight else math.inf
        )
    return replace(ratio, least_error=max(ratio.least_error, below.error))
