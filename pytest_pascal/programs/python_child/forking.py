"""Whether a fork of this process would be as good as a fresh one, and making it so."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import re
import runpy
import stat
import sys
import threading
import time
import traceback
from collections.abc import Callable
from types import TracebackType
from typing import NoReturn

THREADS_END_WITHIN = 0.2  # seconds; a pool's threads outlive the call that ends it by a moment
THREADS_POLL = 0.001
MADV_POPULATE_READ, MADV_POPULATE_WRITE = 22, 23  # since Linux 5.14; before, they fail and do no harm
PAGE = os.sysconf("SC_PAGE_SIZE")
PAGEMAP_ENTRY = 8  # bytes, the last of which has the page's "present" bit on top
PRESENT = re.compile(rb"[\x80-\xff]+")
LARGEST_MAPPING = 1 << 37  # a larger one only reserves addresses
CAPABILITY_VERSION = 0x20080522
HARMLESS_SHARING = re.compile(r"/sem\.|\.trace\b")  # Numba's lock, and the runtime's own file


def thread_count() -> int:
    return len(os.listdir("/proc/self/task"))


def _mappings() -> list[list[str]]:
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        return [[*line.rstrip("\n").split(None, 5), ""] for line in maps]


def _threads_that_restart() -> int:
    """Counts the threads that a fork need not keep. Numba's own pool starts anew in a fork."""
    numba = sys.modules.get("numba")
    with contextlib.suppress(ValueError):
        if numba and numba.threading_layer() == "workqueue":
            return int(numba.config.NUMBA_NUM_THREADS)
    return 0


def in_a_fork(work: Callable[[], object]) -> None:
    """Calls `work` in a fork. Nothing that `work` does stays in this process, not even its failure."""
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        work()
    finally:
        os._exit(0)


def obstacle(own_descriptors: set[int]) -> str:
    """Says what a fork could not take over, if anything.

    A fork loses threads, and shares open files and memory with other forks."""
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - own_descriptors:
        with contextlib.suppress(OSError):  # the listing's own has been closed
            if not stat.S_ISCHR(os.fstat(descriptor).st_mode):
                return "an open file, pipe or socket"
    if any(row[1][1::2] == "ws" and not HARMLESS_SHARING.search(row[5]) for row in _mappings()):
        return "shared memory"
    with contextlib.suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return "a child process"
    in_a_fork(lambda: None)  # a library that is ready for forks, as OpenBLAS is, ends its threads at one
    deadline = time.monotonic() + THREADS_END_WITHIN
    while thread_count() > 1 + _threads_that_restart():
        if time.monotonic() > deadline:
            return "running threads"
        time.sleep(THREADS_POLL)
    return ""


def in_a_thread(work: Callable[[], object]) -> None:
    """Calls it in a thread.

    libgomp's pool belongs to the thread that started it and ends with it, whereas one of the main thread's
    would hang every fork."""
    done = []
    thread = threading.Thread(target=lambda: done.append([work()]))
    thread.start()
    thread.join()
    if not done:
        raise RuntimeError("the thread has failed")


def join(namespaces: list[int]) -> None:
    """Enters a run's private view, with no more rights than a program that was started there."""
    libc, folder = ctypes.CDLL(None, use_errno=True), os.getcwd()
    for namespace in namespaces:
        if libc.setns(namespace, 0):
            raise OSError(ctypes.get_errno(), "cannot enter the run's namespace")
    os.chdir(folder)
    if os.geteuid():
        libc.capset((ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)())


def resident_pages() -> list[tuple[int, int, int]]:
    """Gives the start, length, and the advice that makes them a fork's own."""
    found = []
    with contextlib.suppress(OSError), open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
        for span, rights, *_ in _mappings():
            start, stop = (int(address, 16) for address in span.split("-"))
            if rights[0] + rights[3] != "rp" or stop - start > LARGEST_MAPPING:
                continue
            entries = os.pread(
                pagemap.fileno(), (stop - start) // PAGE * PAGEMAP_ENTRY, start // PAGE * PAGEMAP_ENTRY
            )
            advice = MADV_POPULATE_WRITE if rights[1] == "w" else MADV_POPULATE_READ
            for run in PRESENT.finditer(entries[PAGEMAP_ENTRY - 1 :: PAGEMAP_ENTRY]):
                found.append((start + run.start() * PAGE, len(run[0]) * PAGE, advice))
    return found


def take_pages(pages: list[tuple[int, int, int]]) -> None:
    """Makes the pages the fork's own.

    A fork copies a page when it first writes to it, and finds code only as it runs it. That would be timed,
    and is serial."""
    madvise = ctypes.CDLL(None).madvise
    madvise.argtypes = (ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)
    for span in pages:
        madvise(*span)


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    ctypes.CDLL(None).fflush(None)


def show_failure(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """Prints the failure. The traceback starts at the user's code."""
    own = (os.path.dirname(__file__), "<frozen", runpy.__file__, contextlib.__file__)
    while trace and trace.tb_next and trace.tb_frame.f_code.co_filename.startswith(own):
        trace = trace.tb_next
    traceback.print_exception(kind, error, trace)


def live_and_exit(work: Callable[[], object]) -> NoReturn:
    """Ends a fork as the interpreter would end, but leaves alone what it inherited: a temporary folder
    that a module made must still be there for the next fork."""
    status = 1
    try:
        atexit._clear()
        work()
        status = 0
    except SystemExit as leaving:
        if leaving.code is None or isinstance(leaving.code, int):
            status = leaving.code or 0
        else:
            print(leaving.code, file=sys.stderr)
    except BaseException as error:
        show_failure(type(error), error, error.__traceback__)
    finally:
        with contextlib.suppress(BaseException):
            threading._shutdown()  # type: ignore[attr-defined]
            atexit._run_exitfuncs()
            if multiprocessing := sys.modules.get("multiprocessing.util"):
                multiprocessing._exit_function()  # which knows this process's from its parent's
        flush()
        ctypes.PyDLL(None).exit(status)  # Fortran's buffers are written by its destructors
        os._exit(status)
