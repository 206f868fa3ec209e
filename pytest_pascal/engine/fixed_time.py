"""Notices a program whose work grows to fill a fixed time.

It takes as long with more threads. Unlike one that just scales badly, it does less when it is paused."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec.structs import replace

from pytest_pascal import stats
from pytest_pascal.engine.budget import Budget
from pytest_pascal.engine.runner import Runner
from pytest_pascal.engine.turns import FOLLOWS_THE_CLOCK
from pytest_pascal.errors import MakeAgain, PascalError, RunError
from pytest_pascal.model import PROGRAM, Cell, Commit, Run, RunKind, RunSpec, Sweep
from pytest_pascal.private.ways import NoPrivateRuns
from pytest_pascal.run.executor import Measurement, NoTurns
from pytest_pascal.settings.measuring import GOOGLE_BENCHMARK

HARDLY_FASTER = 1.25  # A loop that runs until the time is up ends on a whole batch, so its length varies.
SHORTEST = 0.05  # seconds; a shorter run is over within a turn or two
COPIES = 4  # that take turns, so that each has a quarter of the time
SURELY_LESS = 0.5  # A shared CPU at its fastest takes more than this share of the time at its slowest.
BUSY = 0.5  # of its time is on a CPU. One that mostly sleeps does not fill its time.


def _judged_time(sweep: Sweep, run: Run) -> float:
    keys = sweep.keys(sweep.judged_region) if sweep.reported_time else (PROGRAM,)
    return sum(run.times.get(key, 0.0) for key in keys)


def _whole_runs(sweep: Sweep, cell: Cell) -> list[Run]:
    kinds = (RunKind.TIMED, RunKind.SURVEY, RunKind.FULL, RunKind.CALIBRATION)
    return [
        run
        for run in sweep.runs
        if run.cell == cell and run.kind in kinds and not (run.truncated or run.ended_early)
    ]


def _is_suspect(sweep: Sweep, other: Sweep | None, cell: Cell) -> bool:
    own, base = _whole_runs(sweep, cell), _whole_runs(sweep, sweep.baseline(cell))
    if not own or own[-1].wall < SHORTEST or own[-1].cpu < BUSY * own[-1].times[PROGRAM]:
        return False
    if base:
        return sweep.scaling != "weak" and _is_no_faster(sweep, own[-1], base[-1])
    # The baseline was only sampled, but two commits may take different numbers of steps.
    steps = [loop.steps for side in (sweep, other) if side and (loop := side.main_loops.get(cell.input))]
    return bool(steps) and max(steps) > HARDLY_FASTER * min(steps)


def _is_no_faster(sweep: Sweep, run: Run, baseline: Run) -> bool:
    return _judged_time(sweep, baseline) < HARDLY_FASTER * _judged_time(sweep, run)


def _share_done(sweep: Sweep, paused: Run, alone: Run) -> float:
    """Gives what a run did when it was paused, over what it did alone: by its time and its CPU's, at most."""
    times = _judged_time(sweep, paused) / max(_judged_time(sweep, alone), stats.SHORTEST)
    return max(times, paused.cpu / max(alone.cpu, stats.SHORTEST))


def _made(runner: Runner, cell: Cell, copies: int, budget: Budget) -> Run | None:
    """Makes a whole run that counts for nothing else, alone or by turns with its like."""
    if not (spec := runner.prepare(RunSpec(cell, RunKind.FULL), budget)):
        return None
    spec = replace(spec, keeps_files=False, whole_output=False)
    runner.announce(spec, copies - 1)
    try:
        if copies == 1:
            return runner.executor.run(spec).run
        outcome = runner.executor.run_by_turns([(runner.executor, spec)] * copies, False, budget.timeout)[0]
    except (PascalError, MakeAgain, NoPrivateRuns, NoTurns):
        return None
    return outcome.run if isinstance(outcome, Measurement) else None


def _fills_its_time(runner: Runner, sweep: Sweep, cell: Cell, budget: Budget) -> bool:
    """Takes a first look with the runs that there are, and then makes sure.

    That is done with the fewest threads, since waiting ones spin for as long as the machine makes them."""
    known = {run.by_turns: run for run in _whole_runs(sweep, cell)}
    alone = known.get(False) or _made(runner, cell, 1, budget)
    paused = known.get(True) or _made(runner, cell, 2, budget)
    if not alone or not paused or _share_done(sweep, paused, alone) >= FOLLOWS_THE_CLOCK:
        return False
    before, paused, after = (_made(runner, sweep.baseline(cell), copies, budget) for copies in (1, COPIES, 1))
    return bool(
        before
        and paused
        and after
        and max(_share_done(sweep, paused, each) for each in (before, after)) < SURELY_LESS
    )


def refuse(runners: Mapping[Commit, Runner], budget: Budget) -> None:
    """Raises an error if the tested program is one."""
    runner, other = runners[Commit.TESTED], runners.get(Commit.REFERENCE)
    sweep = runner.log.sweep()
    cell = sweep.cells[-1]
    if runner.real_runs or cell == sweep.baseline(cell) or sweep.reported_time == GOOGLE_BENCHMARK:
        return
    if _is_suspect(sweep, other.header if other else None, cell) and _fills_its_time(
        runner, sweep, cell, budget
    ):
        whose = "the time that it reports" if sweep.reported_time else "the time of its process"
        raise RunError(
            f"{sweep.program} runs for a fixed time, and fills it with work, so {whose} says nothing.\n"
            "Have it print the time of one piece of work, and judge that with reported_time, as in "
            'reported_time=r"per iteration: (\\S+)". Or give it a fixed amount of work.'
        )
