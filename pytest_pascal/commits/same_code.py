"""Tells whether another commit's program is today's: the same machine code, modules and data.

A program that starts alike, and finds the same in every file that it reads, does the same. So only today's
program has to run."""

from __future__ import annotations

import contextlib
import filecmp
import os
from collections.abc import Set
from pathlib import Path

from pytest_pascal.commits.file_kinds import TOOL_FOLDER, is_code
from pytest_pascal.commits.kernels import relocation_of
from pytest_pascal.commits.relocation import Relocation
from pytest_pascal.commits.same_data import is_in_git
from pytest_pascal.files import digest
from pytest_pascal.programs.command import Command
from pytest_pascal.programs.function import Function
from pytest_pascal.programs.program import Kernel, Program

Side = tuple[Kernel, Program]
LOADED = 0x2  # SHF_ALLOC
# These hold the build's identity, its folders, and tables of their places.
NOT_CODE = (".note", ".interp", ".dynstr", ".dynamic", ".dynsym", ".gnu.")


def is_same_code(tested: Side, other: Side, read: Set[str]) -> bool:
    """`read` holds the real paths of what today's runs have read, listed or looked for."""
    (kernel, program), (other_kernel, other_program) = tested, other
    now, then = relocation_of(kernel), relocation_of(other_kernel)
    if not then or then.built_site:
        return False
    own = os.path.realpath(program.argv[0])
    pairs = {Path(own): Path(other_program.argv[0])}
    known = kernel.local_files if isinstance(kernel, Function) else ()
    known += tuple(map(str, kernel.named_files())) if isinstance(kernel, Command) else ()
    # A Python kernel's name and input are today's on both sides.
    parcels = tuple(os.path.realpath(folder.parent) + "/" for folder in program.own_folders())
    for path in {*read, *known} - {own}:
        if not path.startswith(parcels):
            pairs[Path(path)] = _counterpart(Path(path), now, then)
    return all(_is_same(ours, theirs, then) for ours, theirs in pairs.items() if ours != theirs)


def _counterpart(path: Path, now: Relocation | None, then: Relocation) -> Path:
    """Gives the other commit's file for one that today's program has read, which may be a copy too."""
    if now and now.site and then.site and path.is_relative_to(now.site):
        return then.site / path.relative_to(now.site)
    today = now.origin(path) if now else path
    if then.site and str(today) in then.replaced:
        return Path(then.module_file(str(today)))
    there = path if then.is_shared(today) else then.path(today)
    if then.site and there.suffix == ".so" and not there.exists():  # Today's was built in place.
        return next(then.site.rglob(f"{there.parent.name}/{there.name}"), there)
    return there


def _is_same(ours: Path, theirs: Path, relocation: Relocation) -> bool:
    if ours.is_dir():
        return _has_no_more(ours, theirs)
    if not ours.is_file():
        return not theirs.is_file()
    if not theirs.is_file():  # Data that git ignores is lent to the other commit as it is.
        return not is_code(ours) and not is_in_git(ours) and not relocation.is_fresh(ours)
    return filecmp.cmp(ours, theirs, shallow=False) or _has_same_machine_code(ours, theirs)


def _has_no_more(ours: Path, theirs: Path) -> bool:
    """Compares a folder that was listed. A process that was killed has not said which libraries it loaded."""
    names = [
        name for name in (os.listdir(theirs) if theirs.is_dir() else ()) if not TOOL_FOLDER.fullmatch(name)
    ]
    libraries = [name for name in names if name.endswith(".so")]
    return all(os.path.lexists(ours / name) for name in names) and all(
        _has_same_machine_code(ours / name, theirs / name) for name in libraries
    )


def _has_same_machine_code(ours: Path, theirs: Path) -> bool:
    code = _machine_code(ours)
    return code is not None and code == _machine_code(theirs)


def _machine_code(path: Path) -> str | None:
    """Gives a digest of what is loaded from the file, and of the libraries and functions that it asks for."""
    from elftools.common.exceptions import ELFError  # These are slow to import, and seldom needed.
    from elftools.elf.elffile import ELFFile

    with contextlib.suppress(OSError, ELFError), path.open("rb") as stream:
        parts: list[object] = []
        for section in ELFFile(stream).iter_sections():
            if section.name == ".dynstr":
                parts.append([name for name in section.data().split(b"\0") if b"/" not in name])
            elif section["sh_flags"] & LOADED and not section.name.startswith(NOT_CODE):
                is_zeros = section["sh_type"] == "SHT_NOBITS"
                parts += [section.name, section["sh_size"], b"" if is_zeros else section.data()]
        return digest(*parts)
    return None
