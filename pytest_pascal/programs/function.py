"""Python callables. Each run is a process of its own (python_child/worker.py)."""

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
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cloudpickle

from pytest_pascal.errors import BuildError
from pytest_pascal.files import digest
from pytest_pascal.programs.cache import file_digest
from pytest_pascal.programs.mpi import find_mpi
from pytest_pascal.programs.program import Program
from pytest_pascal.programs.python_child.at_commit.sitecustomize import module_files
from pytest_pascal.programs.python_child.parcel import Parcel, with_constants
from pytest_pascal.programs.python_child.pools import CHOSEN, VARIABLES
from pytest_pascal.programs.servers import Servers
from pytest_pascal.programs.spool import Spool
from pytest_pascal.settings.inputs import quoted

CODE_FORMAT = 2  # the last version of marshal whose bytes repeat


@dataclass(frozen=True)
class Use:
    """A function or class that a kernel's pickle holds."""

    module: str
    file: str
    name: str
    closure: bytes = b""  # where its code travels with it: that, pickled

    @property
    def code(self) -> types.CodeType:
        code: types.CodeType = pickle.loads(self.closure)
        return code


def _by_name(value: object) -> Use | None:
    """Says what a decorator made of a module's function. Numba's would travel with today's code."""
    own = getattr(value, "__dict__", {})
    module, name = sys.modules.get(own.get("__module__", "")), own.get("__qualname__", "")
    if (
        module
        and module.__name__ != "__main__"
        and vars(module).get(name) is value
        and "__file__" in vars(module)
    ):
        return Use(module.__name__, module.__file__ or "", name)
    return None


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.uses: list[Use] = []

    def reducer_override(self, value: object) -> object:
        """Pickles code and notes what it uses.

        cloudpickle may drop a closure's file name, which its marks, findings and counterpart need."""
        if isinstance(value, types.CodeType):
            with contextlib.suppress(ValueError):
                return marshal.loads, (marshal.dumps(value, CODE_FORMAT),)
            bare = value.replace(co_consts=(None,) * len(value.co_consts))  # that format lacks 3.14's slices
            return with_constants, (marshal.dumps(bare, CODE_FORMAT), value.co_consts)
        if callable(value) and not isinstance(value, (types.FunctionType, type)) and (use := _by_name(value)):
            self.uses.append(use)
            return use.name
        reduced = super().reducer_override(value)
        if isinstance(value, (types.FunctionType, type)):
            travels = isinstance(value, types.FunctionType) and reduced is not NotImplemented
            module = value.__globals__.get("__name__") if travels else value.__module__  # type: ignore[union-attr]
            file = getattr(sys.modules.get(module or ""), "__file__", None)
            if module and file and module != "__main__" and (travels or reduced is NotImplemented):
                code = _pickled(value.__code__)[0] if travels else b""  # type: ignore[union-attr]
                self.uses.append(Use(module, file, value.__qualname__, code))
        return reduced


def _pickled(value: object, what: str = "") -> tuple[bytes, list[Use]]:
    try:
        (pickler := _Pickler(file := io.BytesIO())).dump(value)
        return file.getvalue(), pickler.uses
    except Exception as error:
        raise BuildError(
            f"{what or f'the input {quoted(value)}'} cannot be sent to a fresh process: {error}. "
            "Create files, locks, connections and the like inside the kernel or its setup, not around it."
        ) from None


def _check_signature(function: Callable[..., object], arguments: int, how: str) -> None:
    try:
        inspect.signature(function).bind(*range(arguments))
    except TypeError as error:
        raise BuildError(f"{how}, but: {error}") from None
    except ValueError:  # a builtin that does not tell its signature
        pass


def _name(function: object) -> str:
    inner = _innermost(function)
    return str(getattr(inner, "__qualname__", type(inner).__qualname__))


def _innermost(function: Any) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    return inspect.unwrap(function)


def loaded_modules() -> dict[str, str]:
    return dict(module_files())


