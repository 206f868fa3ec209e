"""How much time is left for runs."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

Clock = Callable[[], float]

GRACE = 0.05  # of the budget: a run that overstays it by this much is ended, and reading it may take the same


@dataclass(frozen=True)
class Budget:
    clock: Clock
    end: float = math.inf
    grace: float = 0.0

    @property
    def left(self) -> float:
        return self.end - self.clock()

    @property
    def timeout(self) -> float:
        """Gives the time limit of a run that starts now."""
        return self.left + self.grace

    def at_most(self, seconds: float) -> Budget:
        return replace(self, end=min(self.end, self.clock() + seconds), grace=GRACE * max(seconds, 0))

    def share(self, part: float) -> Budget:
        """Ends once this part of what is left has been spent."""
        rest = (1 - part) * max(self.left, 0)
        return replace(self, end=self.end - rest, grace=self.grace + rest)
