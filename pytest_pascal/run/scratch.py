"""A folder for trace files, in memory where there is room."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path

from pytest_pascal.errors import FileError
from pytest_pascal.private.scratch import Scratch
from pytest_pascal.trace.tracefile import LARGEST_BYTES

IN_MEMORY = Path("/dev/shm")
FULL_TRACES = 16  # Where more processes share the work, each has too little to fill its own.


def _has_room(folder: Path, needed: int) -> bool:
    try:
        return os.access(folder, os.W_OK) and shutil.disk_usage(folder).free > needed
    except OSError:
        return False


def scratch_for_traces(processes: int, shared: Path | None = None) -> Scratch:
    """Gives a folder with room for traces.

    A program that writes to a mapped file on a full disk is killed, so room is checked first."""
    needed = LARGEST_BYTES * min(processes, FULL_TRACES)
    if not shared and _has_room(IN_MEMORY, LARGEST_BYTES * FULL_TRACES):  # Any program may fork.
        return Scratch(IN_MEMORY)
    for place in [shared] if shared else [Path(tempfile.gettempdir()), IN_MEMORY]:
        if _has_room(place, needed):
            return Scratch(place)
    raise FileError(
        f"traces need {needed >> 20} MB free in {shared or tempfile.gettempdir()}. Make room, or set TMPDIR."
    )
