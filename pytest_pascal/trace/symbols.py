"""Source lines for code addresses, from debug information."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from pathlib import Path

# Their lines tell a user nothing. The last is mpi4py's.
INTERPRETER = ("python", "libpython", "select.cpython", "_multiprocessing.", "MPI.")
LIBRARY_HEADERS = ("/usr/include/", "/usr/lib/", "/include/c++/", "/_native/include/")


# File and line: of inlined code, and then of each call that it was inlined into.
Frames = list[tuple[str, int]]
Places = dict[tuple[str, int], Frames]


class Symbols:
    def __init__(self, cwd: Path) -> None:
        self._cwd = cwd  # a library may have been opened by a relative path
        self._known: Places = {}

    def resolve(self, wanted: set[tuple[str, int]]) -> Places:
        """File and line for each (object file, return address); the object and offset if unknown."""
        missing = wanted - self._known.keys()
        for path in {path for path, _ in missing}:
            addresses = sorted(address for other, address in missing if other == path)
            lines = _addr2line(str(self._cwd / path), addresses)
            for address in addresses:
                self._known[path, address] = lines.get(address) or [(_bare(path, address), 0)]
        return self._known


def _bare(path: str, address: int) -> str:
    name = Path(path).name
    return "" if name.startswith(INTERPRETER) else f"{name}+{address:#x}"


def _addr2line(path: str, addresses: list[int]) -> dict[int, Frames]:
    tool = shutil.which("addr2line") or shutil.which("llvm-addr2line")
    if not tool or Path(path).name.startswith(INTERPRETER):
        return {}
    questions = "\n".join(f"{max(address - 1, 0):#x}" for address in addresses).encode()
    answer = subprocess.run([tool, "-a", "-i", "-e", path], input=questions, capture_output=True, check=False)
    lines: dict[int, Frames] = {}
    address = 0
    for text in os.fsdecode(answer.stdout).splitlines():
        if re.fullmatch(r"0x[0-9a-f]+", text):
            address = int(text, 16) + 1
        elif (found := re.match(r"(.+):([1-9]\d*)", text)) and not any(
            part in text for part in LIBRARY_HEADERS
        ):
            lines.setdefault(address, []).append((found[1], int(found[2])))
    return lines
