"""A Python kernel that has been loaded, and its calls. Only the last one is timed."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

from pytest_pascal.programs.native import WARMING_UP, runtime
from pytest_pascal.programs.python_child import counterpart, pools
from pytest_pascal.programs.python_child.inputs import Input, files_used
from pytest_pascal.programs.python_child.outcome import hand_back, threads_must_succeed
from pytest_pascal.programs.python_child.parcel import Parcel, Unpickler, import_ahead
from pytest_pascal.programs.python_child.seeds import Seeds

ONE_CALL = "PASCAL_ONE_CALL"  # in the run whose files the user keeps


class Loaded:
    def __init__(self, parcel: Parcel, threads: int) -> None:
        self.parcel, self.threads = parcel, threads
        self._left_by_warm_up: set[bytes] = set()
        own = [
            folder for folder in sys.path if parcel.commit_folder and folder.startswith(parcel.commit_folder)
        ]
        sys.path[:] = dict.fromkeys([*parcel.path, *own])
        self.kernel, self.setup = self._load(parcel.pickled)
        import_ahead(self.kernel)
        pools.size_pools(threads)

    def _load(self, data: bytes, buffers: list[Any] | None = None) -> Any:
        reader = counterpart.CommitUnpickler if self.parcel.commit_folder else Unpickler
        return reader(data, self.parcel, buffers).load()

    def input(self, file: str) -> Input:
        return Input(file, self.setup, self.parcel.keeps_setup, self._load)

    @property
    def warmups(self) -> int:
        """Counts the warm-up calls. Numba compiles at the first call."""
        return 0 if ONE_CALL in os.environ else max(self.parcel.warmup, "numba" in sys.modules)

    def warm_up(self, value: object) -> None:
        os.environ[WARMING_UP], earlier = "1", files_used(b"wa")
        try:
            self.kernel(self.threads, value)
        finally:
            del os.environ[WARMING_UP]
        if not self.parcel.warmup:  # Whoever asks for a warm-up may mean it to fill a cache.
            self._left_by_warm_up |= set(filter(os.path.isfile, files_used(b"wa") - earlier))

    def prepare(self, source: Input, warm_up: Callable[[object], None]) -> object:
        """Sets up and warms up, and gives the timed call's input. That call draws the numbers that the
        seeds of the imports and the set-up stand for, however many calls came before it."""
        before = Seeds()
        value = source.fresh()
        for _ in range(self.warmups):
            if source.has_copies:
                before = Seeds()
                warm_up(source.copy())
                before.restore()
            else:
                warm_up(value)
                before.restore()
                value = source.fresh()
        return value

    def ready(self) -> None:
        """Again for each run: its input may have loaded more libraries, and a fork has no threads."""
        pools.size_pools(self.threads)
        pools.allow_tbb(self.threads)
        pools.await_quiet()

    def timed(self, value: object) -> None:
        kernel, threads, native = self.kernel, self.threads, runtime()
        with threads_must_succeed():
            native.begin_program()
            returned = kernel(threads, value)
            native.end_program()
        if inspect.iscoroutine(returned) or inspect.isgenerator(returned) or inspect.isasyncgen(returned):
            what, runner = (
                ("coroutine", "asyncio.run()") if inspect.iscoroutine(returned) else ("generator", "list()")
            )
            sys.exit(
                f"the kernel returned a {what} and did no work. Wrap it in a function that calls {runner}."
            )
        for path in sorted(self._left_by_warm_up and self._left_by_warm_up & files_used(b"ru")):
            if path not in files_used(b"w"):
                sys.exit(
                    f"set-up error: the timed call reads {os.fsdecode(path)}, which the call "
                    "that compiled it wrote, so it may find its work done. Remove that file in the kernel, "
                    "or set warmup=1."
                )
        hand_back(returned)
        if pools.NO_POOL_CHECK not in os.environ:
            pools.check_pools(threads)
        if self.parcel.commit_folder:
            counterpart.check_origins(self.parcel)

    def run(self, source: Input) -> None:
        """Does all of a run, in a process that has only imported."""
        if self.warmups:
            self.ready()
        value = self.prepare(source, self.warm_up)
        if not self.warmups:
            self.ready()
        self.timed(value)
