"""Reads the stack samples that the runtime takes in a profile run."""

from __future__ import annotations

import bisect
import os
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pytest_pascal.trace.symbols import Frame, Symbols
from pytest_pascal.trace.tracefile import Header

# As in the runtime.
OWN_FRAMES, MAX_FRAMES = 3, 64
MAX_SAMPLES, LISTING_BYTES = 1 << 17, 1 << 20
COUNTS = struct.Struct("2Q")  # of samples, and of the listing's bytes
REGISTERS = (
    *(f"r{number}" for number in range(8, 16)),
    "rdi",
    "rsi",
    "rbp",
    "rbx",
    "rdx",
    "rax",
    "rcx",
    "rsp",
)
SAMPLE = np.dtype(
    [
        *((name, "u8") for name in ("since", "now", "cpu", "kernel", "queued")),
        *((name, "u4") for name in ("faults", "tid", "thread", "depth")),
        ("registers", "u8", len(REGISTERS)),
        ("frames", "u8", OWN_FRAMES + MAX_FRAMES),
    ]
)
NO_FRAME = "", 0  # code that was made at run time


class RawSample(NamedTuple):
    since: int  # ticks
    now: int
    cpu: int  # nanoseconds
    kernel: int  # of those; it is counted by timer ticks, and is right only on average
    queued: int
    faults: int
    tid: int
    thread: int
    registers: list[int]  # in the order of REGISTERS
    next_instruction: int  # its address in the process
    frames: tuple[Frame, ...]  # outermost first


class Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    path: str


def _mappings(listing: bytes) -> list[Mapping]:
    """Gives the lines of /proc/self/maps."""
    found = []
    for line in os.fsdecode(listing).split("\n"):
        if len(fields := line.split(None, 5)) == 6 and fields[5].startswith("/"):
            start, end, offset = (int(text, 16) for text in (*fields[0].split("-"), fields[2]))
            found.append(Mapping(start, end, offset, fields[5]))
    return sorted(found)


def read_stack_samples(folder: str, header: Header, symbols: Symbols) -> list[RawSample]:
    try:
        with Path(folder, f"{header.pid}-{header.born_nanoseconds}.samples").open("rb") as file:
            count, listed = COUNTS.unpack(file.read(COUNTS.size))
            code = _mappings(file.read(min(listed, LISTING_BYTES)))
            file.seek(COUNTS.size + LISTING_BYTES)
            data = file.read(min(count, MAX_SAMPLES) * SAMPLE.itemsize)
    except (OSError, ValueError, struct.error):
        return []
    rows = np.frombuffer(data, SAMPLE, len(data) // SAMPLE.itemsize)
    known: dict[int, Frame] = {}
    for address in np.unique(rows["frames"]).tolist():
        before = bisect.bisect(code, address, key=lambda mapping: mapping.start)
        if before and address < (own := code[before - 1]).end:
            known[address] = own.path, symbols.object(own.path).address_of(address - own.start + own.offset)
    samples = []
    for since, now, cpu, kernel, queued, faults, tid, thread, depth, registers, frames in rows.tolist():
        if thread < header.lanes and since <= now and (inner_first := frames[OWN_FRAMES:depth].tolist()):
            stack = tuple(known.get(address, NO_FRAME) for address in reversed(inner_first))
            usage = cpu, kernel, queued, faults
            samples.append(
                RawSample(since, now, *usage, tid, thread, registers.tolist(), inner_first[0], stack)
            )
    return samples
