"""Reads the list of files that native/hooks/files.c writes."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

LISTING = "files"  # in the trace's folder
# Values of PASCAL_FILES: the letters of the entries to list.
OBSTACLES = "sxyv"
WRITES = OBSTACLES + "wau"
EVERYTHING = WRITES + "r"

NOT_THE_PROGRAMS = ("/__pycache__", "/dev/shm/sem.")  # An interpreter keeps these sound by itself.
THE_SYSTEMS = ("/proc/", "/sys/")  # The hooks leave these out, but not links to them, such as /etc/mtab.
BYTECODE = re.compile(r"/__pycache__/([^/.]+)[^/]*\.pyc$")  # It is read in place of its source.


@dataclass(frozen=True)
class FileUse:
    read: frozenset[str] = frozenset()  # or looked for, before the run had replaced it
    written: frozenset[str] = frozenset()  # or opened so that it could be, or removed
    updated: frozenset[str] = frozenset()  # of those, the ones whose content was kept
    denied: frozenset[str] = frozenset()  # which it was not allowed to change
    unreadable: frozenset[str] = frozenset()
    crossed: frozenset[str] = frozenset()  # the ends of moves that failed as if between file systems
    synced: bool = False  # It waited for the disk.


def listed(folder: str) -> list[bytes]:
    listing = Path(folder, LISTING)
    return listing.read_bytes().split(b"\0") if listing.exists() else []


def file_use(entries: Iterable[bytes]) -> FileUse:
    paths: dict[str, set[str]] = {letter: set() for letter in EVERYTHING}
    real_folder = functools.cache(os.path.realpath)  # Imports look for thousands of files in a few folders.
    for entry in map(os.fsdecode, filter(None, dict.fromkeys(entries))):
        letter, (folder, name) = entry[0], os.path.split(entry[1:])
        path = os.path.normpath(os.path.join(real_folder(folder), name))
        path = os.path.realpath(path) if os.path.islink(path) else path
        if letter == "r":
            path = BYTECODE.sub(r"/\1.py", path)
        if path.startswith(THE_SYSTEMS) or any(part in path for part in NOT_THE_PROGRAMS):
            continue
        if letter not in "rau" or path not in paths["w"]:
            paths[letter].add(path)
    return FileUse(
        read=frozenset(paths["r"] | paths["u"]),
        written=frozenset(paths["w"] | paths["a"] | paths["u"]),
        updated=frozenset(paths["a"] | paths["u"]),
        denied=frozenset(paths["x"]),
        unreadable=frozenset(paths["y"]),
        crossed=frozenset(paths["v"]),
        synced=bool(paths["s"]),
    )
