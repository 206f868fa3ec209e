"""The files of the C runtime, and the one class that calls into it."""

from __future__ import annotations

import ctypes
import functools
import os
from pathlib import Path

from pytest_pascal.errors import PascalError

ABI = 4
OLDEST_ABI = 2  # whose traces have today's layout
ROOT = Path(__file__).resolve().parent.parent / "_native"
INCLUDE = ROOT / "include"
FORTRAN_MODULE = INCLUDE / "pascalops.f90"
CMAKE = ROOT / "cmake"
MPI_SOURCES = ROOT / "mpi"
LIBRARY = ROOT / "libmpascalops.so"
HOOKS = ROOT / "libpascal_hooks.so"
THINNING = ROOT / "libpascal_thinning.so"
SUPERVISOR = ROOT / "pascal-supervise"
BIND_RANK = ROOT / "pascal-bind-rank"
STALE = (
    "the C runtime is missing or does not match this pytest-pascal: install the package again, "
    "with a C compiler at hand"
)
WARMING_UP = "PASCAL_WARMING_UP"  # set while a Python kernel is called only to warm it up
SETTING_UP = "PASCAL_SETTING_UP"  # and while its input is made

Place = tuple[int, str]


def compile_flags() -> list[str]:
    return [f"-I{INCLUDE}"]


def link_flags() -> list[str]:
    return [f"-L{ROOT}", f"-Wl,-rpath,{ROOT}", "-lmpascalops"]


def outside_flags() -> list[str]:
    """Gives flags for command lines in which they may come before the sources."""
    library = link_flags()
    return [*compile_flags(), *library[:-1], "-Wl,--no-as-needed", library[-1]]


_file_names: dict[str, bytes] = {}


def _lasting(file: str) -> bytes:
    """Keeps a file's name alive.

    The runtime knows a file name by its address, so each must stay alive, even if two threads race."""
    return _file_names.get(file) or _file_names.setdefault(file, os.fsencode(file))


class Runtime:
    def __init__(self) -> None:
        try:
            library = ctypes.PyDLL(str(LIBRARY))  # keeps the GIL: a mark must not hand it over
        except OSError as error:
            raise PascalError(f"{STALE} ({error})") from None
        if library.pascal_abi() != ABI:
            raise PascalError(STALE)
        self._library = library
        self._asks = {"sample": library._pascal_sample, "step": library._pascal_step}
        place = (ctypes.c_int, ctypes.c_char_p)
        library._pascal_start.argtypes = library._pascal_stop.argtypes = [ctypes.c_long, *place]
        for ask in self._asks.values():
            ask.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_long, *place]

    def start(self, id: int, place: Place) -> None:
        self._library._pascal_start(id, place[0], _lasting(place[1]))

    def stop(self, id: int, place: Place) -> None:
        self._library._pascal_stop(id, place[0], _lasting(place[1]))

    def ask(self, kind: str, id: int, index: int, total: int, place: Place) -> bool:
        return bool(self._asks[kind](id, index, total, place[0], _lasting(place[1])))

    def truncated(self) -> bool:
        return bool(self._library._pascal_truncated())

    def follow_environment(self) -> None:
        """Reads the plan again. Processes that are forked from now on write to the new trace folder."""
        self._library.pascal_follow_environment()

    def begin_program(self) -> None:
        self._library.pascal_program_begin()

    def end_program(self) -> None:
        self._library.pascal_program_end()


@functools.cache
def runtime() -> Runtime:
    return Runtime()
