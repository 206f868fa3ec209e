"""Reads the list of files that native/hooks/files.c writes."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

NOT_THE_PROGRAMS = ("/__pycache__/", "/dev/shm/sem.")  # an interpreter keeps these sound by itself


@dataclass(frozen=True)
class FileUse:
    read: frozenset[str] = frozenset()
    written: frozenset[str] = frozenset()  # or opened so that it could be, or removed
    created: frozenset[str] = frozenset()  # of those, the ones that were not there before


def read_file_use(folder: str) -> FileUse:
    listing = Path(folder, "files")
    entries = os.fsdecode(listing.read_bytes()).split("\0") if listing.exists() else []
    first: dict[str, str] = {}  # the way in which each was first written
    read = set()
    for use, path in ((entry[0], os.path.realpath(entry[1:])) for entry in dict.fromkeys(entries) if entry):
        if any(part in path for part in NOT_THE_PROGRAMS):
            continue
        if use == "r":
            read.add(path)
        else:
            first.setdefault(path, use)
    return FileUse(
        frozenset(read), frozenset(first), frozenset(path for path, use in first.items() if use == "c")
    )
