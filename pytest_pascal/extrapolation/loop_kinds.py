"""Finds a trace's marked loops, each as the class for the way in which it is cut short."""

from __future__ import annotations

from pytest_pascal.extrapolation.loops import MarkedLoop
from pytest_pascal.extrapolation.paramount_loop import ParamountLoop
from pytest_pascal.extrapolation.sampled_loop import SampledLoop
from pytest_pascal.extrapolation.step_loop import StepLoop
from pytest_pascal.trace.events import Kind, Trace

LOOP_KINDS: dict[int, type[MarkedLoop]] = {
    Kind.SAMPLE: SampledLoop,
    Kind.STEP: StepLoop,
    Kind.PARAMOUNT: ParamountLoop,
}


def find_loops(trace: Trace) -> list[MarkedLoop]:
    events = {kind: trace.of(kind) for kind in (*LOOP_KINDS, Kind.PASS)}
    ids = {kind: trace.id_of(own) for kind, own in events.items()}
    loops = []
    for loop_id, kind in sorted({(site.id, site.kind) for site in trace.sites if site.kind in LOOP_KINDS}):
        iterations = LOOP_KINDS[kind].usable(trace, events[kind][ids[kind] == loop_id])
        visits = events[Kind.PASS][ids[Kind.PASS] == loop_id]
        if len(visits) and len(iterations := iterations[iterations > visits[0]]):
            loops.append(LOOP_KINDS[kind](trace, loop_id, iterations, visits))
    return loops
