"""The file through which a run's clocks leave out its pauses (native/runtime/pauses.h)."""

from __future__ import annotations

import struct
from pathlib import Path

from pytest_pascal.model import Run, RunKind

FILE = "pauses"
LAYOUT = struct.Struct("4QQII")
MOST_SLEEP_AT_RISK = 0.01  # of its time, which is about what two runs by turns differ by
# Of its time, and seconds: no thread was on a CPU or waiting for one. Starting a process explains less.
MOST_IDLE, MOST_IDLE_ALONE, LEAST_IDLE = 0.25, 0.1, 0.02


def make_pauses_file(folder: str) -> None:
    Path(folder, FILE).write_bytes(bytes(LAYOUT.size))


def why_no_pauses(folder: str, run: Run, mpi: bool) -> str:
    """Says how pauses would change this run, if they would. MPI's own threads bear them, and its launcher
    idles outside what is timed."""
    *_, sleep_at_risk, is_interruptible, _ = LAYOUT.unpack(Path(folder, FILE).read_bytes())
    if sleep_at_risk / 1e9 > MOST_SLEEP_AT_RISK * run.wall:
        return "it sleeps, and its sleeps would pass while it is paused"
    if mpi:
        return ""
    most_idle = MOST_IDLE_ALONE if run.cell.workers == 1 else MOST_IDLE
    idle = run.wall - run.cpu - run.queued - run.contention
    if run.kind is RunKind.TIMED and idle > most_idle * run.wall + LEAST_IDLE:  # Only these count queueing.
        return "it waits for a device, a timer or another process, which would go on while it is paused"
    return "it waits in a call that a pause would interrupt, such as epoll_wait" if is_interruptible else ""
