"""The one decision rule: one interval against one limit, with an indifference zone around the limit.

Within the zone either verdict is right, as in Wald's sequential test. So the estimate says which verdict it
is, and it is given as soon as the interval excludes the zone's other edge.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from dataclasses import dataclass

from pytest_pascal.stats.estimator import Estimate

ROUNDING = 1e-9  # A figure that equals its limit meets it.
HOPELESS = 1000  # Nobody waits for this many rounds.


@dataclass(frozen=True)
class Limit:
    value: float
    margin: float  # The zone reaches this far to each side.
    sign: int  # It is 1 where more is better, and -1 where less is.
    leeway: float  # An estimate that is further than this beyond the limit is a likely miss.

    @classmethod
    def at_least(cls, value: float, margin: float) -> Limit:
        return cls(value, margin, 1, margin)

    @classmethod
    def at_most(cls, value: float, margin: float) -> Limit:
        return cls(value, margin, -1, margin)

    @classmethod
    def rise_of(cls, tolerance: float) -> Limit:
        """Limits a new cost over an old one. The tolerance is itself the leeway for an unchanged commit."""
        return cls(1 + tolerance, abs(tolerance) / 2, -1, 0.0)

    def _clearance(self, value: float) -> float:
        return self.sign * (value - self.value) + ROUNDING

    def allows(self, estimate: Estimate) -> bool:
        return self._clearance(estimate.value) >= 0

    def is_met(self, estimate: Estimate) -> bool:
        return self.allows(estimate) and self._is_clear(estimate)

    def is_missed(self, estimate: Estimate) -> bool:
        return not self.allows(estimate) and self._is_clear(estimate)

    def is_likely_missed(self, estimate: Estimate) -> bool:
        return self._clearance(estimate.value) < -self.leeway

    def rounds_to_decide(self, estimate: Estimate) -> float:
        """Counts the further rounds that it takes if the estimate stays where it is. It may be infinite."""
        more = bisect_left(range(HOPELESS), True, lo=1, key=lambda more: self._is_clear(estimate, more))
        return more if more < HOPELESS else math.inf

    def _is_clear(self, estimate: Estimate, more_rounds: int = 0) -> bool:
        width = estimate.half_width(more_rounds)
        worst, best = sorted(self._clearance(math.exp(estimate.centre + each)) for each in (-width, width))
        return worst >= -self.margin if self.allows(estimate) else best < self.margin
