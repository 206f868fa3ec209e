"""Reads the files that native/runtime/progress.c writes."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pytest_pascal.model import Point, PointKind
from pytest_pascal.trace.arrays import Floats, Ints
from pytest_pascal.trace.events import NANOSECOND
from pytest_pascal.trace.tracefile import Process, damaged

POINT_BITS, MAX_SNAPSHOTS, MAX_SEGMENTS = 10, 1024, 1 << 22
MAX_POINTS = 1 << POINT_BITS

POINT = np.dtype(
    [(name, "u8") for name in ("address", "kind", "longest", "shrinking")] + [("object", "S480")]
)
TALLY = np.dtype([(name, "i8") for name in ("count", "ticks", "last")])
SNAPSHOT = np.dtype([("ticks", "i8"), ("cpu", "i8"), ("waited", "i8"), ("tallies", TALLY, MAX_POINTS)])
FILE = np.dtype(
    [
        *((name, "i8") for name in ("points", "snapshots", "segments", "begun")),
        ("stamps", "i8", 3),
        ("pace", "i8"),
        ("before_window", "i8"),
        ("point", POINT, MAX_POINTS),
        ("now", SNAPSHOT),
        ("snapshot", SNAPSHOT, MAX_SNAPSHOTS),
        ("segment", "u8", MAX_SEGMENTS),
    ]
)


@dataclass(frozen=True)
class Totals:
    """Running totals, with a row for each moment and a column for each point. The last row is the end."""

    time: Floats
    cpu: Floats  # seconds of the whole process
    waited: Floats  # seconds of all its threads, without those in which no team had work
    count: Floats
    seconds: Floats  # in the point's segments
    last: Floats  # when it was last passed


@dataclass(frozen=True)
class Progress:
    """One process's way through its progress points. Times are seconds of its run's trace."""

    points: list[Point]
    codes: list[tuple[str, int]]  # each point's object file, and an address in it
    longest: Floats  # seconds of each point's longest chunk
    shrinking: list[bool]  # whether its chunks get smaller as the team grows, as a guided loop's
    totals: Totals
    pace: int  # the point that the run was told to count
    before_window: int  # its passages when the window began
    # When the run met the passages that it was told of.
    first: float | None
    begin: float | None
    end: float | None
    # The window's segments.
    start: Floats
    point: Ints


def _point(kind: PointKind, file: str, address: int) -> Point:
    """Names a point.

    A pthread barrier is counted by whichever thread comes last, from a line that may be its own."""
    if kind.is_item:
        return Point(kind, 0, "items")
    return Point(kind, 0 if kind is PointKind.THREAD_BARRIER else address, os.path.basename(file))


def read_progress(folder: str, process: Process, origin: int) -> Progress | None:
    """Reads a process's points, or gives None if it passed none.

    `origin` is the trace's 0, in monotonic nanoseconds."""
    header, tick = process.header, process.tick
    path = Path(folder, f"{header.pid}-{header.born_nanoseconds}.progress")
    if not path.exists() or path.stat().st_size != FILE.itemsize:
        return None
    data = np.memmap(path, FILE, "r")[0]
    size, snapshots, segments = (int(data[name]) for name in ("points", "snapshots", "segments"))
    if not (0 <= size <= MAX_POINTS and 0 <= snapshots <= MAX_SNAPSHOTS and 0 <= segments <= MAX_SEGMENTS):
        raise damaged("a bad table of progress points")
    if size < 2:
        return None
    born = (header.born_nanoseconds + header.clock_offset - origin) * NANOSECOND

    def moments(ticks: Ints) -> Floats:
        return np.asarray((ticks - header.born_ticks) * tick + born, np.float64)

    rows, table = data["snapshot"][:snapshots], data["point"][:size]
    tallies = np.concatenate(
        (np.zeros((1, size), TALLY), rows["tallies"][:, :size], [data["now"]["tallies"][:size]])
    )
    totals = Totals(
        time=moments(np.concatenate(([data["begun"]], rows["ticks"], [data["now"]["ticks"]]))),
        cpu=np.concatenate(([0], rows["cpu"], [data["now"]["cpu"]])) * NANOSECOND,
        waited=np.concatenate(([0], rows["waited"], [data["now"]["waited"]])) * tick,
        count=tallies["count"].astype(np.float64),
        seconds=tallies["ticks"] * tick,
        last=moments(tallies["last"]),
    )
    first, begin, end = (float(moments(stamp)) if stamp else None for stamp in data["stamps"])
    window, files = np.array(data["segment"][:segments]), [os.fsdecode(name) for name in table["object"]]
    point = (window & np.uint64(MAX_POINTS - 1)).astype(np.int64)
    if table["kind"].max() > max(PointKind) or point.max(initial=0) >= size:
        raise damaged("a bad progress point")
    codes = list(zip(files, table["address"].tolist(), strict=True))
    return Progress(
        points=[_point(PointKind(kind), *code) for kind, code in zip(table["kind"], codes, strict=True)],
        codes=codes,
        longest=table["longest"] * tick,
        shrinking=table["shrinking"].astype(bool).tolist(),
        totals=totals,
        pace=int(data["pace"]) % size,
        before_window=int(data["before_window"]),
        first=first,
        begin=begin,
        end=end,
        start=(window >> np.uint64(POINT_BITS)) * tick + (begin or 0.0),
        point=point,
    )
