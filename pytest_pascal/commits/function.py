"""A Python kernel as it is at another commit."""

from __future__ import annotations

import contextlib
import os
import sys
import types
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_pascal.commits import definitions
from pytest_pascal.commits.relocation import Relocation
from pytest_pascal.programs.function import Function, Use, loaded_modules
from pytest_pascal.programs.python_child.at_commit.sitecustomize import is_test_code
from pytest_pascal.programs.python_child.counterpart import counterpart
from pytest_pascal.programs.python_child.parcel import nested_code

BORROWED = "that commit's tests lack this kernel, so today's was run on that commit's code"


@dataclass(frozen=True, kw_only=True)
class FunctionAtCommit(Function):
    relocation: Relocation = field(repr=False)
    caveat: str  # how its kernel relates to today's


def function_at(kernel: Function, relocation: Relocation) -> Function:
    tests = dict(_test_modules(kernel, relocation))
    then = {module: relocation.path(Path(file)) for module, file in tests.items()}
    uses = [use for use in _named_uses(kernel, tests) if use.module in tests]
    is_there = not relocation.todays_tests and all(_is_in(use, then[use.module]) for use in uses)
    borrowed = bool(uses) and not is_there
    files = tests if borrowed else {module: str(file) for module, file in then.items() if file.exists()}
    path = [str(relocation.path(Path(os.path.realpath(folder)))) for folder in kernel.parcel.path]
    parcel = replace(
        kernel.parcel,
        homes={module: files[module] for module in kernel.parcel.homes if module in files},
        path=[*relocation.import_path(), *path],
        commit_folder=f"{relocation.home}/",
        borrowed=borrowed,
    )
    installed = map(str, relocation.site.rglob("*.so")) if relocation.site else ()
    return FunctionAtCommit(
        name=kernel.name,
        parcel=parcel,
        folder=relocation.folder(kernel.folder),
        origin=kernel.origin if borrowed else relocation.module_file(kernel.origin),
        local_files=(*map(relocation.text, kernel.local_files), *sorted(installed), str(relocation.site)),
        env=relocation.environment(kernel.env, python=True, lent=tests if borrowed else {}),
        uses=kernel.uses,
        test_file=kernel.test_file,
        relocation=relocation,
        caveat=BORROWED if borrowed else _on_changes(uses, then),
    )


def _is_in(use: Use, file: Path) -> bool:
    if not use.closure:
        return definitions.defines(file, use.name)
    with contextlib.suppress(OSError, SyntaxError):
        return counterpart(use.code, str(file)) is not None
    return False


def _on_changes(uses: list[Use], then: Mapping[str, Path]) -> str:
    changed = {os.path.basename(use.file) for use in uses if _differs(uses, use.module, then[use.module])}
    if not changed:
        return ""
    return (
        f"the kernel in {', '.join(sorted(changed))} has itself changed, so the two may not do the same work"
    )


def _test_modules(kernel: Function, relocation: Relocation) -> Iterator[tuple[str, str]]:
    for module, file in {**loaded_modules(), **kernel.parcel.homes}.items():
        if not file.endswith(".py") or file.startswith(sys.base_prefix + "/lib") or module == "__main__":
            continue
        real = Path(os.path.realpath(file))
        if relocation.holds(real) and (
            file == kernel.test_file or is_test_code(str(real.relative_to(relocation.source)))
        ):
            yield module, str(real)


def _named_uses(kernel: Function, tests: Mapping[str, str]) -> list[Use]:
    """Lists what the kernel refers to.

    What a closure takes from its module's globals is that commit's own affair."""
    taken = {
        (use.module, name)
        for use in kernel.uses
        if use.closure and use.module in tests
        for name in _global_names(use.code)
    }
    return [use for use in kernel.uses if use.closure or (use.module, use.name) not in taken]


def _global_names(code: types.CodeType) -> set[str]:
    return {name for block in (code, *(inner for _, inner in nested_code(code))) for name in block.co_names}


def _differs(uses: list[Use], module: str, then: Path) -> bool:
    own = [use for use in uses if use.module == module]
    names, closures = [use.name for use in own if not use.closure], [use.code for use in own if use.closure]
    earlier = filter(None, (counterpart(code, str(then)) for code in closures))
    meanings = [
        definitions.meaning(file, names, [(code.co_name, code.co_firstlineno) for code in codes])
        for file, codes in ((own[0].file, closures), (str(then), earlier))
    ]
    return meanings[0] != meanings[1]
