"""A folder that stands in for part of the file system: an overlay's upper layer, or a copy to run in."""

from __future__ import annotations

import contextlib
import enum
import errno
import filecmp
import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from pytest_pascal.private.scratch import remove

BLOCK_BYTES = 512  # the unit of st_blocks
LARGE_BYTES = 1 << 20  # A smaller file is copied or compared in about a millisecond.
OVERLAY_MARKS = ("overlay.opaque", "overlay.redirect")  # on a folder that hides the real one


class Entry(NamedTuple):
    """What is to be at a path: a copy of `source`, a link to it, or with no source nothing at all."""

    source: str = ""
    linked: bool = False


ABSENT = Entry()


class Change(enum.Enum):
    WRITTEN = enum.auto()
    REPLACED = enum.auto()  # What lay beneath it, if it was a folder, is gone.
    REMOVED = enum.auto()


def _copy_data(source: str, target: str) -> None:
    """Keeps holes, and lets a file system that can share blocks do so."""
    with open(source, "rb", buffering=0) as old, open(target, "xb", buffering=0) as new:
        here, there, end = old.fileno(), new.fileno(), 0
        size = new.truncate(os.fstat(here).st_size)
        while end < size:
            try:
                at = os.lseek(here, end, os.SEEK_DATA)
            except OSError as error:
                if error.errno == errno.ENXIO:  # Only a hole is left.
                    return
                raise
            end = os.lseek(here, at, os.SEEK_HOLE)
            with contextlib.suppress(OSError, AttributeError):  # Not between all file systems.
                at += os.copy_file_range(here, there, end - at, at, at)
            os.lseek(there, at, os.SEEK_SET)
            while at < end and (sent := os.sendfile(there, here, at, end - at)):
                at += sent


def copy_entry(source: str, target: str, hollow: bool = False) -> None:
    """Gives copies one entry of any kind. A folder arrives empty, and a `hollow` file with its size alone."""
    status = os.lstat(source)
    if stat.S_ISDIR(status.st_mode):
        os.mkdir(target)
    elif stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(source), target)
    elif not stat.S_ISREG(status.st_mode):
        os.mknod(target, status.st_mode, status.st_rdev)
    elif hollow:
        with open(target, "xb") as file:
            file.truncate(status.st_size)
    else:
        _copy_data(source, target)
    shutil.copystat(source, target, follow_symlinks=False)
    if stat.S_ISDIR(status.st_mode):
        os.chmod(target, status.st_mode | stat.S_IRWXU)
    if status.st_uid != os.geteuid() == 0:
        with contextlib.suppress(OSError):
            os.lchown(target, status.st_uid, status.st_gid)


def _is_whiteout(status: os.stat_result) -> bool:
    return stat.S_ISCHR(status.st_mode) and not status.st_rdev


def _hides_the_real_folder(place: str) -> bool:
    with contextlib.suppress(OSError):
        return any(name.endswith(OVERLAY_MARKS) for name in os.listxattr(place))
    return False


