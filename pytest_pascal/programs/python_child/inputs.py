"""A fresh input for every call.

Set-up runs in every process that leads to a call, so that the kernel finds all that it has left there. Its
first result is kept in a file, so that every count gets the same data even from a set-up without a seed."""

from __future__ import annotations

import contextlib
import hashlib
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pytest_pascal.programs.native import SETTING_UP, runtime

KEPT = ".kept"  # beside the input's file: set-up's result
CUTS = ("PASCAL_RATE", "PASCAL_RATE_IS_DEFAULT", "PASCAL_LOOPS")  # native/marks/plan.c
DIGEST_BYTES = 32
LARGE_BYTES = 1 << 16  # a smaller buffer stays in the pickle

Load = Callable[[bytes, list[Any] | None], Any]


@contextlib.contextmanager
def _setting_up() -> Iterator[None]:
    """Has marked loops run whole: the data must be right."""
    cuts = {name: os.environ.pop(name) for name in CUTS if name in os.environ}
    listed = os.environ.get("PASCAL_FILES", "")
    os.environ.update({SETTING_UP: "1", "PASCAL_FILES": listed + "w"})
    runtime().follow_environment()
    try:
        yield
    finally:
        del os.environ[SETTING_UP]
        os.environ.update(cuts, PASCAL_FILES=listed)
        runtime().follow_environment()


def _room(size: int) -> Any:
    """Allocates a buffer.

    NumPy's own memory has the alignment and the huge pages that the original array had."""
    numpy = sys.modules.get("numpy")
    return numpy.empty(size, numpy.uint8) if numpy else bytearray(size)


def files_used(letters: bytes) -> set[bytes]:
    """Gives those that the hooks have listed with these letters, and that are still there."""
    listing = Path(os.environ.get("PASCAL_TRACE", ""), "files")
    entries = listing.read_bytes().split(b"\0") if listing.exists() else []
    used = (entry[1:] for entry in entries if entry and entry[:1] in letters and b"/__pycache__" not in entry)
    return set(filter(os.path.lexists, used))


class Input:
    def __init__(self, file: str, setup: Callable[[Any], Any] | None, keeps: bool, load: Load) -> None:
        self._file, self._setup, self._keeps, self._load = Path(file), setup, keeps, load
        self._kept = Path(file + KEPT)

    @property
    def has_copies(self) -> bool:
        """Says whether a further input can be had without another set-up."""
        return not self._setup or (self._keeps and self._kept.exists())

    def copy(self) -> Any:
        return self._read() if self._setup else self._load(self._file.read_bytes(), None)

    def fresh(self) -> Any:
        value = self._load(self._file.read_bytes(), None)
        if not self._setup:
            return value
        earlier = files_used(b"w")
        with _setting_up():
            value = self._setup(value)
        # A result may name the files that came with it, which no other process sees.
        self._keeps &= value is not None and files_used(b"w") <= earlier
        return self._shared(value) if self._keeps else value

    def _shared(self, value: object) -> Any:
        """Gives the first process's result, where this one differs from it."""
        import cloudpickle

        buffers: list[memoryview] = []

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            if large := buffer.raw().nbytes >= LARGE_BYTES:
                buffers.append(buffer.raw())
            return not large

        partial = self._kept.with_suffix(f".{os.getpid()}")
        try:
            data = cloudpickle.dumps(value, protocol=5, buffer_callback=stays_inside)
            hasher = hashlib.sha256(data)
            for buffer in buffers:
                hasher.update(buffer)
            if not self._kept.exists():
                self._load(data, list(buffers))  # Some objects are written without complaint, and never load.
                with partial.open("wb") as file:
                    file.write(hasher.digest())
                    pickle.dump((data, [buffer.nbytes for buffer in buffers]), file)
                    file.writelines(buffers)
                partial.replace(self._kept)
        except Exception:  # a handle of a compiled library, or a full disk
            partial.unlink(missing_ok=True)
            self._keeps = False
            return value
        with self._kept.open("rb") as first:
            return value if first.read(DIGEST_BYTES) == hasher.digest() else self._read()

    def _read(self) -> Any:
        """Reads it without mapping it, so that the timed call meets no page faults."""
        with self._kept.open("rb") as file:
            file.seek(DIGEST_BYTES)
            data, sizes = pickle.load(file)
            buffers = [_room(size) for size in sizes]
            for buffer in buffers:
                file.readinto(buffer)
        return self._load(data, buffers)
