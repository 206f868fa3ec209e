"""Reads the stack samples that the runtime takes in a profile run."""

from __future__ import annotations

import bisect
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pytest_pascal.kernels import native
from pytest_pascal.trace.tracefile import Header

MAX_FRAMES = 45  # as in the runtime
SAMPLE = np.dtype(
    [("since", "u8"), ("now", "u8"), ("thread", "u4"), ("depth", "u4"), ("frames", "u8", MAX_FRAMES)]
)
NOT_THE_USERS = ("/lib/", "/lib64/", "/usr/lib", "linux-vdso", str(native.ROOT))

Frame = tuple[str, int]  # object file, and address within it


@dataclass(frozen=True)
class RawSample:
    since: int  # ticks
    now: int
    thread: int
    frames: tuple[Frame, ...]  # outermost first


def _code(listing: Path) -> list[tuple[int, int, int, str]]:
    """Start, end, base and file of each stretch of the user's own code."""
    found = set()
    for line in os.fsdecode(listing.read_bytes()).splitlines():
        *numbers, path = line.split(" ", 3)
        own = not path.startswith(NOT_THE_USERS) and "libpascal_" not in path
        if own and len(numbers) == 3 and all(map(str.isdecimal, numbers)):
            base, start, size = map(int, numbers)
            found.add((base + start, base + start + size, base, path))
    return sorted(found)


def read_stack_samples(folder: str, header: Header) -> list[RawSample]:
    stem = Path(folder, f"{header.pid}-{header.born_nanoseconds}")
    try:
        data, code = stem.with_suffix(".looks").read_bytes(), _code(stem.with_suffix(".objects"))
    except OSError:
        return []
    rows = np.frombuffer(data, SAMPLE, len(data) // SAMPLE.itemsize)
    known: dict[int, Frame] = {}
    for address in np.unique(rows["frames"]).tolist():
        before = bisect.bisect(code, address, key=lambda stretch: stretch[0])
        if before and address < code[before - 1][1]:
            known[address] = code[before - 1][3], address - code[before - 1][2]
    return [
        RawSample(since, now, thread, tuple(known[at] for at in frames[:depth][::-1].tolist() if at in known))
        for since, now, thread, depth, frames in rows.tolist()
        if thread < header.lanes and since <= now
    ]
