"""What the first runs say about how to make the rest: how far to cut, and whether the hooks cost too much."""

from __future__ import annotations

import math
from collections.abc import Sequence

from msgspec.structs import replace

from pytest_pascal import stats
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.model import PROGRAM, Cell, Loop, Run, RunSpec, Sweep, Truncation
from pytest_pascal.settings.measuring import Settings
from pytest_pascal.shorten.kinds import method_of
from pytest_pascal.stats import SHORTEST

DEFAULT_ERROR = 0.03  # that rate="auto" aims for: what a quiet machine's runs differ by
RATES = (0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.5, 1.0)  # round, so that they recur between tests
NEAR_ENOUGH = 0.1  # a rate this close to the one needed is not worth another calibration run
SHORTEST_SAMPLE = 0.01  # seconds a thread; below this, starting threads drowns the loop
BLOCKS_FOR_A_THREAD, FEWEST_BLOCKS = 4, 8  # so that every thread gets work, in a sample that is not tiny
# So that one block is 3% of a share at most, in a trace that is still quick to read.
BLOCKS_FOR_A_REPLAYED_THREAD, MOST_REPLAYED_BLOCKS = 32, 100_000
SHARE_ERROR = 0.012  # of a replayed thread's share; the largest of 64 is then about 3% too large
MOST_HOOK_COST = 0.02  # of a run's time: less than two runs differ by


def fewest_blocks(workers: int) -> int:
    return max(FEWEST_BLOCKS, BLOCKS_FOR_A_THREAD * workers)


def _with_truncation(sweep: Sweep, index: int, truncation: Truncation) -> Sweep:
    unchanged = truncation == sweep.truncations[index]
    return sweep if unchanged else replace(sweep, truncations={**sweep.truncations, index: truncation})


def _automatic_rate(loop: Loop, rate: float, workers: int, settings: Settings) -> float | None:
    """Gives a higher rate, where the loop needs one."""
    rate = max(rate, loop.seen)  # a floor may have raised it
    rounds = stats.FEWEST if settings.repetitions == "auto" else int(settings.repetitions)
    # The time is one thread's share, of which less is seen.
    error = (settings.max_error or DEFAULT_ERROR) / 2 / math.sqrt(max(workers / 2, 1))
    long_enough = rate * SHORTEST_SAMPLE * workers / max(loop.seconds, SHORTEST)
    needed = max(long_enough, method_of(loop)([loop]).least_rate(rate, error, rounds))
    if needed <= (1 + NEAR_ENOUGH) * rate:
        return None
    return next((step for step in RATES if step >= needed * (1 - NEAR_ENOUGH)), 1.0)


def after_first_run(sweep: Sweep, run: Run, settings: Settings, asked_truncated: bool) -> Sweep:
    """Revises how loops are cut.

    A program that asks whether it is cut, and has no loop to cut, must be told that it is not."""
    index, workers = run.cell.input, max(cell.workers for cell in sweep.cells)
    if not run.loops:
        return _with_truncation(sweep, index, Truncation()) if asked_truncated else sweep
    now = sweep.truncations[index]
    shifts, rates = dict(now.shifts), dict(now.rates)
    for loop in (loop for loop in run.loops if not method_of(loop).by_survey):
        if (shift := method_of(loop)([loop]).block_shift(now, fewest_blocks(workers))) is not None:
            shifts[loop.id] = shift
        automatic = settings.rate == "auto" and loop.truncated
        if automatic and (rate := _automatic_rate(loop, now.rate_of(loop), workers, settings)):
            rates[loop.id] = rate
    return _with_truncation(sweep, index, replace(now, shifts=shifts, rates=rates))


def after_first_round(sweep: Sweep, runs: Sequence[Run]) -> Sweep:
    """Drops the hooks where they cost too much.

    Only hooks know OpenMP's regions, so they stay where one of those is judged."""
    cost = max((run.hook_cost for run in runs), default=0.0)
    if cost <= MOST_HOOK_COST:
        return sweep
    is_openmp = any("@" in key for key in sweep.keys(sweep.region or PROGRAM)) and not sweep.reported_time
    if is_openmp or sweep.gaps:
        return sweep.with_warnings(
            f"recording its calls takes about {cost:.0%} of this program's time, which the times include. "
            "Judge a marked region or the whole program to have it timed without that."
        )
    return replace(sweep, timed_without_hooks=True).with_notes(
        f"Recording its calls takes about {cost:.0%} of this program's time, so it was timed without that."
    )


def after_surveys(estimates: Estimates, sweep: Sweep) -> Sweep:
    """Runs marked loops as far as the surveys show to be needed."""
    for cell in filter(estimates.is_estimated, estimates.cells):
        for loop in (loop for loop in estimates.runs(cell)[0].loops if loop.truncated):
            sweep = _at_least(sweep, cell, loop, estimates.extrapolator(cell, loop).rate_for_the_survey())
    return sweep


def _at_least(sweep: Sweep, cell: Cell, loop: Loop, rate: float | None) -> Sweep:
    now = sweep.truncations[cell.input]
    if not rate or rate <= now.rates.get(loop.id, 0):
        return sweep
    return _with_truncation(sweep, cell.input, replace(now, rates={**now.rates, loop.id: rate}))


def where_the_work_is(estimates: Estimates, sweep: Sweep) -> Sweep:
    """Times the whole program where a marked loop only hands its work on."""
    for cell in estimates.cells:
        run = estimates.runs(cell)[0]
        for loop in (loop for loop in run.loops if estimates.extrapolator(cell, loop).hands_work_out(run)):
            sweep = replace(_at_least(sweep, cell, loop, 1.0), region=sweep.region or PROGRAM).with_warnings(
                f"the iterations of {loop.name} seem only to hand their work to other threads, so the "
                "whole program was timed, in full. Mark the loop where the work is done."
            )
    return sweep


def replayed_whole(loops: Sequence[Loop]) -> dict[int, float]:
    return {loop.id: 1.0 for loop in loops if method_of(loop).replayed_whole}


def for_replay(spec: RunSpec, baseline: Run, whole: Sequence[int] = ()) -> RunSpec:
    """Cuts a replay finely.

    The largest of many sampled shares looks like imbalance, unless each share is known well.

    The loops with the ids in `whole` are not cut."""
    now, loops = spec.truncation, baseline.loops
    needed = [
        loop.ran * loop.variance * loop.entries / SHARE_ERROR**2 / 2 ** now.shifts.get(loop.id, 0)
        for loop in loops
    ]
    blocks = round(
        min(max([BLOCKS_FOR_A_REPLAYED_THREAD, *needed]) * spec.cell.workers, MOST_REPLAYED_BLOCKS)
    )
    shifts = {
        loop.id: min(now.shifts[loop.id], max(0, int(math.log2(max(loop.declared, 1) / blocks))))
        for loop in loops
        if loop.id in now.shifts
    }
    rates = {**now.rates, **replayed_whole(loops), **dict.fromkeys(whole, 1.0)}
    truncation = replace(now, rates=rates, shifts={**now.shifts, **shifts})
    return replace(spec, truncation=truncation, fewest_blocks=blocks, sleeps=baseline.sleeps)
