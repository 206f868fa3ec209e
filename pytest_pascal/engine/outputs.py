"""Keeps the files that a program writes as a full run left them, whatever short runs do to them."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from pytest_pascal.errors import FileError
from pytest_pascal.measure.file_use import FileUse
from pytest_pascal.measure.scratch import Scratch
from pytest_pascal.model import Cell, Run

CLOCK_SLACK = 0.02  # seconds by which the kernel's stamps on files lag the clock


def _changed(paths: Iterable[str], run: Run) -> set[str]:
    """Fortran opens its inputs for writing too."""
    return {
        path
        for path in paths
        if not os.path.exists(path)
        or (os.path.isfile(path) and os.path.getmtime(path) > run.started - CLOCK_SLACK)
    }


class Outputs:
    def __init__(self) -> None:
        self._whole: set[str] = set()
        self._copies: dict[str, Path] = {}
        self._unknown: dict[str, Cell] = {}  # that only short runs have written
        self._scratch: Scratch | None = None

    def adopt(self, paths: Iterable[str]) -> None:
        """These are as a full run left them."""
        for path in paths:
            self._whole.add(path)
            self._unknown.pop(path, None)
            if copy := self._copies.pop(path, None):
                copy.unlink()

    def before_short_run(self) -> None:
        for path in filter(os.path.isfile, self._whole - self._copies.keys()):
            self._copies[path] = self._copy(path)

    def after(self, run: Run, files: FileUse, short: bool) -> None:
        written = _changed(files.written, run)
        if not short:
            self.adopt(written)
            return
        self._unknown |= dict.fromkeys(filter(os.path.exists, written - self._whole), run.cell)
        self._put_back(written)  # at once, since the next run may read them

    def cells_to_run_whole(self) -> set[Cell]:
        """Those that write files of their own, as where a name holds the thread count."""
        return set(self._unknown.values())

    def close(self) -> None:
        """Also after a run that was interrupted, of which no list has come."""
        self._put_back(self._copies)
        self._unknown.clear()
        self._copies.clear()
        if self._scratch:
            self._scratch.close()
            self._scratch = None

    def _copy(self, path: str) -> Path:
        self._scratch = self._scratch or Scratch(Path(tempfile.gettempdir()))
        try:
            return Path(shutil.copy2(path, self._scratch.path / os.urandom(8).hex()))
        except OSError as error:
            raise FileError(
                f"cannot keep a copy of {path} while short runs overwrite it: {error.strerror}. "
                "Make room in TMPDIR, or set rate=1."
            ) from None

    def _put_back(self, paths: Iterable[str]) -> None:
        for path in self._copies.keys() & set(paths):
            with contextlib.suppress(FileNotFoundError):
                copy = self._copies[path]
                if not os.path.exists(path) or os.stat(path).st_mtime_ns != copy.stat().st_mtime_ns:
                    shutil.copy2(copy, path)
