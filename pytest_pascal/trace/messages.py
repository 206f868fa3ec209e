"""Pairs MPI calls with their partners on other ranks, to tell waiting from transfer."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pytest_pascal.model import Messages
from pytest_pascal.trace.arrays import Floats, Ints, by_group, group_argmax, group_rows, groups, ordinals
from pytest_pascal.trace.events import Kind, Trace
from pytest_pascal.trace.views import MpiCalls


@dataclass(frozen=True)
class Partners:
    trace: Trace
    partner: Ints  # for each event, the call that it had to wait for, or -1. In a collective, the last
    traffic: list[Messages]

    def ready(self, events: Ints) -> Floats:
        """Says when each event had no more need to wait for its partner."""
        start, partner = self.trace.start[events], self.partner[events]
        return np.clip(
            np.where(partner >= 0, self.trace.start[partner], start), start, self.trace.stop[events]
        )


def _match(trace: Trace, rank: Ints, sends: Ints, receives: Ints) -> tuple[Ints, Ints]:
    """Pairs of a send and its receive. MPI keeps the order within a pair of ranks, tag and communicator."""
    to, source = MpiCalls(trace, sends).peer, MpiCalls(trace, receives).peer
    sends, to, receives, source = sends[to >= 0], to[to >= 0], receives[source >= 0], source[source >= 0]
    both = MpiCalls(trace, np.concatenate((sends, receives)))
    route = np.concatenate((rank[sends], source)), np.concatenate((to, rank[receives]))
    channel = groups(*route, both.tag, both.communicator)
    sent_on, received_on = channel[: len(sends)], channel[len(sends) :]
    sizes = np.bincount(sent_on, minlength=channel.max(initial=0) + 1)
    number = ordinals(received_on)
    matched = number < sizes[received_on]
    position = ((np.cumsum(sizes) - sizes)[received_on] + number)[matched]
    return sends[by_group(sent_on)[position]], receives[matched]


def find_partners(trace: Trace) -> Partners:
    partner = np.full(len(trace.site), -1, np.int32)
    if not any(thread.rank >= 0 for thread in trace.threads):
        return Partners(trace, partner, [])
    rank = np.array([thread.rank for thread in trace.threads], np.int32)[trace.thread]
    sends, receives = _match(trace, rank, trace.of(Kind.SEND, Kind.SEND_POSTED), trace.of(Kind.RECEIVE))
    partner[receives] = sends
    completions, takers = sends, receives
    if not trace.kinds.isdisjoint((Kind.SEND_POSTED, Kind.SEND_WAIT)):
        completions, takers = _match(trace, rank, trace.of(Kind.SEND, Kind.SEND_WAIT), trace.of(Kind.RECEIVE))
    blocked = trace.start[takers] < trace.stop[completions]  # else the message was buffered
    partner[completions[blocked]] = takers[blocked]

    collectives = trace.of(Kind.COLLECTIVE)
    if len(collectives):
        communicator = MpiCalls(trace, collectives).communicator
        meeting = groups(communicator, ordinals(groups(communicator, rank[collectives])))
        partner[collectives] = collectives[group_argmax(meeting, trace.start[collectives])][meeting]

    # A probe takes the wait of the receive that follows it.
    probes = trace.of(Kind.MPI_OTHER)
    probes = probes[probes + 1 < len(partner)]
    probes = probes[
        (trace.kind[probes + 1] == Kind.RECEIVE) & (trace.thread[probes + 1] == trace.thread[probes])
    ]
    partner[probes] = partner[probes + 1]
    return Partners(trace, partner, _traffic(trace, rank, sends, receives))


def _traffic(trace: Trace, rank: Ints, sends: Ints, receives: Ints) -> list[Messages]:
    """Gives the messages between each pair of ranks, with the time and place of the median one."""
    transfer = np.maximum(trace.stop[receives] - np.maximum(trace.start[sends], trace.start[receives]), 0)
    size, traffic = MpiCalls(trace, receives).bytes, []
    for rows in group_rows(groups(rank[sends], rank[receives])):
        middle = (len(rows) - 1) // 2
        median = rows[np.argpartition(transfer[rows], middle)[middle]]
        traffic.append(
            Messages(
                sender=int(rank[sends[median]]),
                receiver=int(rank[receives[median]]),
                count=len(rows),
                bytes=int(size[rows].sum()),
                transfer=float(transfer[median]),
                location=trace.location(sends[median]),
            )
        )
    return traffic
