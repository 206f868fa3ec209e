"""Structural efficiency: the run again, on paper, with a CPU for every thread and free communication.

Costs come from one run in which all threads took turns on one CPU, less the time that each waited
for it. So they share one speed, which cancels, and they show no contention for memory: the result is
an upper bound.
"""

from __future__ import annotations

import heapq
import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pytest_pascal.trace.activity import Activity, Pieces, kinds_of
from pytest_pascal.trace.dependencies import Dependencies, Key
from pytest_pascal.trace.events import Floats, Kind, Trace, group_sum

WORK, POST, AWAIT, LOCK, UNLOCK, DRAIN = range(6)
Step = tuple[int, Key, int]  # operation, its object, and the row that it stands for
TIME_SLICE = 0.008


def on_cpu_share(trace: Trace, activity: Activity) -> tuple[Floats, Floats]:
    """For each row, the share not spent waiting for a CPU, and the seconds that were."""
    stalls = trace.of(Kind.STALL)
    length = activity.until - activity.time
    own = length.copy()
    bounds = np.searchsorted(activity.lane, np.arange(len(trace.lanes) + 1))
    for lane, (first, last) in enumerate(itertools.pairwise(bounds)):
        events = stalls[trace.lane[stalls] == lane]
        if not len(events) or first == last:
            continue
        lost = np.concatenate(([0.0], np.cumsum(trace.a[events] / 1e9)))
        times = activity.time[first:last]
        running = times - lost[np.searchsorted(trace.start[events], times + 1e-10, "right")]
        own[first : last - 1] = np.diff(np.maximum.accumulate(running))
    return np.clip(own / np.maximum(length, 1e-15), 0, 1), length - own


class Script:
    """Each lane's steps. Chunks and tasks leave their lane for a pool that the team drains."""

    def __init__(self, trace: Trace, activity: Activity, needs: Dependencies, pieces: list[int]) -> None:
        """`pieces`: into how many equal parts each pooled event may be split."""
        self.lanes: list[list[Step]] = [[] for _ in trace.lanes]
        self.pools: dict[Key, list[tuple[float, int, list[Step]]]] = defaultdict(list)
        self._trace, self._activity, self._needs, self._pieces = trace, activity, needs, pieces
        self._first_row = dict(
            zip(activity.event[activity.opens].tolist(), np.flatnonzero(activity.opens).tolist(), strict=True)
        )
        self._kinds, self._objects = trace.kind.tolist(), trace.a.tolist()
        bounds = np.searchsorted(activity.lane, np.arange(len(trace.lanes) + 1)).tolist()
        for lane, (first, last) in enumerate(itertools.pairwise(bounds)):
            self._walk(lane, first, last)
        self._start_processes()
        for pool in self.pools.values():
            pool.sort(key=lambda item: item[0])
        steps = itertools.chain(*self.lanes, *(item[2] for pool in self.pools.values() for item in pool))
        self.posts = Counter(key for operation, key, _ in steps if operation == POST)

    def _walk(self, lane: int, first: int, last: int) -> None:
        activity, needs = self._activity, self._needs
        process = self._trace.lanes[lane].process
        steps = self.lanes[lane]
        outer: list[list[Step]] = []
        team: Key = None  # the team that this lane is in, or last was: tasks also run while it closes
        outer_teams: list[Key] = []
        passed: Counter[Key] = Counter()
        columns = (activity.event[first:last], activity.opens[first:last], activity.busy[first:last])
        for row, event, opens, busy in zip(
            range(first, last), *(column.tolist() for column in columns), strict=True
        ):
            kind = self._kinds[event] if event >= 0 else 0
            target = self._objects[event] if event >= 0 else 0
            if opens and event in needs.waits_at_start:
                steps.append((AWAIT, needs.waits_at_start[event], -1))
            if kind in (Kind.CHUNK, Kind.TASK) or (kind == Kind.SAMPLE and self._pieces[event]):
                if opens:
                    outer.append(steps)
                    steps = []
                elif outer:
                    pool = (team, passed[team]) if team else (process, None)
                    self.pools[pool].append((self._trace.start[event], self._pieces[event] or 1, steps))
                    steps = outer.pop()
                    if not team and not outer and (not steps or steps[-1][0] != DRAIN):
                        steps.append((DRAIN, pool, -1))
            elif kind == Kind.TEAM_WORK and opens:
                outer_teams.append(team if self._trace.c[event] & 0xFF else None)
                team = (process, target, "team")
            elif kind == Kind.TEAM_WORK:
                steps.append((DRAIN, (team, passed[team]), -1))
                team = (outer_teams.pop() if outer_teams else None) or team
            elif kind == Kind.THREAD and not opens:
                steps.append((DRAIN, (process, None), -1))
            elif kind == Kind.BARRIER and not opens:
                barrier = (process, target) if target else team
                if barrier:
                    key = (barrier, passed[barrier])
                    steps += [(DRAIN, key, -1), (POST, key, -1), (AWAIT, key, self._first_row[event])]
                    passed[barrier] += 1
            elif kind == Kind.LOCK_HOLD:
                steps.append((LOCK if opens else UNLOCK, (process, target), row))
            posts = needs.posts_at_start if opens else needs.posts_at_stop
            if event in posts:
                steps += [(POST, key, -1) for key in posts[event]]
            if not opens and event in needs.waits_at_stop:
                steps.append((AWAIT, needs.waits_at_stop[event], self._first_row[event]))
            if busy:
                steps.append((WORK, None, row))

    def _start_processes(self) -> None:
        """A forked process starts when its parent has done what came before the fork."""
        time = self._activity.until
        for number, lane in enumerate(self._trace.lanes):
            if number and lane.main and lane.rank < 0:
                done = [
                    at
                    for at, step in enumerate(self.lanes[0])
                    if step[0] == WORK and time[step[2]] <= lane.start
                ]
                self.lanes[0].insert(done[-1] + 1 if done else 0, (POST, ("fork", number), -1))
                self.lanes[number].insert(0, (AWAIT, ("fork", number), -1))


