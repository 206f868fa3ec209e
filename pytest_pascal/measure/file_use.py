"""Reads the list of files that native/hooks/files.c writes."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

NOT_THE_PROGRAMS = ("/__pycache__/", "/dev/shm/sem.")  # an interpreter keeps these sound by itself
THE_SYSTEMS = ("/proc/", "/sys/")  # the hooks leave these out, but not links to them, such as /etc/mtab
BYTECODE = re.compile(r"/__pycache__/([^/.]+)[^/]*\.pyc$")  # which is read in place of its source


@dataclass(frozen=True)
class FileUse:
    read: frozenset[str] = frozenset()
    written: frozenset[str] = frozenset()  # or opened so that it could be, or removed
    created: frozenset[str] = frozenset()  # of those, the ones that were not there before


def read_file_use(folder: str, earlier: Iterable[bytes] = ()) -> FileUse:
    """`earlier`: entries from the process that the run was forked from."""
    listing = Path(folder, "files")
    entries = map(os.fsdecode, [*earlier, *(listing.read_bytes().split(b"\0") if listing.exists() else ())])
    first: dict[str, str] = {}  # the way in which each was first written
    read = set()
    for entry in filter(None, dict.fromkeys(entries)):
        use, path = entry[0], os.path.realpath(entry[1:])
        path = BYTECODE.sub(r"/\1.py", path) if use == "r" else path
        if path.startswith(THE_SYSTEMS) or any(part in path for part in NOT_THE_PROGRAMS):
            continue
        if use == "r":
            read.add(path)
        else:
            first.setdefault(path, use)
    return FileUse(
        frozenset(read), frozenset(first), frozenset(path for path, use in first.items() if use == "c")
    )
