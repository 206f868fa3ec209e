"""Which of a trace's waits depend on what, in a form that can be replayed."""

from __future__ import annotations

import numpy as np

from pytest_pascal.trace.arrays import Floats, Ints, groups
from pytest_pascal.trace.events import Kind, Trace
from pytest_pascal.trace.messages import Partners
from pytest_pascal.trace.views import Lifetimes, Synchronisations, Teams

ORDERED_SECTION = 1  # as in native/hooks/hooks.h


class Dependencies:
    """For each event, the key that it posts or waits for at either end, or -1.

    A wait for a key ends when all of that key's posts have been made.
    """

    def __init__(self, events: int) -> None:
        columns = np.full((4, events), -1, np.int32)
        self.post_at_start, self.post_at_stop, self.wait_at_start, self.wait_at_stop = columns
        self.keys = 0

    def new_keys(self, names: Ints) -> Ints:
        """Gives a key for each row, the same where the names are."""
        keys = groups(names) + self.keys
        self.keys = int(keys.max(initial=self.keys - 1)) + 1
        return keys

    def link(self, posts: Ints, posters: Ints, waits: Ints, waiters: Ints) -> None:
        """Makes each waiter wait for its poster, if that is not -1. `posts` and `waits` are own columns."""
        posters, waiters = posters[posters >= 0], waiters[posters >= 0]
        fresh = posters[posts[posters] < 0]
        posts[fresh] = self.new_keys(fresh)
        waits[waiters] = posts[posters]


def _latest(
    trace: Trace, causes: Ints, named: Ints, happened: Floats, effects: Ints, wanted: Ints, by: Floats
) -> Ints:
    """Gives, for each effect, the last cause in its process with the name that it wants, `by` then; or -1."""
    if not len(causes) or not len(effects):
        return np.full(len(effects), -1)
    both = np.concatenate((causes, effects))
    group = groups(trace.process_of(both), np.concatenate((named, wanted)))
    order = np.lexsort((np.concatenate((happened, by)), group))
    last = order[np.maximum.accumulate(np.where(order < len(causes), np.arange(len(order)), 0))]
    found = np.empty(len(both), np.int64)
    found[order] = np.where((last < len(causes)) & (group[last] == group[order]), both[last], -1)
    return found[len(causes) :]


def _link_teams(trace: Trace, found: Dependencies) -> None:
    """Orders a team's events.

    A member starts after its region's fork, and the region ends after all its members."""
    forks, members = trace.of(Kind.PARALLEL), trace.of(Kind.TEAM_WORK)
    both = np.concatenate((forks, members))
    team = groups(trace.process_of(both), Teams(trace, both).serial)
    fork_of_team = np.full(len(both), -1)
    fork_of_team[team[: len(forks)]] = forks
    fork = fork_of_team[team[len(forks) :]]
    members, fork = members[fork >= 0], fork[fork >= 0]
    found.link(found.post_at_start, fork, found.wait_at_start, members)
    found.post_at_stop[members] = found.wait_at_stop[fork] = found.new_keys(fork)


def _link_threads(trace: Trace, found: Dependencies) -> None:
    """Orders the events of plain threads.

    A thread starts after its signal, a wait ends after the latest signal, and a join after its thread."""
    signals, threads, waits, joins = map(trace.of, (Kind.SIGNAL, Kind.THREAD, Kind.WAIT, Kind.JOIN))
    signalled, awaited, joined = (Synchronisations(trace, own).object for own in (signals, waits, joins))
    lifetimes, start, stop = Lifetimes(trace, threads), trace.start, trace.stop
    starters = _latest(trace, signals, signalled, start[signals], threads, lifetimes.token, stop[threads])
    found.link(found.post_at_start, starters, found.wait_at_start, threads)
    wakers = _latest(trace, signals, signalled, start[signals], waits, awaited, stop[waits])
    found.link(found.post_at_start, wakers, found.wait_at_stop, waits)
    ended = _latest(trace, threads, lifetimes.handle, stop[threads], joins, joined, stop[joins])
    found.link(found.post_at_stop, ended, found.wait_at_stop, joins)


def _link_ordered(trace: Trace, found: Dependencies) -> None:
    """Orders the ordered sections.

    An ordered section is a lock that is taken in the order of the iterations, on any machine."""
    holds, waits = (
        events[Synchronisations(trace, events).object == ORDERED_SECTION]
        for events in map(trace.of, (Kind.LOCK_HOLD, Kind.LOCK_WAIT))
    )
    names = np.zeros_like(holds), np.zeros_like(waits)
    before = _latest(trace, holds, names[0], trace.stop[holds], waits, names[1], trace.stop[waits])
    found.link(found.post_at_stop, before, found.wait_at_stop, waits)


def _link_ranks(trace: Trace, partners: Partners, found: Dependencies) -> None:
    """Orders the events of ranks.

    A receive ends after its send has begun, and a collective after all ranks have come."""
    receives, collectives = trace.of(Kind.RECEIVE, Kind.MPI_OTHER), trace.of(Kind.COLLECTIVE)
    found.link(found.post_at_start, partners.partner[receives], found.wait_at_stop, receives)
    last = partners.partner[collectives]
    found.post_at_start[collectives] = keys = found.new_keys(last)
    needed_all = trace.start[last] <= trace.stop[collectives]
    found.wait_at_stop[collectives[needed_all]] = keys[needed_all]


def find_dependencies(trace: Trace, partners: Partners) -> Dependencies:
    """Finds all dependencies but the barriers, which the replay numbers itself."""
    found = Dependencies(len(trace.site))
    _link_teams(trace, found)
    _link_threads(trace, found)
    _link_ordered(trace, found)
    _link_ranks(trace, partners, found)
    return found
