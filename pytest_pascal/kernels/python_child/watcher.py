"""Which lines a Python kernel is on. A trace knows only the interpreter's, so one extra run looks."""

from __future__ import annotations

import contextlib
import dis
import inspect
import json
import linecache
import os
import re
import sys
import threading
import traceback
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

WATCH_LINES = "PASCAL_WATCH_LINES"
LINES_FILE = "lines.json"
# The most frequent line of other threads, and of the main one while it works and while it waits for them.
THREADS, MAIN_WORKING, MAIN_WAITING = "threads", "main working", "main waiting"
AT_LOCK = "at a lock"  # given only where threads are often found there
INTERPRETING = "interpreting"  # where other threads held the GIL, and had not merely let go of it
MAY_RELEASE_THE_GIL = re.compile("CALL|BINARY|INPLACE|UNARY|COMPARE|SUBSCR|WITH|ATTR|CACHE")
IDLE = "idle"
ACQUIRED = re.compile(r"^\s*with\s+([\w.]+)|([\w.]+)\.acquire\(")
LOCK_TYPES = ("lock", "RLock", "Lock", "Semaphore", "BoundedSemaphore")
LOOK_SECONDS = 0.004
NOT_THE_USERS = (sys.base_prefix + "/lib", sys.prefix + "/lib", str(Path(__file__).parent.parent), "<")
POOLS = ("/threading.py", "/concurrent/", "/multiprocessing/", "/selectors.py", "/queue.py")


def _line(frame: FrameType) -> int:
    """The jump that closes a loop may have no line, and takes that of what comes before it."""
    before = (line for start, _, line in frame.f_code.co_lines() if line and start <= frame.f_lasti)
    return frame.f_lineno or [frame.f_code.co_firstlineno, *before][-1]


def _is_at_lock(frame: FrameType) -> bool:
    """Names are looked up without running any of the program's code."""
    found = ACQUIRED.search(linecache.getline(frame.f_code.co_filename, _line(frame)))
    if not found:
        return False
    name, *attributes = (found[1] or found[2]).split(".")
    value = frame.f_locals.get(name, frame.f_globals.get(name))
    for attribute in attributes:
        value = inspect.getattr_static(value, attribute, None)
    return type(value).__name__ in LOCK_TYPES


def _look(counts: dict[str, Counter[str]]) -> None:
    for thread, top in sys._current_frames().items():
        frames = (frame for frame, _ in traceback.walk_stack(top))
        if own := next(
            (frame for frame in frames if not frame.f_code.co_filename.startswith(NOT_THE_USERS)), None
        ):
            place = f"{own.f_code.co_filename}:{_line(own)}"
            waiting = any(part in top.f_code.co_filename for part in POOLS)
            main = thread == threading.main_thread().ident
            counts[THREADS if not main else MAIN_WAITING if waiting else MAIN_WORKING][place] += 1
            if not main and _is_at_lock(own):
                counts[AT_LOCK][place] += 1
            elif (
                not main
                and not waiting
                and not MAY_RELEASE_THE_GIL.search(dis.opname[top.f_code.co_code[top.f_lasti]])
            ):
                counts[INTERPRETING][place] += 1
        elif thread != threading.get_ident():
            counts[IDLE][""] += 1


@contextlib.contextmanager
def watching() -> Iterator[None]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    done = threading.Event()

    def watch() -> None:
        while not done.wait(LOOK_SECONDS):
            _look(counts)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    yield
    done.set()
    watcher.join()
    idle = counts.pop(IDLE, Counter()).total()
    if AT_LOCK in counts and counts[AT_LOCK].total() < max(counts[THREADS].total() / 40, idle / 2):
        del counts[AT_LOCK]
    lines = {who: seen.most_common(1)[0][0] for who, seen in counts.items() if seen}
    Path(os.environ["PASCAL_TRACE"], LINES_FILE).write_text(json.dumps(lines))
