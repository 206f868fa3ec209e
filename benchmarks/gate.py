"""False alarms and catches of --pascal-against, beside pytest-benchmark's --benchmark-compare-fail."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import re
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import median

from benchmarks.harness import WORK, built, header, measure, row, sources
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.model import Sweep

TRIALS = 25  # of each change, on each kind of kernel and each state of the machine
BUDGET = 5
LEAST_CAUGHT, LEAST_CAUGHT_SHARING = 0.95, 0.9
MOST_FALSE_ALARMS, MOST_INCONCLUSIVE = 1 / 300, 0.05
MOST_SECONDS = 15  # to a verdict on a program of 2 s
CHANGES = ("NONE", "ONE_PER_CENT", "CHUNKS", "UNIFORM", "SERIAL", "IMBALANCE", "LOCK", "FALSE_SHARING")
STATES = {False: "quiet", True: "busy"}
KINDS = {"latency-bound": (), "throughput-bound": ("-DTHROUGHPUT",)}
BURSTS = """
import random, time
while True:
    until = time.monotonic() + random.uniform(0.02, 0.3)
    while time.monotonic() < until: pass
    time.sleep(random.uniform(0.05, 0.6))
"""
TIMED_BY_PYTEST_BENCHMARK = """
import os, shlex, subprocess, pytest
@pytest.mark.parametrize("trial", range(int(os.environ["TRIALS"])))
def test_kernel(benchmark, trial):
    benchmark.pedantic(subprocess.run, [shlex.split(os.environ["KERNEL"])], rounds=3)
"""


@contextlib.contextmanager
def machine(busy: bool) -> Iterator[None]:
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


def _pytest_benchmark(command: str, trials: int, folder: Path, own: Mapping[str, str], *options: str) -> int:
    (folder / "test_timed.py").write_text(TIMED_BY_PYTEST_BENCHMARK)
    env = {**os.environ, **own, "KERNEL": command, "TRIALS": str(trials), "OMP_NUM_THREADS": "2"}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "test_timed.py", *options],
        cwd=folder,
        env=env,
        capture_output=True,
        text=True,
        check=False,
    )
    return len(set(re.findall(r"(test_kernel\[\d+\]).* - Field", done.stdout + done.stderr)))


def met(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def _target(change: str, busy: bool, total: Counter[str]) -> str:
    failed, doubted = total["fail"] / total["trials"], total["inconclusive"] / total["trials"]
    if change == "NONE":
        is_met = failed <= MOST_FALSE_ALARMS and doubted <= MOST_INCONCLUSIVE
        return (
            f"1 failure in {1 / MOST_FALSE_ALARMS:.0f}, {MOST_INCONCLUSIVE:.0%} inconclusive: {met(is_met)}"
        )
    least = LEAST_CAUGHT_SHARING if change == "FALSE_SHARING" else LEAST_CAUGHT
    return "" if change == "FALSE_SHARING" and busy else f"{least:.0%} caught: {met(failed >= least)}"


def _totals(totals: dict[tuple[str, bool], Counter[str]]) -> None:
    header(["Change", "Machine", "Failed", "Inconclusive", "Of", "pytest-benchmark failed", "Target"])
    for (change, busy), total in sorted(totals.items()):
        counts = (total[name] for name in ("fail", "inconclusive", "trials", "theirs"))
        row(change, STATES[busy], *counts, _target(change, busy, total))


def their_failures(
    old: str, new: str, trials: int, folder: Path, env: Mapping[str, str], percent: int = 5
) -> int:
    _pytest_benchmark(old, trials, folder, env, "--benchmark-autosave")
    compare = "--benchmark-compare", f"--benchmark-compare-fail=median:{percent}%"
    return _pytest_benchmark(new, trials, folder, env, *compare)


def _changes(changes: list[str], trials: int) -> None:
    totals: dict[tuple[str, bool], Counter[str]] = defaultdict(Counter)
    header(
        ["Change", "Kernel", "Machine", "Failed", "Inconclusive", "Of", "Seconds", "pytest-benchmark failed"]
    )
    for kind, flags in KINDS.items():
        writes = _writes_for_20_points(flags) if "FALSE_SHARING" in changes else 0
        for busy, change in itertools.product(STATES, changes):
            arguments = f"1 {writes}" if change == "FALSE_SHARING" else "1"
            old, new = sources("gate.c", *flags), sources("gate.c", *flags, f"-D{change}")
            with machine(busy):
                begun = time.monotonic()
                sweeps = [measure(new, old, inputs=[arguments], budget=BUDGET) for _ in range(trials)]
                seconds = (time.monotonic() - begun) / trials
                theirs = their_failures(
                    f"{built(old)} {arguments}", f"{built(new)} {arguments}", trials, WORK, {}
                )
            found = Counter(sweep.outcome for sweep in sweeps)
            totals[change, busy].update(found, trials=trials, theirs=theirs)
            name = f"{change} ({median(map(_lost, sweeps)):.2f} lost)"
            row(
                name,
                kind,
                STATES[busy],
                found["fail"],
                found["inconclusive"],
                trials,
                f"{seconds:.1f}",
                theirs,
            )
    _totals(totals)


def _has_compared_32(sweep: Sweep) -> bool:
    return any(verdict.cell and verdict.cell.workers == 32 for verdict in sweep.verdicts)


def _time_to_verdict(trials: int, *flags: str) -> None:
    """Each trial has an input of its own, so that nothing known from the one before helps."""
    seconds, right, scale = [], 0, _full_scale()
    for number, (change, expected) in enumerate([("NONE", "pass"), ("ONE_PER_CENT", "fail")] * trials):
        new, old = sources("gate.c", f"-D{change}", *flags), sources("gate.c", *flags)
        begun = time.monotonic()
        sweep = measure(new, old, inputs=[scale + number / 1000], rate=0.2)
        seconds.append(time.monotonic() - begun)
        right += sweep.outcome == expected and _has_compared_32(sweep)
    estimates = Estimates(sweep)
    is_met = median(seconds) <= MOST_SECONDS and right == len(seconds)
    print(
        f"\ntime to a verdict, {'un' * bool(flags)}marked, for a full run of "
        f"{estimates.time(estimates.cells[0]):.1f} s: median {median(seconds):.1f} s, longest "
        f"{max(seconds):.1f} s; {right} of {len(seconds)} right, with 32 threads compared. "
        f"Target {MOST_SECONDS} s: {met(is_met)}"
    )


def _full_scale() -> float:
    estimates = Estimates(measure(sources("gate.c"), inputs=[1], threads=[1], repetitions=3))
    return round(2 / estimates.time(estimates.cells[0]), 1)


def main(effort: float, only: str) -> None:
    """`only`: parts of the changes' names, or "time", with commas between."""

    def wanted(name: str) -> bool:
        return any(part in name for part in only.split(","))

    if changes := list(filter(wanted, CHANGES)):
        _changes(changes, max(round(TRIALS * effort), 1))
    if wanted("time"):
        _time_to_verdict(max(round(3 * effort), 1))
        _time_to_verdict(max(round(3 * effort), 1), "-DPASCAL_DISABLE", "-DSTEPS=100")
