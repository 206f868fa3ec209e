"""The way without namespaces: a guard refuses every change to a real file (native/supervisor/guard.c).

A program that changes nothing runs where it is. One that does is run again, in a copy of its folder."""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import re
import subprocess
import tempfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from pytest_pascal.errors import RunError
from pytest_pascal.private.mounts import IN_MEMORY, is_within, mount_of, visible_mounts
from pytest_pascal.private.publishing import is_bytecode, share_bytecode
from pytest_pascal.private.scratch import Scratch
from pytest_pascal.private.tree import ABSENT, BLOCK_BYTES, LARGE_BYTES, Change, Entry, Tree
from pytest_pascal.private.view import GUARD, NATIVE, Adapted, Confinement, Outcome, Unsuitable, View

PATH_WORD = re.compile(r"(?:(?<![\w./-])|(?<=^-\w))/[^\s:,;='\"<>|&()]*")
POLICY = "guard"  # in the trace's folder
WRITABLE, TEMPORARY, COPY, STRICT, MADE, LEFT, REFUSED = "atcsmlx"  # the letters of guard.c
MOST_COPIED = 2000  # entries, nearest first, which takes about a tenth of a second. The rest are links.
MOST_COPIED_BYTES = 64 << 20  # of large files, which takes as long
MOST_REFUSALS = 8  # Each costs a run, and a program may make up a new name in each.
NEVER_COPIED = (".git", ".pascal", "__pycache__", "site-packages", "node_modules")


def write_policy(folder: str, writable: Iterable[object], more: Iterable[str] = ()) -> dict[str, str]:
    """Gives the variable that has a supervisor guard its program."""
    temporary = {os.path.realpath(each) for each in (tempfile.gettempdir(), "/tmp", "/var/tmp", "/dev/shm")}
    entries = [*(f"{WRITABLE}{path}" for path in writable), *(TEMPORARY + path for path in temporary), *more]
    Path(folder, POLICY).write_bytes(b"".join(os.fsencode(entry) + b"\0" for entry in entries))
    return {GUARD: f"{folder}/{POLICY}"}


def _logged(folder: str, letter: str) -> list[str]:
    entries = os.fsdecode(Path(folder, POLICY).read_bytes()).split("\0")
    return [entry[1:] for entry in entries if entry.startswith(letter)]


@functools.cache
def why_no_guard() -> str:
    """Tries a change that must be refused and one that must be let through. Gives nothing if both are."""
    with tempfile.TemporaryDirectory() as name:
        folder = os.path.realpath(name)
        env = write_policy(folder, [f"{folder}/allowed"])
        script = "true >allowed; true >refused"
        argv = [str(NATIVE / "pascal-supervise"), "-1", "", "", "", "/bin/sh", "-c", script]
        said = subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True, check=False).stderr
        if sorted(os.listdir(folder)) == ["allowed", POLICY] and _logged(folder, REFUSED):
            return ""
        return f"seccomp cannot hand calls to a supervisor: {said.strip().rpartition(': ')[2] or 'killed'}"


def _children(folder: str) -> list[os.DirEntry[str]]:
    with contextlib.suppress(OSError):
        return sorted(os.scandir(folder), key=lambda entry: entry.name)
    return []


def _is_small(entry: os.DirEntry[str], room: int = 0) -> bool:
    with contextlib.suppress(OSError):
        is_plain = entry.is_file(follow_symlinks=False) and os.access(entry.path, os.R_OK)
        return entry.is_symlink() or (
            is_plain and entry.stat().st_blocks * BLOCK_BYTES <= max(room, LARGE_BYTES)
        )
    return False


def _are_alike(path: str, other: str) -> bool:
    return (Path(path).parent, Path(path).suffix) == (Path(other).parent, Path(other).suffix)


def _plainly(path: str, aliases: str) -> str:
    """Spells a path for a line of the shell, through a link in `aliases` if it has a name such as "a b"."""
    if not (awkward := re.match(r".*[^\w./-][^/]*", path, re.DOTALL)):
        return path
    alias = f"{aliases}/copy-{zlib.crc32(os.fsencode(awkward[0])):x}"
    with contextlib.suppress(FileExistsError):
        os.symlink(awkward[0], alias)
    return alias + path[awkward.end() :]


