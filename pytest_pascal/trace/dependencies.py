"""Which of a trace's waits depend on what, in a form that can be replayed."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from pytest_pascal.trace.events import Kind, Trace
from pytest_pascal.trace.messages import Partners

Key = Hashable


@dataclass
class Dependencies:
    """By event. A wait for a key ends when all of that key's posts have been made."""

    posts_at_start: dict[int, list[Key]] = field(default_factory=lambda: defaultdict(list))
    posts_at_stop: dict[int, list[Key]] = field(default_factory=lambda: defaultdict(list))
    waits_at_start: dict[int, Key] = field(default_factory=dict)
    waits_at_stop: dict[int, Key] = field(default_factory=dict)

    def link(self, poster: int, waiter: int, after_stop: bool = False, before_start: bool = False) -> None:
        key = ("event", poster, after_stop)
        posts = (self.posts_at_stop if after_stop else self.posts_at_start)[poster]
        if key not in posts:
            posts.append(key)
        (self.waits_at_start if before_start else self.waits_at_stop)[waiter] = key


def find_dependencies(trace: Trace, partners: Partners) -> Dependencies:
    """All but the barriers, which the replay numbers as it walks each lane."""
    found = Dependencies()
    process = [lane.process for lane in trace.lanes]

    def rows(kind: Kind) -> list[tuple[int, int, int]]:
        events = trace.of(kind)
        lanes = [process[lane] for lane in trace.lane[events].tolist()]
        return list(zip(events.tolist(), lanes, trace.a[events].tolist(), strict=True))

    forks = {(owner, serial): event for event, owner, serial in rows(Kind.PARALLEL)}
    for event, owner, serial in rows(Kind.TEAM_WORK):
        if (fork := forks.get((owner, serial))) is not None:
            found.link(fork, event, before_start=True)
            found.waits_at_stop[fork] = ("join", fork)
            found.posts_at_stop[event].append(("join", fork))

    signals: dict[Key, list[tuple[float, int]]] = defaultdict(list)
    for event, owner, target in rows(Kind.SIGNAL):
        signals[owner, target].append((trace.start[event], event))
    endings: dict[Key, list[tuple[float, int]]] = defaultdict(list)
    for event, owner, token in rows(Kind.THREAD):
        endings[owner, int(trace.b[event])].append((trace.stop[event], event))
        if signals[owner, token]:
            found.link(signals[owner, token][0][1], event, before_start=True)
    for moments in (*signals.values(), *endings.values()):
        moments.sort()
    for kind, causes in ((Kind.WAIT, signals), (Kind.JOIN, endings)):
        for event, owner, target in rows(kind):
            moments = causes.get((owner, target), [])
            if latest := bisect.bisect(moments, (trace.stop[event], len(trace.site))):
                found.link(moments[latest - 1][1], event, after_stop=kind == Kind.JOIN)

    for event in trace.of(Kind.RECEIVE, Kind.MPI_OTHER).tolist():
        if partners.partner[event] >= 0:
            found.link(int(partners.partner[event]), event)
    for event in trace.of(Kind.COLLECTIVE).tolist():
        key = ("collective", int(partners.meeting[event]))
        found.posts_at_start[event].append(key)
        if trace.start[partners.partner[event]] <= trace.stop[event]:  # else it did not need them all
            found.waits_at_stop[event] = key
    return found
