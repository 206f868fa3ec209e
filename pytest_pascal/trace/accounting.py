"""Splits workers x time into work and idle time, and names the cause and place of the ledger's charges."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from pytest_pascal.model import Loss, TimeBreakdown, Timeline
from pytest_pascal.trace.activity import HANDED_OUT, Activity, Pieces
from pytest_pascal.trace.arrays import (
    TINY,
    Bools,
    Floats,
    Ints,
    group_argmax,
    group_rows,
    group_sum,
    groups,
    look_up,
)
from pytest_pascal.trace.events import MARKS, MPI_CALLS, Kind, Trace, among
from pytest_pascal.trace.ledger import Ledger
from pytest_pascal.trace.messages import Partners
from pytest_pascal.trace.timeline import thread_names, timeline
from pytest_pascal.trace.views import Chunks, Teams
from pytest_pascal.trace.windows import Windows

SERIAL, IMBALANCE, OVERHEAD, LOCK, GIL = "serial", "imbalance", "overhead", "lock", "gil"
LATE_SENDER, LATE_RECEIVER, COLLECTIVE, TRANSFER = "late-sender", "late-receiver", "collective", "transfer"
WAITING, LATE_START, LATE_AT_THE_MARK = "waiting", "late-start", "late-at-the-mark"
WAIT_CAUSES = {
    (Kind.LOCK_WAIT,): LOCK,
    (Kind.GIL_WAIT,): GIL,
    (Kind.RECEIVE, Kind.MPI_OTHER): LATE_SENDER,
    (Kind.SEND, Kind.SEND_WAIT): LATE_RECEIVER,
    (Kind.COLLECTIVE,): COLLECTIVE,
}
FINE_GRAIN = 20e-6  # a stretch this short is dwarfed by starting and stopping it
ALONE = 0.9  # of a serial stretch; for the rest, other threads may be on their way to wait
SMALLEST_SHARE = 0.002  # smaller losses are not worth a line in a report
PERIODS, WORST_PERIODS = 20, 3  # enough to say when in the run the time was lost
SEND_DISCOUNT = 0.7  # a send may be over long before its receiver looks, so a receive wins a near tie
LONGEST_DISPATCH = 4  # times the median: one timed call stands for many, and may have been interrupted


class _Accounts:
    """Groups the ledger's charges into losses."""

    def __init__(
        self,
        trace: Trace,
        activity: Activity,
        pieces: Pieces,
        partners: Partners,
        ledger: Ledger,
        weight: Floats,
    ) -> None:
        """`weight`: for each piece, how many like it its window stands for."""
        self.trace, self.activity, self.pieces, self.partners = trace, activity, pieces, partners
        self.ledger, self.weight = ledger, weight
        self.alone = ledger.worked_alone()
        present = np.bincount(pieces.thread, minlength=len(trace.threads)) > 0
        self.shown = np.flatnonzero(present)
        self.position = np.cumsum(present) - 1  # of each thread among those shown

    def losses(self) -> list[Loss]:
        charges = self.ledger.charges()
        found = [
            *self._waits(charges.waiting),
            *self._stretches(charges.working),
            *self._by_place(OVERHEAD, charges.meeting, self.ledger.inner),
        ]
        return sorted(found, key=lambda loss: -loss.share)

    def _grouped(self, group: Ints, charge: Floats, chosen: Ints) -> Iterator[tuple[float, int, Ints]]:
        """Gives the share, the most typical piece and all pieces of each group that is large enough."""
        shares = group_sum(group, charge[chosen]) / self.ledger.capacity
        for share, rows in zip(shares.tolist(), group_rows(group), strict=True):
            if share >= SMALLEST_SHARE:
                members = chosen[rows]
                thread = self.pieces.thread[members]
                most_charged = thread == group_sum(thread, charge[members]).argmax()
                yield share, int(members[np.argmax(charge[members] * most_charged)]), members

    def _occurrences(self, occurrence: Ints, members: Ints, seconds: Floats) -> Floats:
        """Says how many each occurrence stands for: more than one only where it is shorter than its window.

        `occurrence` numbers the members from 0, and `seconds` is what each occurrence really lasted."""
        weight = group_sum(occurrence, self.weight[members]) / np.bincount(occurrence)
        stretched = group_sum(occurrence, self.ledger.length[members])
        return np.clip(stretched / np.maximum(seconds, TINY), 1, weight)

    def _by_place(
        self, cause: str, charge: Floats, call: Ints, serial: Floats | None = None
    ) -> Iterator[Loss]:
        """Gives one loss for each source line.

        `call`: the event that each piece is put down to. `serial`, for waits that have a partner: the part of
        each in which that had all the work."""
        trace, chosen = self.trace, np.flatnonzero(charge > 0)
        for share, piece, members in self._grouped(groups(trace.place_of(call[chosen])), charge, chosen):
            late = int(self.partners.partner[call[piece]]) if serial is not None else -1
            seconds = self.activity.seconds_of(self.pieces.row[members])
            occurrences = self._occurrences(np.arange(len(members)), members, seconds)
            yield Loss(
                cause=cause,
                share=share,
                location=trace.location(call[piece]),
                other=trace.location(late),
                worker=int(self.position[self.pieces.thread[piece]]),
                peer=int(self.position[trace.thread[late]]) if late >= 0 else -1,
                count=round(occurrences.sum()),
                grain=float(np.average(seconds, weights=occurrences)),
                serial=0.0 if serial is None else float(np.average(serial[members], weights=charge[members])),
            )

    def _waits(self, charge: Floats) -> Iterator[Loss]:
        """Accounts for the waits.

        An MPI call waits until its partner is ready, and transfers from then on."""
        call, kind, transfer = self.ledger.inner.copy(), self.ledger.kind.copy(), np.zeros(len(charge))
        in_mpi = np.flatnonzero(among(kind, MPI_CALLS) & (charge > 0))
        serial = np.zeros(len(charge))
        if len(in_mpi):
            beside = self.ledger.beside_one_worker()[in_mpi] / np.maximum(self.ledger.length[in_mpi], TINY)
            serial[in_mpi] = np.minimum(beside, 1) * self._had_no_work(call[in_mpi])
            call[in_mpi] = self._awaited(call[in_mpi])
            kind[in_mpi] = self.trace.kind[call[in_mpi]]
            rows = self.pieces.row[in_mpi]
            waited = self.partners.ready(call[in_mpi]) - self.activity.time[rows]
            late = np.clip(waited / np.maximum(self.activity.seconds_of(rows), TINY), 0, 1)
            transfer[in_mpi] = charge[in_mpi] * (1 - late)
        yield from self._by_place(TRANSFER, transfer, call)
        for kinds, cause in WAIT_CAUSES.items():
            yield from self._by_place(cause, (charge - transfer) * among(kind, kinds), call, serial)

    @cached_property
    def _mpi_calls(self) -> tuple[Ints, Ints]:
        """Gives all requests, and the number of the call that completed each."""
        trace, opened = self.trace, self.activity.event[self.activity.opens]
        events = np.sort(opened[among(trace.kind_of(opened), MPI_CALLS)])
        later, elsewhere = (np.diff(each[events], prepend=-1) != 0 for each in (trace.start, trace.thread))
        return events, np.cumsum(later | elsewhere) - 1

    def _had_no_work(self, requests: Ints) -> Bools:
        """Says whether each one's call began hardly later than its thread's call before had ended."""
        trace, events, call = self.trace, *self._mpi_calls
        firsts = events[np.diff(call, prepend=-1) != 0]
        follows = np.diff(trace.thread[firsts], prepend=-1) == 0
        worked = trace.start[firsts] - np.where(follows, np.roll(trace.stop[firsts], 1), trace.begin)
        own = worked[call[np.searchsorted(events, requests)]]
        return np.asarray(own <= (1 - ALONE) * trace.seconds_of(requests))

    def _awaited(self, requests: Ints) -> Ints:
        """Gives, for each MPI request, the one whose partner came last of all that completed in the same
        call."""
        trace, events, call = self.trace, *self._mpi_calls
        start = trace.start[events]
        discount = np.where(trace.kind[events] == Kind.RECEIVE, 1, SEND_DISCOUNT)
        latest = events[group_argmax(call, (self.partners.ready(events) - start) * discount)]
        return np.asarray(latest[call[np.searchsorted(events, requests)]])

    def _stretches(self, charge: Floats) -> Iterator[Loss]:
        """Gives the work while others were idle: one loss for each pair of calls that it lies between."""
        trace, ledger = self.trace, self.ledger
        before, after = self.activity.stretch_edges(ledger.stretches)
        lasting = self.activity.stretch_seconds(ledger.stretches)
        worked = group_sum(ledger.stretch, ledger.length * ledger.busy)
        whole_share = (before == after) & (before >= 0)
        by_itself = (group_sum(ledger.stretch, self.alone) >= ALONE * worked) & ~whole_share
        serial = by_itself[ledger.stretch] & ~among(ledger.kind, HANDED_OUT)
        between = groups(trace.place_of(before), trace.place_of(after))
        chosen = np.flatnonzero(charge > 0)
        long = serial & (lasting >= FINE_GRAIN)[ledger.stretch]  # many short gaps must not hide these
        group = groups(between[ledger.stretch[chosen]], serial[chosen].astype(np.int8) + long[chosen])
        for share, piece, members in self._grouped(group, charge, chosen):
            stretches, occurrence = np.unique(ledger.stretch[members], return_inverse=True)
            occurrences = self._occurrences(occurrence, members, lasting[stretches])
            grain = float(np.average(lasting[stretches], weights=occurrences))
            first, last = before[ledger.stretch[piece]], after[ledger.stretch[piece]]
            cause, begins, ends = SERIAL if serial[piece] else IMBALANCE, *map(trace.location, (first, last))
            if grain < FINE_GRAIN:
                cause, begins = OVERHEAD, ends or begins
            elif cause == IMBALANCE and first >= 0 and trace.kind[first] == Kind.SIGNAL:
                ends = begins  # the thread that starts the others, doing its own share
            yield Loss(
                cause=cause,
                share=share,
                location=begins,
                other=ends,
                mark=self._mark_around(self.pieces.row[piece]),
                worker=int(self.position[self.pieces.thread[piece]]),
                count=round(occurrences.sum()),
                grain=grain,
                at_once=ledger.at_once(np.isin(ledger.stretch, stretches)) if cause == IMBALANCE else 0,
                team=int(Teams(trace, np.array([first])).size[0])
                if trace.kind_of(np.array([first]))[0] == Kind.TEAM_WORK
                else 0,
            )

    def waiting_for_work(self) -> list[Loss]:
        """Gives the line at which the threads after the first wait longest to be woken."""
        ledger = self.ledger
        waits = np.flatnonzero((ledger.kind == Kind.WAIT) & (self.pieces.thread > 0))
        if not len(waits):
            return []
        place = self.trace.place_of(ledger.inner[waits])
        seconds = group_sum(place, ledger.length[waits])
        longest = ledger.inner[waits[place == seconds.argmax()][0]]
        return [Loss(WAITING, float(seconds.max() / ledger.capacity), self.trace.location(longest))]

    def late_start(self) -> list[Loss]:
        """Gives the time between the start of the first worker and that of each other."""
        trace, pieces = self.trace, self.pieces
        first: list[float] = []
        lives = trace.by_thread(trace.of(Kind.THREAD))  # A new thread takes the lane of one that has ended.
        for rows in filter(len, group_rows(pieces.thread)):
            if lane := pieces.thread[rows[0]]:
                life = np.searchsorted(
                    trace.stop[lives[lane]][:-1], self.activity.time[pieces.row[rows]], "right"
                )
                first += [pieces.start[rows[own]].min() for own in group_rows(life) if len(own)]
        started = np.sort(first)[: self.ledger.workers]
        teams = Teams(trace, trace.of(Kind.PARALLEL)).size
        were_not_wanted = len(teams) and teams[0] < teams.max()
        if len(started) < 2 or were_not_wanted or any(thread.rank >= 0 for thread in trace.threads):
            return []
        location = next(map(trace.location, trace.of(Kind.THREAD)[-1:]), "")
        share = float((started - started[0]).sum() / self.ledger.capacity)
        return [Loss(LATE_START, share, location, count=len(started), grain=float(started[-1] - started[0]))]

    @cached_property
    def _marks(self) -> list[Ints]:
        return self.trace.by_thread(self.trace.of(*MARKS))

    def _mark_around(self, row: int) -> str:
        trace, activity = self.trace, self.activity
        marks, middle = self._marks[activity.thread[row]], (activity.time[row] + activity.until[row]) / 2
        around = marks[(trace.start[marks] <= middle) & (trace.stop[marks] >= middle)]
        return trace.location(around[-1]) if len(around) else ""

    def dispatch(self, worked: float) -> Loss | None:
        """Gives the part of `worked` seconds that went on asking for chunks, if it is worth a line."""
        trace, ledger = self.trace, self.ledger
        members = np.flatnonzero(ledger.busy & (ledger.kind == Kind.CHUNK))
        if not len(members):
            return None
        events, occurrence = np.unique(ledger.inner[members], return_inverse=True)
        chunks, seconds = Chunks(trace, events), np.maximum(trace.seconds_of(events), TINY)
        each = np.minimum(chunks.dispatch_seconds, LONGEST_DISPATCH * np.median(chunks.dispatch_seconds))
        asking = np.minimum(each * chunks.count, seconds + each) / seconds
        spent = asking * group_sum(occurrence, ledger.length[members])
        share = min(float(spent.sum() / ledger.length[ledger.busy].sum()), 1.0) * worked / ledger.capacity
        if share < SMALLEST_SHARE:
            return None
        occurrences = self._occurrences(occurrence, members, seconds)
        count = max(float((occurrences * chunks.count).sum()), 1.0)
        grain = float((occurrences * seconds).sum() / count)
        return Loss(OVERHEAD, share, trace.location(events[spent.argmax()]), count=round(count), grain=grain)

    def busiest_place(self) -> str:
        inside = self.ledger.busy & (self.ledger.inner >= 0)
        work = group_sum(self.trace.site[self.ledger.inner[inside]], self.ledger.length[inside])
        return self.trace.sites[work.argmax()].location if len(work) else ""

    def timeline(self, pieces: Pieces) -> Timeline:
        activity = self.activity
        waits = np.where(activity.busy[pieces.row], -1, activity.inner[pieces.row])
        waits = np.where(pieces.at_lock, activity.event[pieces.row], waits)
        return timeline(self.trace, pieces, look_up(self.trace.site, waits, -1), self.position)


