"""The files as they were when a test began, as far as its own whole run has changed them since.

Nothing is ever copied back from here. It only serves the private runs that a test asks for afterwards."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Set
from pathlib import Path

import msgspec

from pytest_pascal.files import digest, locked, write_atomically
from pytest_pascal.private.scratch import Scratch, remove
from pytest_pascal.private.tree import ABSENT, LARGE_BYTES, Change, Entry, copy_entry

INDEX, FINISHED = "index", "finished"


def _with_all_beneath(path: str) -> Iterator[str]:
    yield path
    if not os.path.islink(path):
        for folder, folders, files in os.walk(path):
            yield from (os.path.join(folder, name) for name in (*folders, *files))


class Start:
    def __init__(self, folder: Path | None = None) -> None:
        """`folder`: one that several batch jobs share. Otherwise it gets a scratch folder in time."""
        self._folder = folder
        self._scratch: Scratch | None = None

    def entries(self) -> dict[str, Entry]:
        if not self._folder or not (self._folder / INDEX).exists():
            return {}
        pairs = msgspec.msgpack.decode((self._folder / INDEX).read_bytes(), type=dict[bytes, bytes])
        return {os.fsdecode(path): Entry(os.fsdecode(copy)) for path, copy in pairs.items()}

    @property
    def has_had_a_real_run(self) -> bool:
        return bool(self._folder and (self._folder / FINISHED).exists())

    def note_a_real_run(self) -> None:
        assert self._folder
        (self._folder / FINISHED).touch()

    @contextlib.contextmanager
    def changing(self, room: Path) -> Iterator[None]:
        """Lets one job at a time change the real files."""
        if not self._folder:
            self._scratch = Scratch(room)
            self._folder = self._scratch.new_folder()
        self._folder.mkdir(parents=True, exist_ok=True)
        with locked(self._folder / "lock"):
            yield

    def keep(self, changes: Mapping[str, Change], read: Set[str] | None) -> None:
        """Keeps what is about to change. A large file that the program is known not to read keeps only its
        size. `read` is None where the hooks could not tell."""
        assert self._folder
        entries = self.entries()
        for changed, change in sorted(changes.items()):
            for path in [changed] if change is Change.WRITTEN else _with_all_beneath(changed):
                if path in entries or any(entries.get(str(up)) == ABSENT for up in Path(path).parents):
                    continue
                copy = str(self._folder / digest(path)[:32])
                remove(copy)
                try:
                    is_large = os.lstat(path).st_size > LARGE_BYTES
                    copy_entry(path, copy, hollow=is_large and read is not None and path not in read)
                    entries[path] = Entry(copy)
                except (FileNotFoundError, NotADirectoryError):
                    entries[path] = ABSENT
                except PermissionError:  # Later runs see what is there then.
                    continue
        pairs = {os.fsencode(path): os.fsencode(entry.source) for path, entry in entries.items()}
        write_atomically(self._folder / INDEX, msgspec.msgpack.encode(pairs))