class _CopyPlan:
    """What a copy holds. Every real path has a counterpart in it, most of them through links."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.has_stand_ins = False  # Some of the working folder was too much to copy.
        self.folders: list[str] = []  # to which a word that names them is redirected

    def _open(self, folder: str) -> None:
        """Gives the folder and those above it a place of their own, with links to what they hold."""
        for each in map(str, (*reversed(Path(folder).parents), folder)):
            if each != "/":
                self.entries[each] = Entry(each)
            for child in _children(each):
                self.entries.setdefault(child.path, Entry(child.path, linked=True))

    def add_working_folder(self, cwd: str) -> None:
        self._open(cwd)
        self.folders.append(cwd)
        waiting, copied, room = collections.deque([cwd]), 0, MOST_COPIED_BYTES
        while waiting and copied < MOST_COPIED:
            folder = waiting.popleft()
            self.entries[folder] = Entry(folder)
            for child in _children(folder):
                is_copied = copied < MOST_COPIED and _is_small(child, room)
                if is_copied and not _is_small(child):
                    room -= child.stat().st_blocks * BLOCK_BYTES
                self.has_stand_ins |= child.is_file() and not is_copied
                self.entries[child.path], copied = Entry(child.path, linked=not is_copied), copied + 1
                is_environment = os.path.exists(f"{child.path}/pyvenv.cfg")
                if child.is_dir(follow_symlinks=False) and not (is_environment or child.name in NEVER_COPIED):
                    waiting.append(child.path)
        self.has_stand_ins |= bool(waiting)

    def redirected(self, root: str, aliases: str, word: str) -> str:
        """Moves each path in the word that the copy stands for under `root`, however it is spelled."""
        folders = "|".join(map(re.escape, self.folders))

        def through_links(found: re.Match[str]) -> str:
            real = os.path.realpath(found[0])
            is_copied = any(is_within(real, folder) for folder in self.folders)
            return _plainly(root + real, aliases) if is_copied else found[0]

        named = re.sub(
            rf"(?:(?<![\w./-])|(?<=^-\w))(?:{folders})(?![\w.-])", lambda found: root + found[0], word
        )
        return named if named != word else PATH_WORD.sub(through_links, word)

    def add(self, path: str, is_one_of_many: bool = False) -> None:
        """Makes a place for a file that the program changes, and for those like it that it may change too."""
        folder = os.path.dirname(path)
        if not any(is_within(folder, each) for each in self.folders):
            self.folders.append(path if os.path.dirname(folder) == "/" else folder)
        self._open(path if os.path.isdir(path) else folder)
        for child in _children(folder):
            is_wanted = child.path == path or (
                _are_alike(child.path, path) and (is_one_of_many or _is_small(child))
            )
            if is_wanted and child.is_file(follow_symlinks=False):
                self.entries[child.path] = Entry(child.path)


class GuardView:
    sees_everything = True

    def __init__(self, way: Guards, log: str, copy: Tree | None, confinement: Confinement) -> None:
        self._way, self.log, self._copy, self.confinement = way, log, copy, confinement
        self._is_closed = False
        self._left: dict[str, Change] = {}

    @property
    def shares_temporary_files(self) -> bool:
        """Says whether runs could meet in temporary files.

        Names in shared memory belong to runtimes, which make them unique."""
        return any(not path.startswith("/dev/shm/") for path in _logged(self.log, MADE))

    def changes(self, outcome: Outcome) -> dict[str, Change]:
        if refused := _logged(self.log, REFUSED):
            self._way.make_room_for(refused[0])
            raise Adapted(f"it changes {refused[0]}, which needs a copy")
        if outcome.complaint and self._copy and self._way.has_stand_ins:
            raise Unsuitable("it fails in a copy, where links stand for its largest files and folders")
        self._left = left = dict.fromkeys(_logged(self.log, LEFT), Change.WRITTEN)
        found = self._copy.changes() if self._copy else {}
        self._way.link_to(share_bytecode(found, self.place))
        return left | {path: change for path, change in found.items() if not is_bytecode(path)}

    def place(self, path: str) -> str:
        place = self._copy.place(path) if self._copy else ""
        is_our_link = os.path.islink(place) and self._way.links_to(os.readlink(place))
        return "" if is_our_link or path in self._left else place

    def close(self) -> None:
        if self._copy and not self._is_closed:
            self._way.spare.append(self._copy)
        self._is_closed = True


class OwnTreeView(GuardView):
    """For the other commit, where no copy suits it: its exported files are the plugin's to spoil."""

    def __init__(self, tree: Sequence[str], log: str) -> None:
        self.log, self._copy, self._left = log, None, {}
        self.confinement = Confinement(write_policy(log, tree, [STRICT]))

    def changes(self, outcome: Outcome) -> dict[str, Change]:
        for path in _logged(self.log, REFUSED):
            raise RunError(
                f"it would change {path}, which this system cannot keep private. Write to a relative "
                "path, or allow user namespaces"
            )
        return {}


