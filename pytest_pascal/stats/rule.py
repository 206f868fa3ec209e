"""The one decision rule: an estimate meets a limit, misses it, or is not known to do either."""

from __future__ import annotations

import enum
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


class Answer(enum.Enum):
    MEETS = enum.auto()
    MISSES = enum.auto()
    UNKNOWN = enum.auto()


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

    def at_least(self, estimate: Estimate, limit: float, at_best: Estimate | None = None) -> Answer:
        """`at_best`: the same with the benefit of some doubt, which is what a miss must then rest on."""
        if estimate.count < FEWEST and not self.last:
            return Answer.UNKNOWN
        if _clears(estimate, limit):
            return Answer.MEETS
        return Answer.MISSES if self.chance and self._misses(at_best or estimate, limit) else Answer.UNKNOWN

    def _misses(self, estimate: Estimate, limit: float) -> bool:
        """A machine can stay slow for most runs, which then agree closely. So the good runs that were trimmed
        count toward the spread, and a few runs are not trusted to agree, above all at an early look."""
        good = float(np.linalg.norm(np.maximum(estimate.overhang, 0))) / estimate.kept
        seen = replace(estimate, error=math.hypot(estimate.error, good))
        unseen = replace(
            estimate, error=estimate.least_error, freedom=math.inf if self.last else estimate.freedom
        )
        return is_below(seen, limit, self.chance) and is_below(unseen, limit, self.chance)

    def at_most(self, estimate: Estimate, limit: float) -> Answer:
        return self.at_least(estimate.inverse(), 1 / max(limit, SHORTEST))

    def within(self, rise: Estimate, tolerance: float) -> Answer:
        """Whether a cost rose by no more than that factor. Here a false alarm is the failure of a commit that
        changed little or nothing, whose noise is the same both ways. So a miss lies beyond half the tolerance
        with all of the look's confidence, and probably beyond all of it."""
        fall, due = rise.inverse(), self.chance and (self.last or rise.count >= FEWEST)
        beyond = rise.value > tolerance if self.last else is_below(fall, 1 / tolerance)
        if due and beyond and is_below(fall, tolerance**-0.5, self.chance):
            return Answer.MISSES
        return self.at_most(rise, tolerance)


def is_below(estimate: Estimate, limit: float, chance: float = SUPPORT) -> bool:
    return estimate.most(chance) < limit


def _clears(estimate: Estimate, limit: float) -> bool:
    """The spread is taken from the runs that fall short of the limit, as if mirrored. With the usual
    standard error, making the best run worse could narrow the interval into a pass."""
    level = math.log(max(limit, SHORTEST))
    shortfall = np.minimum(estimate.logs - level, 0)
    error = math.sqrt(2 * float(shortfall @ shortfall)) / estimate.kept
    doubt = math.hypot(max(error, estimate.least_error), estimate.systematic)
    return estimate.centre - level >= PASS_ERRORS * doubt
