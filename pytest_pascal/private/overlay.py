"""The fast way: a run sees all files through overlays, in a mount namespace of its own."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pytest_pascal.private.mounts import IN_MEMORY, Step, is_within, mount_of, plan_steps, visible_mounts
from pytest_pascal.private.publishing import is_bytecode, share_bytecode
from pytest_pascal.private.scratch import Scratch, remove
from pytest_pascal.private.tree import ABSENT, BLOCK_BYTES, LARGE_BYTES, Change, Entry, Tree
from pytest_pascal.private.view import NATIVE, VIEW, Adapted, Confinement, Outcome, Unsuitable, View

TOOL = NATIVE / "pascal-view"
SHARED_MEMORY = Path("/dev/shm")
# Distributions choose other defaults. Only a privileged overlay can rename a real folder.
OPTIONS = {True: "index=off,metacopy=off,redirect_dir=on", False: "index=off,metacopy=off,userxattr"}
COPY_RATE = 500e6  # bytes a second, on a modest disk
NOTABLE_COPYING = 0.005  # of a run's time: less than two runs by turns differ by
# What an overlay can answer where the real file system would not.
OWN_ERRORS = tuple(map(os.strerror, (errno.EXDEV, errno.EROFS, errno.EOVERFLOW)))


def _can_change(path: str) -> bool:
    return os.access(path if os.path.exists(path) else os.path.dirname(path), os.W_OK)


def _outside_channels(places: Sequence[str]) -> Iterator[str]:
    """Gives the sockets, pipes and devices that may lead outside. Through an overlay they would not."""
    with contextlib.suppress(OSError):
        rows = (line.split(None, 7) for line in os.fsdecode(Path("/proc/net/unix").read_bytes()).split("\n"))
        yield from (os.path.realpath(row[7]) for row in rows if row[7:] and row[7].startswith("/"))
    yield from places
    with contextlib.suppress(OSError), os.scandir(places[0]) as entries:
        others = (Path(entry) for entry in entries if not entry.is_file() and not entry.is_dir())
        yield from (str(path) for path in others if not path.is_fifo())  # The program may make those anew.


def _is_special(path: str) -> bool:
    with contextlib.suppress(OSError):
        return stat.S_IFMT(os.lstat(path).st_mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
    return False


class _Layers:
    """The upper layer of each overlay, for one view at a time."""

    def __init__(self, homes: Mapping[str, Path], in_memory: Sequence[str], stage: Path) -> None:
        self.homes, self.stage = homes, stage
        self.trees = {path: Tree(home / "upper", path, path in in_memory) for path, home in homes.items()}
        for path, home in homes.items():
            (home / "upper").mkdir()
            (home / "upper").chmod(os.stat(path).st_mode | stat.S_IRWXU)

    def tree_of(self, path: str) -> Tree | None:
        covering = [base for base in self.trees if path != base and is_within(path, base)]
        return self.trees[max(covering, key=len)] if covering else None

    def lay(self, wanted: Mapping[str, Entry]) -> None:
        owners = {path: self.tree_of(path) for path in wanted}
        for base, tree in self.trees.items():
            tree.lay({path: entry for path, entry in wanted.items() if owners[path] is tree})
            remove(self.homes[base] / "work")
            (self.homes[base] / "work").mkdir()


class OverlayView:
    shares_temporary_files = False

    def __init__(
        self, way: Overlays, layers: _Layers, namespaces: Mapping[str, int], inherited: Mapping[str, Change]
    ) -> None:
        """`inherited`: what the server that forks the run has changed."""
        self._way, self._layers, self.namespaces, self.inherited = way, layers, namespaces, inherited
        self._is_durable, self._copied = way.durable, set(way.copied_ahead)
        self.sees_everything = way.privileged
        self._shared: set[str] = set()
        descriptors = list(namespaces.values())
        self.confinement = Confinement({VIEW: " ".join(map(str, descriptors))}, descriptors)

    def changes(self, outcome: Outcome) -> dict[str, Change]:
        found = self.own_changes()
        self._check_refusals(outcome)
        self._check_timing(outcome)
        return {**self.inherited, **found}

    def own_changes(self) -> dict[str, Change]:
        found = {
            path: change for tree in self._layers.trees.values() for path, change in tree.changes().items()
        }
        share_bytecode({path: found[path] for path in found.keys() - self._shared}, self.place)
        self._shared.update(found)
        return {path: change for path, change in found.items() if not is_bytecode(path)}

    def place(self, path: str) -> str:
        tree = self._layers.tree_of(path)
        return tree.place(path) if tree else path

    def close(self) -> None:
        if self.namespaces:
            for descriptor in self.namespaces.values():
                os.close(descriptor)
            self.namespaces = {}
            self._way.spare.append(self._layers)

    def _check_refusals(self, outcome: Outcome) -> None:
        use, mounts = outcome.use, self._way.mounts
        for path in sorted(filter(_can_change, use.denied)):
            raise Unsuitable(f"an overlay does not let it change {path}")
        for path in sorted(path for path in use.unreadable if os.access(path, os.R_OK)):
            raise Unsuitable(f"a namespace does not let it read {path}")
        if len({mount_of(path, mounts) for path in use.crossed}) == 1:
            raise Unsuitable(f"an overlay does not let it move {min(use.crossed)}")
        for words in (words for words in OWN_ERRORS if words in outcome.complaint):
            raise Unsuitable(f"on an overlay it fails with '{words}'")

    def _check_timing(self, outcome: Outcome) -> None:
        """Refuses a run whose time the overlay has changed.

        Neither a copy that the overlay made, nor a wait for the disk that it left out, may be timed."""
        sizes = {}
        for path in outcome.use.updated - self._copied:
            with contextlib.suppress(OSError):
                if (size := os.stat(path).st_blocks * BLOCK_BYTES) > LARGE_BYTES and os.path.isfile(path):
                    sizes[path] = size
        self._way.copied_ahead.update(sizes)
        self._way.durable |= outcome.use.synced
        if self._way.durable != self._is_durable:
            raise Adapted("it syncs its files, which needs an overlay that honours that")
        if outcome.seconds and sum(sizes.values()) / COPY_RATE > NOTABLE_COPYING * outcome.seconds:
            raise Adapted("the copying of a large file that it opens for writing was timed")


class Overlays:
    serves_forks = True

    def __init__(self, room: Path, places: Sequence[str], writable: Sequence[str]) -> None:
        """Finds a form of overlay that this system allows, or raises Unsuitable.

        `room`: the best folder for what runs write. `places`: where the program will go, its working folder
        first. `writable`: folders that stay real."""
        self.mounts, self._places, self._writable = visible_mounts(), places, writable
        self.copied_ahead: set[str] = set()
        self.durable = False  # Otherwise fsync does nothing, and so no run's end waits for the disk.
        self.spare: list[_Layers] = []
        self._scratches: dict[bool, Scratch] = {}
        failure = Unsuitable("no folder has room for an overlay")
        for self.privileged in (True, False)[os.geteuid() != 0 :]:
            self._steps = plan_steps(self.mounts, places, self.privileged)
            covered = (is_within(places[0], step.path) for step in self._steps if step.action == "overlay")
            if os.access(places[0], os.W_OK) and not any(covered):
                raise Unsuitable(f"another file system is mounted inside {places[0]}")
            for self._room in dict.fromkeys([room, Path(tempfile.gettempdir()), SHARED_MEMORY]):
                try:
                    self.view({}, "").close()
                    return
                except (Unsuitable, OSError) as error:
                    self.close()
                    failure = Unsuitable(str(error))
                    if "namespace" in str(error) or "apart" in str(error):
                        raise failure from None
        raise failure

    def view(self, start: Mapping[str, Entry], traces: str, parent: View | None = None) -> OverlayView:
        layers = self.spare.pop() if self.spare else self._new_layers()
        wanted = {path: Entry(path) for path in (*self._open_folders(), *self.copied_ahead)} | dict(start)
        # A program that walks through its folder must not meet the layers there.
        wanted |= {str(scratch.path): ABSENT for scratch in self._scratches.values()}
        users, inherited = -1, {}
        if isinstance(parent, OverlayView):
            users, inherited = parent.namespaces.get("user", -1), parent.own_changes()
            for path, change in inherited.items():
                wanted[path] = ABSENT if change is Change.REMOVED else Entry(parent.place(path))
        layers.lay(wanted)
        return OverlayView(self, layers, self._mount(layers, users, wanted), inherited)

    def close(self) -> None:
        self.spare.clear()
        while self._scratches:
            self._scratches.popitem()[1].close()

    def _open_folders(self) -> list[str]:
        """Makes folders writable.

        An unprivileged overlay cannot copy the folders of other owners on the way to a file."""
        folders = (place if os.path.isdir(place) else os.path.dirname(place) for place in self._places)
        return [] if self.privileged else [folder for folder in folders if os.access(folder, os.W_OK)]

    def _scratch(self, in_memory: bool) -> Scratch:
        """Gives a folder for the run's changes.

        What is written to memory stays in memory, so that it is as fast as it would be."""
        in_memory = in_memory and os.access(SHARED_MEMORY, os.W_OK)
        if in_memory not in self._scratches:
            self._scratches[in_memory] = Scratch(SHARED_MEMORY if in_memory else self._room)
        return self._scratches[in_memory]

    def _new_layers(self) -> _Layers:
        def is_in_memory(path: object) -> bool:
            return mount_of(str(path), self.mounts).kind in IN_MEMORY

        covered = [step.path for step in self._steps if step.action == "overlay"]
        homes = {path: self._scratch(is_in_memory(path)).new_folder() for path in covered}
        in_memory = [path for path in covered if is_in_memory(homes[path])]
        return _Layers(homes, in_memory, self._scratch(False).new_folder())

    def _mount(self, layers: _Layers, users: int, laid: Mapping[str, Entry]) -> dict[str, int]:
        channels = {path for path in _outside_channels(self._places) if layers.tree_of(path)} - laid.keys()
        passed = [*self._writable, *sorted(filter(_is_special, channels))]
        options = OPTIONS[self.privileged] + ("" if self.durable else ",volatile")
        argv: list[str | Path] = [TOOL, str(users), layers.stage, options]
        for step in (*self._steps, *(Step("writable", path) for path in passed)):
            argv += step
            if step.action == "overlay":
                argv += [layers.homes[step.path] / "upper", layers.homes[step.path] / "work"]
        inherited = [users] if users >= 0 else []
        with subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pass_fds=inherited, start_new_session=True
        ) as tool:
            assert tool.stdout
            if (answer := tool.stdout.readline()) != b"\n":
                raise Unsuitable(os.fsdecode(answer).strip() or "a process that makes a namespace is killed")
            own = f"/proc/{tool.pid}/ns"
            names = ["mnt"] if os.path.samefile(f"{own}/user", "/proc/self/ns/user") else ["user", "mnt"]
            return {name: os.open(f"{own}/{name}", os.O_RDONLY) for name in names}