def _stamp(place: str, status: os.stat_result) -> tuple[int, ...]:
    if stat.S_ISDIR(status.st_mode):
        return status.st_mode, _hides_the_real_folder(place)
    return status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Tree:
    """Mirrors the real folder `base` in `folder`. Between runs it is put in order again, and whatever a run
    has left alone stays, so a large file is copied only when it has to be."""

    def __init__(self, folder: Path, base: str = "/", in_memory: bool = False) -> None:
        """`in_memory`: a write through a mapping leaves no time stamp there."""
        self._folder, self._base, self._in_memory = str(folder), base.rstrip("/"), in_memory
        self._laid: dict[str, tuple[Entry, tuple[int, ...]]] = {}

    def place(self, path: str) -> str:
        return self._folder + path.removeprefix(self._base)

    def lay(self, wanted: Mapping[str, Entry]) -> None:
        """Makes it hold these entries, the folders above them, and nothing else."""
        wanted = self._with_folders(wanted)
        for path, status in self._walk():
            if not self._is_as_laid(path, status) or self._laid[path][0] != wanted.get(path):
                remove(self.place(path))
        self._laid = {path: laid for path, laid in self._laid.items() if os.path.lexists(self.place(path))}
        for path in sorted(wanted.keys() - self._laid.keys()):
            # Someone else may have removed the source, and a folder above may be a link or absent.
            folder = os.path.dirname(path)
            if folder.rstrip("/") == self._base or self._holds_folder(folder):
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    self._make(path, wanted[path])

    def changes(self) -> dict[str, Change]:
        """Gives what has happened to it since it was laid."""
        found, seen = {}, set()
        for path, status in self._walk():
            seen.add(path)
            if self._is_as_laid(path, status):
                continue
            if _is_whiteout(status):
                found[path] = Change.REMOVED
            elif path not in self._laid and self._is_as_the_real(path, status):
                self._take_as_laid(path, status)
            elif stat.S_ISDIR(status.st_mode) and not _hides_the_real_folder(self.place(path)):
                found[path] = Change.WRITTEN
            else:
                found[path] = Change.REPLACED
        return found | dict.fromkeys(self._laid.keys() - seen, Change.REMOVED)

    def _with_folders(self, wanted: Mapping[str, Entry]) -> dict[str, Entry]:
        every = dict(wanted)
        for path in wanted:
            while len(path := os.path.dirname(path).rstrip("/")) > len(self._base) and path not in every:
                every[path] = Entry(path)
        return every

    def _holds_folder(self, path: str) -> bool:
        return path in self._laid and stat.S_ISDIR(self._laid[path][1][0])

    def _make(self, path: str, entry: Entry) -> None:
        place = self.place(path)
        if entry == ABSENT:
            os.mknod(place, stat.S_IFCHR, 0)
        elif entry.linked:
            os.symlink(entry.source, place)
        else:
            copy_entry(entry.source, place)
        self._laid[path] = entry, _stamp(place, os.lstat(place))

    def _walk(self, folder: str | None = None) -> Iterator[tuple[str, os.stat_result]]:
        """Gives each folder before what it holds, and the caller may remove it meanwhile."""
        folder = self._base if folder is None else folder
        try:
            entries = list(os.scandir(self.place(folder)))
        except (FileNotFoundError, PermissionError):
            return
        for entry in entries:
            with contextlib.suppress(PermissionError):
                path, status = f"{folder}/{entry.name}", entry.stat(follow_symlinks=False)
                yield path, status
                if stat.S_ISDIR(status.st_mode):
                    yield from self._walk(path)

    def _is_as_laid(self, path: str, status: os.stat_result) -> bool:
        if path not in self._laid or self._laid[path][1] != _stamp(self.place(path), status):
            return False
        is_mappable = self._in_memory and stat.S_ISREG(status.st_mode)
        return not is_mappable or self._has_the_content_of(path, self._laid[path][0].source)

    def _has_the_content_of(self, path: str, source: str) -> bool:
        with contextlib.suppress(OSError):
            filecmp.clear_cache()
            return filecmp.cmp(self.place(path), source, shallow=False)
        return False

    def _is_as_the_real(self, path: str, status: os.stat_result) -> bool:
        """Says whether a copy is unchanged.

        An overlay copies a file when it is opened for writing, as Fortran opens its inputs."""
        try:
            real = os.lstat(path)
        except OSError:
            return False
        if stat.S_ISDIR(status.st_mode):
            return status.st_mode == real.st_mode and not _hides_the_real_folder(self.place(path))
        ours, theirs = ((each.st_mode, each.st_size, each.st_mtime_ns) for each in (status, real))
        if ours != theirs or not stat.S_ISREG(status.st_mode):
            return False
        trusts_the_stamp = status.st_size > LARGE_BYTES and not self._in_memory
        return trusts_the_stamp or self._has_the_content_of(path, path)

    def _take_as_laid(self, path: str, status: os.stat_result) -> None:
        self._laid[path] = Entry(path), _stamp(self.place(path), status)