def _worst_periods(ledger: Ledger) -> list[tuple[float, float, float]]:
    edges = np.linspace(0, ledger.seconds, PERIODS + 1)
    lost = ledger.idle_between(edges) / ledger.capacity
    return [(float(edges[n]), float(edges[n + 1]), float(lost[n])) for n in np.argsort(-lost)[:WORST_PERIODS]]


def account(
    trace: Trace,
    activity: Activity,
    pieces: Pieces,
    partners: Partners,
    workers: int,
    seconds: float,
    windows: Windows | None = None,
) -> TimeBreakdown | None:
    """Gives the breakdown of pieces that lie between 0 and `seconds`, or of their parts within `windows`."""
    drawn, weight = pieces, np.ones(len(pieces.row))
    if windows:  # a timeline shows true lengths, so it ends with the first window
        first, last = windows.spans.start[0], windows.unbroken_until
        drawn = pieces.moved(np.clip(pieces.start, first, last), np.clip(pieces.stop, first, last))
        pieces = windows.stretched(pieces)
        weight = windows.weight_at((pieces.start + pieces.stop) / 2)
    if not len(pieces.row):
        return None
    ledger = Ledger(activity, pieces, workers, seconds)
    accounts = _Accounts(trace, activity, pieces, partners, ledger, weight)
    losses, busy = accounts.losses(), group_sum(pieces.thread, ledger.worked())[accounts.shown]
    if dispatch := accounts.dispatch(float(busy.sum())):
        losses.append(dispatch)
        busy *= max(1 - dispatch.share * ledger.capacity / busy.sum(), 0)
    names = thread_names(trace)
    return TimeBreakdown(
        seconds=seconds,
        threads=[names[thread] for thread in accounts.shown],
        busy=busy.tolist(),
        losses=losses,
        messages=partners.traffic,
        alone=group_sum(pieces.thread, accounts.alone)[accounts.shown].tolist(),
        readings=[*accounts.late_start(), *accounts.waiting_for_work()],
        worst=_worst_periods(ledger),
        place=accounts.busiest_place(),
        timeline=accounts.timeline(drawn) if len(drawn.row) else None,
    )