def _import_path(kernel_file: str, folder: Path) -> list[str]:
    """Gives the worker's import path.

    With --import-mode=importlib, pytest names modules after a folder that is not on the path. The worker
    needs that folder, and so do the processes that the kernel starts."""
    path = [os.path.abspath(entry) for entry in sys.path]
    beside_or_above = {str(each) for each in (folder, *folder.parents)}
    for name, file in loaded_modules().items():
        if file == kernel_file or os.path.dirname(file) in beside_or_above:
            stem, relative = file.removesuffix(".py").removesuffix("/__init__"), "/" + name.replace(".", "/")
            if stem.endswith(relative) and (root := stem.removesuffix(relative) or "/") not in path:
                path.append(root)
    return path


@dataclass(frozen=True)
class Function:
    name: str
    parcel: Parcel
    folder: Path
    origin: str  # the kernel's file
    local_files: tuple[str, ...]  # loaded modules that are not installed packages
    env: Mapping[str, str] = field(default_factory=dict)
    uses: tuple[Use, ...] = ()
    test_file: str = ""

    @classmethod
    def of(
        cls,
        function: Callable[..., object],
        folder: Path,
        setup: Callable[[Any], object] | None = None,
        warmup: int = 0,
        env: Mapping[str, str] | None = None,
        test_file: str = "",
    ) -> Function:
        name = _name(function)
        _check_signature(function, 2, f"the kernel {name} is called as kernel(threads, input)")
        if setup:
            _check_signature(setup, 1, f"the setup {_name(setup)} is called as setup(input)")
        pickled, uses = _pickled((function, setup), f"the kernel {name}" + (" or its setup" if setup else ""))
        installed = (sys.base_prefix + "/lib", sys.prefix + "/lib")
        local = {name: file for name, file in loaded_modules().items() if not file.startswith(installed)}
        own = [getattr(_innermost(each), "__module__", "") for each in (function, setup)]
        origin = getattr(sys.modules.get(own[0]), "__file__", None) or ""
        named = {*own, *(use.module for use in uses), *(name for name in local if local[name] == test_file)}
        homes = {name: local[name] for name in named - {"__main__"} if local.get(name, "").endswith(".py")}
        parcel = Parcel(pickled, homes, _import_path(origin, folder), warmup, bool(setup))
        if env and "OMP_NUM_THREADS" in env:  # which a BLAS follows, where it has no size of its own
            env = {**dict.fromkeys(VARIABLES.values(), env["OMP_NUM_THREADS"]), **env}
        chosen = {**env, CHOSEN: ",".join(env)} if env else {}
        files = tuple(sorted(set(local.values())))
        return cls(name, parcel, folder, origin, files, chosen, tuple(uses), test_file)

    def identity(self) -> str:
        return self.name

    def prepare(self, cache: Path, mpi: bool) -> Program:
        spool = Spool(cache)
        return Program(
            name=self.name.replace("<locals>.", ""),
            argv=(sys.executable, "-m", "pytest_pascal.programs.python_child.worker"),
            cwd=self.folder,
            fingerprint=digest(
                self.name,
                self.parcel.pickled,
                [file_digest(path) for path in self.local_files],
                *([self.parcel.warmup, self.env] if self.parcel.warmup or self.env else []),
            ),
            origin=self.origin,
            toolchain=f"{platform.python_implementation()} {platform.python_version()}",
            env=self.env,
            mpi=find_mpi(cache, sys.executable) if mpi else None,
            python=True,
            arguments=_Arguments(spool, replace(self.parcel, keeps_setup=not mpi)),
            own_folders=lambda: [spool.folder()],
            servers=None if mpi else Servers(spool.folder, self.parcel.has_setup),
        )


class _Arguments:
    """The worker's: its parcel, the count and the input. Large data is pickled once, not for each run."""

    def __init__(self, spool: Spool, parcel: Parcel) -> None:
        self._spool, self._parcel = spool, parcel
        self._files: dict[object, tuple[object, Path]] = {}

    def __call__(self, value: object, threads: int) -> list[str]:
        if isinstance(value, str):
            value = value.replace("__nt__", str(threads))
        parcel = self._file(self._parcel, lambda: pickle.dumps(self._parcel))
        return [parcel, str(threads), self._file(value, lambda: _pickled(value)[0])]

    def _file(self, value: object, pickled: Callable[[], bytes]) -> str:
        key = value if isinstance(value, str) else id(value)
        if key not in self._files or not self._files[key][1].exists():
            self._files[key] = value, self._spool.keep(pickled())  # the value is held, so that its id stays
        return str(self._files[key][1])
