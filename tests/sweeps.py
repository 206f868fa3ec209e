"""Sweeps for a diagnosis, made of figures that a test states."""

from msgspec.structs import replace

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.model import PROGRAM, RunKind, TimeBreakdown
from pytest_pascal.model.profile import Profile
from pytest_pascal.model.runs import RUN_TYPES
from tests.scripted import ScriptedKernel, machine, scripted_sweep

ROUNDS = 5


def stated(
    efficiency,
    *losses,
    threads=2,
    profiles=(),
    copies=None,
    gauge=1.0,
    copies_gauge=None,
    runnable=None,
    callers=(),
    **fields,
):
    """One second at one thread. `profiles`: the costs at one thread, or None, and at `threads`.

    `copies` and the gauges are slowdowns, and `fields` are those of the parallel runs."""
    sweep = scripted_sweep(ScriptedKernel(), on=machine(threads), threads=[1, threads], repetitions=1)
    one, many = sweep.cells
    seconds = 1 / threads / efficiency
    busy = [seconds * (1 - sum(loss.share for loss in losses))] * threads
    breakdown = TimeBreakdown(seconds, [f"thread {n}" for n in range(threads)], busy, losses, place="k.c:1")

    def run(cell, kind, number, seconds, **more):
        return RUN_TYPES[kind](cell, number, 0.0, seconds, {PROGRAM: seconds}, **more)

    runs = []
    for number in range(ROUNDS):
        runs.append(run(one, RunKind.TIMED, number, 1.0))
        runs.append(run(many, RunKind.TIMED, number, seconds, crowding=gauge, breakdown=breakdown, **fields))
        runs += [run(many, RunKind.CONTROL, number, copies, crowding=copies_gauge or gauge)] if copies else []
    for cell, costs in zip(sweep.cells, profiles, strict=False):
        profile = Profile(costs, runnable if runnable and cell == many else cell.workers, dict(callers))
        runs += [run(cell, RunKind.PROFILE, 0, 1.0, profile=profile)] if costs else []
    return Estimates(replace(sweep, runs=runs))
