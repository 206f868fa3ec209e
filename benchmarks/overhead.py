"""What measuring costs: in the program, and for each run."""

from __future__ import annotations

import os
import shutil
import subprocess
import time
from collections import defaultdict
from dataclasses import replace
from statistics import median

from benchmarks.harness import EXAMPLES, WORK, built, header, measure, row, sources
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.model import RunKind
from pytest_pascal.programs.command import Command
from pytest_pascal.trace.tracefile import LARGEST_BYTES

OUT = WORK / "timings"


def _taken() -> list[str]:
    lines = OUT.read_text().splitlines()
    OUT.unlink()
    return lines


def _marks() -> None:
    measure(sources("probes.cpp"), inputs=[str(OUT)], rate=0.0001, repetitions=5, instrument="manual")
    found = defaultdict(list)
    for threads, name, value in map(str.split, _taken()):
        found[threads, name].append(float(value))
    names = {
        "pair": "start/stop pair",
        "logged": "the same, over a run's first 16000 pairs",
        "sample": "skipped iteration",
        "step": "skipped step",
    }
    for key, name in names.items():
        ratios = [median(a / b for a, b in zip(found[n, key], found[n, "clock"], strict=True)) for n in "12"]
        row(
            f"{name}, in clock_gettime calls of {median(found['1', 'clock']):.0f} ns",
            f"{ratios[0]:.3f} at 1 thread, {ratios[1]:.3f} at 2",
        )
    program = built(replace(sources("pause_resume.cpp"), libs=("benchmark",)))
    begun = time.perf_counter()
    subprocess.run([program], capture_output=True, check=True)
    row(
        "Google Benchmark's pause/resume, in the same calls",
        f"{(time.perf_counter() - begun) / 500_000 * 1e9 / median(found['1', 'clock']):.1f}",
    )
    measure(sources("load.c"), inputs=[f"marks {OUT}"], threads=[1], rate=1, repetitions=3)
    row("marks on 20 us iterations, full run", f"{median(map(float, _taken())) - 1:+.2%}")


def _regions() -> None:
    kernel, found = sources("load.c", "-DPASCAL_DISABLE"), defaultdict(list)
    argv, env = [built(kernel), "regions", str(OUT)], {**os.environ, "OMP_NUM_THREADS": "2"}
    for _ in range(7):
        for name, before in (("bare", []), ("EZTrace", ["eztrace", "-t", "openmp", "-o", str(WORK)])):
            if not before or shutil.which(before[0]):
                subprocess.run([*before, *argv], env=env, capture_output=True, check=True)
                found[name] += map(float, _taken())
        shutil.rmtree(WORK / "load_trace", ignore_errors=True)
        measure(kernel, inputs=[argv[1:]], repetitions=1)
        found["pytest-pascal"] += map(float, _taken()[20:])  # the first run has one thread
    for name in found.keys() - {"bare"}:
        row(
            f"{name} on parallel regions of 100 us, 2 threads",
            f"{median(found[name]) / median(found['bare']) - 1:+.2%}",
        )


def _short_threads() -> None:
    """A timed run as the engine makes it, between two plain ones on the same CPUs."""
    kernel, ratios = sources(EXAMPLES.parent / "tests/cases/short_threads.c"), []
    env = {**os.environ, "OMP_NUM_THREADS": "2"}
    argv = ["taskset", "--cpu-list", ",".join(map(str, sorted(os.sched_getaffinity(0))[:2])), built(kernel)]

    def plain() -> float:
        begun = time.perf_counter()
        subprocess.run(argv, env=env, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - begun

    for _ in range(9):
        before = plain()
        hooked = measure(kernel, repetitions=1).runs
        ratios.append(next(run.wall for run in hooked if run.cell.threads == 2) / ((before + plain()) / 2))
    row("pytest-pascal on 1500 short threads, 2 at a time", f"{median(ratios) - 1:+.2%}")


def _large(effort: float) -> None:
    def peak(instrument: str, what: str, *flags: str, **settings: object) -> tuple[Estimates, float]:
        sweep = measure(
            sources("load.c", *flags), inputs=[f"{what} {OUT}"], instrument=instrument, **settings
        )
        return Estimates(sweep), max(run.peak_bytes for run in sweep.runs) / 2**20

    _, bare = peak("none", "nothing", "-DPASCAL_DISABLE", repetitions=1)
    _, many = peak("auto", "entries", repetitions=1)
    row(
        "a million region entries: extra memory; the file's limit",
        f"{many - bare:.0f} MB; {LARGEST_BYTES >> 20} MB",
    )
    if effort >= 1:
        estimates, billion = peak("auto", "billion", repetitions=1, verify="all")
        errors = ", ".join(f"{estimates.error(cell):.1%}" for cell in estimates.cells)
        each = estimates.time(estimates.cells[0], kind=RunKind.FULL)
        row(
            f"10^9 iterations of {each:.0f} ns: extra memory; error at 1 and 2 threads",
            f"{billion - bare:.1f} MB; {errors}",
        )


def _each_run() -> None:
    program, runs, ours, theirs = shutil.which("true") or "true", 500, [], []
    for _ in range(5):
        begun = time.perf_counter()
        sweep = measure(Command((program,), WORK), threads=[1], repetitions=runs)
        ours.append((time.perf_counter() - begun) / len(sweep.runs))
        begun = time.perf_counter()
        subprocess.run(
            ["hyperfine", "-N", f"--runs={runs}", "--style=none", program], capture_output=True, check=True
        )
        theirs.append((time.perf_counter() - begun) / runs)
    row(
        "each run of an empty program, against hyperfine",
        f"{median(ours) * 1e3:.2f} ms against {median(theirs) * 1e3:.2f} ms: "
        f"{median(ours) / median(theirs):.1f} times",
    )


def main(effort: float, only: str) -> None:
    header(["Cost", "Measured"])
    parts = {
        "marks": _marks,
        "regions": _regions,
        "threads": _short_threads,
        "large": lambda: _large(effort),
        "run": _each_run,
    }
    for name, part in parts.items():
        if only in name:
            part()
