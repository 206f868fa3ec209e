"""pascal_sample: one iteration runs in each stratum of the range, and stands for the others there.

Where threads own fixed shares of the range, each share is a partition, numbered alike in every run.
"""

from __future__ import annotations

import math

import numpy as np

from pytest_pascal.model import LoopKind
from pytest_pascal.shorten.kinds.events import Costs, MarkedLoop, Shape
from pytest_pascal.stats import steadied
from pytest_pascal.trace.arrays import TINY, Bools, Floats, Ints, group_sum, groups
from pytest_pascal.trace.events import Kind, Trace
from pytest_pascal.trace.views import Chunks, Iterations, Visits

LONGEST_CHUNK = 4096  # of a static schedule, among the sizes that are tried
FITTED_PICKS, FITTED_PICKS_PER_THREAD = 256, 4  # enough that a wrong size does not fit them by chance
SMALL_CHUNK = 2  # strata; a thread with longer chunks has picks in each
PROFILE_POINTS = 200  # along the range: finer than any trend that matters to a whole share
PROFILE_PICKS_PER_THREAD = 2  # behind each point, so that no one thread decides it
PROFILE_ROUNDS = 3  # of fitting the profile and the threads' levels in turn, which settles quickly
LAST_PICK_REACH = 4  # strata; a loop whose last pick is further from its declared end was shorter
SAME_PICKS = 1.5  # entries share their picks if all together have fewer than this many times one's


