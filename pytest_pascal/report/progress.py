"""Says what is running: in place on a terminal, and as an occasional plain line anywhere else."""

from __future__ import annotations

import shutil
from collections.abc import Callable

from pytest_pascal import clock
from pytest_pascal.logs import for_log, printable

REDRAW_SECONDS = 0.1
LINE_SECONDS = 10.0
SAVE_CURSOR, RESTORE_CURSOR, CLEAR_TO_END = "\x1b7", "\x1b8", "\x1b[K"


class ProgressLine:
    def __init__(
        self, name: str, write: Callable[[str], None], live: bool, column: int = 0, every_update: bool = False
    ) -> None:
        """`column`: how much of the current line is taken already."""
        self._name, self._write, self._live, self._column = name, write, live, column
        self._interval = 0 if every_update else REDRAW_SECONDS if live else LINE_SECONDS
        self._begun = clock.now()
        self._shown = self._begun - REDRAW_SECONDS

    def update(self, text: str, news: bool = False) -> None:
        now = clock.now()
        if not news and now - self._shown < self._interval:
            return
        self._shown = now
        status = for_log(printable(f"[{now - self._begun:.0f} s] {text}"))
        if self._live:
            room = max(shutil.get_terminal_size().columns - self._column - 2, 0)
            self._write(f"{SAVE_CURSOR} {status[:room]}{CLEAR_TO_END}{RESTORE_CURSOR}")
        else:
            self._write(("\n" if self._column else "") + f"{for_log(printable(self._name))} {status}\n")
            self._column = 0

    def close(self) -> None:
        if self._live:
            self._write(CLEAR_TO_END)
