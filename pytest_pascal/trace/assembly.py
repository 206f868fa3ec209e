"""Joins the trace files of a run's processes into one trace, in seconds and with source lines."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pytest_pascal.trace.events import LOOPS, Floats, Kind, Lane, Look, Site, Trace
from pytest_pascal.trace.stack_samples import RawLook, read_looks
from pytest_pascal.trace.symbols import Places, Symbols
from pytest_pascal.trace.tracefile import CHUNK_EVENTS, ENDED_EARLY, EVENT, Process, SiteRow, damaged


class _Assembly:
    """Gathers processes into one trace."""

    def __init__(self, origin: int, wall: float, places: Places, cwd: Path, root: Path):
        self.origin, self.wall, self.places, self.cwd, self.root = origin, wall, places, cwd, root
        self.sites: list[Site] = []
        self.lanes: list[Lane] = []
        self.columns: list[tuple[NDArray[np.generic], ...]] = []
        self.cuts: list[float] = []
        self.looks: list[Look] = []
        self._files: dict[str, str] = {}

    def add(self, number: int, process: Process, looks: list[RawLook]) -> None:
        header, tick = process.header, process.tick
        born = (header.born_nanoseconds + header.clock_offset - self.origin) / 1e9

        def seconds(ticks: NDArray[np.uint64]) -> Floats:
            return (ticks - np.uint64(header.born_ticks)).astype(np.int64) * tick + born

        def second(ticks: int) -> float:
            return (ticks - header.born_ticks) * tick + born

        died = second(header.died) if header.died else self.wall
        self.looks += [
            Look(len(self.lanes) + look.lane, second(look.since), second(look.now), self._stack(look))
            for look in looks
        ]
        first_site = np.zeros(len(process.lanes) + 1, np.int64)
        for position, rows in enumerate(process.sites):
            first_site[position] = first = len(self.sites)
            for row in rows:
                if (
                    not 1 <= row.kind <= len(Kind)
                    or row.parent > len(self.sites) - first
                    or not 0 <= row.owed < 1e30
                ):
                    raise damaged("a bad site")
                parent = self.sites[first + row.parent - 1] if row.parent else None
                file, line = self._place(process, row)
                path = (*parent.path, parent.id) if parent else ()
                totals = (row.total, row.ticks * tick, row.owed * tick, second(row.last) if row.last else 0.0)
                self.sites.append(
                    Site(row.kind, len(self.lanes), row.id, file, line, row.stop_line, path, *totals)
                )
            self.lanes.append(Lane(number, header.rank, position == 0, born, died))
        first_site[-1] = len(self.sites)
        self.cuts += [second(lane.cut) for lane in process.lanes if lane.cut]

        chunks = process.chunks
        if (chunks["used"] > CHUNK_EVENTS).any() or (chunks["lane"] >= len(process.lanes)).any():
            raise damaged("a bad block of events")
        order = np.argsort(chunks["lane"], kind="stable")
        events = np.concatenate(
            [chunks["events"][n, : chunks["used"][n]] for n in order] or [np.empty(0, EVENT)]
        )
        lane = np.repeat(chunks["lane"][order].astype(np.int64), chunks["used"][order])
        if not events["site"].all():  # a thread was ended halfway through writing one
            lane, events = lane[events["site"] > 0], events[events["site"] > 0]
        site = first_site[lane] + events["site"] - 1
        if (site >= first_site[lane + 1]).any():
            raise damaged("an event without a site")
        start, unfinished = seconds(events["start"]), events["stop"] == 0
        if len(start) and not (born - 1 < start.min() and start.max() < born + 2 * self.wall + 1):
            raise damaged("an event outside the run")
        stop = np.maximum(start, np.where(unfinished, died, seconds(events["stop"])))
        self.columns.append(
            (
                start,
                stop,
                events["a"],
                events["b"],
                events["c"].astype(np.int64),
                site.astype(np.int32),
                unfinished,
            )
        )

    def _place(self, process: Process, row: SiteRow) -> tuple[str, int]:
        name = process.name(row.name)
        frames = [(name, row.line)] if row.line else self.places.get((name, row.address), [("", 0)])
        # An implicit barrier has no line, and takes that of what was inlined before it.
        file, line = frames[-1 if row.kind == Kind.BARRIER else 0]
        return (self._shown(file) or file) if line else file, line

    def _shown(self, file: str) -> str:
        """Empty for a file that is not there."""
        if file not in self._files:
            self._files[file] = relative_to(self.cwd / file, self.root) if (self.cwd / file).exists() else ""
        return self._files[file]

    def _stack(self, look: RawLook) -> tuple[str, ...]:
        lines = (place for frame in look.frames for place in reversed(self.places[frame]))
        return tuple(f"{self._shown(file)}:{line}" for file, line in lines if line and self._shown(file))


def relative_to(path: Path, root: Path) -> str:
    path = Path(os.path.normpath(path))
    return str(path.relative_to(root) if path.is_relative_to(root) else path)


def _check_iterations(trace: Trace) -> None:
    events = trace.of(*LOOPS)
    halfway = events[trace.unfinished[events] & (trace.c[events] == 0)]  # the program ended as it was written
    trace.b[halfway], trace.c[halfway] = 1, np.float32(1).view(np.uint32)
    weight = trace.c[events].astype(np.uint32).view(np.float32)
    weighed = ((weight >= 1) & (weight < 1e19)) | ((weight == 0) & (trace.kind[events] == Kind.PARAMOUNT))
    if not weighed.all() or (trace.b[events] < 1).any() or (trace.b[trace.of(Kind.PASS)] < 0).any():
        raise damaged("an iteration without a count")


def assemble(
    processes: list[Process],
    origin: int,
    wall: float,
    symbols: Symbols,
    cwd: Path,
    root: Path,
    looks_in: str = "",
) -> Trace:
    """`origin` is when the program was started, in monotonic nanoseconds. `looks_in` is a folder."""
    ranks = [process for process in processes if process.header.rank >= 0]
    if ranks:  # rank 0 may be on another node, whose clock is then the one that counts
        origin = ranks[0].header.born_nanoseconds
    recording = [process for process in processes if len(process.chunks)]
    if not recording:
        return Trace(0.0, wall)
    addresses = {
        (process.name(row.name), row.address)
        for process in recording
        for rows in process.sites
        for row in rows
        if row.address
    }
    looks = [read_looks(looks_in, process.header) if looks_in else [] for process in recording]
    addresses |= {frame for own in looks for look in own for frame in look.frames}
    assembly = _Assembly(origin, wall, symbols.resolve(addresses), cwd, root)
    for number, process in enumerate(recording):
        assembly.add(number, process, looks[number])
    start, stop, a, b, c, site, unfinished = (
        np.concatenate(column) for column in zip(*assembly.columns, strict=True)
    )
    trace = Trace(
        0.0, wall, assembly.sites, assembly.lanes, start, stop, a, b, c, site, unfinished,
        cut=min(assembly.cuts, default=None),
        ended_early=any(process.header.flags & ENDED_EARLY for process in processes),
        tick=recording[0].tick, looks=assembly.looks,
    )  # fmt: skip
    _check_iterations(trace)
    whole = trace.of(Kind.PROGRAM)
    if len(whole):
        trace.begin, trace.end = float(trace.start[whole].min()), float(trace.stop[whole].max())
    if ranks and trace.ended_early:  # the ranks ran on until they were killed
        trace.end = float(trace.stop[~trace.unfinished].max(initial=trace.begin))
        np.clip(trace.stop, trace.start, np.maximum(trace.start, trace.end), out=trace.stop)
    return trace
