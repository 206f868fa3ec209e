"""Which lines a Python process's threads are on. A native stack shows only the interpreter's.

It runs in the program's own Python, which may be older than pytest's and may not have this package.
profiler/python_samples.py reads what it writes."""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import dis
import inspect
import itertools
import json
import linecache
import os
import re
import sys
import threading
import time
from types import FrameType

STARTUP = os.path.join(os.path.dirname(__file__), "startup")
SUFFIX = ".python"
# What a thread is doing.
AT_LOCK, IN_POOL, PICKLING, TRANSFERRING = "at a lock", "in a pool", "pickling", "transferring"
INTERPRETING = "interpreting"  # it held the GIL, and had not merely let go of it

FIRST_PERIOD = 0.004  # seconds; the GIL changes hands every 0.005
SAMPLES_AT_A_PERIOD = 1000  # then it doubles, which bounds the file
MAY_RELEASE_THE_GIL = re.compile("CALL|BINARY|INPLACE|UNARY|COMPARE|SUBSCR|WITH|ATTR|CACHE")
ACQUIRED = re.compile(r"^\s*with\s+([\w.]+)|([\w.]+)\.acquire\(")
LOCK_TYPES = ("lock", "RLock", "Lock", "Semaphore", "BoundedSemaphore")
NOT_THE_USERS = (os.path.dirname(os.__file__) + "/", os.path.dirname(os.path.dirname(__file__)) + "/", "<")
INSTALLED = re.compile("/(site|dist)-packages/")
POOLS = re.compile(r"/(threading|selectors|queue)\.py$|/concurrent/|/multiprocessing/|/joblib/parallel")
TRANSFERS = re.compile(r"/(multiprocessing|loky/backend)/(connection|queues|reduction)\.py$")
PICKLES = re.compile(r"\b(dumps?|loads)\(")
FORKS = re.compile(r"/multiprocessing/popen_fork\.py$")


def _line(frame: FrameType) -> int:
    """Gives a frame's line.

    The jump that closes a loop may have no line, and takes that of what comes before it."""
    if frame.f_lineno:
        return frame.f_lineno
    before = (line for start, _, line in frame.f_code.co_lines() if line and start <= frame.f_lasti)
    return [frame.f_code.co_firstlineno, *before][-1]


def _is_at_lock(frame: FrameType) -> bool:
    """Says whether the frame waits for a lock.

    Names are looked up without running any of the program's code."""
    found = ACQUIRED.search(linecache.getline(frame.f_code.co_filename, _line(frame)))
    if not found:
        return False
    name, *attributes = (found[1] or found[2]).split(".")
    value = frame.f_locals.get(name, frame.f_globals.get(name))
    for attribute in attributes:
        value = inspect.getattr_static(value, attribute, None)
    return type(value).__name__ in LOCK_TYPES


def _is_the_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return not file.startswith(NOT_THE_USERS) and not INSTALLED.search(file)


def _frames(top: FrameType | None, forked: bool) -> list[FrameType]:
    """Lists the frames, innermost first, without those that a forked worker inherited."""
    frames = []
    while top and not (forked and FORKS.search(top.f_code.co_filename)):
        frames.append(top)
        top = top.f_back
    return frames


def _describe(top: FrameType, forked: bool) -> tuple[list[tuple[str, int]], str, str]:
    """Gives the user's lines from the outside in, the library function that they call, and the thread's
    state."""
    frames = _frames(top, forked)
    own = list(filter(_is_the_users, frames))
    called = frames[: frames.index(own[0])] if own else frames
    state = ""
    if own and _is_at_lock(own[0]):
        state = AT_LOCK
    elif any(TRANSFERS.search(frame.f_code.co_filename) for frame in called):
        pickles = PICKLES.search(linecache.getline(top.f_code.co_filename, _line(top)))
        state = PICKLING if pickles else TRANSFERRING
    elif POOLS.search(top.f_code.co_filename):
        state = IN_POOL
    elif not MAY_RELEASE_THE_GIL.search(dis.opname[top.f_code.co_code[top.f_lasti]]):
        state = INTERPRETING
    callee = f"{called[-1].f_globals.get('__name__')}.{called[-1].f_code.co_name}" if own and called else ""
    return [(frame.f_code.co_filename, _line(frame)) for frame in reversed(own)], callee, state


def _sample(forked: bool) -> bytes:
    """Takes one sample.

    The frames go out of scope with this call, so the program's objects live no longer for it."""
    now, ids = time.monotonic_ns(), {thread.ident: thread.native_id for thread in threading.enumerate()}
    if forked:  # its Thread object may still have the parent's id
        ids[threading.main_thread().ident] = os.getpid()
    threads = [
        (ids[key], *_describe(top, forked)) for key, top in sys._current_frames().items() if key in ids
    ]
    return json.dumps((now, threads)).encode() + b"\n"


def _watch(forked: bool) -> None:
    """Samples until the process ends.

    Each sample is written at once, since the process may be ended at any moment."""
    path = os.path.join(os.environ["PASCAL_TRACE"], f"{os.getpid()}{SUFFIX}")
    for count in itertools.count():
        time.sleep(FIRST_PERIOD * 2 ** (count // SAMPLES_AT_A_PERIOD))
        sample = _sample(forked)
        # No descriptor is kept, since the program may close it and get its number back.
        with contextlib.suppress(OSError), open(path, "ab", buffering=0) as file:
            file.write(sample)


def start() -> None:
    """Does nothing in a process without the hooks."""
    hide = getattr(ctypes.CDLL(None), "pascal_hide_new_threads", None)
    if hide is None or "PASCAL_TRACE" not in os.environ:
        return

    def start_thread(forked: bool = True) -> None:
        hide(1)
        _thread.start_new_thread(_watch, (forked,))  # the program's own list of threads stays as it is
        hide(0)

    start_thread(forked=False)
    os.register_at_fork(after_in_child=start_thread)
