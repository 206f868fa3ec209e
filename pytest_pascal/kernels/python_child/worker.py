"""The fresh process in which a Python kernel runs. Only the call itself is timed."""

from __future__ import annotations

import contextlib
import dis
import functools
import importlib
import importlib.util
import inspect
import marshal
import os
import pickle
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import threadpoolctl

from pytest_pascal.kernels.native import WARMING_UP, runtime

NO_POOL_CHECK = "PASCAL_NO_POOL_CHECK"


@dataclass(frozen=True)
class Parcel:
    pickled: bytes
    module: str
    file: str
    by_value: bool  # a closure or lambda, whose code travels with it
    path: list[str]
    written_in: str = ""  # at another commit: the file that the travelling code came from
    forbidden: str = ""  # at another commit: the checkout that nothing may be imported from


def with_constants(bare: bytes, constants: tuple[object, ...]) -> types.CodeType:
    code: types.CodeType = marshal.loads(bare)
    return code.replace(co_consts=constants)


def _import_home(parcel: Parcel) -> None:
    """pytest can load a test file under a name that no import would find, in packages that it makes up."""
    try:
        if os.path.samefile(importlib.import_module(parcel.module).__file__ or "", parcel.file):
            return
    except ModuleNotFoundError as error:
        if not f"{parcel.module}.".startswith(f"{error.name}."):
            raise
    home = Path(parcel.file)
    package, folder = parcel.module, home.parent if home.stem == "__init__" else home
    while package := package.rpartition(".")[0]:
        folder = folder.parent
        module = sys.modules.setdefault(package, types.ModuleType(package))
        module.__path__ = [*getattr(module, "__path__", ()), str(folder)]
    spec = importlib.util.spec_from_file_location(parcel.module, parcel.file)
    if spec and spec.loader:
        sys.modules[parcel.module] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[parcel.module])


def _unpickled(data: bytes, parcel: Parcel) -> Any:
    """A closure's module is loaded only if something of it is needed."""
    try:
        return pickle.loads(data)
    except ModuleNotFoundError:
        if not parcel.module:
            raise
    _import_home(parcel)
    return pickle.loads(data)


def _nested(
    code: types.CodeType, path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], types.CodeType]]:
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield (*path, constant.co_name), constant
            yield from _nested(constant, (*path, constant.co_name))


def _namesakes(file: str, function: types.FunctionType) -> list[types.CodeType]:
    wanted = tuple(part for part in function.__qualname__.split(".") if part != "<locals>")
    return [code for path, code in _nested(compile(Path(file).read_bytes(), file, "exec")) if path == wanted]


def _as_committed(kernel: Any, parcel: Parcel) -> Any:
    """A closure with the code and globals that it has at the other commit."""
    if isinstance(kernel, functools.partial):
        return functools.partial(_as_committed(kernel.func, parcel), *kernel.args, **kernel.keywords)
    if not isinstance(kernel, types.FunctionType) or kernel.__code__.co_filename != parcel.written_in:
        return kernel
    ours, theirs = _namesakes(parcel.written_in, kernel), _namesakes(parcel.file, kernel)
    cells = dict(zip(kernel.__code__.co_freevars, kernel.__closure__ or (), strict=True))
    lines = [code.co_firstlineno for code in ours]
    same_shape = len(ours) == len(theirs) and kernel.__code__.co_firstlineno in lines
    code = theirs[lines.index(kernel.__code__.co_firstlineno)] if same_shape else None
    if code is None or not set(code.co_freevars) <= set(cells):
        sys.exit(
            f"the closure {kernel.__qualname__} has no counterpart at that commit: "
            "make it a module's function"
        )
    closure = tuple(cells[name] for name in code.co_freevars)
    for cell in closure:  # helpers defined beside it have a past too
        helper, cell.cell_contents = cell.cell_contents, None  # emptied first, as one may call itself
        cell.cell_contents = _as_committed(helper, parcel)
    return types.FunctionType(code, vars(sys.modules[parcel.module]), None, kernel.__defaults__, closure)


