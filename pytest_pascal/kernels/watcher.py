"""Which lines a Python kernel is on. A trace knows only the interpreter's, so one extra run looks."""

from __future__ import annotations

import contextlib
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

WATCH_LINES = "PASCAL_WATCH_LINES"
LINES_FILE = "lines.json"
# The most frequent line of other threads, and of the main one while it works and while it waits for them.
THREADS, MAIN_WORKING, MAIN_WAITING = "threads", "main working", "main waiting"
AT_LOCK = "at a lock"  # given only where threads are often found there
LOCKING = re.compile(r"with\s.*(lock|mutex)|\.acquire\(", re.IGNORECASE)
LOOK_SECONDS = 0.004
NOT_THE_USERS = (sys.base_prefix + "/lib", sys.prefix + "/lib", str(Path(__file__).parent.parent), "<")
POOLS = ("/threading.py", "/concurrent/", "/multiprocessing/", "/selectors.py", "/queue.py")


def _look(counts: dict[str, Counter[str]]) -> None:
    for thread, top in sys._current_frames().items():
        places = (f"{frame.f_code.co_filename}:{line}" for frame, line in traceback.walk_stack(top))
        if place := next((place for place in places if not place.startswith(NOT_THE_USERS)), None):
            waiting = any(part in top.f_code.co_filename for part in POOLS)
            main = thread == threading.main_thread().ident
            counts[THREADS if not main else MAIN_WAITING if waiting else MAIN_WORKING][place] += 1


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
    for place, count in counts[THREADS].items() if THREADS in counts else ():
        file, _, line = place.rpartition(":")
        if count > counts[THREADS].total() / 6 and LOCKING.search(linecache.getline(file, int(line))):
            counts[AT_LOCK][place] = count
    lines = {who: seen.most_common(1)[0][0] for who, seen in counts.items()}
    Path(os.environ["PASCAL_TRACE"], LINES_FILE).write_text(json.dumps(lines))
