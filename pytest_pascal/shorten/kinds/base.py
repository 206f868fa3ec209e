"""What all ways of cutting a loop have in common."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Sequence
from typing import ClassVar

from pytest_pascal.model import Loop, Run, Truncation
from pytest_pascal.shorten.kinds import prefix
from pytest_pascal.shorten.kinds.published import published_total
from pytest_pascal.stats import SHORTEST
from pytest_pascal.stats.estimator import Floats

CUT_ERROR = 0.01  # a thinned loop's caches and clocks differ a little from the full one's
OWN_SURVEY_ERROR = 0.07  # where each count is scaled by a survey of its own, whose noise does not cancel
SCALES_ALIKE = (
    0.06  # Surveys at two counts differ by this much in how the rest compares with the first steps.
)
FEWEST_PREFIX_RATE = 0.1  # a shorter prefix could miss a period or a trend without a sign of it
TOTAL_LEEWAY = 0.02  # of the declared total: a sample shows a loop's length only roughly


class Extrapolator(abc.ABC):
    """Estimates one loop's full time from what a cell's timed runs saw of it.

    `loops` are that loop in each run. `published` asks for the PaScal
    Suite's estimator, which charges the median iteration for all the rest. `surveys` are the loop in full
    runs, at any count.
    """

    independent: ClassVar[bool] = False  # its iterations are, so those that ran lie all along it
    replayed_whole: ClassVar[bool] = False
    is_serial: ClassVar[bool] = (
        False  # Its iterations follow each other, so their number may depend on the count.
    )
    by_survey: ClassVar[bool] = False  # it has no marks, and the survey alone says how it is cut
    blind_spot: ClassVar[str] = "a later phase, a rare costly step or an early end is not seen"
    total_advice: ClassVar[str] = ""

    def __init__(
        self, loops: Sequence[Loop], published: bool = False, surveys: Sequence[Loop] = (), workers: int = 0
    ) -> None:
        self.workers = workers
        self.loops, self.loop, self.published = loops, loops[0], published
        self.surveys = () if published else surveys

    def factor(self, loop: Loop, pooled: bool) -> float:
        """Gives the loop's estimated time over its flat projection, which is what a run's times hold.

        Unless `pooled`, the run stands on its own evidence."""
        if self.published:
            return loop.median_ratio
        return self._factor(loop, pooled) if sum(loop.cost) else 1.0

    def systematic_error(self) -> float:
        """Gives the relative standard deviation of the loop's time that more runs would not shrink."""
        return CUT_ERROR

    def common_error(self) -> float:
        """Gives the part that is the same at every count, and so cancels in an efficiency."""
        return 0.0

    def is_misled(self) -> bool:
        """Says whether a survey shows that the iterations which ran are unlike the rest."""
        return False

    def needs_a_survey(self) -> bool:
        """Says whether there is no estimate to trust without one."""
        return False

    def doubts_the_survey(self) -> bool:
        """Says whether another survey should tell if what this one shows is the program's or the
        machine's."""
        return False

    def errors_inside(self, full: Sequence[Loop]) -> list[float]:
        """Gives the method's signed error on each full run, given only what a cut run would have seen of it.

        The machine's noise cancels."""
        rows = prefix.cost_rows(full)
        seen = max(1, round(rows.shape[1] * self.loop.seen))
        totals = self._published_totals(rows, seen) if self.published else self._totals(rows, seen)
        return [float(total / max(row.sum(), SHORTEST) - 1) for total, row in zip(totals, rows, strict=True)]

    @classmethod
    def wrong_total(cls, loop: Loop) -> str | None:
        if abs(loop.length - loop.declared) <= 1 + TOTAL_LEEWAY * loop.declared:
            return None
        return (
            f"{loop.name} declares total_it = {loop.declared}, "
            f"but has {'about ' * loop.truncated}{loop.length} iterations.{cls.total_advice}"
        )

    def distrust(self, least_efficiency: float) -> str | None:
        """Says why the estimate is wrong, however narrow its interval."""
        return None

    def notes(self, name: str, ran_further: bool) -> Iterator[str]:
        yield from ()

    def block_shift(self, truncation: Truncation, fewest_blocks: int) -> int | None:
        """Gives the log2 of the iterations to pick and time as one, where that should change."""
        return None

    def least_rate(self, rate: float, error: float, rounds: int) -> float:
        """Gives the rate at which `rounds` runs give the loop's time to within `error`."""
        return FEWEST_PREFIX_RATE

    def rate_for_the_survey(self) -> float | None:
        """Gives the rate at which a run meets what the survey shows to matter."""
        return None

    def hands_work_out(self, run: Run) -> bool:
        """Says whether its iterations only pass their work on, so that what is skipped is never added
        back."""
        return False

    @abc.abstractmethod
    def _factor(self, loop: Loop, pooled: bool) -> float: ...

    @abc.abstractmethod
    def _totals(self, rows: Floats, seen: int) -> list[float]:
        """Gives each row's estimated sum, from `seen` of its costs."""

    def _published_totals(self, rows: Floats, seen: int) -> list[float]:
        return [published_total(row[:seen], seen, len(row)) for row in rows]