class SampledLoop(MarkedLoop):
    name = LoopKind.SAMPLE

    def __init__(self, trace: Trace, id: int, events: Ints, visits: Ints) -> None:
        super().__init__(trace, id, events, visits)
        self.entry = self.entries.holding(trace.start[events])
        # Each iteration's partition, and the size of the chunks if threads own those in turn.
        self.partition, self.chunk = self._partitions()

    @classmethod
    def usable(cls, trace: Trace, events: Ints) -> Ints:
        """Gives an end to blocks of tiny iterations that a thread left midway, from the others' cost."""
        left, timed = events[trace.unfinished[events]], events[~trace.unfinished[events]]
        if len(left):
            each = trace.seconds_of(timed).sum() / max(Iterations(trace, timed).count.sum(), 1)
            likely = trace.start[left] + each * Iterations(trace, left).count
            trace.stop[left] = np.minimum(trace.stop[left], likely)
        return events

    @property
    def self_scheduled(self) -> bool:
        return self.partition is None

    @property
    def shared_out(self) -> bool:
        return self.threads > 1

    @property
    def holds_other_threads(self) -> bool:
        return all(self.trace.threads[site.thread].main for site in self.sites)

    def costs(self, start: Floats, stop: Floats, beside: list[MarkedLoop]) -> Costs:
        end = stop[self.events]
        cost, weight = end - start[self.events], self.weight
        if self.truncated and not self.self_scheduled and not self.overflowed:
            # A thread with a fixed share stands for exactly the iterations that it was asked about.
            visits = len(self.visits)
            stood_for = group_sum(self.visit, weight * self.count * self._relative_cost(cost), visits)
            orderly = np.bincount(self.visit, minlength=visits) > (0 if self.chunk else 1)
            correction = np.where(orderly, (self.ran + self.skipped) / np.maximum(stood_for, TINY), 1.0)
            weight = weight * correction[self.visit]
            weight = np.maximum(weight * (self._evened(weight * cost) if self.threads > 1 else 1), 1)
        # A block's time includes the loop's own overhead, which skipped iterations have paid already.
        between = (self.count > 1) & ~self.is_last & (self.weight > 1)
        paid: Floats | float = 0.0
        if between.any():
            overhead = self.gaps(start, stop, [])[between] / ((self.weight - 1) * self.count)[between]
            paid = np.where(self.count > 1, self.count * np.median(overhead), 0)
        return Costs(cost, end, (weight - 1) * np.maximum(cost - paid, 0))

    def shape(self, costs: Costs, declared: int, typical: Bools) -> Shape:
        ran = round(self.count[typical].sum() / len(self.entries.start)) or 1
        stride = self.count * (LAST_PICK_REACH * self.weight if self.truncated else 1)
        reach, beyond = (self.index + stride)[typical].max(), int(self.index[typical].max()) + 1
        length = declared if self.overflowed else beyond if beyond > declared else int(min(reach, declared))
        shares = []
        if self.partition is not None and self.threads > 1:
            projected = group_sum(self.partition, costs.own + costs.skipped_time)
            shares = projected[projected > 0].tolist()
        return Shape(ran, length, typical, self.index, self._sampling_variance(costs), shares)

    def in_large_chunks(self) -> Bools:
        """Gives the iterations that were handed out in chunks of a stratum or more."""
        trace, chunks = self.trace, self.trace.of(Kind.CHUNK)
        holder = np.searchsorted(chunks, self.events) - 1
        if not len(chunks) or holder.min() < 0:
            return super().in_large_chunks()
        chunk = chunks[holder]
        inside = (trace.thread[chunk] == self.thread) & (trace.stop[chunk] >= trace.start[self.events])
        usual_size = (self.ran + self.skipped).sum() / max(Chunks(trace, self.during(chunks)).count.sum(), 1)
        several = (np.bincount(holder)[holder] > 1) & (Chunks(trace, chunk).count == 1)
        return np.asarray(inside & (several | (usual_size >= self.weight * self.count)))

    def _partitions(self) -> tuple[Ints | None, int]:
        """Finds each thread's partition, or None where threads take work as they come free."""
        if Visits(self.trace, self.visits).self_scheduled.any():
            return None, 0
        chosen = self.entry == np.bincount(self.entry).argmax()
        order = np.argsort(self.index[chosen], kind="stable")
        index, thread = self.index[chosen][order], self.thread[chosen][order]
        owners, firsts = np.unique(thread, return_index=True)
        partition, chunk = np.arange(len(self.trace.threads)), 0
        if np.count_nonzero(np.diff(thread)) < len(owners):  # one range each
            partition[owners] = np.argsort(np.argsort(firsts))
        elif not (np.diff(index) == 0).any():  # else each thread numbers a range of its own
            fitted = slice(0, max(FITTED_PICKS, FITTED_PICKS_PER_THREAD * len(owners)))
            sizes = np.arange(1, min(LONGEST_CHUNK, int(index[-1]) // len(owners) + 1) + 1)
            switches = np.diff(index[fitted] // sizes[:, None] % len(owners)) != 0
            fitting = sizes[(switches == (np.diff(thread[fitted]) != 0)).all(axis=1)]
            asked = (self.ran + self.skipped)[np.unique(self.visit[chosen])]
            if not len(fitting) or np.ptp(asked) > fitting[-1]:
                return None, 0
            chunk = int(fitting[0])
            partition[owners] = index[firsts] // chunk % len(owners)
        return partition[self.thread], chunk

    def _relative_cost(self, cost: Floats) -> Floats | float:
        """Gives the cost around each pick, as all threads saw it, over that of its whole partition.

        Where threads own small chunks in turn, chance decides whose picks lie where the loop costs most."""
        stratum = np.mean(self.weight * self.count)
        if not self.chunk or self.chunk > SMALL_CHUNK * stratum or self.partition is None:
            return 1.0
        length = int(np.median(self.declared))
        position = np.clip(self.index / np.maximum(self.declared[self.visit], 1), 0, 1)
        order = np.argsort(position, kind="stable")
        points = np.clip(len(order) // (PROFILE_PICKS_PER_THREAD * self.threads), 1, PROFILE_POINTS)
        parts = np.array_split(order, points)
        middles = [position[part].mean() for part in parts]
        partition, each = self.partition % self.threads, np.maximum(cost / self.count, TINY)
        level = np.ones(len(cost))  # one thread's iterations may cost more all along, which is no trend
        for _ in range(PROFILE_ROUNDS):
            profile = [(each[part] / level[part]).mean() for part in parts]
            around = np.interp(position, middles, profile)
            level = group_sum(partition, each)[partition] / group_sum(partition, around)[partition]
        chunks = max(math.ceil(length / self.chunk), self.threads)
        chunks = min(chunks, PROFILE_POINTS * self.threads)  # beyond that, every share is like every other
        along = np.interp((np.arange(chunks) + 0.5) / chunks, middles, profile)
        owner = np.arange(chunks) % self.threads
        usual = group_sum(owner, along) / np.bincount(owner)
        return np.asarray(around / usual[partition])

    def _squared_errors(self, stood_for: Floats) -> Floats:
        """Gives each iteration's part in the sampling variance of their sum.

        Neighbouring strata cost about the same, so their differences show the spread within one."""
        same_thread = np.diff(self.thread, append=-1) == 0
        onward = ~self.is_last | (same_thread & (np.diff(self.index, append=-1) > 0))
        differences = np.where(onward, np.roll(stood_for, -1) - stood_for, 0)
        return np.asarray(differences**2 / 2 * (1 - 1 / self.weight))

    def _sampling_variance(self, costs: Costs) -> float:
        if self.weight.max() == 1:
            return 0.0
        stood_for, entries = costs.own * self.weight, len(self.entries.start)
        variance = self._squared_errors(stood_for).sum() / max(stood_for.sum(), TINY) ** 2
        same_picks = (groups(self.index).max() + 1) * entries < SAME_PICKS * len(self.index)
        return float(variance * (entries if same_picks else 1))

    def _evened(self, stood_for: Floats) -> Floats:
        """Factors that take the sample's own unevenness out of each entry of a loop entered many times."""
        size, column = len(self.entries.start) * self.threads, groups(self.thread)
        shares = group_sum(self.entry * self.threads + column, stood_for, size).reshape(-1, self.threads)
        whole = shares.all(axis=1)  # entries in which every thread had a sample
        factors = np.ones_like(shares)
        if whole.sum() > 1:
            errors = group_sum(self.entry, self._squared_errors(stood_for))[whole]
            variance = errors / shares.mean(axis=1)[whole] ** 2 / self.threads
            factors[whole] = steadied(shares[whole], float(variance.mean())) / shares[whole]
        return factors[self.entry, column]
