"""Gives the libraries' thread pools the size of a run, and checks that they kept it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
import time
from pathlib import Path
from typing import Any

import threadpoolctl

from pytest_pascal.programs.python_child.at_commit.sitecustomize import mapped_libraries

NO_POOL_CHECK = "PASCAL_NO_POOL_CHECK"
CHOSEN = "PASCAL_CHOSEN_VARIABLES"  # the names in the kernel's `env`, which are left as they are
VARIABLES = {
    "openmp": "OMP_NUM_THREADS",
    "openblas": "OPENBLAS_NUM_THREADS",
    "mkl": "MKL_NUM_THREADS",
    "blis": "BLIS_NUM_THREADS",
}
LONGEST_SPIN = 0.3  # seconds; OpenBLAS's new threads spin for about a third of this
OMP_PAUSE_SOFT = 1
SPIN_POLL = 0.002
TBB_CONTROL = "_ZN3tbb6detail2r16createERNS0_2d114global_controlE"  # what constructs a tbb::global_control


class _GlobalControl(ctypes.Structure):
    """The parameter 0 is max_allowed_parallelism."""

    _fields_ = (("value", ctypes.c_size_t), ("reserved", ctypes.c_ssize_t), ("parameter", ctypes.c_int))


def _asked(variable: str, threads: int) -> int:
    """Gives the size that a pool should have. The kernel's `env` may give one pool another size."""
    text = os.environ.get(variable, "").partition(",")[0]
    return int(text) if text.isdecimal() and int(text) else threads


def _sizes(threads: int) -> dict[str, int]:
    return {api: _asked(variable, threads) for api, variable in VARIABLES.items()}


def _limit(threads: int) -> None:
    for pool in threadpoolctl.ThreadpoolController().lib_controllers:
        pool.set_num_threads(_sizes(threads).get(pool.internal_api, threads))


def size_pools(threads: int) -> None:
    """Sizes the pools.

    Most have read their size from the environment, but some stop at the number of CPUs unless told."""
    _limit(threads)
    if numba := sys.modules.get("numba"):
        numba.set_num_threads(_asked("NUMBA_NUM_THREADS", threads))
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(_asked("OMP_NUM_THREADS", threads))
    _share_among_joblib_workers(threads)


@functools.cache  # oneTBB keeps the address of a control for as long as it counts
def allow_tbb(threads: int) -> list[_GlobalControl]:
    """Lifts oneTBB's limit. oneTBB reads no variable, and starts no more threads than it has CPUs."""
    controls = []
    for library in mapped_libraries():
        if os.path.basename(library).startswith(("libtbb.so", "libtbb-")):
            with contextlib.suppress(OSError, AttributeError):  # before oneTBB, there is no such call
                create = ctypes.CDLL(library)[TBB_CONTROL]
                controls.append(_GlobalControl(threads))
                create(ctypes.byref(controls[-1]))
    return controls


def start_openmp() -> None:
    """Runs an empty region through libgomp's own entry, so that its threads exist."""
    nothing = ctypes.cast(ctypes.CDLL(None).getpid, ctypes.c_void_p)
    for library in mapped_libraries():
        if os.path.basename(library).startswith("libgomp"):
            with contextlib.suppress(OSError, AttributeError):
                ctypes.CDLL(library).GOMP_parallel(nothing, None, 0, 0)


def end_openmp() -> None:
    """Ends the threads that a set-up has left in an OpenMP pool, which a fork would wait for in vain."""
    for library in mapped_libraries():
        if os.path.basename(library).startswith("libgomp"):
            with contextlib.suppress(OSError, AttributeError):  # Before gcc 9, there is no such call.
                ctypes.CDLL(library).omp_pause_resource_all(OMP_PAUSE_SOFT)


def await_quiet() -> None:
    """Waits for idle threads to sleep.

    A pool's new threads spin before they sleep, on the CPUs that the kernel is about to need."""

    def is_running(thread: str) -> bool:
        with contextlib.suppress(OSError):
            return Path(f"/proc/self/task/{thread}/stat").read_bytes().rpartition(b") ")[2].startswith(b"R")
        return False

    deadline = time.monotonic() + LONGEST_SPIN
    while sum(map(is_running, os.listdir("/proc/self/task"))) > 1 and time.monotonic() < deadline:
        time.sleep(SPIN_POLL)


def check_pools(threads: int) -> None:
    """Checks the pools' sizes.

    One thread is right for a serial build, and beneath a pool of the kernel's own. A library may also have a
    largest size. If the kernel's work lies in such a pool, the count of its threads shows that."""

    def sizes() -> dict[str, tuple[int, int]]:
        return {
            pool["filepath"]: (pool["num_threads"], _sizes(threads).get(pool["internal_api"], threads))
            for pool in threadpoolctl.threadpool_info()
        }

    odd = {file: (size, asked) for file, (size, asked) in sizes().items() if size not in (asked, 1)}
    if odd:
        _limit(threads)
    for file, (size, asked) in odd.items():
        if size > asked or size != sizes()[file][0]:
            sys.exit(
                f"set-up error: the thread pool of {file} has {size} threads, not the {asked} asked for. "
                "Is its size fixed, or does the kernel set it? If that is meant, set thread_check=False."
            )


def _share_among_joblib_workers(threads: int) -> None:
    """Has joblib share the count.

    joblib divides the CPUs between its workers' pools, unless it inherits sizes, as it does from us. Its
    public way to set them would also choose the back end."""
    backend = getattr(sys.modules.get("joblib._parallel_backends"), "ParallelBackendBase", None)
    prepare = getattr(backend, "_prepare_worker_env", None)
    if backend is None or not prepare or prepare.__module__ == __name__:
        return
    chosen = os.environ.get(CHOSEN, "").split(",")

    def prepare_with_shares(self: Any, n_jobs: int) -> dict[str, str]:
        env: dict[str, str] = prepare(self, n_jobs)
        if getattr(self, "inner_max_num_threads", None) is not None:
            return env
        ours = [name for name, size in env.items() if name.endswith("_THREADS") and size == str(threads)]
        return env | {name: str(max(threads // n_jobs, 1)) for name in ours if name not in chosen}

    backend._prepare_worker_env = prepare_with_shares
