"""A machine profile: what working together costs on the machine that times are predicted for."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Struct

TARGET_FORMAT = "pytest-pascal-machine"

Count = Annotated[int, Meta(ge=2, le=1 << 20)]
Seconds = Annotated[float, Meta(gt=0, le=60)]


class Price(enum.Enum):
    REGION = "region"  # to start and end an OpenMP region
    BARRIER = "barrier"
    THREAD_BARRIER = "thread_barrier"  # a POSIX one, at which threads sleep
    THREAD_START = "thread_start"
    PROCESS_START = "process_start"  # the fork alone: a replay counts what the parent does besides
    CACHE_LINE = "cache_line"  # to pass one from a core to another
    CONTENDED = "contended_lock"  # to take a lock that all threads want, with no work in between
    TASK = "task"  # to hand one out
    MESSAGE = "message"
    BYTE = "message_byte"
    COLLECTIVE = "collective"


class Target(Struct, frozen=True, tag_field="format", tag=TARGET_FORMAT):
    name: str
    seconds: Mapping[Price, Mapping[Count, Seconds]]  # by the number of workers
