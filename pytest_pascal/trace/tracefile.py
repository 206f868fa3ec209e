"""Reads the files that native/runtime/trace.h describes."""

from __future__ import annotations

import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pytest_pascal.errors import PascalError, RunError
from pytest_pascal.programs import native

MAGIC = 0x4543415254534150
MAX_LANES, MAX_SITES, MAX_DEPTH, MAX_CHUNKS, CHUNK_EVENTS, NAME_BYTES = 1024, 2048, 64, 3200, 409, 1 << 18
ENDED_EARLY, HOOKED, ASKED_TRUNCATED, SHELL, NO_SCHEDSTAT, HAS_REGIONS, HAS_POOL = 1, 2, 4, 8, 16, 32, 64

HEADER = struct.Struct("=4Q3q2I2i13I")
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

REBUILD = (
    "the program is linked with the runtime of another version of pytest-pascal. Rebuild it from a clean "
    "build folder, with the flags that `pytest-pascal flags` prints"
)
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
    queued: int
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
    concurrent_threads: int
    offered_threads: int
    nested_threads: int

    @property
    def lacks_schedstat(self) -> bool:
        """In a replay run: waits for the CPU went unseen and would count as work, so it gives no bound."""
        return bool(self.flags & NO_SCHEDSTAT)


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


def damaged(what: str) -> RunError:
    return RunError(f"the samples are damaged ({what}). Does the program write through a stray pointer?")


def read_process(path: str | Path) -> Process | None:
    """Reads one file, or gives None if its process was ended before it had written its header."""
    descriptor = os.open(path, os.O_RDONLY)

    def read(at: int, size: int) -> bytes:
        data = os.pread(descriptor, size, at) if size else b""
        if len(data) != size:
            raise damaged("the file is cut short")
        return data

    try:
        start = os.pread(descriptor, HEADER.size, 0)
        if not any(start[:8]):
            return None
        header = Header(*HEADER.unpack(read(0, HEADER.size)))
        if header.magic == MAGIC and not native.OLDEST_ABI <= header.abi <= native.ABI:
            raise PascalError(REBUILD)
        if (
            header.magic != MAGIC
            or header.lanes > MAX_LANES
            or header.chunks > MAX_CHUNKS
            or header.fault > len(FAULTS)
        ):
            raise damaged("a bad header")
        lanes = [LaneRow(*row) for row in LANE.iter_unpack(read(LANES_AT, header.lanes * LANE.size))]
        if any(lane.sites > MAX_SITES for lane in lanes):
            raise damaged("a bad thread table")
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
    """Reads the processes in order of rank and birth.

    A process that called exec counts once, as what it became."""
    found = (read_process(entry.path) for entry in os.scandir(folder) if entry.name.endswith(".trace"))
    processes = sorted(filter(None, found), key=lambda process: process.header.born_nanoseconds)
    latest = {process.header.pid: process for process in processes}
    kept = [process for process in processes if len(process.chunks) or latest[process.header.pid] is process]
    return sorted(kept, key=lambda process: (process.header.rank < 0, process.header.rank))
