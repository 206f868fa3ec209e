"""Whether the top finding names the planted fault, its line and what fixing it gains."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path

from benchmarks import python_faults
from benchmarks.harness import EXAMPLES, KERNELS, header, measure, row, sources
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.diagnosis.diagnose import diagnose
from pytest_pascal.diagnosis.farm import fit_farm
from pytest_pascal.programs.function import Function

THREADED = {
    "serial-section": ("serial_setup", "serial_in_time_loop", "single_block", "serial_merge"),
    "load-imbalance": ("triangle", "second_loop_uneven", "huge_chunks", "uneven_threads"),
    "lock-contention": ("critical_section", "omp_lock", "mutex_held"),
    "fine-grain": ("tiny_regions", "tiny_chunks"),
    "work-inflation": ("false_sharing",),
}
ALSO_MARKED = ("serial_setup", "triangle", "mutex_held", "serial_merge")
ALSO_CLANG = ("serial_in_time_loop", "second_loop_uneven", "critical_section")
MPI = {"late_sender": "late-sender", "late_wait": "late-sender", "late_receiver": "late-receiver"}
MPI |= {"uneven_reduce": "wait-at-collective", "farm": "master-worker"}
PYTHON = {"python_loop": "gil", "uneven_python_threads": "load-imbalance"}


def _cases() -> list[tuple[str, str, str]]:
    """Program, variant and the right rule."""
    rules = {name: rule for rule, names in THREADED.items() for name in names}
    cases = [(name, "gcc", rule) for name, rule in rules.items()]
    cases += [(name, "marked", rules[name]) for name in ALSO_MARKED] + [
        (name, "clang", rules[name]) for name in ALSO_CLANG
    ]
    return (
        cases
        + [(name, "MPI", rule) for name, rule in MPI.items()]
        + [(name, "Python", rule) for name, rule in PYTHON.items()]
    )


def _run(name: str, variant: str, size: int) -> tuple[Estimates, Path]:
    settings: dict[str, object] = {"inputs": [f"{name} __nt__ {size}"], "repetitions": 5}
    if variant == "Python":
        kernel = Function.of(getattr(python_faults, name), KERNELS)
        return Estimates(measure(kernel, explain=True, inputs=[size], repetitions=3)), Path(
            python_faults.__file__
        )
    if variant == "MPI":
        settings |= {
            "threads": [1],
            "ranks": [1, 4 if name == "farm" else 2],
            "oversubscribe": True,
            "repetitions": 2,
        }
    file, flags = "mpi_faults.c" if variant == "MPI" else "faults.c", ["-DMARKED"] * (variant == "marked")
    built = sources(file, *flags, mpi=variant == "MPI", compiler="clang" if variant == "clang" else None)
    return Estimates(measure(built, explain=True, **settings)), KERNELS / file


def _faults(only: str) -> None:
    header(
        ["Program", "Variant", "Top finding", "Right line", "Loss", "The fix gains", "Findings once fixed"]
    )
    score: Counter[str] = Counter()
    for name, variant, rule in (case for case in _cases() if only in " ".join(case)):
        (faulty, file), (fixed, _) = _run(name, variant, 1), _run(name, variant, 0)
        line = next(
            n for n, text in enumerate(file.read_text().splitlines(), 1) if re.search(rf"[*#] {name}\b", text)
        )
        gain = fixed.efficiency(fixed.cells[-1]) - faulty.efficiency(faulty.cells[-1])
        top, left = next(iter(diagnose(faulty).findings), None), diagnose(fixed).findings
        placed = bool(top and top.location.endswith(f"{file.name}:{line}"))
        score.update(programs=1, rule=bool(top and top.rule == rule), line=placed, healthy=not left)
        score.update(loss=bool(top and abs(top.loss - gain) <= 0.05))
        shown = (top.rule, placed or top.location, f"{top.loss:.2f}") if top else ("none", False, "")
        row(
            name,
            variant,
            *shown,
            f"{gain:.2f}",
            ", ".join(f"{each.rule} {each.loss:.2f}" for each in left) or "none",
        )
    names = {
        "rule": "right rule",
        "line": "right line",
        "loss": "loss within 0.05",
        "healthy": "fixed programs without a finding",
    }
    print("\n" + "; ".join(f"{text}: {score[key]} of {score['programs']}" for key, text in names.items()))


def _fire() -> None:
    kernel = sources(EXAMPLES / "kernels/fire.c", mpi=True)
    settings = {"threads": [1], "inputs": ["1000 60 sleep"], "oversubscribe": True, "repetitions": 2}
    few = Estimates(measure(kernel, ranks=[3, 8], **settings))
    every = Estimates(measure(kernel, ranks="2:8", **settings))
    farm = fit_farm(few, few.cells[-1], master=0)
    assert farm
    header(["Fire: workers", "Predicted from 2 and 7 workers, s", "Measured, s"])
    times = {cell.ranks - 1: every.time(cell) for cell in every.cells}
    for workers, seconds in times.items():
        row(workers, f"{farm.seconds(workers):.3f}", f"{seconds:.3f}")
    best = min(workers for workers, seconds in times.items() if seconds <= 1.05 * min(times.values()))
    print(f"\nrecommended: {farm.recommended} workers; fewest within 5% of the best measured: {best}")


def main(effort: float, only: str) -> None:
    if only != "fire":
        _faults(only)
    if only in "fire":
        _fire()
