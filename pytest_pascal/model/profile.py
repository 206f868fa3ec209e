"""What the stack samples of one profile run showed."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence

from msgspec import Struct

# Keys of a run's Python lines: other threads, and the main one while it works and while it waits for them.
THREADS, MAIN_WORKING, MAIN_WAITING = "threads", "main working", "main waiting"


class Sign(enum.Enum):
    """What held a thread up when it was sampled."""

    NONE = ""
    ATOMIC = "atomic"  # on a variable that other threads use too
    SHARED_WRITE = "shared write"
    FALSE_SHARING = "false sharing"
    LOCK = "lock"  # one that the trace does not record
    FAULTS = "faults"
    MAPPING = "mapping"  # memory was being got from the kernel, or given back
    TRANSFER = "transfer"  # of Python objects between processes
    SPINNING = "spinning"


class Cost(Struct, frozen=True, omit_defaults=True):
    """The work of all threads with one stack and sign, in the judged region."""

    stack: tuple[str, ...]  # the user's lines, outermost first
    seconds: float
    callee: str = ""  # the function without lines that the last of them calls
    sign: Sign = Sign.NONE
    writer: str = ""  # the line that writes what the threads share
    idleness: float = 0.0  # seconds for which it kept other workers idle
    faults: float = 0.0


class Profile(Struct, frozen=True):
    costs: Sequence[Cost] = ()
    runnable: float = 0.0  # the mean number of working threads that ran or waited for a CPU
    # For a recorded call that has no line, by "cause place" or place: the user's nearest line, or a name.
    callers: Mapping[str, str] = {}
    compiled: Mapping[str, Sequence[int]] = {}  # lines with code, in files with directives under `#if`
    stale: Sequence[str] = ()  # source files that are newer than the program
