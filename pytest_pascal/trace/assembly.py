"""Joins the trace files of a run's processes into one trace, in seconds and with source lines."""

from __future__ import annotations

import numpy as np

from pytest_pascal.trace.arrays import Ints
from pytest_pascal.trace.events import (
    LOOPS,
    NANOSECOND,
    Kind,
    Payload,
    Recorder,
    Site,
    Thread,
    TickClock,
    Trace,
)
from pytest_pascal.trace.symbols import Places, SourcePaths, Symbols
from pytest_pascal.trace.tracefile import CHUNK_EVENTS, ENDED_EARLY, SHELL, Process, SiteRow, damaged
from pytest_pascal.trace.views import Iterations, Visits

# No sound file goes beyond these.
MOST_SKIPPED_TICKS = 1e30
LARGEST_WEIGHT = 1e19  # more iterations than a long can count
CLOCK_SLACK = 1.0  # seconds by which an event may seem to lie outside its run
CLOCK_STRETCH = 2.0  # the rate of ticks is rough in a process that ended at once
MAY_BE_DELAYED = (Kind.PARAMOUNT,)  # the runtime gives such an iteration the weight 0

BATCH = 32  # blocks of events converted at a time: half a megabyte, which stays in the CPU's cache


class _Assembly:
    """Gathers processes into one trace, with room for `size` events."""

    def __init__(self, size: int, origin: int, wall: float, places: Places, sources: SourcePaths) -> None:
        self.origin, self.wall, self.places, self.sources = origin, wall, places, sources
        self.sites: list[Site] = []
        self.threads: list[Thread] = []
        self.cuts: list[float] = []
        self.recorders: list[Recorder] = []
        self._used = 0
        self._start, self._stop = np.empty(size), np.empty(size)
        self._payload = Payload(np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size, np.int32))
        self._site, self._unfinished = np.empty(size, np.int32), np.empty(size, np.bool_)

    def trace(self, ended_early: bool, tick: float) -> Trace:
        used = slice(self._used)
        return Trace(
            begin=0.0,
            end=self.wall,
            sites=self.sites,
            threads=self.threads,
            start=self._start[used],
            stop=self._stop[used],
            payload=Payload(*(column[used] for column in self._payload)),
            site=self._site[used],
            unfinished=self._unfinished[used],
            cut=min(self.cuts, default=None),
            ended_early=ended_early,
            tick=tick,
            recorders=self.recorders,
        )

    def add(self, number: int, process: Process) -> None:
        header = process.header
        born = (header.born_nanoseconds + header.clock_offset - self.origin) * NANOSECOND
        clock = TickClock(header.born_ticks, born, process.tick)
        died = clock.second(header.died) if header.died else self.wall
        self.recorders.append(Recorder(header, clock, len(self.threads)))
        self.cuts += [clock.second(thread.cut) for thread in process.lanes if thread.cut]
        owner = process.chunks["lane"].copy()
        if (process.chunks["used"] > CHUNK_EVENTS).any() or (owner >= len(process.sites)).any():
            raise damaged("a bad block of events")
        for position, rows in enumerate(process.sites):
            first_site = len(self.sites)
            self._add_sites(process, rows, clock)
            self.threads.append(Thread(number, header.rank, position == 0, born, died))
            blocks = np.flatnonzero(owner == position)
            for first in range(0, len(blocks), BATCH):
                self._add_events(process, blocks[first : first + BATCH], first_site, clock)

    def _add_sites(self, process: Process, rows: list[SiteRow], clock: TickClock) -> None:
        first = len(self.sites)
        for row in rows:
            if (
                not 1 <= row.kind <= len(Kind)
                or row.parent > len(self.sites) - first
                or not 0 <= row.owed < MOST_SKIPPED_TICKS
            ):
                raise damaged("a bad site")
            parent = self.sites[first + row.parent - 1] if row.parent else None
            file, line = self._place(process, row)
            self.sites.append(
                Site(
                    kind=row.kind,
                    thread=len(self.threads),
                    id=row.id,
                    file=file,
                    line=line,
                    stop_line=row.stop_line,
                    path=(*parent.path, parent.id) if parent else (),
                    count=row.total,
                    seconds=row.ticks * clock.tick,
                    skipped_time=row.owed * clock.tick,
                    last=clock.second(row.last) if row.last else 0.0,
                )
            )

    def _add_events(self, process: Process, blocks: Ints, first_site: int, clock: TickClock) -> None:
        """Blocks of the thread that was added last."""
        slots = process.chunks["events"]
        records = slots.view((np.void, slots.itemsize))  # copied whole, and not field by field
        used = process.chunks["used"][blocks].tolist()
        events = np.concatenate([records[block, :size] for block, size in zip(blocks, used, strict=True)])
        events = events.view(slots.dtype)
        if not events["site"].all():  # a thread was ended halfway through writing one
            events = events[events["site"] > 0]
        if not len(events):
            return
        if events["site"].max() > len(self.sites) - first_site:
            raise damaged("an event without a site")
        start, unfinished = clock.seconds(events["start"]), events["stop"] == 0
        latest = clock.born + CLOCK_STRETCH * self.wall + CLOCK_SLACK
        if not (clock.born - CLOCK_SLACK < start.min() and start.max() < latest):
            raise damaged("an event outside the run")
        stop = clock.seconds(events["stop"])
        stop[unfinished] = self.threads[-1].stop
        place = slice(self._used, self._used + len(events))
        self._used = place.stop
        self._start[place], self._stop[place] = start, np.maximum(start, stop)
        self._site[place], self._unfinished[place] = events["site"] - 1 + first_site, unfinished
        for name, column in self._payload._asdict().items():
            column[place] = events[name]

    def _place(self, process: Process, row: SiteRow) -> tuple[str, int]:
        name = process.name(row.name)
        frames = [(name, row.line)] if row.line else self.places.get((name, row.address), [("", 0)])
        # An implicit barrier has no line, and takes that of what was inlined before it.
        file, line = frames[-1 if row.kind == Kind.BARRIER else 0]
        return (self.sources.shown(file) or file) if line else file, line


