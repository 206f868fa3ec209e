"""Gives a real name to a file that a private run has finished. Nothing here removes a user's file."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Mapping

from pytest_pascal.private.tree import Change, copy_entry

BYTECODE_FOLDER = "__pycache__"
BYTECODE = (".pyc", ".nbi", ".nbc")  # Python's and Numba's, each of which is checked against its source

Stamp = tuple[int, ...]


def stamp_of(path: str) -> Stamp:
    """Gives what changes when anyone changes the file, and nothing where there is none."""
    try:
        status = os.lstat(path)
    except OSError:
        return ()
    return status.st_mode, status.st_ino, status.st_size, status.st_ctime_ns


def move(source: str, target: str) -> None:
    """Moves a file. The target appears whole or not at all, also on another file system."""
    try:
        os.replace(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        _copy_whole(source, target)


def _copy_whole(source: str, target: str) -> None:
    partial = os.path.join(os.path.dirname(target), f".{os.urandom(6).hex()}.partial")
    try:
        copy_entry(source, partial)
        _remove_overlay_marks(partial)
        os.replace(partial, target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(partial)


def _remove_overlay_marks(path: str) -> None:
    with contextlib.suppress(OSError):
        for name in os.listxattr(path, follow_symlinks=False):
            if ".overlay." in name:
                os.removexattr(path, name, follow_symlinks=False)


def publish(source: str, path: str, expected: Stamp) -> None:
    """Moves a finished file to `path`, unless that has changed since it had the `expected` stamp."""
    is_plain = not expected or stat.S_ISREG(expected[0]) or stat.S_ISLNK(expected[0])
    if is_plain and stamp_of(path) == expected:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        _remove_overlay_marks(source)
        move(source, path)


def is_bytecode(path: str) -> bool:
    return BYTECODE_FOLDER in path.split("/")


def share_bytecode(changes: Mapping[str, Change], place: Callable[[str], str]) -> list[str]:
    """Lets compiled Python through, as an import in pytest would, and gives the folders that got some.
    Otherwise every run would be timed with the compiling."""
    folders = []
    for path in changes:
        if is_bytecode(path) and path.endswith(BYTECODE) and changes[path] is not Change.REMOVED:
            with contextlib.suppress(OSError):
                if not os.path.isdir(folder := os.path.dirname(path)):
                    os.mkdir(folder)
                _copy_whole(place(path), path)
                folders.append(folder)
    return folders
