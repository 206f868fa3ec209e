"""One program or library file: its code, its functions and its source lines.

The readers are slow to import, and many runs need neither."""

from __future__ import annotations

import bisect
import contextlib
import ctypes
import functools
import itertools
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any, NamedTuple

SPLIT_DWARF = ".debug_addr"  # a section that such a file has
ROW = re.compile(rb".+? +(\d+|-) +(0x[0-9a-f]+)")  # of readelf's table of lines
HEADING = re.compile(rb"(?:CU: )?(?!Contents of)(.+):(?:\[\+\+\])?\s*")
INNERMOST_BRACKETS = re.compile(r"<[^<>]*>|\([^()]*\)|\[[^][]*\]")


class Line(NamedTuple):
    function: str
    file: str
    line: int  # 0 where only the function is known


class Segment(NamedTuple):
    offset: int  # in the file
    address: int
    size: int


def _demangled(symbol: str) -> str:
    if symbol.startswith("_Z"):
        demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]  # NumPy has loaded it already
        demangle.restype = ctypes.c_char_p
        return os.fsdecode(demangle(os.fsencode(symbol), None, None, None) or b"") or symbol
    with contextlib.suppress(OSError):  # binutils knows Rust's names
        return (
            subprocess.run(["c++filt", "-i", symbol], capture_output=True, text=True).stdout.strip() or symbol
        )
    return symbol


@functools.cache
def plain_name(symbol: str) -> str:
    """Gives a function's name as its author wrote it, without template arguments and parameters."""
    if not symbol.startswith(("_Z", "_R")):
        return re.sub(r"^(__(?=[a-z]+$)|_IO_|__libc_)", "", symbol)  # glibc's aliases for its public names
    name = _demangled(symbol).replace("operator<<", "operator\0\0").replace("operator()", "operator\1")
    while (shorter := INNERMOST_BRACKETS.sub("", name)) != name:
        name = shorter
    name = re.sub(r" const\b|^.* (?<!operator )(?=\S)(?!const\b)", "", name).strip()
    name = re.sub(r"^::|::(?=::|$)|::h[0-9a-f]{16}$", "", name)  # Rust's, round its generics, and its hash
    return name.replace("\0", "<").replace("\1", "()")


class ObjectFile:
    """One that cannot be read has no code and no lines."""

    def __init__(self, path: Path) -> None:
        from elftools.common.exceptions import ELFError
        from elftools.common.utils import struct_parse
        from elftools.elf.elffile import ELFFile

        self.path, self.machine, self._segments, self._debug_link = path, "", [], ""
        self._is_split = False
        with contextlib.suppress(OSError, ELFError, StopIteration), path.open("rb") as stream:
            elf = ELFFile(stream)
            self.machine = elf["e_machine"]
            # Only the headers: iter_segments would parse every section to build the dynamic segment.
            places = (elf["e_phoff"] + number * elf["e_phentsize"] for number in range(elf.num_segments()))
            headers = (struct_parse(elf.structs.Elf_Phdr, stream, place) for place in places)
            self._segments = [
                Segment(part["p_offset"], part["p_vaddr"], part["p_filesz"])
                for part in headers
                if part["p_type"] == "PT_LOAD"
            ]
            # It follows the sections that are loaded, whose tables are slow to parse.
            sections = map(elf.get_section, reversed(range(elf.num_sections())))
            last = list(itertools.takewhile(lambda section: not section["sh_addr"], sections))
            self._is_split = any(section.name == SPLIT_DWARF for section in last)
            if link := next((section for section in last if section.name == ".gnu_debuglink"), None):
                self._debug_link = os.fsdecode(link.data().partition(b"\0")[0])

    def address_of(self, offset: int) -> int:
        """Gives the address of a place in the file, or 0 if it is never loaded."""
        holding = (part for part in self._segments if 0 <= offset - part.offset < part.size)
        return next((offset - part.offset + part.address for part in holding), 0)

    def code(self, start: int, stop: int) -> tuple[int, bytes]:
        """As much of that range as lies in the segment round its middle, and where that begins."""
        for part in self._segments:
            if 0 <= (start + stop) // 2 - part.address < part.size:
                start, stop = max(start, part.address), min(stop, part.address + part.size)
                with contextlib.suppress(OSError), self.path.open("rb") as stream:
                    return start, os.pread(stream.fileno(), stop - start, start - part.address + part.offset)
        return start, b""

    @functools.cached_property
    def _debug_file(self) -> Path:
        """Finds the debug information. Debug information that was split off lies beside the file."""
        beside = (self.path.parent / folder / self._debug_link for folder in (".", ".debug"))
        return next(filter(Path.is_file, beside), self.path)

    @functools.cached_property
    def _table(self) -> Any:
        from symbolic import SymbolicError
        from symbolic.debuginfo import Archive

        with contextlib.suppress(OSError, SymbolicError, StopIteration):
            return next(Archive.open(os.fsencode(self._debug_file)).iter_objects()).make_symcache()
        return None

    def lines(self, address: int) -> list[Line]:
        """Gives the line of the code itself, and then of each call that it was inlined into."""
        if not self._segments or not self._table or address < self._segments[0].address:
            return []
        found = self._table.lookup(address - self._segments[0].address)
        lines = [Line(each.symbol, each.full_path or "", each.line) for each in found]
        if not self._is_split or any(each.line for each in lines):
            return lines
        # Split DWARF leaves only the table of lines in the file.
        _, file, line = self._rows[bisect.bisect_right(self._rows, address, key=lambda row: row[0]) - 1]
        return [Line(lines[-1].function if lines else "", file, line)] if line else lines

    @functools.cached_property
    def _rows(self) -> list[tuple[int, str, int]]:
        """Gives each address at which the line changes. A line of 0 ends a stretch of code."""
        rows, file = {0: ("", 0)}, ""
        for text in self._line_table():
            if row := ROW.match(text):
                address, line = int(row[2], 16), int(row[1].replace(b"-", b"0"))
                rows[address] = rows[address] if rows.get(address, ("", 0))[1] else (file, line)
            elif heading := HEADING.fullmatch(text):
                file = os.fsdecode(heading[1])
        return [(address, *rows[address]) for address in sorted(rows)]

    def _line_table(self) -> Iterator[bytes]:
        """Gives nothing without binutils, whose reader of line tables is much faster than pyelftools'."""
        command = ["readelf", "--wide", "--debug-dump=decodedline", str(self._debug_file.absolute())]
        env = {**os.environ, "DEBUGINFOD_URLS": ""}  # or it might download what is missing
        with (
            contextlib.suppress(OSError),
            subprocess.Popen(command, stdout=PIPE, stderr=DEVNULL, env=env) as reader,
        ):
            yield from reader.stdout or ()

    def compiled_lines(self, file_name: str) -> set[int]:
        """Gives the lines of a source file that the compiler made code for."""
        row = re.compile(rb"(?:.*/)?%s +(\d+) +0" % re.escape(name := os.fsencode(file_name)))
        rows = (row.match(line) for line in self._line_table() if name in line)
        return {int(found[1]) for found in rows if found}
