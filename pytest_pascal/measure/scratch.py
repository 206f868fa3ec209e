"""A folder for trace files, in memory where there is room."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import tempfile
import time
from pathlib import Path

from pytest_pascal.errors import FileError
from pytest_pascal.trace.tracefile import LARGEST_BYTES

PREFIX = "pytest-pascal-"
JUST_MADE = 10.0  # seconds in which a folder's owner may not have locked it yet


def _has_room(folder: Path, needed: int) -> bool:
    try:
        return os.access(folder, os.W_OK) and shutil.disk_usage(folder).free > needed
    except OSError:
        return False


def _remove_abandoned(parent: Path) -> None:
    """A killed run cannot clean up after itself."""
    for folder in parent.glob(PREFIX + "*"):
        with contextlib.suppress(OSError), (folder / "lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if (
                folder.stat().st_uid == os.getuid()
                and time.time() - os.fstat(lock.fileno()).st_mtime > JUST_MADE
            ):
                shutil.rmtree(folder)


class Scratch:
    def __init__(self, parent: Path) -> None:
        _remove_abandoned(parent)
        self.path = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent)).resolve()
        self._lock = (self.path / "lock").open("w")
        with contextlib.suppress(OSError):
            fcntl.flock(self._lock, fcntl.LOCK_EX)

    @classmethod
    def for_traces(cls, processes: int, shared: Path | None = None) -> Scratch:
        """A program that writes to a mapped file on a full disk is killed, so room is checked first."""
        needed = LARGEST_BYTES * min(processes, 8)
        places = [shared] if shared else [Path("/dev/shm"), Path(tempfile.gettempdir())]
        for place in places:
            if _has_room(place, needed):
                return cls(place)
        raise FileError(f"traces need {needed >> 20} MB free in {places[-1]}. Make room, or set TMPDIR.")

    def close(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        self._lock.close()
