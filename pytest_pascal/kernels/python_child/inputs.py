"""A fresh input for every call. Set-up runs once, and what it gives is kept in a file."""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pytest_pascal.kernels.native import SETTING_UP, runtime

KEPT, UNKEPT = (
    ".kept",
    ".unkept",
)  # beside the input's file: set-up's result, or a sign that it cannot be kept
CUTS = ("PASCAL_RATE", "PASCAL_RATE_IS_DEFAULT", "PASCAL_LOOPS")  # native/marks/plan.c
LARGE_BYTES = 1 << 16  # a smaller buffer stays in the pickle

Load = Callable[[bytes, list[Any] | None], Any]


@contextlib.contextmanager
def _setting_up() -> Iterator[None]:
    """Marked loops run whole: the data must be right."""
    cuts = {name: os.environ.pop(name) for name in CUTS if name in os.environ}
    os.environ[SETTING_UP] = "1"
    runtime().follow_environment()
    try:
        yield
    finally:
        del os.environ[SETTING_UP]
        os.environ.update(cuts)
        runtime().follow_environment()


def _room(size: int) -> Any:
    """NumPy's own memory has the alignment and the huge pages that the original array had."""
    numpy = sys.modules.get("numpy")
    return numpy.empty(size, numpy.uint8) if numpy else bytearray(size)


class Input:
    def __init__(self, file: str, setup: Callable[[Any], Any] | None, keeps: bool, load: Load) -> None:
        self._file, self._setup, self._keeps, self._load = Path(file), setup, keeps, load
        self._kept, self._unkept = Path(file + KEPT), Path(file + UNKEPT)

    @property
    def awaits_setup(self) -> bool:
        return bool(self._setup) and self._keeps and not (self._kept.exists() or self._unkept.exists())

    @property
    def repeats_setup(self) -> bool:
        return bool(self._setup) and not self._kept.exists()

    def fresh(self) -> Any:
        if self._kept.exists():
            return self._read()
        value = self._load(self._file.read_bytes(), None)
        if not self._setup:
            return value
        with _setting_up():
            value = self._setup(value)
        if self.awaits_setup:
            self._keep(value)
        return value

    def _keep(self, value: object) -> None:
        """A set-up that gives nothing works by its side effects, which no file can keep."""
        import cloudpickle

        buffers: list[memoryview] = []

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            if large := buffer.raw().nbytes >= LARGE_BYTES:
                buffers.append(buffer.raw())
            return not large

        partial = self._kept.with_suffix(f".{os.getpid()}")
        try:
            if value is None:
                raise pickle.PicklingError
            data = cloudpickle.dumps(value, protocol=5, buffer_callback=stays_inside)
            self._load(data, list(buffers))  # some objects are written without complaint, and never load
            with partial.open("wb") as file:
                pickle.dump((data, [buffer.nbytes for buffer in buffers]), file)
                file.writelines(buffers)
            partial.replace(self._kept)
        except Exception:  # a handle of a compiled library, or a full disk
            partial.unlink(missing_ok=True)
            self._unkept.touch()

    def _read(self) -> Any:
        """Read rather than mapped, so that the timed call meets no page faults that its data would not."""
        with self._kept.open("rb") as file:
            data, sizes = pickle.load(file)
            buffers = [_room(size) for size in sizes]
            for buffer in buffers:
                file.readinto(buffer)
        return self._load(data, buffers)
