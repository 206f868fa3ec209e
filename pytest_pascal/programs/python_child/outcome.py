"""What became of a Python kernel's call: the value that it returned, and the exceptions of its threads."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from types import TracebackType
from typing import Any, BinaryIO

import cloudpickle

WHOLE_OUTPUT = "PASCAL_WHOLE_OUTPUT"
# In the trace's folder, after the process's id: the pickled value, or why there is none, or an empty file.
RETURNED, NOT_RETURNED, TOO_LARGE = ".returned", ".not-returned", ".too-large"
SMALL = 1 << 16  # bytes that are handed back unasked
MOST_FAILURES = 100  # that are remembered; each keeps its frames' data alive


class _TooLarge(BaseException):
    """Not an Exception, which a value's own code for pickling might catch."""


class _Limited:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write(self, data: Any) -> int:
        if self._file.tell() + memoryview(data).nbytes > SMALL:
            raise _TooLarge
        return self._file.write(data)


def hand_back(value: object) -> None:
    if value is None or "PASCAL_TRACE" not in os.environ:
        return
    path = Path(os.environ["PASCAL_TRACE"], f"{os.getpid()}{RETURNED}")
    try:
        with path.open("wb") as file:
            # From protocol 5 on, an array is written without a copy that would count as the kernel's.
            cloudpickle.dump(value, file if WHOLE_OUTPUT in os.environ else _Limited(file), protocol=5)
    except _TooLarge:
        path.rename(path.with_suffix(TOO_LARGE))
    except Exception as error:
        path.unlink(missing_ok=True)
        path.with_suffix(NOT_RETURNED).write_text(f"cannot be pickled: {error}", errors="replace")


class _Failures:
    def __init__(self) -> None:
        self.in_threads: list[BaseException] = []
        self.in_futures: list[tuple[BaseException, TracebackType | None]] = []
        self.asked_for: set[type] = set()

    def unnoticed(self) -> list[BaseException]:
        """Says whether nobody saw the exception.

        Raising an exception again lengthens its traceback. A kernel that has handled one of a pool's
        exceptions knows of the others of that type."""
        raised = {type(error) for error, then in self.in_futures if error.__traceback__ is not then}
        lost = [error for error, _ in self.in_futures if type(error) not in raised | self.asked_for]
        return [*self.in_threads, *lost]


@contextlib.contextmanager
def threads_must_succeed() -> Iterator[None]:
    """Fails the run if a thread does.

    A thread that dies leaves its work undone, and the kernel looks all the faster. Python only prints its
    exception, or keeps it in a future that nobody may ask."""
    failures = _Failures()
    hook, set_exception, exception = threading.excepthook, Future.set_exception, Future.exception

    def on_thread_exception(raised: threading.ExceptHookArgs) -> None:
        if raised.exc_value and not (isinstance(raised.exc_value, SystemExit) and not raised.exc_value.code):
            failures.in_threads[MOST_FAILURES:] = [raised.exc_value]

    def remembering(self: Future[Any], exception: BaseException | None) -> None:
        if exception and len(failures.in_futures) < MOST_FAILURES:
            failures.in_futures.append((exception, exception.__traceback__))
        set_exception(self, exception)

    def noticing(self: Future[Any], timeout: float | None = None) -> BaseException | None:
        failures.asked_for.add(type(error := exception(self, timeout)))
        return error

    threading.excepthook = on_thread_exception
    Future.set_exception, Future.exception = remembering, noticing  # type: ignore[method-assign]
    try:
        yield
    finally:
        threading.excepthook = hook
        Future.set_exception, Future.exception = set_exception, exception  # type: ignore[method-assign]
        for error in (errors := failures.unnoticed())[:1]:
            traceback.print_exception(error)
    if errors:
        sys.exit(
            f"a worker thread of the kernel raised {errors[0]!r}, so its work was not done. "
            "If that is meant, catch it in the thread, or ask its future for it."
        )
