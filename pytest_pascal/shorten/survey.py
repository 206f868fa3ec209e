"""What one full run shows of a program without marks: its main loop, and where its time goes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from pytest_pascal.model import MainLoop, Point, PointKind
from pytest_pascal.trace.arrays import TINY, Bools, Floats
from pytest_pascal.trace.progress import Totals

FEWEST_PASSAGES = 5  # of which a short run needs two
PERIODS = 24  # of the survey, in which a point is looked for
AS_LONG = 0.9  # of the point that recurs longest; those that come near it belong to the same loop
SAME_COUNT = 2  # passages by which points of one loop differ, through set-up and wind-down
SETUP_PASSAGES, SETUP_GAP = 4, 10  # its first passages are set-up while the next comes this many steps later
# Messages depend on the number of ranks, and a run that ends among iterations misses their ragged end.
LAST_CHOICES = (PointKind.MPI_MESSAGE, PointKind.ITERATIONS)
SAME_IDLENESS = 0.1  # of the workers' time; a busy machine moves it by this much
SERIAL_LOAD = 1.2  # busy CPUs; idle threads spin for a moment


@dataclass(frozen=True)
class Survey:
    points: Sequence[Point]
    locations: Sequence[str]
    longest: Floats
    shrinking: Sequence[bool]
    totals: Totals
    begin: float  # of the whole program
    end: float
    workers: int
    mpi: bool
    alone: bool  # the program is one process
    complete: bool = True  # False: it was ended after a time

    @cached_property
    def serial(self) -> Bools:
        """Gives the segments in which no team works. Other ranks may."""
        outside = [point.kind in (PointKind.START, PointKind.REGION_EXIT) for point in self.points]
        return np.asarray(np.array(outside) & (not self.mpi))

    @cached_property
    def _are_steps(self) -> Bools:
        kinds = (point.kind for point in self.points)
        return np.array([kind is not PointKind.ITERATIONS and not kind.is_item for kind in kinds])

    @property
    def length(self) -> float:
        return max(self.end - self.begin, TINY)

    @property
    def last_step(self) -> float:
        """Gives the time of the last passage of any point that is no item."""
        return float(self.totals.last[-1, [not point.kind.is_item for point in self.points]].max())

    def idleness(self, start: float, stop: float) -> tuple[float, float]:
        """Gives the share of the workers' time that went on waits, and the seconds that it is a share of."""
        seconds = (
            float(self.seconds(start, stop)[~self.serial].sum()) if self.serial[1:].any() else stop - start
        )
        waited = float(self.at(stop, self.totals.waited) - self.at(start, self.totals.waited))
        return waited / max(seconds, TINY) / (1 if self.mpi else self.workers), seconds

    def unlike_seconds(self, opens: float, closes: float, stop: float) -> float:
        """Counts the time up to `stop` in which threads wait more, or less, than in the window on average.

        A period counts in full if it differs by half of the workers' time."""
        usual, _ = self.idleness(opens, closes)
        rows = np.searchsorted(self.totals.time, np.linspace(opens, max(stop, closes), PERIODS + 1))
        edges = np.unique(self.totals.time[np.minimum(rows, len(self.totals.time) - 1)])
        periods = (self.idleness(start, end) for start, end in itertools.pairwise(edges[edges <= stop]))
        return sum(
            min(2 * max(abs(idle - usual) - SAME_IDLENESS, 0), 1) * seconds for idle, seconds in periods
        )

    def passed(self, point: int, passages: Floats) -> Floats:
        """Says when the point was passed for these times. Each row knows one passage exactly."""
        count, rows = np.unique(self.totals.count[:, point], return_index=True)
        return np.asarray(np.interp(passages, count[1:], self.totals.last[rows[1:], point]))

    def at(self, moment: float, table: Floats) -> Floats:
        """Gives a table's row for any moment."""
        time = self.totals.time
        row = int(np.clip(np.searchsorted(time, moment), 1, len(time) - 1))
        part = np.clip((moment - time[row - 1]) / max(time[row] - time[row - 1], TINY), 0, 1)
        return np.asarray(table[row - 1] + part * (table[row] - table[row - 1]))

    def seconds(self, start: float, stop: float) -> Floats:
        """Gives the seconds in each point's segments."""
        return self.at(stop, self.totals.seconds) - self.at(start, self.totals.seconds)

    def passages(self, start: float, stop: float) -> float:
        """Counts the passages of all points but iterations and items."""
        passed = self.at(stop, self.totals.count) - self.at(start, self.totals.count)
        return max(float(passed[self._are_steps].sum()), 1.0)

    def is_serial_after(self, moment: float) -> bool:
        """Judges by the CPU time of the process, since its threads need not be those of any team."""
        time, cpu = self.totals.time, self.totals.cpu
        row = min(int(np.searchsorted(time, moment, "right")) - 1, len(time) - 2)
        used = cpu[-1] - cpu[row] - (moment - time[row]) * self.workers
        return not self.mpi and bool(used <= SERIAL_LOAD * (time[-1] - moment))

    def count(self, point: Point) -> float:
        return float(self.totals.count[-1, self.points.index(point)]) if point in self.points else 0.0

    def extent(self, loop: MainLoop) -> tuple[float, float]:
        pace = self.points.index(loop.pace)
        start, last = self.passed(pace, np.array([loop.first, self.count(loop.pace)]))
        return float(start), loop_end(loop, start, last, self.count(loop.pace), self.totals.time[-1])

    def main_loop(self, usable: Callable[[Point], bool] = lambda _: True) -> MainLoop | None:
        """Finds the main loop.

        Its pace is a point that recurs for longest, and is passed as often as most others that do."""
        counts, recurring = self.totals.count[-1], self._recurring()
        candidates = [
            number
            for number, point in enumerate(self.points)
            if counts[number] >= FEWEST_PASSAGES
            and point.kind is not PointKind.REGION_EXIT
            and not point.kind.is_item
            and usable(point)
        ]
        longest = max((recurring[number] for number in candidates), default=0)
        candidates = [number for number in candidates if recurring[number] >= AS_LONG * longest]
        steady = [number for number in candidates if self.points[number].kind not in LAST_CHOICES]
        return self._loop_of(self._commonest(steady or candidates)) if longest else None

    def items_loop(self, usable: Callable[[Point], bool]) -> MainLoop | None:
        """Takes the whole program for a loop over the items that are counted most evenly along it."""
        edges = np.linspace(self.begin, self.end, PERIODS + 1)
        counts = np.array([self.at(moment, self.totals.count) for moment in edges])
        periods = (np.diff(counts, axis=0) > 0).sum(axis=0)
        items = [n for n, point in enumerate(self.points) if point.kind.is_item and usable(point)]
        pace = max(
            items, key=lambda n: (min(periods[n], AS_LONG * PERIODS), -self.points[n].kind), default=None
        )
        if pace is None or periods[pace] < PERIODS / 4 or counts[-1, pace] < FEWEST_PASSAGES:
            return None
        loop = MainLoop(self.points[pace], self.locations[pace], 1, int(self.totals.count[-1, pace]), 0.0)
        start, stop = self.extent(loop)
        return replace(loop, share=(stop - start) / self.length)

    def heaviest(self) -> tuple[str, float]:
        """Gives the parallel construct with the most time, and its share."""
        seconds = self.totals.seconds[-1] * ~self.serial
        return self.locations[seconds.argmax()], float(seconds.max()) / self.length

    def _recurring(self) -> Floats:
        """Gives for each point the seconds over which it recurs, so that no set-up can drown a loop.

        Those are the mean of its span, and of the periods of that span in which it is passed."""
        seconds = np.zeros(len(self.points))
        for number in np.flatnonzero(self.totals.count[-1] >= FEWEST_PASSAGES):
            moments = np.unique(self.totals.last[self.totals.count[:, number] > 0, number])
            if len(moments) >= FEWEST_PASSAGES:
                span = moments[-1] - moments[0]
                seconds[number] = (span + np.minimum(np.diff(moments), span / PERIODS).sum()) / 2
        return seconds

    def _commonest(self, candidates: Collection[int]) -> int:
        counts, seconds = self.totals.count[-1], self.totals.seconds[-1]

        def rank(number: int) -> tuple[float, ...]:
            alike = sum(abs(counts[other] - counts[number]) <= SAME_COUNT for other in candidates)
            return alike, -(counts[number] // (2 * SAME_COUNT + 1)), seconds[number]

        return max(candidates, key=rank)

    def _loop_of(self, pace: int) -> MainLoop:
        count, point = int(self.totals.count[-1, pace]), self.points[pace]
        usual = (
            np.median(np.diff(self.passed(pace, np.linspace(1, count, PERIODS + 1)))) * PERIODS / (count - 1)
        )
        gaps = np.diff(self.passed(pace, np.arange(1.0, min(SETUP_PASSAGES, count - FEWEST_PASSAGES) + 2)))
        late = np.flatnonzero((gaps > SETUP_GAP * usual) & (point.kind is not PointKind.ITERATIONS))
        first = int(late[-1]) + 2 if len(late) else 1
        loop = MainLoop(point, self.locations[pace], first, count - first + 1, 0.0)
        start, stop = self.extent(loop)
        share = (stop - start) / self.length
        return MainLoop(point, loop.location, first, loop.steps, share)


def loop_end(loop: MainLoop, start: float, last: float, passages: float, program_end: float) -> float:
    """Says when the loop ends. The last step is taken to last as long as the others."""
    return float(min(last + (last - start) / max(passages - loop.first, 1), program_end))
