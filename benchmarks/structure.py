"""Structural efficiency against real runs of programs that sleep, and against Amdahl's law."""

from __future__ import annotations

from benchmarks.harness import header, measure, row, sources
from pytest_pascal.checks.estimates import Estimates

COUNTS = (8, 16, 32, 64)
SERIAL_SHARE = 0.05


def main(effort: float, only: str) -> None:
    header(["Program", *(f"{count} threads: replayed, measured" for count in COUNTS)])
    worst = 0.0
    for name in (name for name in ("amdahl", "ramp", "dynamic", "lock", "pthreads") if only in name):
        kernel, inputs = sources("known.c"), [f"{name} __nt__"]
        measured = Estimates(
            measure(kernel, inputs=inputs, threads=COUNTS, oversubscribe=True, rate=1, repetitions=3)
        )
        replayed = Estimates(
            measure(kernel, inputs=inputs, repetitions=1, min_structural_efficiency=dict.fromkeys(COUNTS, 0))
        )
        bounds = [replayed.structural_efficiency(cell) or 0.0 for cell in measured.cells[1:]]
        truths = {name: [float(measured.efficiency(cell)) for cell in measured.cells[1:]]}
        if name == "amdahl":
            truths["Amdahl's law itself"] = [1 / (1 + SERIAL_SHARE * (count - 1)) for count in COUNTS]
        for title, values in truths.items():
            row(title, *(f"{bound:.3f}, {value:.3f}" for bound, value in zip(bounds, values, strict=True)))
            worst = max(worst, *(abs(bound - value) for bound, value in zip(bounds, values, strict=True)))
    print(f"\nlargest difference: {worst:.3f}")
