"""What a replay run found, besides its bounds."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence

from msgspec import Struct


class Operation(enum.Enum):
    """Something that a replay takes to be free, and that a real machine charges for."""

    REGION = "region"
    BARRIER = "barrier"
    REDUCTION = "reduction"
    THREAD_BARRIER = "thread barrier"
    THREAD_START = "thread start"
    PROCESS_START = "process start"
    MESSAGE = "message"
    COLLECTIVE = "collective"
    # Workers do these side by side, but only one at a time succeeds.
    LOCK = "lock"
    CHUNK = "chunk"
    TASK = "task"
    ATOMIC = "atomic"


class Burden(Struct, frozen=True, omit_defaults=True):
    """The operations of one kind at one line, in the judged region of a whole run."""

    operation: Operation
    location: str
    count: float  # one after another: all uses of one lock, but one thread's passes of a barrier
    workers: float  # that take part
    held: float = 0.0  # the share of all work that is done under the lock
    bytes: float = 0.0  # of all those messages


class Replay(Struct, frozen=True):
    work: float  # seconds of all threads in the judged region, with what was skipped
    turns: float = 0.0  # that they took on the CPU for it
    slow_motion: bool = False  # gave the bounds, and not the event replay
    spins_at: str = ""  # where threads spun, which was taken out
    unresolved: str = ""  # why neither method is sound, so that only the busiest thread gave the bound
    at_once: int = 0  # the most workers that had work at one time; 0 where that is not known
    burdens: Sequence[Burden] | None = None  # Older records have none.
    by_region: Mapping[str, Sequence[Burden]] = {}  # those of the other regions that have a bound