def _is_sampled(process: Process) -> bool:
    """Says whether a process has samples.

    A program at one thread may make no recorded call, and still has stack samples."""
    return bool(process.lanes) and not process.header.flags & SHELL


def _check_iterations(trace: Trace) -> None:
    events = trace.of(*LOOPS)
    unfinished = events[trace.unfinished[events]]
    halfway = unfinished[Iterations(trace, unfinished).weight == 0]  # the program ended as it was written
    Iterations(trace, halfway).count_once()
    iterations = Iterations(trace, events)
    weight = iterations.weight
    odd = np.flatnonzero(~((weight >= 1) & (weight < LARGEST_WEIGHT)))
    if (
        not ((weight[odd] == 0) & np.isin(trace.kind[events[odd]], MAY_BE_DELAYED)).all()
        or (iterations.count < 1).any()
        or (Visits(trace, trace.of(Kind.PASS)).skipped < 0).any()
    ):
        raise damaged("an iteration without a count")


def assemble(
    processes: list[Process],
    origin: int,
    wall: float,
    symbols: Symbols,
    is_sampled: bool = False,
) -> Trace:
    """`origin` is when the program was started, in monotonic nanoseconds."""
    ranks = [process for process in processes if process.header.rank >= 0]
    if ranks:  # rank 0 may be on another node, whose clock is then the one that counts
        origin = ranks[0].header.born_nanoseconds
    recording = [
        process for process in processes if len(process.chunks) or (is_sampled and _is_sampled(process))
    ]
    if not recording:
        return Trace(0.0, wall)
    addresses = {
        (process.name(row.name), row.address)
        for process in recording
        for rows in process.sites
        for row in rows
        if row.address
    }
    size = CHUNK_EVENTS * sum(len(process.chunks) for process in recording)
    assembly = _Assembly(size, origin, wall, symbols.resolve(addresses), symbols.sources)
    for number, process in enumerate(recording):
        assembly.add(number, process)
    ended_early = any(process.header.flags & ENDED_EARLY for process in processes)
    trace = assembly.trace(ended_early, recording[0].tick)
    _check_iterations(trace)
    whole = trace.of(Kind.PROGRAM)
    if len(whole):
        trace.begin, trace.end = float(trace.start[whole].min()), float(trace.stop[whole].max())
    if ranks and trace.ended_early:  # the ranks ran on until they were killed
        trace.end = float(trace.stop[~trace.unfinished].max(initial=trace.begin))
        np.clip(trace.stop, trace.start, np.maximum(trace.start, trace.end), out=trace.stop)
    trace.code = addresses
    return trace
