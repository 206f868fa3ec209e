"""Python callables, sent to a fresh interpreter (worker.py) for every run."""

from __future__ import annotations

import contextlib
import functools
import inspect
import io
import marshal
import os
import pickle
import platform
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cloudpickle

from pytest_pascal.errors import AbsentKernelError, BuildError
from pytest_pascal.files import digest, write_atomically
from pytest_pascal.kernels.cache import file_digest
from pytest_pascal.kernels.mpi import find_mpi
from pytest_pascal.kernels.program import Program, Relocation
from pytest_pascal.kernels.python_child.worker import Parcel, with_constants
from pytest_pascal.settings.inputs import quoted


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> object:
        """cloudpickle may drop a closure's file name, which its marks, findings and counterpart need."""
        if isinstance(value, types.CodeType):
            # 2 is the last version whose bytes repeat. It lacks slices, which are constants from 3.14 on.
            with contextlib.suppress(ValueError):
                return marshal.loads, (marshal.dumps(value, 2),)
            bare = value.replace(co_consts=(None,) * len(value.co_consts))
            return with_constants, (marshal.dumps(bare, 2), value.co_consts)
        return super().reducer_override(value)


def _pickled(value: object, what: str = "") -> bytes:
    try:
        _Pickler(file := io.BytesIO()).dump(value)
        return file.getvalue()
    except Exception as error:
        raise BuildError(
            f"{what or f'the input {quoted(value)}'} cannot be sent to a fresh process: {error}. "
            "Create files, locks, connections and the like inside the kernel, not around it."
        ) from None


def _innermost(function: Any) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    return inspect.unwrap(function)


def _import_path(kernel_file: str, folder: Path) -> list[str]:
    """With --import-mode=importlib, pytest names modules after a folder that is not on the path. The worker
    needs that folder, and so do the processes that the kernel starts."""
    path = [os.path.abspath(entry) for entry in sys.path]
    beside_or_above = {str(each) for each in (folder, *folder.parents)}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and (file == kernel_file or os.path.dirname(file) in beside_or_above):
            stem, relative = file.removesuffix(".py").removesuffix("/__init__"), "/" + name.replace(".", "/")
            if stem.endswith(relative) and (root := stem.removesuffix(relative) or "/") not in path:
                path.append(root)
    return path


@dataclass(frozen=True)
class Function:
    name: str
    parcel: Parcel
    folder: Path
    local_files: tuple[str, ...]  # loaded modules that are not installed packages

    @classmethod
    def of(cls, function: Callable[..., object], folder: Path) -> Function:
        inner = _innermost(function)
        name = getattr(inner, "__qualname__", type(inner).__qualname__)
        try:
            inspect.signature(function).bind(1, None)
        except TypeError as error:
            raise BuildError(f"the kernel {name} is called as kernel(threads, input), but: {error}") from None
        except ValueError:  # a builtin that does not tell its signature
            pass
        module = sys.modules.get(getattr(inner, "__module__", ""))
        file = getattr(module, "__file__", None) or ""
        parcel = Parcel(
            pickled=_pickled(function, f"the kernel {name}"),
            module=module.__name__ if module and file and module.__name__ != "__main__" else "",
            file=file,
            by_value=isinstance(inner, types.FunctionType) and "<" in name,
            path=_import_path(file, folder),
        )
        files = [getattr(loaded, "__dict__", {}).get("__file__") for loaded in list(sys.modules.values())]
        installed = (sys.base_prefix + "/lib", sys.prefix + "/lib")
        local = {path for path in files if isinstance(path, str) and not path.startswith(installed)}
        return cls(name, parcel, folder, tuple(sorted(local)))

    def identity(self) -> str:
        return self.name

    def relocated(self, relocation: Relocation) -> Function:
        parcel = replace(
            self.parcel,
            file=relocation.text(os.path.realpath(self.parcel.file)) if self.parcel.file else "",
            path=[
                *relocation.import_path(),
                *(relocation.text(os.path.realpath(p)) for p in self.parcel.path),
            ],
            written_in=self.parcel.file,
            forbidden=str(relocation.source),
        )
        files = tuple(map(relocation.text, self.local_files))
        return replace(self, parcel=parcel, folder=relocation.path(self.folder), local_files=files)

    def prepare(self, cache: Path, mpi: bool) -> Program:
        if self.parcel.file and not os.path.exists(self.parcel.file):
            raise AbsentKernelError(f"the kernel's module {self.parcel.file} does not exist")
        return Program(
            name=self.name.replace("<locals>.", ""),
            argv=(
                sys.executable,
                "-m",
                "pytest_pascal.kernels.python_child.worker",
                _keep(cache, pickle.dumps(self.parcel)),
            ),
            cwd=self.folder,
            fingerprint=digest(
                self.name, self.parcel.pickled, [file_digest(path) for path in self.local_files]
            ),
            origin=self.parcel.file,
            toolchain=f"{platform.python_implementation()} {platform.python_version()}",
            mpi=find_mpi(cache, sys.executable) if mpi else None,
            python=True,
            arguments=functools.partial(_arguments, cache),
        )


def _keep(cache: Path, data: bytes) -> str:
    path = cache / "parcels" / digest(data)[:24]
    if not path.is_file() or path.stat().st_size != len(data):
        write_atomically(path, data)
    return str(path)


def _arguments(cache: Path, value: object, threads: int) -> list[str]:
    if isinstance(value, str):
        value = value.replace("__nt__", str(threads))
    return [str(threads), _keep(cache, _pickled(value))]
