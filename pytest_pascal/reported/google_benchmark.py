"""Programs that link Google Benchmark: how to list their benchmarks, run one, and read its time."""

from __future__ import annotations

import json
import mmap
import os
import re
from statistics import median_low

from pytest_pascal.errors import RunError
from pytest_pascal.reported.printed import UNITS, Report

LIST = "--benchmark_list_tests=true"
# The library's own half second is meant for a single run. Here there are several, which take turns.
SHORTER = "--benchmark_min_time=0.2"
# The first is in a program that links it statically, and the second in one that loads it.
SIGNS = (b"benchmark_list_tests", b"_ZN9benchmark22RunSpecifiedBenchmarks")
HOW_TIMED = "(/(real|process|manual)_time)*"  # ends a name
ENTRY = re.compile(r'^ *\{\n +"name": .*\n(?: +".*\n)+ *\}', re.MULTILINE)
NO_MATCH = "Failed to match any benchmarks"
LARGEST_ROUNDING = 1e-6  # of a time that it writes


def is_linked_by(path: str) -> bool:
    if not os.access(path, os.R_OK) or not os.path.getsize(path):
        return False
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        return content[:4] == b"\x7fELF" and any(content.find(sign) >= 0 for sign in SIGNS)


def plain_name(name: str) -> str:
    return re.sub(f"{HOW_TIMED}$", "", name)


def command(argv: list[str], name: str) -> list[str]:
    """Gives the command that runs one benchmark. Later flags overrule earlier ones."""
    literal = re.sub(r"[\^$.|?*+(){\[\\]", r"\\\g<0>", name)
    has_length = any(word.startswith(SHORTER.partition("=")[0]) for word in argv)
    only = f"--benchmark_filter=^{literal}{HOW_TIMED}$"
    return [*argv, *([] if has_length else [SHORTER]), only, "--benchmark_format=json"]


def time_of(name: str, text: str) -> Report | None:
    """Reads each entry by itself, since a benchmark may print between them."""
    entries = [json.loads(entry) for entry in ENTRY.findall(text)]
    for entry in entries:
        if why := entry.get("error_message") or entry.get("skip_message"):
            raise RunError(f"its benchmark {name} did not run: {why}. Leave it out with --benchmark_filter")
    # A benchmark that has the very name comes before one that is only timed in another way.
    entries = [entry for entry in entries if entry.get("run_name") == name] or entries
    runs = [entry for entry in entries if entry.get("run_type") != "aggregate"]
    runs = runs or [entry for entry in entries if entry.get("aggregate_name") == "median"]
    if not runs:
        return None
    seconds = [entry["real_time"] * UNITS[entry["time_unit"]] for entry in runs]
    middle = runs[seconds.index(chosen := median_low(seconds))]
    return Report(chosen, LARGEST_ROUNDING * chosen, int(middle["iterations"]))
