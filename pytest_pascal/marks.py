"""The marks for Python kernels. Outside a measured run they run everything and record nothing."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

from pytest_pascal.programs.native import SETTING_UP, WARMING_UP, Place, Runtime, runtime

Item = TypeVar("Item")


def _active() -> Runtime | None:
    timed = "PASCAL_TRACE" in os.environ and WARMING_UP not in os.environ and SETTING_UP not in os.environ
    return runtime() if timed else None


def _caller() -> Place:
    frame = sys._getframe(2)
    return frame.f_lineno, frame.f_code.co_filename


def region(id: int) -> contextlib.AbstractContextManager[None]:
    """Times a `with` block as region `id`."""
    return _region(id, _caller())


def sample(id: int, sequence: Iterable[Item]) -> Iterator[Item]:
    """Yields a spread-out sample of independent items. The work must happen in the loop's body."""
    return _iterate("sample", id, sequence, _caller())


def steps(id: int, sequence: Iterable[Item]) -> Iterator[Item]:
    """Yields the first items of a loop whose steps depend on each other."""
    return _iterate("step", id, sequence, _caller())


def truncated() -> bool:
    """Says whether iterations may be left out, so that the result is not worth checking."""
    native = _active()
    return native.truncated() if native else WARMING_UP in os.environ


@contextlib.contextmanager
def _region(id: int, place: Place) -> Iterator[None]:
    native = _active()
    if native:
        native.start(id, place)
    try:
        yield
    finally:
        if native:
            native.stop(id, place)


def _iterate(kind: str, id: int, sequence: Iterable[Item], place: Place) -> Iterator[Item]:
    if not isinstance(sequence, Sized):
        raise TypeError(
            f"a marked loop needs a sequence with a length; put this {type(sequence).__name__} in a list"
        )
    if WARMING_UP in os.environ:
        return itertools.islice(sequence, 2)
    native = _active()
    return _ask_each(native, kind, id, sequence, len(sequence), place) if native else iter(sequence)


def _ask_each(
    native: Runtime, kind: str, id: int, sequence: Iterable[Item], total: int, place: Place
) -> Iterator[Item]:
    for index, item in enumerate(sequence):
        if native.ask(kind, id, index, total, place):
            try:
                yield item
            finally:
                native.stop(id, place)
