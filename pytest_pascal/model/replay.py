"""What a replay run found, besides its bounds."""

from __future__ import annotations

from msgspec import Struct


class Replay(Struct, frozen=True):
    work: float  # seconds of all threads in the judged region, with what was skipped
    turns: float = 0.0  # that they took on the CPU for it
    slow_motion: bool = False  # gave the bounds, and not the event replay
    spins_at: str = ""  # where threads spun, which was taken out