class ForkView(GuardView):
    """A fork stays under its server's guard, which would keep its temporary files until the server ends."""

    def __init__(self, way: Guards, server: GuardView) -> None:
        super().__init__(way, server.log, None, Confinement())
        self._earlier = set(filter(os.path.lexists, _logged(server.log, MADE)))

    def _made(self) -> list[str]:
        return [
            path for path in _logged(self.log, MADE) if path not in self._earlier and os.path.lexists(path)
        ]

    def changes(self, outcome: Outcome) -> dict[str, Change]:
        return super().changes(outcome) | dict.fromkeys(self._made(), Change.WRITTEN)

    def close(self) -> None:
        for path in sorted(self._made(), reverse=True) if os.path.exists(self.log) else ():
            with contextlib.suppress(OSError):  # Someone else has put files into that folder.
                os.rmdir(path) if os.path.isdir(path) and not os.path.islink(path) else os.unlink(path)


class Guards:
    def __init__(self, room: Path, cwd: str, writable: Sequence[str]) -> None:
        """`room`: for the copies. `writable`: folders that stay real."""
        if why := why_no_guard():
            raise Unsuitable(why)
        self._room, self._cwd, self._writable = room, cwd, writable
        self._plan, self._refused = _CopyPlan(), set[str]()
        self._scratch: Scratch | None = None
        self.spare: list[Tree] = []

    @property
    def copies(self) -> bool:
        return bool(self._plan.folders)

    @property
    def serves_forks(self) -> bool:
        return not self.copies

    def make_room_for(self, path: str) -> None:
        """Has later runs made in a copy, where they can change this path."""
        if not path:
            raise Unsuitable("the guard cannot follow the calls of a 32-bit program")
        if path in self._refused or len(self._refused) >= MOST_REFUSALS:
            raise Unsuitable(f"it changes {path}, and a copy cannot stand in for that path")
        if not self.copies:
            self._plan.add_working_folder(self._cwd)
            if is_within(path, self._cwd):
                return
        self._plan.add(path, is_one_of_many=any(_are_alike(path, other) for other in self._refused))
        self._refused.add(path)

    @property
    def has_stand_ins(self) -> bool:
        return self._plan.has_stand_ins

    def links_to(self, path: str) -> bool:
        return self._plan.entries.get(path) == Entry(path, linked=True)

    def link_to(self, folders: Iterable[str]) -> None:
        self._plan.entries.update((folder, Entry(folder, linked=True)) for folder in folders)

    def view(self, start: Mapping[str, Entry], traces: str, parent: View | None = None) -> GuardView:
        if isinstance(parent, GuardView):
            return ForkView(self, parent)
        if start and not self.copies:  # The real files have changed since the test began.
            self._plan.add_working_folder(self._cwd)
        for path in start:
            if not any(is_within(path, folder) for folder in self._plan.folders):
                self._plan.add(path)
        if not self.copies:
            return GuardView(self, traces, None, Confinement(write_policy(traces, self._writable, [STRICT])))
        copy = self.spare.pop() if self.spare else self._new_copy()
        absent = tuple(f"{path}/" for path, entry in start.items() if entry == ABSENT)
        entries = {**self._plan.entries, **start}
        copy.lay({path: entry for path, entry in entries.items() if not f"{path}/".startswith(absent)})
        root = copy.place("")
        env = write_policy(traces, [*self._writable, root], [STRICT, COPY + root])
        redirect = functools.partial(self._plan.redirected, _plainly(root, traces), traces)
        return GuardView(self, traces, copy, Confinement(env, (), redirect))

    def close(self) -> None:
        self.spare.clear()
        self._plan, self._refused = _CopyPlan(), set()  # The real files may have changed by the next run.
        if self._scratch:
            self._scratch.close()
            self._scratch = None

    def _new_copy(self) -> Tree:
        self._scratch = self._scratch or Scratch(self._room)
        in_memory = mount_of(str(self._scratch.path), visible_mounts()).kind in IN_MEMORY
        return Tree(self._scratch.new_folder(), in_memory=in_memory)
