"""Notices where runs on the real files do not all start alike, since the first has left its work behind."""

from __future__ import annotations

import os

from pytest_pascal.model import Cell, Run
from pytest_pascal.run.executor import Measurement

# A shared CPU can fall to half its speed, and starting a process can take some hundredths of a second.
MOST_NOISE, LEAST_DIFFERENCE = 2.5, 0.05
CLOCK_SLACK = 0.02  # seconds by which the kernel's stamps on files lag the clock


class WorkAlreadyDone(Exception):
    """Later runs say nothing of the program. The message says what showed that."""


def has_changed(path: str, run: Run) -> bool:
    """Says whether the real file has changed since the run began."""
    return os.path.isfile(path) and os.path.getctime(path) > run.started - CLOCK_SLACK


class RealRuns:
    def __init__(self, is_known_to_write: bool) -> None:
        self.is_known_to_write = is_known_to_write
        self._first: Run | None = None
        self._is_repeated = False
        self._written: set[str] = set()

    @property
    def cell_to_repeat(self) -> Cell | None:
        """Gives the cell to run again.

        The first run is the only one that is sure to do all the work, so it needs a like."""
        return self._first.cell if self._first and not self._is_repeated else None

    def take(self, measurement: Measurement) -> None:
        run, files = measurement.run, measurement.files
        for path in sorted(files.read & self._written):
            raise WorkAlreadyDone(f"it reads {path}, which its earlier runs wrote")
        if self.is_known_to_write and not run.threads_seen:
            raise WorkAlreadyDone("the hooks cannot see whether it reads what its earlier runs wrote")
        self._written.update(path for path in files.written if has_changed(path, run))
        if not self._first:
            self._first = run
        elif run.cell == self._first.cell:
            self._is_repeated = True
            if self._first.wall - self._first.contention > MOST_NOISE * run.wall + LEAST_DIFFERENCE:
                raise WorkAlreadyDone(
                    f"its first run took {self._first.wall:.2g} s, and a later one only {run.wall:.2g} s"
                )
