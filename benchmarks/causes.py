"""Whether the top finding names the cause and line of bugs from public reports, and what their fixes gain."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path

from benchmarks.harness import KERNELS, header, measure, row, sources
from benchmarks.kernels.reported import in_python
from benchmarks.reported import HELD_OUT, KNOWN, Kind
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.fitness import is_contended
from pytest_pascal.diagnosis.diagnose import diagnose
from pytest_pascal.programs.function import Function

UNTOLD = "work-inflation"  # as a cause, it claims nothing
GAIN_TOLERANCE = 0.1
ROUNDS = 7  # With fewer, what a fix gains is itself not known to that tolerance. --effort scales it.
SCORES = {
    "right": "right cause and line",
    "wrong": "confident wrong cause",
    "gain": f"gain within {GAIN_TOLERANCE}",
    "healthy": "fixed programs without a finding",
    "disturbed": "disturbed by other processes",
}


def run(kind: Kind, faulty: int, rounds: int) -> Estimates:
    settings: dict[str, object] = {"inputs": [faulty], "repetitions": rounds}
    settings |= {"threads": [1], "ranks": [1, 2]} if kind.mpi else {}
    if "." in kind.program:
        return Estimates(measure(sources(f"reported/{kind.program}", mpi=kind.mpi), explain=True, **settings))
    kernel = Function.of(getattr(in_python, kind.program), KERNELS)
    return Estimates(measure(kernel, explain=True, **settings))


def _right_lines(kind: Kind) -> list[str]:
    compiled = "." in kind.program
    file = KERNELS / "reported" / kind.program if compiled else Path(in_python.__file__)
    mark = r"(//|!) blame$" if compiled else rf"# blame {kind.program}$"
    lines = enumerate(file.read_text().splitlines(), 1)
    return [f"reported/{file.name}:{number}" for number, text in lines if re.search(mark, text)]


def _score(kind: Kind, rounds: int) -> Counter[str]:
    faulty, fixed = run(kind, 1, rounds), run(kind, 0, rounds)
    gain = fixed.efficiency(fixed.cells[-1]) - faulty.efficiency(faulty.cells[-1])
    top, left = next(iter(diagnose(faulty).findings), None), diagnose(fixed).findings
    placed = bool(top and top.location in _right_lines(kind))
    shown = (top.cause, placed or top.location, f"{top.loss:.2f}") if top else ("none", False, "")
    remaining = ", ".join(f"{each.cause} {each.loss:.2f}" for each in left) or "none"
    disturbed = any(is_contended(each, each.cells[-1]) for each in (faulty, fixed))
    row(
        f"[{kind.what}](https://github.com/{kind.report})",
        kind.cause,
        *shown,
        f"{gain:.2f}" + " (other processes ran)" * disturbed,
        remaining,
    )
    return Counter(
        disturbed=disturbed,
        right=placed and bool(top and top.cause == kind.cause),
        wrong=bool(top and top.cause not in (kind.cause, UNTOLD)),
        gain=bool(top and abs(top.loss - gain) <= GAIN_TOLERANCE),
        healthy=not left,
    )


def main(effort: float, only: str) -> None:
    for title, kinds in {"known": KNOWN, "held-out": HELD_OUT}.items():
        chosen = [
            kind for kind in kinds if any(word in f"{title} {kind.program}" for word in only.split(","))
        ]
        if chosen:
            header([f"Kind ({title})", "Cause", "Found", "Right line", "Loss", "The fix gains", "Once fixed"])
            score = sum((_score(kind, max(round(ROUNDS * effort), 2)) for kind in chosen), Counter())
            print("\n" + "; ".join(f"{text}: {score[key]} of {len(chosen)}" for key, text in SCORES.items()))
