"""Splits workers x time into work and idle time, and puts the idle time down to its causes.

A thread that waits for a lock or a message is charged with its own wait. Any other idle CPU is
charged to whoever is still working, and to overhead where nobody is.
"""

from __future__ import annotations

import numpy as np

from pytest_pascal.model import Loss, TimeBreakdown
from pytest_pascal.trace.activity import Activity, Pieces, kinds_of
from pytest_pascal.trace.events import (
    MARKS,
    MPI_CALLS,
    Bools,
    Floats,
    Ints,
    Kind,
    Trace,
    among,
    group_argmax,
    group_sum,
    groups,
)
from pytest_pascal.trace.messages import Partners
from pytest_pascal.trace.timeline import lane_name, timeline

SERIAL, IMBALANCE, OVERHEAD, LOCK, GIL = "serial", "imbalance", "overhead", "lock", "gil"
LATE_SENDER, LATE_RECEIVER, COLLECTIVE, TRANSFER = "late-sender", "late-receiver", "collective", "transfer"
OWN_WAITS = (Kind.LOCK_WAIT, Kind.GIL_WAIT, *MPI_CALLS)
WAIT_CAUSES = {
    (Kind.LOCK_WAIT,): LOCK,
    (Kind.GIL_WAIT,): GIL,
    (Kind.RECEIVE, Kind.MPI_OTHER): LATE_SENDER,
    (Kind.SEND, Kind.SEND_WAIT): LATE_RECEIVER,
    (Kind.COLLECTIVE,): COLLECTIVE,
}
FINE_GRAIN = 20e-6  # a stretch this short is dwarfed by starting and stopping it
ALONE = 0.9
SMALLEST_SHARE = 0.002
WINDOWS = 20


