"""The ways of cutting a loop short. Each has an extrapolator, and a mark has a reader of its events too.

Nothing outside this folder knows a loop's kind."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pytest_pascal.model import Cell, Loop, LoopKind, Run
from pytest_pascal.model.sweep import State
from pytest_pascal.shorten.kinds.base import Extrapolator
from pytest_pascal.shorten.kinds.events import MarkedLoop
from pytest_pascal.shorten.kinds.found import Found
from pytest_pascal.shorten.kinds.paramount import Paramount
from pytest_pascal.shorten.kinds.paramount_events import ParamountLoop
from pytest_pascal.shorten.kinds.sample import Sample
from pytest_pascal.shorten.kinds.sample_events import SampledLoop
from pytest_pascal.shorten.kinds.step import Step
from pytest_pascal.shorten.kinds.step_events import StepLoop
from pytest_pascal.trace.events import Kind, Trace

__all__ = ["Extrapolator", "extrapolator_for", "find_loops", "method_of"]


class Method(NamedTuple):
    extrapolator: type[Extrapolator]
    reader: type[MarkedLoop] | None = None


KINDS = {
    LoopKind.SAMPLE: Method(Sample, SampledLoop),
    LoopKind.STEP: Method(Step, StepLoop),
    LoopKind.PARAMOUNT: Method(Paramount, ParamountLoop),
    LoopKind.FOUND: Method(Found),
}


def method_of(loop: Loop) -> type[Extrapolator]:
    return KINDS[loop.kind].extrapolator


def extrapolator_for(state: State, cell: Cell, like: Loop, runs: Sequence[Run]) -> Extrapolator:
    """Gives that of one loop in a cell's timed `runs`."""

    def same(loops: Iterable[Loop]) -> list[Loop]:
        return [loop for loop in loops if (loop.id, loop.kind) == (like.id, like.kind)]

    loops = same(loop for run in runs for loop in run.loops) or [like]
    surveys = same(state.surveyed_loops.get(cell.input, ()))
    return method_of(like)(loops, state.estimator == "median", surveys, cell.workers)


def find_loops(trace: Trace) -> list[MarkedLoop]:
    readers = {int(Kind[kind.name]): method.reader for kind, method in KINDS.items() if method.reader}
    events = {kind: trace.of(kind) for kind in (*readers, Kind.PASS)}
    ids = {kind: trace.id_of(own) for kind, own in events.items()}
    loops = []
    for loop_id, kind in sorted({(site.id, site.kind) for site in trace.sites if site.kind in readers}):
        iterations = readers[kind].usable(trace, events[kind][ids[kind] == loop_id])
        visits = events[Kind.PASS][ids[Kind.PASS] == loop_id]
        if len(visits) and len(iterations := iterations[iterations > visits[0]]):
            loops.append(readers[kind](trace, loop_id, iterations, visits))
    return loops
