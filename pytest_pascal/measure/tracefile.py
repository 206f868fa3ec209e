"""Reads the files that native/trace.h describes."""

from __future__ import annotations

import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pytest_pascal.analysis.trace import LOOPS, Floats, Kind, Lane, Site, Trace
from pytest_pascal.errors import PascalError, RunError
from pytest_pascal.kernels import native
from pytest_pascal.measure.symbols import Places, Symbols

MAGIC = 0x4543415254534150
MAX_LANES, MAX_SITES, MAX_DEPTH, MAX_CHUNKS, CHUNK_EVENTS, NAME_BYTES = 1024, 2048, 64, 3200, 409, 1 << 18
ENDED_EARLY, HOOKED, ASKED_TRUNCATED, SHELL = 1, 2, 4, 8

HEADER = struct.Struct("=4Q2q2I2i10I")
LANE = struct.Struct("=2I3Q32x")
SITE = struct.Struct("=q4Qd3I2H")
EVENT = np.dtype([("start", "u8"), ("stop", "u8"), ("a", "i8"), ("b", "i8"), ("c", "u4"), ("site", "u4")])
CHUNK = np.dtype(
    {"names": ["lane", "used", "events"], "formats": ["u4", "u4", (EVENT, CHUNK_EVENTS)], "itemsize": 16384}
)
LANES_AT = 256
NAMES_AT = LANES_AT + MAX_LANES * LANE.size
SITES_AT = NAMES_AT + NAME_BYTES
CHUNKS_AT = -(-(SITES_AT + MAX_LANES * MAX_SITES * SITE.size) // CHUNK.itemsize) * CHUNK.itemsize
LARGEST_BYTES = MAX_CHUNKS * CHUNK.itemsize

FAULTS = {
    1: "pascal_stop({id}){at} has no start before it on the same thread. "
    "Add pascal_start({id}), or check the id.",
    2: "an iteration of loop {id} was still open when the next began{at}. "
    "Call pascal_stop({id}) on every path out of an iteration, and give other regions other ids.",
    3: f"regions nest more than {MAX_DEPTH} deep{{at}}. Is a pascal_stop missing?",
    4: f"a thread passed more than {MAX_SITES} different marks and call sites{{at}}. Use fewer region ids.",
    5: f"more than {MAX_LANES} threads were alive at once, which is the limit.",
    6: "pascal_paramount({id}, ...){at} needs a paramount and a total_it of at least 1.",
    7: "the region id {id}{at} is negative. Ids count from 0.",
}


class Header(NamedTuple):
    magic: int
    born_ticks: int
    born_nanoseconds: int
    died: int
    clock_offset: int
    fault_id: int
    abi: int
    pid: int
    rank: int
    world: int
    flags: int
    lanes: int
    chunks: int
    name_bytes: int
    largest_team: int
    started_threads: int
    fault: int
    fault_line: int
    fault_name: int
    cpus: int


class LaneRow(NamedTuple):
    busy: int
    sites: int
    cut: int
    ticks: int
    nanoseconds: int


class SiteRow(NamedTuple):
    id: int
    address: int
    total: int
    ticks: int
    last: int
    owed: float
    name: int
    line: int
    stop_line: int
    kind: int
    parent: int


@dataclass
class Process:
    header: Header
    names: bytes
    lanes: list[LaneRow]
    sites: list[list[SiteRow]]
    chunks: NDArray[np.void]

    def name(self, offset: int) -> str:
        return os.fsdecode(self.names[offset : offset + 4096].partition(b"\0")[0])

    def fault(self) -> str | None:
        header = self.header
        at = f" at {self.name(header.fault_name)}:{header.fault_line}" if header.fault_name else ""
        return FAULTS[header.fault].format(id=header.fault_id, at=at) if header.fault else None

    @property
    def tick(self) -> float:
        latest = max(self.lanes, key=lambda lane: lane.ticks, default=None)
        if (
            not latest
            or latest.ticks <= self.header.born_ticks
            or latest.nanoseconds <= self.header.born_nanoseconds
        ):
            return 1e-9
        return (
            (latest.nanoseconds - self.header.born_nanoseconds)
            / (latest.ticks - self.header.born_ticks)
            / 1e9
        )


def _damaged(what: str) -> RunError:
    return RunError(f"the samples are damaged ({what}). Does the program write through a stray pointer?")


def read_process(path: str | Path) -> Process | None:
    """None for a process that was ended before it had written its header."""
    descriptor = os.open(path, os.O_RDONLY)

    def read(at: int, size: int) -> bytes:
        data = os.pread(descriptor, size, at) if size else b""
        if len(data) != size:
            raise _damaged("the file is cut short")
        return data

    try:
        start = os.pread(descriptor, HEADER.size, 0)
        if not any(start[:8]):
            return None
        header = Header(*HEADER.unpack(read(0, HEADER.size)))
        if header.magic == MAGIC and header.abi != native.ABI:
            raise PascalError(native.STALE)
        if (
            header.magic != MAGIC
            or header.lanes > MAX_LANES
            or header.chunks > MAX_CHUNKS
            or header.fault > len(FAULTS)
        ):
            raise _damaged("a bad header")
        lanes = [LaneRow(*row) for row in LANE.iter_unpack(read(LANES_AT, header.lanes * LANE.size))]
        if any(lane.sites > MAX_SITES for lane in lanes):
            raise _damaged("a bad thread table")
        tables = [
            read(SITES_AT + n * MAX_SITES * SITE.size, lane.sites * SITE.size) for n, lane in enumerate(lanes)
        ]
        return Process(
            header,
            read(NAMES_AT, min(header.name_bytes, NAME_BYTES)),
            lanes,
            [[SiteRow(*row) for row in SITE.iter_unpack(table)] for table in tables],
            np.frombuffer(read(CHUNKS_AT, header.chunks * CHUNK.itemsize), CHUNK),
        )
    finally:
        os.close(descriptor)


def read_folder(folder: str | Path) -> list[Process]:
    """In order of rank and birth. A process that called exec counts once, as what it became."""
    found = (read_process(entry.path) for entry in os.scandir(folder) if entry.name.endswith(".trace"))
    processes = sorted(filter(None, found), key=lambda process: process.header.born_nanoseconds)
    latest = {process.header.pid: process for process in processes}
    kept = [process for process in processes if len(process.chunks) or latest[process.header.pid] is process]
    return sorted(kept, key=lambda process: (process.header.rank < 0, process.header.rank))


class _Assembly:
    """Gathers processes into one trace."""

    def __init__(self, origin: int, wall: float, places: Places, cwd: Path, root: Path):
        self.origin, self.wall, self.places, self.cwd, self.root = origin, wall, places, cwd, root
        self.sites: list[Site] = []
        self.lanes: list[Lane] = []
        self.columns: list[tuple[NDArray[np.generic], ...]] = []
        self.cuts: list[float] = []
        self._files: dict[str, str] = {}

    def add(self, number: int, process: Process) -> None:
        header, tick = process.header, process.tick
        born = (header.born_nanoseconds + header.clock_offset - self.origin) / 1e9

        def seconds(ticks: NDArray[np.uint64]) -> Floats:
            return (ticks - np.uint64(header.born_ticks)).astype(np.int64) * tick + born

        def second(ticks: int) -> float:
            return (ticks - header.born_ticks) * tick + born

        died = second(header.died) if header.died else self.wall
        first_site = np.zeros(len(process.lanes) + 1, np.int64)
        for position, rows in enumerate(process.sites):
            first_site[position] = first = len(self.sites)
            for row in rows:
                if (
                    not 1 <= row.kind <= len(Kind)
                    or row.parent > len(self.sites) - first
                    or not 0 <= row.owed < 1e30
                ):
                    raise _damaged("a bad site")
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
            raise _damaged("a bad block of events")
        order = np.argsort(chunks["lane"], kind="stable")
        events = np.concatenate(
            [chunks["events"][n, : chunks["used"][n]] for n in order] or [np.empty(0, EVENT)]
        )
        lane = np.repeat(chunks["lane"][order].astype(np.int64), chunks["used"][order])
        if not events["site"].all():  # a thread was ended halfway through writing one
            lane, events = lane[events["site"] > 0], events[events["site"] > 0]
        site = first_site[lane] + events["site"] - 1
        if (site >= first_site[lane + 1]).any():
            raise _damaged("an event without a site")
        start, unfinished = seconds(events["start"]), events["stop"] == 0
        if len(start) and not (born - 1 < start.min() and start.max() < born + 2 * self.wall + 1):
            raise _damaged("an event outside the run")
        stop = np.maximum(start, np.where(unfinished, died, seconds(events["stop"])))
        self.columns.append(
            (start, stop, events["a"], events["b"], events["c"].astype(np.int64), site, unfinished)
        )

    def _place(self, process: Process, row: SiteRow) -> tuple[str, int]:
        name = process.name(row.name)
        frames = [(name, row.line)] if row.line else self.places.get((name, row.address), [("", 0)])
        # An implicit barrier has no line of its own, and takes that of whatever was inlined before it.
        file, line = frames[-1 if row.kind == Kind.BARRIER else 0]
        if line and file not in self._files:
            self._files[file] = (
                relative_to(self.cwd / file, self.root) if (self.cwd / file).exists() else file
            )
        return self._files.get(file, file), line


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
        raise _damaged("an iteration without a count")


def assemble(
    processes: list[Process], origin: int, wall: float, symbols: Symbols, cwd: Path, root: Path
) -> Trace:
    """`origin` is when the program was started, in monotonic nanoseconds."""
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
    assembly = _Assembly(origin, wall, symbols.resolve(addresses), cwd, root)
    for number, process in enumerate(recording):
        assembly.add(number, process)
    start, stop, a, b, c, site, unfinished = (
        np.concatenate(column) for column in zip(*assembly.columns, strict=True)
    )
    trace = Trace(
        0.0, wall, assembly.sites, assembly.lanes, start, stop, a, b, c, site, unfinished,
        cut=min(assembly.cuts, default=None),
        ended_early=any(process.header.flags & ENDED_EARLY for process in processes),
        tick=recording[0].tick,
    )  # fmt: skip
    _check_iterations(trace)
    whole = trace.of(Kind.PROGRAM)
    if len(whole):
        trace.begin, trace.end = float(trace.start[whole].min()), float(trace.stop[whole].max())
    if ranks and trace.ended_early:  # the ranks ran on until they were killed
        trace.end = float(trace.stop[~trace.unfinished].max(initial=trace.begin))
        np.clip(trace.stop, trace.start, np.maximum(trace.start, trace.end), out=trace.stop)
    return trace
