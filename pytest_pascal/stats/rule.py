"""The one decision rule: an estimate meets a limit, misses it, or is not known to do either.

These are two questions, so that a pass can rest on the worst case and a miss on the best."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from pytest_pascal.stats.estimator import FEWEST, SUPPORT, Estimate
from pytest_pascal.stats.figure import SHORTEST

# The chance that a test whose program is exactly at its limits fails, over all its checks and looks.
FALSE_ALARM = 0.005
EARLY = 0.25  # of that chance. An early look only saves time, and the last one decides what is close
# Further rounds before the early looks and before the last. Three planned rounds become 6, 12, 24 and 48.
EARLY_LOOKS, MOST_EXTRA_ROUNDS = (0, 3, 9, 21), 45
PASS_ERRORS = 1.645  # standard errors by which a pass clears its limit: 5% on one side


@dataclass(frozen=True)
class Look:
    """One occasion on which a check is decided. A pass is taken at any time, but a miss only at a planned
    look, since each is a chance of a false alarm."""

    chance: float  # of a false alarm, that this check may take now
    last: bool = False

    @classmethod
    def after(cls, extra_rounds: int, checks: int) -> Look:
        return cls(FALSE_ALARM * EARLY / len(EARLY_LOOKS) / checks * (extra_rounds in EARLY_LOOKS))

    @classmethod
    def final(cls, checks: int = 1) -> Look:
        """When no more runs can be made."""
        return cls(FALSE_ALARM * (1 - EARLY) / checks, last=True)

    def _has_enough(self, estimate: Estimate) -> bool:
        return self.last or estimate.count >= FEWEST

    def meets(self, estimate: Estimate, least: float) -> bool:
        """The spread is taken from the runs that fall short of the limit, as if mirrored. With the usual
        standard error, making the best run worse could narrow the interval into a pass."""
        level = math.log(max(least, SHORTEST))
        shortfall = np.minimum(estimate.logs - level, 0)
        error = math.sqrt(2 * float(shortfall @ shortfall)) / estimate.kept
        doubt = math.hypot(max(error, estimate.least_error), estimate.systematic)
        return self._has_enough(estimate) and estimate.centre - level >= PASS_ERRORS * doubt

    def misses(self, estimate: Estimate, least: float) -> bool:
        """A machine can stay slow for most runs, which then agree closely. So the good runs that were trimmed
        count toward the spread, and a few runs are not trusted to agree, above all at an early look."""
        good = float(np.linalg.norm(np.maximum(estimate.overhang, 0))) / estimate.kept
        seen = replace(estimate, error=math.hypot(estimate.error, good))
        unseen = replace(
            estimate, error=estimate.least_error, freedom=math.inf if self.last else estimate.freedom
        )
        return self._is_surely_below(seen, least) and self._is_surely_below(unseen, least)

    def stays_under(self, cost: Estimate, most: float) -> bool:
        return self.meets(cost.inverse(), 1 / max(most, SHORTEST))

    def exceeds(self, cost: Estimate, most: float) -> bool:
        return self.misses(cost.inverse(), 1 / max(most, SHORTEST))

    def regressed(self, rise: Estimate, tolerance: float) -> bool:
        """Whether a cost rose by more than that factor. Here a false alarm is the failure of a commit that
        changed little or nothing, whose noise is the same both ways. So a miss lies beyond half the tolerance
        with all of the look's confidence, and probably beyond all of it."""
        beyond = rise.value > tolerance if self.last else is_below(rise.inverse(), 1 / tolerance)
        return beyond and self._is_surely_below(rise.inverse(), tolerance**-0.5)

    def _is_surely_below(self, estimate: Estimate, limit: float) -> bool:
        return self.chance > 0 and self._has_enough(estimate) and is_below(estimate, limit, self.chance)


def is_below(estimate: Estimate, limit: float, chance: float = SUPPORT) -> bool:
    return estimate.most(chance) < limit
