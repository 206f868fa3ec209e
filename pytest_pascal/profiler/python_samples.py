"""Reads what the watcher saw in a Python process."""

from __future__ import annotations

import bisect
import contextlib
import json
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from pytest_pascal.programs.python_child.watcher import SUFFIX


class PythonStack(NamedTuple):
    nanoseconds: int = 0
    lines: tuple[tuple[str, int], ...] = ()  # the user's, outermost first
    callee: str = ""
    state: str = ""


class PythonSamples:
    def __init__(self, folder: str, pid: int) -> None:
        self.by_thread: dict[int, list[PythonStack]] = defaultdict(list)
        with contextlib.suppress(OSError, ValueError):  # the last line may be cut short
            for line in Path(folder, f"{pid}{SUFFIX}").read_bytes().splitlines():
                now, threads = json.loads(line)
                for tid, lines, callee, state in threads:
                    self.by_thread[tid].append(PythonStack(now, tuple(map(tuple, lines)), callee, state))

    def at(self, tid: int, nanoseconds: float) -> PythonStack:
        """The next one seen: the watcher gets the GIL as a long call ends, with its line still in place."""
        stacks = self.by_thread.get(tid) or [PythonStack()]
        return stacks[
            min(bisect.bisect(stacks, nanoseconds, key=lambda own: own.nanoseconds), len(stacks) - 1)
        ]
