"""SIGTERM, which is how CI cancels a job, ends the run as Ctrl-C does. Once all is written, the process
dies of it after all. Imported by every pytest run: keep it light."""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import sys
import threading
from collections.abc import Generator
from typing import Any

import pytest

_forking = threading.local()


def _hold() -> None:
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _release() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _release_in_child() -> None:
    if isinstance(signal.getsignal(signal.SIGTERM), Termination):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _release()


@functools.cache
def _spare_children() -> None:
    """Restores the signal in forks.

    A process that some test forks must still die of `terminate()`, however soon that comes."""
    os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_release_in_child)


class Termination:
    def __init__(self) -> None:
        self._session: pytest.Session | None = None
        self._workers: list[Any] = []
        self._received = False

    def watch(self) -> None:
        """Watches for termination, in runs that have something to keep.

        Another's handler is left in place."""
        on_main = threading.current_thread() is threading.main_thread()
        if on_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            _spare_children()
            signal.signal(signal.SIGTERM, self)

    def __call__(self, number: int, frame: object) -> None:
        again, self._received = self._received, True
        if again:
            return
        for node in self._workers:  # xdist would let them run on for seconds
            process = getattr(getattr(node.gateway, "_io", None), "popen", None)
            if process and node.gateway.spec.popen:
                process.terminate()
        if self._session:
            self._session.shouldstop = "SIGTERM"  # should a test swallow the exception
            raise self._session.Interrupted("SIGTERM")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        self._session = session
        try:
            if self._received:
                raise session.Interrupted("SIGTERM")
            return (yield)
        finally:
            self._session = None  # from here on, the reports are being written

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        self._workers.append(node)

    def close(self) -> None:
        if signal.getsignal(signal.SIGTERM) is self:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if self._received:
            for stream in filter(None, (sys.stdout, sys.stderr, sys.__stdout__)):
                with contextlib.suppress(OSError, ValueError):
                    stream.flush()
            signal.raise_signal(signal.SIGTERM)
