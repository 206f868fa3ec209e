"""This process's mounts, and which folders need an overlay so that no write reaches them."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

IN_MEMORY = ("tmpfs", "ramfs")
# These hold no one's files, and programs need them as they are.
KERNEL_INTERFACES = ("proc", "sysfs", "devpts", "mqueue", "hugetlbfs")
# These are cheap to cover. Any other kind is covered only where the program is known to go.
LOCAL = re.compile(r"ext\d|xfs|btrfs|zfs|f2fs|bcachefs|overlay|tmpfs|ramfs")


class Mount(NamedTuple):
    path: str
    kind: str
    writable: bool


class Step(NamedTuple):
    """One of native/view/view.c's steps."""

    action: Literal["read-only", "writable", "overlay"]
    path: str


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def visible_mounts() -> list[Mount]:
    """Lists the mounts that nothing hides, each after those above it."""
    found: dict[str, Mount] = {}
    for line in os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).split("\n")[:-1]:
        fields = line.split(" ")
        path = re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), fields[4])
        found[path] = Mount(path, fields[fields.index("-") + 1], "rw" in fields[5].split(","))
    return sorted(found.values())


def mount_of(path: str, mounts: Sequence[Mount]) -> Mount:
    return next(mount for mount in reversed(mounts) if is_within(path, mount.path))


def _pieces(folder: str, mounts: Sequence[Mount]) -> Iterator[str]:
    """Gives the largest folders that hold no mount. Only a privileged process may look beneath one."""
    if not any(mount.path != folder and is_within(mount.path, folder) for mount in mounts):
        yield folder
        return
    taken = {mount.path for mount in mounts}
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False) and entry.path not in taken:
                yield from _pieces(entry.path, mounts)


def plan_steps(mounts: Sequence[Mount], places: Iterable[str], privileged: bool) -> list[Step]:
    """Covers what can be covered, and makes the rest read-only. `places`: where the program will go."""
    visited = {mount_of(place, mounts) for place in places}
    interfaces = [mount.path for mount in mounts if mount.kind in KERNEL_INTERFACES]
    steps = []
    for mount in mounts:
        if any(mount.path != path and is_within(mount.path, path) for path in interfaces):
            continue
        is_wanted = (
            mount.writable and mount.path != "/dev" and (LOCAL.fullmatch(mount.kind) or mount in visited)
        )
        if mount.path in interfaces:
            steps.append(Step("writable", mount.path))
        elif not is_wanted or not os.path.isdir(mount.path):
            steps.append(Step("read-only", mount.path))
        else:
            pieces = [mount.path] if privileged else list(_pieces(mount.path, mounts))
            pieces = [piece for piece in pieces if os.access(piece, os.X_OK)]
            if pieces != [mount.path]:
                steps.append(Step("read-only", mount.path))
            steps += [Step("overlay", piece) for piece in pieces]
    return sorted(steps, key=lambda step: step.path)
