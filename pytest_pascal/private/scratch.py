"""Folders that last no longer than the process that made them, however that ends."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import stat
import subprocess
import tempfile
import time
import weakref
from pathlib import Path
from typing import IO

PREFIX = "pytest-pascal-"
JUST_MADE = 10.0  # seconds in which a folder's owner may not have locked it yet
# Its input ends when the owner dies. The program that was running may write for a moment longer.
JANITOR = 'read _; for _ in 1 2 3 4; do chmod -R u+rwX "$0"; rm -rf "$0" && break; sleep 1; done'


def remove(path: str | Path) -> None:
    """Removes a file or a whole folder of ours, whatever rights a program has left on it."""
    with contextlib.suppress(FileNotFoundError):
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
            return
        os.chmod(path, stat.S_IRWXU)
        for folder, names, _ in os.walk(path):
            for inner in (os.path.join(folder, name) for name in names):
                if not os.path.islink(inner):
                    os.chmod(inner, stat.S_IRWXU)
        shutil.rmtree(path)


def _remove_abandoned(parent: Path) -> None:
    """Removes what is left where the janitor died too, as when a container is stopped."""
    for folder in parent.glob(PREFIX + "*"):
        with contextlib.suppress(OSError), (folder / "lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_old = time.time() - os.fstat(lock.fileno()).st_mtime > JUST_MADE
            if is_old and folder.stat().st_uid == os.getuid():
                remove(folder)


def _close(path: Path, lock: IO[str], janitor: subprocess.Popen[bytes], owner: int) -> None:
    if os.getpid() != owner:  # A test has forked.
        return
    with contextlib.suppress(OSError):
        remove(path)
    with lock, janitor:
        janitor.kill()


class Scratch:
    def __init__(self, parent: Path) -> None:
        parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(parent)
        self.path = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent)).resolve()
        janitor = subprocess.Popen(
            ["/bin/sh", "-c", JANITOR, self.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={"PATH": os.pathsep.join([os.defpath, os.environ.get("PATH", "")])},
            start_new_session=True,
        )
        lock = (self.path / "lock").open("w")
        with contextlib.suppress(OSError):  # Some cluster file systems have no locks.
            fcntl.flock(lock, fcntl.LOCK_EX)
        self._close = weakref.finalize(self, _close, self.path, lock, janitor, os.getpid())

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.path))

    def close(self) -> None:
        self._close()
