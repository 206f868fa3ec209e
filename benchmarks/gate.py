"""False alarms and catches of --pascal-against, beside pytest-benchmark's --benchmark-compare-fail."""

from __future__ import annotations

import contextlib
import math
import os
import re
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import median

from benchmarks.harness import WORK, built, header, measure, row, sources
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.model import Sweep

TRIALS = 25  # of each change, on each kind of kernel and each state of the machine
CHANGES = ("NONE", "SERIAL", "IMBALANCE", "LOCK", "FALSE_SHARING")
KINDS = {"latency-bound": (), "throughput-bound": ("-DTHROUGHPUT",)}
BURSTS = """
import random, time
while True:
    until = time.monotonic() + random.uniform(0.02, 0.3)
    while time.monotonic() < until: pass
    time.sleep(random.uniform(0.05, 0.6))
"""
TIMED_BY_PYTEST_BENCHMARK = """
import os, subprocess, pytest
@pytest.mark.parametrize("trial", range(int(os.environ["TRIALS"])))
def test_kernel(benchmark, trial):
    benchmark.pedantic(subprocess.run, [os.environ["KERNEL"].split()], rounds=3)
"""


@contextlib.contextmanager
def _machine(busy: bool) -> Iterator[None]:
    neighbour = subprocess.Popen([sys.executable, "-c", BURSTS]) if busy else None
    try:
        yield
    finally:
        if neighbour:
            neighbour.kill()
            neighbour.wait()


def _lost(sweep: Sweep) -> float:
    assert sweep.reference
    before, after = (Estimates(side).efficiency(side.cells[1]) for side in (sweep.reference, sweep))
    return before - after


def _writes_for_20_points(flags: tuple[str, ...]) -> int:
    """What false sharing costs depends on the machine, so the fault is sized here, by bisection."""
    old, new = sources("gate.c", *flags), sources("gate.c", *flags, "-DFALSE_SHARING")
    few, many = 100, 6400
    for _ in range(6):
        writes = round(math.sqrt(few * many))
        lost = median(_lost(measure(new, old, inputs=[f"1 {writes}"], budget=0)) for _ in range(3))
        few, many = (writes, many) if lost < 0.2 else (few, writes)
    return many


def _pytest_benchmark(program: str, arguments: str, trials: int, *options: str) -> int:
    (WORK / "test_timed.py").write_text(TIMED_BY_PYTEST_BENCHMARK)
    env = {**os.environ, "KERNEL": f"{program} {arguments}", "TRIALS": str(trials), "OMP_NUM_THREADS": "2"}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "test_timed.py", *options],
        cwd=WORK,
        env=env,
        capture_output=True,
        text=True,
        check=False,
    )
    return len(set(re.findall(r"(test_kernel\[\d+\]).* - Field", done.stdout + done.stderr)))


def _time_to_verdict(effort: float, *flags: str) -> None:
    seconds, scale = [], _full_scale()
    for change in ("NONE", "SERIAL") * max(round(3 * effort), 1):
        begun = time.monotonic()
        sweep = measure(sources("gate.c", f"-D{change}", *flags), sources("gate.c", *flags), inputs=[scale])
        seconds.append(time.monotonic() - begun)
    estimates = Estimates(sweep)
    full = estimates.time(estimates.cells[0])
    print(
        f"\ntime to a verdict, {'un' * bool(flags)}marked, for a full run of {full:.1f} s: "
        f"median {median(seconds):.1f} s, "
        f"longest {max(seconds):.1f} s"
    )


def _full_scale() -> float:
    estimates = Estimates(measure(sources("gate.c"), inputs=[1], threads=[1], repetitions=3))
    return round(2 / estimates.time(estimates.cells[0]), 1)


def main(effort: float, only: str) -> None:
    trials = max(round(TRIALS * effort), 1)
    totals: dict[tuple[str, bool], Counter[str]] = defaultdict(Counter)
    header(
        ["Change", "Kernel", "Machine", "Failed", "Inconclusive", "Of", "pytest-benchmark failed (median:5%)"]
    )
    for kind, flags in KINDS.items() if only != "time" else ():
        writes = _writes_for_20_points(flags)
        for busy in (False, True):
            for change in (change for change in CHANGES if only in change):
                arguments = f"1 {writes}" if change == "FALSE_SHARING" else "1"
                old, new = sources("gate.c", *flags), sources("gate.c", *flags, f"-D{change}")
                with _machine(busy):
                    sweeps = [measure(new, old, inputs=[arguments], budget=5) for _ in range(trials)]
                    found = Counter(sweep.outcome for sweep in sweeps)
                    _pytest_benchmark(built(old), arguments, trials, "--benchmark-autosave")
                    theirs = _pytest_benchmark(
                        built(new),
                        arguments,
                        trials,
                        "--benchmark-compare",
                        "--benchmark-compare-fail=median:5%",
                    )
                totals[change, busy].update(found, trials=trials, theirs=theirs)
                name = f"{change} ({median(map(_lost, sweeps)):.2f} lost)"
                row(
                    name,
                    kind,
                    "busy" if busy else "quiet",
                    found["fail"],
                    found["inconclusive"],
                    trials,
                    theirs,
                )
    header(["Change", "Machine", "Failed", "Inconclusive", "Of", "pytest-benchmark failed"])
    for (change, busy), total in sorted(totals.items()):
        row(
            change,
            "busy" if busy else "quiet",
            total["fail"],
            total["inconclusive"],
            total["trials"],
            total["theirs"],
        )
    if only in "time":
        _time_to_verdict(effort)
        _time_to_verdict(effort / 3, "-DPASCAL_DISABLE")
