"""Tells when a run that cannot end itself has reached its cut.

Its processes say so with files, which also reach here from other nodes. Looking for those every few
milliseconds would take 5% of a CPU from the run, so a process on this node also rings a named pipe.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

BELL = "bell"  # see pascal_announce in native/runtime/trace.c


def is_done(folder: str) -> bool:
    """Says whether it has reached its cut, or every rank in a pascal_paramount loop has run its count."""
    names = [Path(name) for name in os.listdir(folder)]
    began, done = ({name.stem for name in names if name.suffix == suffix} for suffix in (".began", ".done"))
    return bool(done) and began <= done


@contextlib.contextmanager
def bells(folders: Sequence[str]) -> Iterator[list[int]]:
    """Descriptors that can be read when `is_done` may have changed."""
    with contextlib.ExitStack() as stack:
        descriptors = []
        for folder in folders:
            with contextlib.suppress(OSError):  # without a bell, the run only ends a little later
                os.mkfifo(f"{folder}/{BELL}", 0o600)
                descriptors.append(os.open(f"{folder}/{BELL}", os.O_RDWR))
                stack.callback(os.close, descriptors[-1])
        yield descriptors
