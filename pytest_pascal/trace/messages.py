"""Pairs MPI calls with their partners on other ranks, to tell waiting from transfer."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pytest_pascal.model import Messages
from pytest_pascal.trace.events import Floats, Ints, Kind, Trace, group_argmax, group_sum, groups, ordinals


@dataclass
class Partners:
    """For each event."""

    partner: Ints  # the call that it had to wait for, or -1
    ready: Floats  # when that call was made
    meeting: Ints  # the same for all calls of one collective, else -1
    traffic: list[Messages]


def _match(trace: Trace, rank: Ints, sends: Ints, receives: Ints) -> tuple[Ints, Ints]:
    """MPI delivers in order between two ranks for one tag and communicator."""
    sends, receives = sends[trace.a[sends] >= 0], receives[trace.a[receives] >= 0]
    both = np.concatenate((sends, receives))
    side = np.repeat([0, 1], [len(sends), len(receives)])
    peer, own = trace.a[both] >> 32, rank[both]
    channel = groups(
        np.where(side, peer, own), np.where(side, own, peer), trace.a[both] & 0xFFFFFFFF, trace.c[both]
    )
    message = groups(channel, ordinals(2 * channel + side))
    _, sent, received = np.intersect1d(message[side == 0], message[side == 1], return_indices=True)
    return sends[sent], receives[received]


def find_partners(trace: Trace) -> Partners:
    partner, meeting = np.full((2, len(trace.site)), -1, np.int32)
    if not any(lane.rank >= 0 for lane in trace.lanes):
        return Partners(partner, trace.start, meeting, [])
    rank = np.array([lane.rank for lane in trace.lanes])[trace.lane]
    sends, receives = _match(trace, rank, trace.of(Kind.SEND, Kind.SEND_POSTED), trace.of(Kind.RECEIVE))
    partner[receives] = sends
    completions, takers = _match(trace, rank, trace.of(Kind.SEND, Kind.SEND_WAIT), trace.of(Kind.RECEIVE))
    blocked = trace.start[takers] < trace.stop[completions]  # else the message was buffered
    partner[completions[blocked]] = takers[blocked]

    collectives = trace.of(Kind.COLLECTIVE)
    if len(collectives):
        comm = trace.c[collectives]
        meeting[collectives] = number = groups(comm, ordinals(groups(comm, rank[collectives])))
        partner[collectives] = collectives[group_argmax(number, trace.start[collectives])][number]

    # A probe takes the wait of the receive that follows it.
    probes = trace.of(Kind.MPI_OTHER)
    probes = probes[probes + 1 < len(partner)]
    probes = probes[(trace.kind[probes + 1] == Kind.RECEIVE) & (trace.lane[probes + 1] == trace.lane[probes])]
    partner[probes] = partner[probes + 1]

    ready = np.clip(np.where(partner >= 0, trace.start[partner], trace.start), trace.start, trace.stop)
    return Partners(partner, ready, meeting, _traffic(trace, rank, sends, receives))


def _traffic(trace: Trace, rank: Ints, sends: Ints, receives: Ints) -> list[Messages]:
    if not len(sends):
        return []
    route = groups(rank[sends], rank[receives])
    transfer = np.maximum(trace.stop[receives] - np.maximum(trace.start[sends], trace.start[receives]), 0)
    order = np.lexsort((transfer, route))
    count, size = np.bincount(route), group_sum(route, trace.b[receives])
    middles = order[np.cumsum(count) - count + (count - 1) // 2]
    return [
        Messages(
            int(rank[sends[at]]),
            int(rank[receives[at]]),
            int(n),
            int(total),
            float(transfer[at]),
            trace.location(sends[at]),
        )
        for at, n, total in zip(middles, count, size, strict=True)
    ]
