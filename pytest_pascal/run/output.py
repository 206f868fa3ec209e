"""Collects what a run printed and returned."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pytest_pascal import stats
from pytest_pascal.model import Output, RunKind, RunSpec
from pytest_pascal.programs.process import Exit, Launch
from pytest_pascal.programs.python_child.outcome import NOT_RETURNED, RETURNED, TOO_LARGE, WHOLE_OUTPUT

WHOLE_STDOUT = 1 << 26  # bytes from each end, where all of it is asked for
KEPT_STDERR = 2000  # characters: its last lines


def _shows_a_result(spec: RunSpec) -> bool:
    """Says whether a run's output is kept. Of the timed runs, the first few stand for all."""
    return spec.kind.traits.whole or (spec.kind is RunKind.TIMED and spec.round < stats.FEWEST)


def observed(launch: Launch, spec: RunSpec, traces: str) -> Launch:
    """Sets a launch to keep what this run needs of output and memory.

    `traces` is empty if it runs on other nodes."""
    if spec.kind.traits.whole or spec.kind is RunKind.TIMED:
        launch = replace(launch, traces=traces)
    if spec.whole_output and _shows_a_result(spec):
        launch = replace(launch, env={**launch.env, WHOLE_OUTPUT: "1"}, kept_output=WHOLE_STDOUT)
    return launch


def read_output(spec: RunSpec, result: Exit, folder: str, pids: Sequence[int]) -> Output | None:
    """`pids`: in order of rank."""
    if not _shows_a_result(spec):
        return None
    files = [path for path in Path(folder).iterdir() if path.suffix in (RETURNED, NOT_RETURNED, TOO_LARGE)]
    order = {str(pid): position for position, pid in enumerate(pids)}
    file = min(files, key=lambda path: order.get(path.stem, len(order)), default=Path())
    return Output(
        stdout=result.text(0),
        stderr=result.text(1)[-KEPT_STDERR:],
        returned=file.read_bytes() if file.suffix == RETURNED else b"",
        stdout_cut=result.cut[0],
        not_returned=file.read_text(errors="replace") if file.suffix == NOT_RETURNED else "",
        abridged=not spec.whole_output and (result.cut[0] or file.suffix == TOO_LARGE),
    )