class _Ledger:
    def __init__(
        self, trace: Trace, activity: Activity, pieces: Pieces, workers: int, seconds: float
    ) -> None:
        self.trace, self.activity, self.pieces = trace, activity, pieces
        self.capacity = workers * seconds
        self.busy = activity.busy[pieces.row]
        self.inner = activity.inner[pieces.row]
        self.kind = activity.inner_kind[pieces.row]
        if pieces.at_lock is not None:
            self.busy[pieces.at_lock], self.kind[pieces.at_lock] = False, Kind.LOCK_WAIT
            self.inner[pieces.at_lock] = activity.event[pieces.row[pieces.at_lock]]
        self.length = pieces.stop - pieces.start
        self.own_wait = among(self.kind, OWN_WAITS)
        self.site = np.append(trace.site, np.int32(-1))
        self.times = np.unique(np.concatenate((pieces.start, pieces.stop, [0.0, seconds])))
        self.first = np.searchsorted(self.times, pieces.start).astype(np.int32)
        self.last = np.searchsorted(self.times, pieces.stop).astype(np.int32)
        self.working = self.count(self.busy)
        self.idle = np.maximum(workers - self.working, 0)

    def count(self, chosen: Bools) -> Floats:
        size = len(self.times)
        change = np.bincount(self.first[chosen], minlength=size) - np.bincount(
            self.last[chosen], minlength=size
        )
        return np.cumsum(change[:-1], dtype=np.float32)

    def gathered(self, rate: Floats | Bools) -> Floats:
        return np.concatenate(([0.0], np.cumsum(rate * np.diff(self.times))))

    def within(self, rate: Floats | Bools) -> Floats:
        total = self.gathered(rate)
        return total[self.last] - total[self.first]

    def losses(self, partners: Partners) -> list[Loss]:
        waiting = self.count(self.own_wait)
        charged = np.minimum(self.idle, waiting)
        rest = self.idle - charged
        waits = self.within(charged / np.maximum(waiting, 1)) * self.own_wait
        work = self.within(rest / np.maximum(self.working, 1)) * self.busy
        self._move_to_locks(work, waits, self.within(rest > 0) * self.busy)
        del waiting, charged
        losses = self._waits(waits, partners)
        del waits  # with a million events, each of these is 16 MB
        losses += self._work(work)
        del work
        meeting = ~self.busy & ~self.own_wait
        nobody = rest * (self.working == 0)
        unexplained = self.within(nobody / np.maximum(self.count(meeting), 1)) * meeting
        losses += self._by_site(OVERHEAD, unexplained, np.flatnonzero(unexplained))
        return sorted((loss for loss in losses if loss.share >= SMALLEST_SHARE), key=lambda loss: -loss.share)

    def _move_to_locks(self, work: Floats, waits: Floats, waited_for: Floats) -> None:
        """A thread that finishes late because it queued for a lock had no more work than the others."""
        queued = self.length * among(self.kind, (Kind.LOCK_WAIT, Kind.GIL_WAIT))
        if not queued.any():
            return
        stretch = self.activity.stretch[self.pieces.row]
        delay = group_sum(stretch, queued)
        moved = work * np.minimum(delay / np.maximum(group_sum(stretch, waited_for), 1e-15), 1)[stretch]
        work -= moved
        waits += queued * (group_sum(stretch, moved) / np.maximum(delay, 1e-15))[stretch]

    def _grouped(self, key: Ints, charge: Floats, chosen: Ints) -> list[tuple[float, Ints]]:
        """Each large enough group's share, and its pieces with the most typical first."""
        if not len(chosen):
            return []
        group = groups(key)
        shares = group_sum(group, charge[chosen]) / self.capacity
        found = []
        for number in np.flatnonzero(shares >= SMALLEST_SHARE / 4):
            members = chosen[group == number]
            lane = group_sum(self.pieces.lane[members], charge[members]).argmax()
            top = int(np.argmax(charge[members] * (self.pieces.lane[members] == lane)))
            found.append((float(shares[number]), np.roll(members, -top)))
        return found

    def _place_numbers(self) -> Ints:
        """Sites of all lanes at one source line get one number."""
        numbers: dict[str, int] = {}
        return np.array([*(numbers.setdefault(site.location, len(numbers)) for site in self.trace.sites), -1])

    def _by_site(
        self, cause: str, charge: Floats, chosen: Ints, partners: Partners | None = None
    ) -> list[Loss]:
        trace, losses = self.trace, []
        for share, members in self._grouped(
            self._place_numbers()[self.site[self.inner[chosen]]], charge, chosen
        ):
            event = int(self.inner[members[0]])
            loss = Loss(
                cause,
                share,
                trace.location(event),
                worker=int(self.pieces.lane[members[0]]),
                count=len(members),
            )
            loss.grain = float(np.mean((self.activity.until - self.activity.time)[self.pieces.row[members]]))
            if partners and (late := int(partners.partner[event])) >= 0:
                loss.other, loss.peer = trace.location(late), int(trace.lane[late])
            losses.append(loss)
        return losses

    def _waits(self, charge: Floats, partners: Partners) -> list[Loss]:
        message = np.flatnonzero(among(self.kind, MPI_CALLS) & (charge > 0))
        transfer = np.zeros(len(charge))
        if len(message):
            # Requests that complete in one call all start with it, and the call waits for the last.
            calls = self.trace.of(*MPI_CALLS)
            call = np.cumsum(np.diff(self.trace.start[calls], prepend=-1) != 0) - 1
            # A send may have been over long before its receiver looked, so a receive wins a near tie.
            late_by = (partners.ready - self.trace.start)[calls]
            latest = calls[
                group_argmax(call, late_by * np.where(self.trace.kind[calls] == Kind.RECEIVE, 1, 0.7))
            ][call]
            self.inner[message] = latest[np.searchsorted(calls, self.inner[message])]
            self.kind[message] = self.trace.kind[self.inner[message]]
            begin, end = (
                self.activity.time[self.pieces.row[message]],
                self.activity.until[self.pieces.row[message]],
            )
            late = np.clip(
                (partners.ready[self.inner[message]] - begin) / np.maximum(end - begin, 1e-12), 0, 1
            )
            transfer[message] = charge[message] * (1 - late)
        losses = self._by_site(TRANSFER, transfer, message)
        for kinds, cause in WAIT_CAUSES.items():
            chosen = np.flatnonzero(among(self.kind, kinds) & (charge > transfer))
            losses += self._by_site(cause, charge - transfer, chosen, partners)
        return losses

    def _work(self, charge: Floats) -> list[Loss]:
        trace, activity = self.trace, self.activity
        size = len(activity.stretch_starts)
        stretch = activity.stretch[self.pieces.row]
        worked = group_sum(stretch, self.length * self.busy, size)
        alone = group_sum(stretch, self.within(self.working == 1) * self.busy, size)
        before, after = activity.stretch_edges()
        whole_share = (before == after) & (before >= 0)
        chosen = np.flatnonzero(charge > 0)
        stretch = stretch[chosen]
        shared_out = among(self.kind[chosen], (Kind.CHUNK, Kind.TASK))
        serial = ((alone >= ALONE * worked) & ~whole_share)[stretch] & ~shared_out
        del worked, alone
        places = self._place_numbers()
        width = len(trace.sites) + 2
        key = (places[self.site[before[stretch]]] * width + places[self.site[after[stretch]]]) * 2 + serial
        lasting = group_sum(activity.stretch, activity.until - activity.time)
        losses = []
        for share, members in self._grouped(key, charge, chosen):
            piece, stretches = members[0], np.unique(activity.stretch[self.pieces.row[members]])
            typical = activity.stretch[self.pieces.row[piece]]
            grain = float(lasting[stretches].mean())
            cause = SERIAL if serial[np.searchsorted(chosen, piece)] else IMBALANCE
            begins, ends = trace.location(before[typical]), trace.location(after[typical])
            if grain < FINE_GRAIN:
                cause, begins = OVERHEAD, ends or begins
            elif cause == IMBALANCE and kinds_of(trace, before[[typical]])[0] == Kind.SIGNAL:
                ends = begins  # the thread that starts the others, doing its own share
            row = self.pieces.row[piece]
            mark = _mark_at(trace, int(activity.lane[row]), (activity.time[row] + activity.until[row]) / 2)
            losses.append(
                Loss(
                    cause, share, begins, ends, mark, int(self.pieces.lane[piece]), -1, len(stretches), grain
                )
            )
        return losses

    def worst_windows(self, seconds: float) -> list[tuple[float, float, float]]:
        edges = np.linspace(0, seconds, WINDOWS + 1)
        lost = np.diff(np.interp(edges, self.times, self.gathered(self.idle))) / self.capacity
        return [(float(edges[n]), float(edges[n + 1]), float(lost[n])) for n in np.argsort(-lost)[:3]]


