"""The run again, on paper, with a CPU for every thread and free communication.

This says what each edge of an event means for the replay. native/replay/ plays it through, since that
goes one step at a time, and a run may have millions.
"""

from __future__ import annotations

import ctypes
import enum
import functools
import weakref
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pytest_pascal.bound.dependencies import Dependencies
from pytest_pascal.errors import PascalError
from pytest_pascal.programs import native
from pytest_pascal.trace.activity import HANDED_OUT, Activity, Pieces
from pytest_pascal.trace.arrays import Floats, Ints
from pytest_pascal.trace.events import Kind, Trace, among
from pytest_pascal.trace.views import Synchronisations, Teams

LIBRARY = native.ROOT / "libpascal_replay.so"

# These mirror native/replay/replay.h.
Role = enum.IntEnum("Role", "NO_ROLE POOLED MEMBER NESTED_MEMBER PLAIN_THREAD BARRIER LOCK_HOLD", start=0)
PIECE = np.dtype(
    [("start", "f8"), ("stop", "f8"), ("row", "i4"), ("thread", "i4"), ("at_lock", "?")], align=True
)
NO_MEMORY = -2
COLUMNS = {
    "first_row": np.int32,
    "process": np.int32,
    "forked_at": np.float64,
    "event": np.int32,
    "opens": np.bool_,
    "busy": np.bool_,
    "until": np.float64,
    "role": np.int8,
    "object": np.int64,
    "start": np.float64,
    "parts": np.int32,
    "post_at_start": np.int32,
    "post_at_stop": np.int32,
    "wait_at_start": np.int32,
    "wait_at_stop": np.int32,
}


class _Recording(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int32) for name in ("threads", "events", "keys")),
        *((name, ctypes.c_void_p) for name in COLUMNS),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(LIBRARY))
    except OSError as error:
        raise PascalError(f"{native.STALE} ({error})") from None
    pointer = ctypes.c_void_p
    library.pascal_script_new.argtypes, library.pascal_script_new.restype = [pointer], pointer
    library.pascal_script_free.argtypes, library.pascal_script_free.restype = [pointer], None
    library.pascal_script_pieces.argtypes, library.pascal_script_pieces.restype = [pointer], ctypes.c_int64
    library.pascal_replay.argtypes, library.pascal_replay.restype = [pointer] * 4, ctypes.c_int64
    return library


@dataclass(frozen=True)
class Replayed:
    span: float
    pieces: Pieces


def _roles(trace: Trace, parts: Ints) -> tuple[Ints, Ints]:
    """Gives each event's role, and the team, barrier or lock that it has it in."""
    role, target = np.zeros(len(parts), np.int8), np.zeros(len(parts), np.int64)
    role[among(trace.kind, HANDED_OUT) | (parts > 0)] = Role.POOLED
    role[trace.of(Kind.THREAD)] = Role.PLAIN_THREAD
    members = Teams(trace, trace.of(Kind.TEAM_WORK))
    role[members.events] = np.where(members.nested, Role.NESTED_MEMBER, Role.MEMBER)
    target[members.events] = members.serial
    for kind, its_role in ((Kind.BARRIER, Role.BARRIER), (Kind.LOCK_HOLD, Role.LOCK_HOLD)):
        events = trace.of(kind)
        role[events], target[events] = its_role, Synchronisations(trace, events).object
    return role, target


class Script:
    """Each thread's steps. Chunks and tasks leave their thread for a pool that the team drains."""

    def __init__(self, trace: Trace, activity: Activity, needs: Dependencies, parts: Ints) -> None:
        """`parts`: where positive, an event joins the pool as so many equal parts."""
        role, target = _roles(trace, parts)
        forked = [number and thread.main and thread.rank < 0 for number, thread in enumerate(trace.threads)]
        values = {
            "first_row": activity.thread_bounds(len(trace.threads)),
            "process": [thread.process for thread in trace.threads],
            "forked_at": np.where(forked, [thread.start for thread in trace.threads], np.nan),
            "event": activity.event,
            "opens": activity.opens,
            "busy": activity.busy,
            "until": activity.until,
            "role": role,
            "object": target,
            "start": trace.start,
            "parts": np.maximum(parts, 1),
            "post_at_start": needs.post_at_start,
            "post_at_stop": needs.post_at_stop,
            "wait_at_start": needs.wait_at_start,
            "wait_at_stop": needs.wait_at_stop,
        }
        columns: list[NDArray[np.generic]] = [
            np.ascontiguousarray(values[name], dtype) for name, dtype in COLUMNS.items()
        ]
        addresses = (column.ctypes.data for column in columns)
        recording = _Recording(len(trace.threads), len(trace.site), needs.keys, *addresses)
        self._rows = len(activity.event)
        self._script = _library().pascal_script_new(ctypes.byref(recording))
        if not self._script:
            raise MemoryError("no memory for the replay")
        weakref.finalize(self, _library().pascal_script_free, self._script)

    def span(self, work: Floats) -> float | None:
        """Says how long the replay lasts, given the seconds of work in each row of the activity.

        None without work, or if the threads block each other, as they can where the trace lacks an event."""
        count, span = self._play(work, None)
        return span if count > 0 else None

    def replay(self, work: Floats) -> Replayed | None:
        """Replays the run, and says when each thread worked and waited."""
        placed = np.empty(_library().pascal_script_pieces(self._script), PIECE)
        count, span = self._play(work, placed.ctypes.data)
        if count <= 0:
            return None
        own = placed[:count]
        return Replayed(span, Pieces(own["row"], own["thread"], own["start"], own["stop"], own["at_lock"]))

    def _play(self, work: Floats, pieces: int | None) -> tuple[int, float]:
        work, span = np.ascontiguousarray(work, np.float64).reshape(self._rows), ctypes.c_double()
        count = _library().pascal_replay(self._script, work.ctypes.data, pieces, ctypes.byref(span))
        if count == NO_MEMORY:
            raise MemoryError("no memory for the replay")
        return count, span.value
