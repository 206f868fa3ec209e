"""What pascal-watch saw of a replay run: the turns that its threads took on their one CPU."""

from __future__ import annotations

import enum
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pytest_pascal.trace.arrays import Floats, Ints
from pytest_pascal.trace.events import NANOSECOND

# These mirror native/runtime/roster.h.
Origin = enum.IntEnum("Origin", "FIRST_THREAD OPENMP_THREAD OTHER_THREAD")
ROSTER = struct.Struct("7Q")
TURN = np.dtype(
    [*((name, "i8") for name in ("since", "seen", "ran", "queued", "starts", "wasted")), ("who", "i4", 4)]
)


class Roster(NamedTuple):
    """The head of the file, which can be read while the program runs. Times are in nanoseconds."""

    threads: int
    unmodelled: int
    short_turns: int
    spins: int
    unsure: int
    worked: int
    wasted: int


def read_roster(folder: str) -> Roster:
    with open(f"{folder}/roster", "rb", buffering=0) as file:
        return Roster(*ROSTER.unpack(file.read(ROSTER.size)))


@dataclass(frozen=True)
class Turns:
    """One row for each thread that had worked between two looks, in order of the looks, in seconds."""

    since: Floats  # the look before
    seen: Floats
    ran: Floats
    queued: Floats  # that it had been ready, and waiting for the CPU
    starts: Ints  # times that it was given the CPU; 0 where its last turn goes on
    wasted: Floats  # by all threads so far, on polling and on starting others
    thread: Ints
    origin: Ints
    process: Ints


def read_turns(folder: str, start: int) -> Turns:
    """`start` is when the program was started, in monotonic nanoseconds."""
    rows = np.fromfile(Path(folder, "turns"), TURN)
    since, seen = ((rows[name] - start) * NANOSECOND for name in ("since", "seen"))
    ran, queued, wasted = (rows[name] * NANOSECOND for name in ("ran", "queued", "wasted"))
    return Turns(since, seen, ran, queued, rows["starts"], wasted, *rows["who"].T[:3])


def read_spin(folder: str) -> list[tuple[str, int]]:
    """Gives the object file and return address of the calls that lead to the first spinning, innermost
    first."""
    path = Path(folder, "spin")
    lines = path.read_text(errors="surrogateescape").rstrip("\0").splitlines() if path.exists() else []
    return [(name, int(address)) for address, _, name in (line.partition(" ") for line in lines) if name]