def _check_origins(forbidden: str) -> None:
    own = (sys.prefix + os.sep, str(Path(__file__).resolve().parent.parent) + os.sep)
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        real = os.path.realpath(file) if isinstance(file, str) else ""
        if real.startswith(forbidden + os.sep) and not real.startswith(own) and "site-packages" not in real:
            sys.exit(f"{name} was imported from the checkout ({file}), not from the commit to compare with")


def _import_ahead(kernel: Any) -> None:
    """Imports written inside the kernel are not its work either."""
    code = getattr(getattr(kernel, "func", kernel), "__code__", None)
    for block in [code, *(inner for _, inner in _nested(code))] if code else []:
        module = ""
        for instruction in dis.get_instructions(block):
            module = instruction.argval if instruction.opname == "IMPORT_NAME" else module
            names = {"IMPORT_NAME": module, "IMPORT_FROM": f"{module}.{instruction.argval}"}
            if module and instruction.opname in names:
                with contextlib.suppress(ImportError):
                    importlib.import_module(names[instruction.opname])


def _pool_sizes() -> dict[str, int]:
    return {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}


def _check_pools(threads: int) -> None:
    """One thread is right for a serial build, and beneath a pool of the kernel's own. A library may also
    have a largest size. If the kernel's work lies in such a pool, the count of its threads shows that."""
    odd = {file: size for file, size in _pool_sizes().items() if size not in (threads, 1)}
    if odd:
        threadpoolctl.threadpool_limits(threads)
    for file, size in odd.items():
        if size > threads or size != _pool_sizes()[file]:
            sys.exit(
                f"set-up error: the thread pool of {file} has {size} threads, not the {threads} asked for. "
                "Is its size fixed, or does the kernel set it? If that is meant, set thread_check=False."
            )


def _share_among_joblib_workers(threads: int) -> None:
    """joblib divides the CPUs between its workers' pools, unless it inherits sizes, as it does from us.
    Its public way to set them would also choose the back end."""
    backend = getattr(sys.modules.get("joblib._parallel_backends"), "ParallelBackendBase", None)
    if backend is None or not (prepare := getattr(backend, "_prepare_worker_env", None)):
        return

    def prepare_with_shares(self: Any, n_jobs: int) -> dict[str, str]:
        env: dict[str, str] = prepare(self, n_jobs)
        if getattr(self, "inner_max_num_threads", None) is not None:
            return env
        ours = [name for name, size in env.items() if name.endswith("_THREADS") and size == str(threads)]
        return env | dict.fromkeys(ours, str(max(threads // n_jobs, 1)))

    backend._prepare_worker_env = prepare_with_shares


def main(parcel_file: str, threads_text: str, input_file: str) -> None:
    parcel: Parcel = pickle.loads(Path(parcel_file).read_bytes())
    threads = int(threads_text)
    sys.path[:] = parcel.path
    if parcel.module and (parcel.forbidden or not parcel.by_value):
        _import_home(parcel)
    kernel = _unpickled(parcel.pickled, parcel)
    if parcel.forbidden and parcel.by_value:
        kernel = _as_committed(kernel, parcel)
    value = _unpickled(Path(input_file).read_bytes(), parcel)
    _import_ahead(kernel)
    threadpoolctl.threadpool_limits(threads)
    _share_among_joblib_workers(threads)
    if "numba" in sys.modules:
        sys.modules["numba"].set_num_threads(threads)
        os.environ[WARMING_UP] = "1"  # Numba compiles at the first call
        kernel(threads, pickle.loads(Path(input_file).read_bytes()))
        del os.environ[WARMING_UP]

    native = runtime()
    native.begin_program()
    returned = kernel(threads, value)
    native.end_program()
    if inspect.iscoroutine(returned) or inspect.isgenerator(returned) or inspect.isasyncgen(returned):
        what, runner = (
            ("coroutine", "asyncio.run()") if inspect.iscoroutine(returned) else ("generator", "list()")
        )
        sys.exit(f"the kernel returned a {what} and did no work. Wrap it in a function that calls {runner}.")
    if NO_POOL_CHECK not in os.environ:
        _check_pools(threads)
    if parcel.forbidden:
        _check_origins(parcel.forbidden)


if __name__ == "__main__":
    main(*sys.argv[1:])
