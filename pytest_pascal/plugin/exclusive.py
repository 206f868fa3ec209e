"""Under xdist, a scalability test runs while every other worker waits between two of its tests."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pytest_pascal.files import locked


class Turns:
    def __init__(self, run_id: str) -> None:
        folder = Path(tempfile.gettempdir())
        self._queue, self._machine = (
            folder / f"pytest-pascal.{run_id}.{name}" for name in ("queue", "machine")
        )

    @contextlib.contextmanager
    def take(self, alone: bool) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            # Whoever waits for the machine holds the queue, so a stream of short tests cannot starve it.
            with locked(self._queue):
                stack.enter_context(locked(self._machine, shared=not alone))
            yield

    def remove(self) -> None:
        for path in (self._queue, self._machine):
            path.unlink(missing_ok=True)
