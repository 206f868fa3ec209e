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
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cloudpickle

from pytest_pascal.errors import BuildError
from pytest_pascal.files import digest
from pytest_pascal.kernels import definitions
from pytest_pascal.kernels.cache import file_digest
from pytest_pascal.kernels.mpi import find_mpi
from pytest_pascal.kernels.program import Program
from pytest_pascal.kernels.python_child.at_commit.sitecustomize import is_test_code
from pytest_pascal.kernels.python_child.counterpart import counterpart
from pytest_pascal.kernels.python_child.parcel import Parcel, nested_code, with_constants
from pytest_pascal.kernels.python_child.pools import CHOSEN, VARIABLES
from pytest_pascal.kernels.relocation import Relocation, loaded_modules
from pytest_pascal.kernels.servers import Servers
from pytest_pascal.kernels.spool import Spool
from pytest_pascal.settings.inputs import quoted

CODE_FORMAT = 2  # the last version of marshal whose bytes repeat


@dataclass(frozen=True)
class _Use:
    """A function or class that a kernel's pickle holds."""

    module: str
    file: str
    name: str
    closure: bytes = b""  # where its code travels with it: that, pickled

    @property
    def code(self) -> types.CodeType:
        code: types.CodeType = pickle.loads(self.closure)
        return code

    def is_in(self, file: Path) -> bool:
        if not self.closure:
            return definitions.defines(file, self.name)
        with contextlib.suppress(OSError, SyntaxError):
            return counterpart(self.code, str(file)) is not None
        return False


def _by_name(value: object) -> _Use | None:
    """What a decorator made of a module's function. Numba's would travel with today's code."""
    own = getattr(value, "__dict__", {})
    module, name = sys.modules.get(own.get("__module__", "")), own.get("__qualname__", "")
    if (
        module
        and module.__name__ != "__main__"
        and vars(module).get(name) is value
        and "__file__" in vars(module)
    ):
        return _Use(module.__name__, module.__file__ or "", name)
    return None


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.uses: list[_Use] = []

    def reducer_override(self, value: object) -> object:
        """cloudpickle may drop a closure's file name, which its marks, findings and counterpart need."""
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
                self.uses.append(_Use(module, file, value.__qualname__, code))
        return reduced


def _pickled(value: object, what: str = "") -> tuple[bytes, list[_Use]]:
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


def _import_path(kernel_file: str, folder: Path) -> list[str]:
    """With --import-mode=importlib, pytest names modules after a folder that is not on the path. The worker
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
    uses: tuple[_Use, ...] = ()
    test_file: str = ""
    caveat: str = ""  # at another commit: how its kernel relates to today's
    relocation: Relocation | None = field(default=None, repr=False)  # at another commit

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
        pickled, uses = _pickled((function, setup), f"the kernel {name}" + " or its setup" * bool(setup))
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

    def relocated(self, relocation: Relocation) -> Function:
        tests = dict(self._test_modules(relocation))
        then = {module: relocation.path(Path(file)) for module, file in tests.items()}
        uses = [use for use in self._named_uses(tests) if use.module in tests]
        borrowed = bool(uses) and (
            relocation.todays_tests or not all(use.is_in(then[use.module]) for use in uses)
        )
        if borrowed:
            homes = {module: tests[module] for module in self.parcel.homes if module in tests}
            caveat = "that commit's tests lack this kernel, so today's was run on that commit's code"
        else:
            homes = {
                name: str(then[name]) for name in self.parcel.homes if name in then and then[name].exists()
            }
            changed = sorted(
                {os.path.basename(use.file) for use in uses if _differs(uses, use.module, then[use.module])}
            )
            caveat = (
                f"the kernel in {', '.join(changed)} has itself changed, so the two may not do the same work"
            )
            caveat *= bool(changed)
        path = [str(relocation.path(Path(os.path.realpath(folder)))) for folder in self.parcel.path]
        parcel = replace(
            self.parcel,
            homes=homes,
            path=[*relocation.import_path(), *path],
            commit_folder=f"{relocation.home}/",
            borrowed=borrowed,
        )
        installed = map(str, relocation.site.rglob("*.so")) if relocation.site else ()
        return replace(
            self,
            parcel=parcel,
            folder=relocation.folder(self.folder),
            origin=self.origin if borrowed else relocation.module_file(self.origin),
            local_files=(*map(relocation.text, self.local_files), *sorted(installed), str(relocation.site)),
            env=relocation.environment(self.env, python=True, lent=tests if borrowed else {}),
            caveat=caveat,
            relocation=relocation,
        )

    def _test_modules(self, relocation: Relocation) -> Iterator[tuple[str, str]]:
        for module, file in {**loaded_modules(), **self.parcel.homes}.items():
            if not file.endswith(".py") or file.startswith(sys.base_prefix + "/lib") or module == "__main__":
                continue
            real = Path(os.path.realpath(file))
            if relocation.holds(real) and (
                file == self.test_file or is_test_code(str(real.relative_to(relocation.source)))
            ):
                yield module, str(real)

    def _named_uses(self, tests: Mapping[str, str]) -> list[_Use]:
        """What a closure takes from its module's globals is that commit's own affair."""
        taken = {
            (use.module, name)
            for use in self.uses
            if use.closure and use.module in tests
            for name in _global_names(use.code)
        }
        return [use for use in self.uses if use.closure or (use.module, use.name) not in taken]

    def prepare(self, cache: Path, mpi: bool) -> Program:
        spool = Spool(cache)
        return Program(
            name=self.name.replace("<locals>.", ""),
            argv=(sys.executable, "-m", "pytest_pascal.kernels.python_child.worker"),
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


def _global_names(code: types.CodeType) -> set[str]:
    return {name for block in (code, *(inner for _, inner in nested_code(code))) for name in block.co_names}


def _differs(uses: list[_Use], module: str, then: Path) -> bool:
    own = [use for use in uses if use.module == module]
    names, closures = [use.name for use in own if not use.closure], [use.code for use in own if use.closure]
    earlier = filter(None, (counterpart(code, str(then)) for code in closures))
    meanings = [
        definitions.meaning(file, names, [(code.co_name, code.co_firstlineno) for code in codes])
        for file, codes in ((own[0].file, closures), (str(then), earlier))
    ]
    return meanings[0] != meanings[1]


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