def _mark_at(trace: Trace, lane: int, time: float) -> str:
    marks = trace.of(*MARKS)
    around = marks[(trace.lane[marks] == lane) & (trace.start[marks] <= time) & (trace.stop[marks] >= time)]
    return trace.location(around[-1]) if len(around) else ""


def _dispatch(trace: Trace, busy_seconds: float) -> tuple[float, int, float]:
    """The share of work time spent asking for chunks, the most typical such event, and a chunk's length."""
    chunks = trace.of(Kind.CHUNK)
    if not len(chunks) or not busy_seconds:
        return 0.0, -1, 0.0
    ticks = np.minimum(trace.c[chunks], 4 * np.median(trace.c[chunks]))  # one timed call stands for many
    length = (trace.stop - trace.start)[chunks]
    spent = np.minimum(ticks * trace.tick * trace.b[chunks], length + ticks * trace.tick)
    grain = float(length.sum() / trace.b[chunks].sum())
    return min(float(spent.sum() / busy_seconds), 1.0), int(chunks[spent.argmax()]), grain


def account(
    trace: Trace, activity: Activity, pieces: Pieces, partners: Partners, workers: int, seconds: float
) -> TimeBreakdown:
    """Pieces lie between 0 and `seconds`."""
    ledger = _Ledger(trace, activity, pieces, workers, seconds)
    size = len(trace.lanes)
    busy = group_sum(
        pieces.lane, ledger.within(np.minimum(workers / np.maximum(ledger.working, 1), 1)) * ledger.busy, size
    )
    alone = group_sum(pieces.lane, ledger.within(ledger.working == 1) * ledger.busy, size)
    losses = ledger.losses(partners)
    rows = pieces.row[ledger.busy]
    asking, chunk, grain = _dispatch(trace, float((activity.until - activity.time)[rows].sum()))
    if (share := asking * float(busy.sum()) / ledger.capacity) >= SMALLEST_SHARE:
        losses.append(
            Loss(
                OVERHEAD,
                share,
                trace.location(chunk),
                count=int(trace.b[trace.of(Kind.CHUNK)].sum()),
                grain=grain,
            )
        )
        busy *= 1 - asking

    shown = np.flatnonzero(group_sum(pieces.lane, ledger.length, size) > 0)
    position = np.cumsum(np.isin(np.arange(size), shown)) - 1
    for loss in losses:
        loss.worker, loss.peer = (
            int(position[loss.worker]),
            int(position[loss.peer]) if loss.peer >= 0 else -1,
        )
    in_parallel = ledger.busy & (ledger.inner >= 0)
    work_by_site = group_sum(trace.site[ledger.inner[in_parallel]], ledger.length[in_parallel])
    return TimeBreakdown(
        seconds=seconds,
        lanes=[lane_name(trace, number) for number in shown.tolist()],
        busy=busy[shown].tolist(),
        losses=losses,
        messages=partners.traffic,
        alone=alone[shown].tolist(),
        worst=ledger.worst_windows(seconds),
        place=trace.sites[work_by_site.argmax()].location if len(work_by_site) else "",
        timeline=timeline(trace, pieces, np.where(ledger.busy, -1, ledger.site[ledger.inner]), position),
    )
