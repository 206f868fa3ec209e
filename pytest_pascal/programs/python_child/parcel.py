"""A Python kernel as it travels to another process, and how it is loaded there."""

from __future__ import annotations

import contextlib
import dis
import importlib
import importlib.util
import io
import marshal
import os
import pickle
import sys
import types
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Parcel:
    pickled: bytes  # the kernel and its set-up
    homes: Mapping[str, str]  # their modules, and the file of each
    path: list[str]
    warmup: int = 0
    has_setup: bool = False
    keeps_setup: bool = True  # False under MPI, where each rank has data of its own
    commit_folder: str = ""  # at another commit: what holds its files and its installed packages
    borrowed: bool = False  # that commit's tests lack the kernel, so today's are used


def with_constants(bare: bytes, constants: tuple[object, ...]) -> types.CodeType:
    code: types.CodeType = marshal.loads(bare)
    return code.replace(co_consts=constants)


def import_home(name: str, file: str) -> types.ModuleType:
    """Imports a module from its file.

    pytest can load a test file under a name that no import would find, in packages that it makes up."""
    try:
        if os.path.samefile((module := importlib.import_module(name)).__file__ or "", file):
            return module
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
    home = Path(file)
    package, folder = name, home.parent if home.stem == "__init__" else home
    while package := package.rpartition(".")[0]:
        folder = folder.parent
        module = sys.modules.setdefault(package, types.ModuleType(package))
        module.__path__ = [*getattr(module, "__path__", ()), str(folder)]
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec
    assert spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Unpickler(pickle.Unpickler):
    """A closure's module is loaded only if something of it is needed."""

    def __init__(self, data: bytes, parcel: Parcel, buffers: list[Any] | None = None) -> None:
        super().__init__(io.BytesIO(data), buffers=buffers)
        self.parcel = parcel

    def module(self, name: str) -> types.ModuleType:
        file = self.parcel.homes.get(name)
        return import_home(name, file) if file else importlib.import_module(name)

    def find_class(self, module: str, name: str) -> Any:
        if name == "subimport" and module.startswith("cloudpickle"):
            return self.module
        if module in self.parcel.homes:
            self.module(module)
        return super().find_class(module, name)


def nested_code(
    code: types.CodeType, path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], types.CodeType]]:
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield (*path, constant.co_name), constant
            yield from nested_code(constant, (*path, constant.co_name))


def import_ahead(function: Any) -> None:
    """Imports written inside the kernel are not its work either."""
    code = getattr(getattr(function, "func", function), "__code__", None)
    for block in [code, *(inner for _, inner in nested_code(code))] if code else []:
        module = ""
        for instruction in dis.get_instructions(block):
            module = instruction.argval if instruction.opname == "IMPORT_NAME" else module
            names = {"IMPORT_NAME": module, "IMPORT_FROM": f"{module}.{instruction.argval}"}
            if module and instruction.opname in names:
                with contextlib.suppress(ImportError):
                    importlib.import_module(names[instruction.opname])
