"""Names for what each kind of event carries, as native/runtime/trace.h packs it.

A view is made of a trace and some of its events, and each property has one value for each of those.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pytest_pascal.trace.arrays import Bools, Floats, Ints
from pytest_pascal.trace.events import NANOSECOND, Trace

VISIT_DYNAMIC = 1 << 31  # beside the team size
LEVEL_BITS = 8  # below the thread number
TAG_BITS = 32  # below the peer


@dataclass(frozen=True)
class _View:
    trace: Trace
    events: Ints

    @property
    def _a(self) -> Ints:
        return self.trace.payload.a[self.events]

    @property
    def _b(self) -> Ints:
        return self.trace.payload.b[self.events]

    @property
    def _c(self) -> Ints:
        return self.trace.payload.c[self.events].astype(np.uint32).astype(np.int64)


class Iterations(_View):
    """SAMPLE, STEP and PARAMOUNT: one iteration that ran, or a block of them."""

    @property
    def index(self) -> Ints:
        return self._a

    @property
    def count(self) -> Ints:
        return self._b

    @property
    def weight(self) -> Floats:
        """Says how many iterations each stands for. 0 where the runtime delayed it."""
        with np.errstate(invalid="ignore"):  # any bits may be there in a damaged file
            return self._c.astype(np.uint32).view(np.float32).astype(np.float64)

    def count_once(self) -> None:
        """Makes each a single iteration that stands for itself."""
        self.trace.payload.b[self.events] = 1
        self.trace.payload.c[self.events] = np.float32(1).view(np.int32)


class Visits(_View):
    """PASS: one thread's way through one entry of a marked loop."""

    @property
    def declared(self) -> Ints:
        return self._a

    @property
    def skipped(self) -> Ints:
        return self._b

    @property
    def team_size(self) -> Ints:
        return self._c & ~VISIT_DYNAMIC

    @property
    def self_scheduled(self) -> Bools:
        return self._c >= VISIT_DYNAMIC


class Stalls(_View):
    """STALL and SLEEP: a wait for a CPU or for the time to pass, which ended at the event's start."""

    @property
    def seconds(self) -> Floats:
        return np.asarray(self._a * NANOSECOND)


class Readings(_View):
    """CLOCK: the program asked the time."""

    @property
    def nanoseconds(self) -> Ints:
        """Gives what it was told, by a clock that goes on while it is paused."""
        return self._a


class Teams(_View):
    """PARALLEL, and TEAM_WORK, which alone has a thread number and a level."""

    @property
    def serial(self) -> Ints:
        """Numbers the parallel regions of a process."""
        return self._a

    @property
    def size(self) -> Ints:
        return self._b

    @property
    def thread_number(self) -> Ints:
        return self._c >> LEVEL_BITS

    @property
    def nested(self) -> Bools:
        return self._c % (1 << LEVEL_BITS) > 0


class Chunks(_View):
    """CHUNK: self-scheduled work. Short chunks are logged several at a time."""

    @property
    def count(self) -> Ints:
        return self._b

    @property
    def dispatch_seconds(self) -> Floats:
        """Says what asking for one of them took."""
        return np.asarray(self._c * self.trace.tick)


class Lifetimes(_View):
    """THREAD: a plain thread, from its start to its end."""

    @property
    def token(self) -> Ints:
        """Gives the object of the signal that started it."""
        return self._a

    @property
    def handle(self) -> Ints:
        """Gives the object of the join that waits for it."""
        return self._b


class Synchronisations(_View):
    """BARRIER, LOCK_WAIT, LOCK_HOLD, WAIT, SIGNAL and JOIN."""

    @property
    def object(self) -> Ints:
        """Gives an address or a handle. 0 for the team's own barrier."""
        return self._a

    @property
    def starts_thread(self) -> Bools:
        """Says whether a signal starts a thread. A thread's token is odd, which no aligned address is."""
        return np.asarray(self._a & 1 == 1)


class MpiCalls(_View):
    """Sends and receives, and COLLECTIVE, which has no peer or tag."""

    @property
    def peer(self) -> Ints:
        """Gives the peer, which is negative where it is unknown."""
        return self._a >> TAG_BITS

    @property
    def tag(self) -> Ints:
        return self._a & (1 << TAG_BITS) - 1

    @property
    def bytes(self) -> Ints:
        return self._b

    @property
    def communicator(self) -> Ints:
        return self._c
