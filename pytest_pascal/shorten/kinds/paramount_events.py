"""pascal_paramount: the program ends after the first iterations, whose mean is charged for the rest."""

from __future__ import annotations

import numpy as np

from pytest_pascal.model import LoopKind
from pytest_pascal.shorten.kinds.events import Costs, MarkedLoop, Shape
from pytest_pascal.trace.arrays import TINY, Bools, Floats, Ints, group_sum
from pytest_pascal.trace.events import Trace
from pytest_pascal.trace.views import Visits

LATE_ARRIVAL = 0.02  # seconds in which every thread of a team would have reached the loop


class ParamountLoop(MarkedLoop):
    name = LoopKind.PARAMOUNT

    @classmethod
    def usable(cls, trace: Trace, events: Ints) -> Ints:
        return events[~trace.unfinished[events]]

    @property
    def truncated(self) -> bool:
        return self.trace.ended_early and bool(self._left_over().any())

    def _finished(self) -> Floats:
        """Gives the iterations that each process finished, logged or not."""
        processes = [self.trace.threads[site.thread].process for site in self.sites]
        size = self.trace.threads[-1].process + 1
        return np.bincount(processes, [site.count for site in self.sites], size).astype(np.float64)

    def _left_over(self) -> Floats:
        """Gives the iterations that each process had yet to run."""
        finished = self._finished()
        declared = np.zeros(len(finished))
        declared[self.trace.process_of(self.visits)] = self.declared
        return np.maximum(declared - finished, 0)

    def costs(self, start: Floats, stop: Floats, beside: list[MarkedLoop]) -> Costs:
        trace = self.trace
        begin, end, gap = start[self.events], stop[self.events], self.gaps(start, stop, beside)
        delayed = self.weight == 0
        held_up = end > begin[delayed].min() if delayed.any() else delayed
        cost, skipped_time = end - begin + np.where(np.roll(held_up, -1), 0, gap), np.zeros(len(begin))
        process, arrivals = trace.process_of(self.events), trace.process_of(self.visits)
        for number, left in enumerate(self._left_over() if trace.ended_early else []):
            own = process == number
            if not own.any() or not left:
                continue
            usual = own & ~held_up if (own & ~held_up).any() else own
            threads = len(np.unique(trace.thread[self.visits[arrivals == number]]))
            if end[own].max() - begin[own].min() < LATE_ARRIVAL:
                threads = max(threads, int(Visits(trace, self.visits).team_size.max()))
            # Iterations that the runtime held up are charged at the usual cost, and not at their own.
            held = own & held_up
            lost = end[held].max() - begin[held].min() if held.any() else 0.0
            each_thread = max((left + held.sum()) * cost[usual].mean() / threads - lost, 0)
            thread_cost = group_sum(self.thread[own], cost[own])
            skipped_time[own] = each_thread * cost[own] / np.maximum(thread_cost[self.thread[own]], TINY)
        return Costs(cost, np.minimum(begin + cost, end + gap), skipped_time)

    def shape(self, costs: Costs, declared: int, typical: Bools) -> Shape:
        ran = int(self._finished().max())
        return Shape(ran, declared if self.trace.ended_early else ran, typical, self.index)
