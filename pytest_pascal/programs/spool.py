"""Files that carry a Python kernel and its data to other processes. They last no longer than their test."""

from __future__ import annotations

import contextlib
import fcntl
import shutil
import tempfile
import time
import weakref
from pathlib import Path
from typing import IO

from pytest_pascal.files import check_folder, digest, write_atomically

FOLDER = "parcels"  # in the cache, which compute nodes see too
JUST_MADE = 10.0  # seconds in which a folder's owner may not have locked it yet

_spools: weakref.WeakSet[Spool] = weakref.WeakSet()


def _remove(folder: Path, lock: IO[str]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    lock.close()


def _remove_abandoned(parent: Path) -> None:
    """Removes what a killed run left, and the loose files of earlier versions."""
    for entry in parent.iterdir():
        with contextlib.suppress(OSError):
            if time.time() - entry.stat().st_mtime < JUST_MADE:
                continue
            if entry.is_file():
                entry.unlink()
                continue
            with (entry / "lock").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(entry)


class Spool:
    def __init__(self, cache: Path) -> None:
        self._parent = cache / FOLDER
        self._folder: Path | None = None
        _spools.add(self)

    def folder(self) -> Path:
        if not self._folder:
            check_folder(self._parent)
            _remove_abandoned(self._parent)
            self._folder = Path(tempfile.mkdtemp(dir=self._parent))
            lock = (self._folder / "lock").open("w")
            with contextlib.suppress(OSError):  # some cluster file systems have no locks
                fcntl.flock(lock, fcntl.LOCK_EX)
            self._remove = weakref.finalize(self, _remove, self._folder, lock)
        return self._folder

    def keep(self, data: bytes) -> Path:
        path = self.folder() / digest(data)[:24]
        if not path.exists():
            write_atomically(path, data)
        return path

    def empty(self) -> None:
        """Removes its files. It can be filled again."""
        if self._folder:
            self._folder = None
            self._remove()


def empty_spools() -> None:
    for spool in list(_spools):
        spool.empty()
