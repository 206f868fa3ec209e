"""pascal_sample: one iteration from each stratum of the range."""

from __future__ import annotations

import math
from collections.abc import Iterator
from statistics import fmean, median

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pytest_pascal.model import PROGRAM, Loop, Run, Truncation
from pytest_pascal.shorten.kinds.base import Extrapolator
from pytest_pascal.stats import SHORTEST, steadied
from pytest_pascal.stats.estimator import Floats

TINY_ITERATION = 10e-6  # seconds; below this, timing each one changes its cost
BLOCK_SECONDS = 60e-6  # long enough to hide that
DEFAULT_BLOCKS = 1 << 15  # as the runtime's plan.c
FEWEST_BLOCKS_IN_ALL = 400  # over all entries, so that blocks leave the sample fine enough
SHORTEST_WITH_BLOCKS = 1e-3  # seconds; a shorter loop's costs are mostly its start
HANDING_OVER = 300e-6  # seconds that it takes at most to queue a task
SMALL_PART = 0.25  # of the program: a loop that does the work takes more
SHORTEST_WITH_A_POOL = 0.02  # seconds; a shorter program is mostly its start
OWN_ERRORS = 3  # standard deviations of imbalance that one run's sample may have caused
HEAVY, HEAVY_SHARE = 10, 0.04  # times its neighbours, and of the loop: a sample that misses it is wrong
NEIGHBOURS = 4  # on each side


class Sample(Extrapolator):
    independent = True
    blind_spot = "a rare costly iteration may have been missed"

    def _factor(self, loop: Loop, pooled: bool) -> float:
        evening = self._evening(loop)
        if pooled:
            return evening
        # Other rounds may take out as much imbalance as this run's sample could have caused, and add none.
        return min(max(evening, 1 / (1 + OWN_ERRORS * math.sqrt(loop.variance * len(loop.shares)))), 1.0)

    def _evening(self, loop: Loop) -> float:
        """Takes out the imbalance between threads that is the sample's own, by pooling the rounds."""
        others = [
            other for other in self.loops if len(other.shares) == len(loop.shares) and other is not loop
        ]
        if len(loop.shares) < 2 or not others:
            return 1.0
        alike = [loop, *others]
        variance = fmean(each.variance for each in alike) * len(loop.shares)
        # Rounds pick different iterations, until they have seen all.
        unseen = max(1 - len(alike) * loop.seen, 0) / max(1 - loop.seen, SHORTEST)
        shares = steadied(np.array([each.shares for each in alike]), variance, variance / len(alike) * unseen)
        return float(shares[0].max()) / max(loop.shares)

    def _totals(self, rows: Floats, seen: int) -> list[float]:
        """Picks as the runtime does: at random within each stratum, and one further on in each round."""
        edges = np.linspace(0, rows.shape[1], seen + 1).astype(int)
        widths = np.diff(edges)
        picks = np.random.default_rng(self.loop.id).integers(widths)
        return [float(row[edges[:-1] + (picks + turn) % widths] @ widths) for turn, row in enumerate(rows)]

    def _published_totals(self, rows: Floats, seen: int) -> list[float]:
        return [
            total * median(loop.median_ratio for loop in self.loops) for total in self._totals(rows, seen)
        ]

    def _heavy_share(self, survey: Loop) -> float:
        """Gives the share of the costliest iteration that stands out."""
        costs = np.array(survey.cost)
        odd = costs > HEAVY * np.median(
            sliding_window_view(np.pad(costs, NEIGHBOURS, "reflect"), 2 * NEIGHBOURS + 1), axis=1
        )
        return float((costs * odd).max() / max(costs.sum(), SHORTEST))

    def _has_heavy_iteration(self) -> bool:
        """Looks for one very costly iteration.

        A thread that was held up makes one too, but not in every survey."""
        return bool(self.surveys) and min(map(self._heavy_share, self.surveys)) > HEAVY_SHARE

    def doubts_the_survey(self) -> bool:
        return len(self.surveys) == 1 and self._has_heavy_iteration()

    def rate_for_the_survey(self) -> float | None:
        """Has a loop with a heavy iteration run whole.

        When the loop ends depends on when a heavy iteration starts, which thinning would change."""
        return 1.0 if self._has_heavy_iteration() else None

    def notes(self, name: str, ran_further: bool) -> Iterator[str]:
        if self._has_heavy_iteration() and not self.loop.truncated:
            share = min(map(self._heavy_share, self.surveys))
            yield f"One iteration of {name} takes {share:.0%} of its work, so it ran in full."

    def block_shift(self, truncation: Truncation, fewest_blocks: int) -> int | None:
        """Chooses the size of blocks.

        Tiny iterations go in blocks, which keeps their locality and hides the cost of timing them."""
        loop = self.loop
        current = max(0, math.ceil(math.log2(max(loop.declared, 1) / DEFAULT_BLOCKS)))
        each = max(fmean(loop.cost), SHORTEST / 10)
        if loop.id in truncation.shifts or each * 2**current > TINY_ITERATION:
            return None
        blocks = max(fewest_blocks / truncation.rate_of(loop), FEWEST_BLOCKS_IN_ALL / loop.entries)
        shift = int(math.log2(max(min(BLOCK_SECONDS / each, loop.declared / blocks), 1)))
        return shift if shift > current and loop.seconds >= SHORTEST_WITH_BLOCKS else None

    def least_rate(self, rate: float, error: float, rounds: int) -> float:
        if rate >= 1:
            return 1.0
        # Rounds pick different iterations, and their variance falls as (1 - seen) / seen.
        return 1 / (1 + error**2 * (1 - rate) / (max(self.loop.variance, SHORTEST) * rate)) / rounds

    def hands_work_out(self, run: Run) -> bool:
        """Recognises a loop like `pool.map(work, sample(...))`."""
        loop, whole = self.loop, run.times[PROGRAM]
        usual = median(loop.cost)  # the first few also start the pool's threads
        slight = usual < HANDING_OVER and usual * loop.length * loop.entries < SMALL_PART * whole
        return loop.threads == 1 and run.cell.threads > 1 and slight and whole > SHORTEST_WITH_A_POOL