@dataclass
class Replayed:
    span: float
    pieces: Pieces


class _Simulation:
    def __init__(self, script: Script, work: list[float]) -> None:
        self.work = work
        self.missing = Counter(script.posts)
        self.posted: dict[Key, float] = {}
        self.pools = {
            key: deque((parts, part, steps) for _, parts, steps in pool for part in range(parts))
            for key, pool in script.pools.items()
        }
        self.waiting: dict[Key, list[int]] = defaultdict(list)
        self.holders: dict[Key, tuple[int, int]] = {}
        self.queues: dict[Key, deque[int]] = defaultdict(deque)
        self.clocks = [0.0] * len(script.lanes)
        self.ready = [(0.0, lane) for lane in range(len(script.lanes))]
        self.placed: list[tuple[int, int, float, float, bool]] = []
        self.lanes = [self._perform(lane, steps, 1, 0) for lane, steps in enumerate(script.lanes)]

    def run(self) -> bool:
        """False if the lanes block each other, as they can where the trace lacks an event."""
        unfinished = len(self.lanes)
        while self.ready:
            _, lane = heapq.heappop(self.ready)
            unfinished -= next(self.lanes[lane], True)
        return not unfinished

    def _wake(self, lane: int, time: float) -> None:
        self.clocks[lane] = max(self.clocks[lane], time)
        heapq.heappush(self.ready, (self.clocks[lane], lane))

    def _turn(self, lane: int) -> Iterator[bool]:
        """Locks and pools serve whoever comes first, so every lane that is behind catches up."""
        if self.ready and self.ready[0][0] < self.clocks[lane]:
            self._wake(lane, 0)
            yield False

    def _perform(self, lane: int, steps: list[Step], parts: int, part: int) -> Iterator[bool]:
        clocks = self.clocks
        for operation, key, row in steps:
            before = clocks[lane]
            if operation == WORK:
                clocks[lane] += self.work[row] / parts
            elif operation == POST and not part:
                self._post(key, before)
            elif operation == AWAIT:
                if self.missing[key] > 0:
                    self.waiting[key].append(lane)
                    yield False
                clocks[lane] = max(clocks[lane], self.posted.get(key, 0.0))
            elif operation == LOCK:
                yield from self._turn(lane)
                holder, depth = self.holders.setdefault(key, (lane, 0))
                if holder == lane:
                    self.holders[key] = (lane, depth + 1)
                else:
                    self.queues[key].append(lane)
                    yield False
            elif operation == UNLOCK:
                yield from self._turn(lane)
                self._unlock(key, lane)
            elif operation == DRAIN:
                while pool := self.pools.get(key):
                    yield from self._turn(lane)
                    if pool:
                        pieces, piece, item = pool.popleft()
                        yield from self._perform(lane, item, pieces, piece)
            if row >= 0 and clocks[lane] > before:
                self.placed.append((row, lane, before, clocks[lane], operation == LOCK))

    def _post(self, key: Key, time: float) -> None:
        self.posted[key] = max(self.posted.get(key, 0.0), time)
        self.missing[key] -= 1
        if self.missing[key] == 0:
            for lane in self.waiting.pop(key, []):
                self._wake(lane, self.posted[key])

    def _unlock(self, key: Key, lane: int) -> None:
        holder, depth = self.holders.get(key, (-1, 0))
        if holder != lane:
            return
        if depth > 1:
            self.holders[key] = (lane, depth - 1)
        elif self.queues[key]:
            self.holders[key] = (self.queues[key][0], 1)
            self._wake(self.queues[key].popleft(), self.clocks[lane])
        else:
            del self.holders[key]


def replay(script: Script, work: Floats) -> Replayed | None:
    """`work`: seconds for each row of the activity."""
    simulation = _Simulation(script, work.tolist())
    if not simulation.run() or not simulation.placed:
        return None
    placed = np.array(simulation.placed)
    row, lane = placed[:, :2].astype(np.int64).T
    return Replayed(max(simulation.clocks), Pieces(row, lane, placed[:, 2], placed[:, 3], placed[:, 4] > 0))


def slack(trace: Trace, activity: Activity, stalled: Floats, work: Floats) -> Floats:
    """Work that may be in the wrong place. Plain threads can share out work through a counter that no
    hook sees, and taking turns on one CPU then gives whole time slices to some of them."""
    plain = activity.busy & (kinds_of(trace, activity.inner) == Kind.THREAD)
    waited = group_sum(activity.stretch, stalled * plain).max(initial=0)
    own = np.maximum(group_sum(activity.stretch, (activity.until - activity.time - stalled) * plain), 1e-15)
    doubtful: Floats = np.minimum(min(TIME_SLICE, waited) / own, 1)[activity.stretch]
    return np.where(plain, work * doubtful, 0)
