"""The limit on jobs at once, which holds across processes: xdist's workers share it."""

from __future__ import annotations

import fcntl
import os
from pathlib import Path
from typing import IO

from pytest_pascal.files import check_folder


class Slots:
    def __init__(self, folder: Path, count: int) -> None:
        self._folder, self._count = folder, count
        self._held: dict[int, IO[str]] = {}

    def take(self) -> int | None:
        check_folder(self._folder)
        for number in sorted(set(range(self._count)) - self._held.keys()):
            handle = (self._folder / f"{os.environ.get('SLURM_JOB_ID', 'queue')}-{number}").open("a")
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                handle.close()
                continue
            except OSError:
                pass  # a file system without locks: the limit holds for this process alone
            self._held[number] = handle
            return number
        return None

    def keep_only(self, numbers: set[int | None]) -> None:
        for number in self._held.keys() - numbers:
            self._held.pop(number).close()
