"""Marked loops in a trace: what ran, and how much time each iteration owes for those that did not."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from pytest_pascal.stats import steadied
from pytest_pascal.trace.events import LOOPS, PASS_DYNAMIC, Bools, Floats, Ints, Kind, Trace, group_sum
from pytest_pascal.trace.spans import Spans

LONGEST_CHUNK = 4096
PROFILE_POINTS = 200
LATE_ARRIVAL = 0.02  # seconds in which every thread of a team would have reached the loop


@dataclass
class Debt:
    """For each iteration that ran."""

    cost: Floats
    until: Floats  # where its share of the timeline ends
    owed: Floats


@dataclass
class MarkedLoop:
    trace: Trace
    id: int
    kind: int
    events: Ints
    passes: Ints  # a pass is one thread's way through one entry of the loop
    way: Ints  # each event's position in `passes`

    def __post_init__(self) -> None:
        trace = self.trace
        self.lane = trace.lane[self.events]
        self.index = trace.a[self.events]
        self.count = trace.b[self.events]
        self.weight: Floats = trace.c[self.events].astype(np.uint32).view(np.float32).astype(np.float64)
        self.declared = trace.a[self.passes]
        self.skipped = trace.b[self.passes]
        self.ran = group_sum(self.way, self.count, len(self.passes))
        self.is_last: Bools = np.diff(self.way, append=-1) != 0
        self.sites = [site for site in trace.sites if site.id == self.id and site.kind == self.kind]
        self.lanes = len(np.unique(self.lane))
        self.overflowed = sum(site.count for site in self.sites) > len(self.events) + self.lanes
        self.entries = Spans.covering(*self.reach(trace.start, trace.stop))
        self.entry = self.entries.holding(trace.start[self.events])
        self.chunk = 0  # where threads own chunks in turn
        self.seat = self._seats() if self.kind == Kind.SAMPLE else self.lane

    @property
    def self_scheduled(self) -> bool:
        return self.seat is None

    @property
    def truncated(self) -> bool:
        if self.kind == Kind.PARAMOUNT:
            return self.trace.ended_early and bool(self._left_over().any())
        return bool(self.skipped.any())

    def reach(self, start: Floats, stop: Floats) -> tuple[Floats, Floats]:
        """When each pass that ran anything began and ended."""
        firsts = np.flatnonzero(np.roll(self.is_last, 1))
        return np.minimum.reduceat(start[self.events], firsts), np.maximum.reduceat(stop[self.events], firsts)

    def debt(self, start: Floats, stop: Floats, beside: list[MarkedLoop]) -> Debt:
        """`start` and `stop` are of all events, with inner loops already projected. `beside`: loops that
        are neither inside nor around this one, and may share its body."""
        begin, end = start[self.events], stop[self.events]
        gap = np.where(self.is_last, 0.0, np.maximum(np.roll(begin, -1) - end, 0))
        if self.kind == Kind.SAMPLE:
            return self._sample_debt(begin, end, gap)
        if beside:  # their iterations owe for themselves, and what else lies between is shared with them
            others, apart = np.concatenate([loop.events for loop in beside]), 2 * (stop.max() - start.min())
            shift, own = self.trace.lane[others] * apart, end + self.lane * apart
            cover = Spans.covering(start[others] + shift, stop[others] + shift)
            theirs = cover.accumulate(own + gap) - cover.accumulate(own)
            gap = np.where(theirs > 1e-9, np.maximum(gap - theirs, 0) / (1 + len(beside)), gap)
        if self.kind == Kind.STEP:
            return self._step_debt(begin, end, gap, stop[self.passes])
        return self._paramount_debt(begin, end, gap)

    def _sample_debt(self, begin: Floats, end: Floats, gap: Floats) -> Debt:
        cost, weight = end - begin, self.weight
        if not self.self_scheduled and not self.overflowed:
            # A thread with a fixed share stands for exactly the iterations that it was asked about.
            stood_for = group_sum(self.way, weight * self.count * self._dearness(cost), len(self.passes))
            orderly = np.bincount(self.way, minlength=len(self.passes)) > (0 if self.chunk else 1)
            correction = np.where(orderly, (self.ran + self.skipped) / np.maximum(stood_for, 1e-9), 1.0)
            weight = weight * correction[self.way]
            weight = np.maximum(weight * (self._evened(weight * cost) if self.lanes > 1 else 1), 1)
        # A block's time includes the loop's own overhead, which skipped iterations have paid already.
        between = (self.count > 1) & ~self.is_last & (self.weight > 1)
        overhead = gap[between] / ((self.weight[between] - 1) * self.count[between])
        paid = np.where(self.count > 1, self.count * np.median(overhead), 0) if len(overhead) else 0
        return Debt(cost, end, (weight - 1) * np.maximum(cost - paid, 0))

    def _step_debt(self, begin: Floats, end: Floats, gap: Floats, last_asked: Floats) -> Debt:
        # Code between a stop and the next step belongs to the step, unless skipped steps run it too.
        inside = self.index < self.declared[self.way]
        closing = inside & (self.is_last | ~np.roll(inside, -1))
        skipping = np.zeros(len(self.passes))
        skipping[self.way[closing]] = last_asked[self.way[closing]] - end[closing]
        paid = np.where(self.skipped > 1, np.maximum(skipping, 0) / np.maximum(self.skipped, 1), 0)
        gap = np.where(closing, 0, np.maximum(gap - paid[self.way], 0))
        typical_gap = np.median(gap[~closing]) if (~closing).any() else 0.0
        cost = end - begin + np.where(closing, typical_gap, gap)
        seen = np.maximum(group_sum(self.way, inside, len(self.passes)), 1)
        factor = self.weight - 1 if self.overflowed else (self.left_out() / seen)[self.way] * inside
        return Debt(cost, end + gap, cost * factor)

    def in_large_chunks(self) -> Bools:
        """Iterations that were handed out in chunks of a stratum or more, so that a thinned chunk is the
        real one in miniature."""
        trace, chunks = self.trace, self.trace.of(Kind.CHUNK)
        holder = np.searchsorted(chunks, self.events) - 1
        if not len(chunks) or holder.min() < 0:
            return np.zeros(len(self.events), np.bool_)
        chunk = chunks[holder]
        inside = (trace.lane[chunk] == self.lane) & (trace.stop[chunk] >= trace.start[self.events])
        during = self.entries.accumulate(trace.stop[chunks]) > self.entries.accumulate(trace.start[chunks])
        usual_size = (self.ran + self.skipped).sum() / max(trace.b[chunks[during]].sum(), 1)
        several = (np.bincount(holder)[holder] > 1) & (trace.b[chunk] == 1)
        return np.asarray(inside & (several | (usual_size >= self.weight * self.count)))

    def left_out(self) -> Floats:
        """For each pass. A step loop that asks only once past the cut has left by `break`."""
        broke = (self.skipped == 1) & (self.kind == Kind.STEP)
        return np.where(broke, np.maximum(self.declared - self.ran, 1), self.skipped).astype(np.float64)

    def _process(self, events: Ints) -> Ints:
        return np.array([lane.process for lane in self.trace.lanes])[self.trace.lane[events]]

    def begun(self) -> Floats:
        """Iterations that each process finished, logged or not."""
        processes = [self.trace.lanes[site.lane].process for site in self.sites]
        size = self.trace.lanes[-1].process + 1
        return np.bincount(processes, [site.count for site in self.sites], size).astype(np.float64)

    def _left_over(self) -> Floats:
        begun = self.begun()
        declared = np.zeros(len(begun))
        declared[self._process(self.passes)] = self.declared
        return np.maximum(declared - begun, 0)

    def _paramount_debt(self, begin: Floats, end: Floats, gap: Floats) -> Debt:
        delayed = self.weight == 0
        held_up = end > begin[delayed].min() if delayed.any() else delayed
        cost, owed = end - begin + np.where(np.roll(held_up, -1), 0, gap), np.zeros(len(begin))
        process, arrivals = self._process(self.events), self._process(self.passes)
        for number, left in enumerate(self._left_over() if self.trace.ended_early else []):
            own = process == number
            if not own.any() or not left:
                continue
            usual = own & ~held_up if (own & ~held_up).any() else own
            mean = cost[usual].mean()
            lanes = len(np.unique(self.trace.lane[self.passes[arrivals == number]]))
            if end[own].max() - begin[own].min() < LATE_ARRIVAL:
                lanes = max(lanes, int((self.trace.c[self.passes] & ~PASS_DYNAMIC).max()))
            # Iterations that the runtime held up are charged at the usual cost, and not at their own.
            held = own & held_up
            lost = end[held].max() - begin[held].min() if held.any() else 0.0
            each_lane = max((left + held.sum()) * mean / lanes - lost, 0)
            lane_cost = group_sum(self.lane[own], cost[own])
            owed[own] = each_lane * cost[own] / np.maximum(lane_cost[self.lane[own]], 1e-15)
        return Debt(cost, np.minimum(begin + cost, end + gap), owed)

    def _seats(self) -> Ints | None:
        """Which fixed share of the loop each iteration's thread owns, numbered alike in every run.
        None where threads take work as they come free."""
        if (self.trace.c[self.passes] & PASS_DYNAMIC).any():
            return None
        chosen = self.entry == np.bincount(self.entry).argmax()
        order = np.argsort(self.index[chosen], kind="stable")
        index, lane = self.index[chosen][order], self.lane[chosen][order]
        owners, firsts = np.unique(lane, return_index=True)
        seats = np.arange(len(self.trace.lanes))
        if np.count_nonzero(np.diff(lane)) < len(owners):  # one range each
            seats[owners] = np.argsort(np.argsort(firsts))
        elif not (np.diff(index) == 0).any():  # else each thread numbers a range of its own
            window = slice(0, max(256, 4 * len(owners)))
            chunks = np.arange(1, min(LONGEST_CHUNK, int(index[-1]) // len(owners) + 1) + 1)
            switches = np.diff(index[window] // chunks[:, None] % len(owners)) != 0
            fitting = chunks[(switches == (np.diff(lane[window]) != 0)).all(axis=1)]
            asked = (self.ran + self.skipped)[np.unique(self.way[chosen])]
            if not len(fitting) or np.ptp(asked) > fitting[-1]:
                return None
            self.chunk = int(fitting[0])
            seats[owners] = index[firsts] // self.chunk % len(owners)
        return seats[self.lane]

    def _dearness(self, cost: Floats) -> Floats | float:
        """Where threads own small chunks in turn, chance decides whose picks lie where the loop is dear.
        This is the cost around each pick, as all threads saw it, over that of its thread's whole share."""
        if not self.chunk or self.chunk > 2 * np.mean(self.weight * self.count) or self.seat is None:
            return 1.0
        length = int(np.median(self.declared))
        position = np.clip(self.index / np.maximum(self.declared[self.way], 1), 0, 1)
        order = np.argsort(position, kind="stable")
        parts = np.array_split(order, np.clip(len(order) // (2 * self.lanes), 1, PROFILE_POINTS))
        middles = [position[part].mean() for part in parts]
        seat, each = self.seat % self.lanes, np.maximum(cost / self.count, 1e-15)
        level = np.ones(len(cost))
        for _ in range(3):  # one thread's iterations may be dearer all along, which is no part of the profile
            profile = [(each[part] / level[part]).mean() for part in parts]
            around = np.interp(position, middles, profile)
            level = group_sum(seat, each)[seat] / group_sum(seat, around)[seat]
        chunks = max(math.ceil(length / self.chunk), self.lanes)
        chunks = min(chunks, PROFILE_POINTS * self.lanes)  # beyond that, every share is like every other
        along = np.interp((np.arange(chunks) + 0.5) / chunks, middles, profile)
        owner = np.arange(chunks) % self.lanes
        usual = group_sum(owner, along) / np.bincount(owner)
        return np.asarray(around / usual[seat])

    def squared_errors(self, stood_for: Floats) -> Floats:
        """Each iteration's part in the sampling variance of their sum. Neighbouring strata cost about
        the same, so their differences show the spread within one."""
        onward = ~self.is_last | ((np.diff(self.lane, append=-1) == 0) & (np.diff(self.index, append=-1) > 0))
        differences = np.where(onward, np.roll(stood_for, -1) - stood_for, 0)
        return np.asarray(differences**2 / 2 * (1 - 1 / self.weight))

    def _evened(self, stood_for: Floats) -> Floats:
        """Factors that take the sample's own unevenness out of each entry of a loop entered many times."""
        shares = np.zeros((len(self.entries.start), self.lanes))
        column = np.unique(self.lane, return_inverse=True)[1]
        np.add.at(shares, (self.entry, column), stood_for)
        whole = shares.all(axis=1)  # entries in which every thread had a sample
        factors = np.ones_like(shares)
        if whole.sum() > 1:
            mean = shares.mean(axis=1)
            variance = (
                group_sum(self.entry, self.squared_errors(stood_for))[whole] / mean[whole] ** 2 / self.lanes
            )
            factors[whole] = steadied(shares[whole], float(variance.mean())) / shares[whole]
        return factors[self.entry, column]


def find_loops(trace: Trace) -> list[MarkedLoop]:
    events, passes = trace.of(*LOOPS), trace.of(Kind.PASS)
    loops = []
    for loop_id, kind in sorted({(site.id, site.kind) for site in trace.sites if site.kind in LOOPS}):
        own = events[(trace.id[events] == loop_id) & (trace.kind[events] == kind)]
        if kind == Kind.PARAMOUNT:
            own = own[~trace.unfinished[own]]
        own_passes = passes[trace.id[passes] == loop_id]
        way = np.searchsorted(own_passes, own) - 1
        own, way = own[way >= 0], way[way >= 0]
        if len(own):
            loops.append(MarkedLoop(trace, loop_id, kind, own, own_passes, way))
    return loops


def close_blocks(trace: Trace) -> None:
    """Gives an end to blocks of tiny iterations that a thread left midway, from the others' cost."""
    samples = trace.of(Kind.SAMPLE)
    for loop_id in np.unique(trace.id[samples[trace.unfinished[samples]]]):
        own = samples[trace.id[samples] == loop_id]
        left, timed = own[trace.unfinished[own]], own[~trace.unfinished[own]]
        each = (trace.stop[timed] - trace.start[timed]).sum() / max(trace.b[timed].sum(), 1)
        trace.stop[left] = np.minimum(trace.stop[left], trace.start[left] + each * trace.b[left])
