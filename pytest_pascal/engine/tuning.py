"""How far to truncate: block sizes, the automatic rate, and running further where a prefix is too short."""

from __future__ import annotations

import math
from dataclasses import replace
from statistics import median

from pytest_pascal import stats
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.measure.request import Request
from pytest_pascal.model import PROGRAM, Cell, Loop, Run, Sweep, Truncation
from pytest_pascal.settings.measuring import Settings

DEFAULT_ERROR = 0.03
RATES = (0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.5, 1.0)
FEWEST_PREFIX_RATE = 0.1  # a shorter prefix could miss a period or a trend without a sign of it
SHORTEST_SAMPLE = 0.01  # seconds a thread; below this, starting threads drowns the loop
TINY_ITERATION = 10e-6
BLOCK_SECONDS = 60e-6
DEFAULT_BLOCKS = 1 << 15  # as native/plan.c
HANDING_OVER = 300e-6
STEP_DOUBT = 0.025
ASSUMED_ROUNDS = 3
SAMPLES_FOR_A_REPLAYED_THREAD = 32
SHARE_ERROR = 0.012


def fewest_blocks(workers: int) -> int:
    return max(8, 4 * workers)


def rate_of(plan: Truncation, loop: Loop) -> float:
    return plan.rates.get(loop.id, plan.rate)


def _shift(loop: Loop, plan: Truncation, workers: int) -> int | None:
    """Tiny iterations go in blocks, which keeps their locality and hides the cost of timing them."""
    current = plan.shifts.get(loop.id, max(0, math.ceil(math.log2(max(loop.declared, 1) / DEFAULT_BLOCKS))))
    each = max(sum(loop.cost) / len(loop.cost), 1e-10)
    if (
        loop.kind != "sample"
        or loop.id in plan.shifts
        or each * 2**current > TINY_ITERATION
        or loop.seconds < 1e-3
    ):
        return None
    blocks = max(fewest_blocks(workers) / rate_of(plan, loop), 400 / loop.entries)
    shift = int(math.log2(max(min(BLOCK_SECONDS / each, loop.declared / blocks), 1)))
    return shift if shift > current else None


def _automatic_rate(loop: Loop, rate: float, workers: int, settings: Settings) -> float:
    rate = max(rate, loop.seen)  # a floor may have raised it
    needed = rate * SHORTEST_SAMPLE * workers / max(loop.seconds, 1e-9)
    if loop.kind == "sample":
        rounds = ASSUMED_ROUNDS if settings.repetitions == "auto" else int(settings.repetitions)
        allowed = ((settings.max_error or DEFAULT_ERROR) / 2) ** 2
        allowed /= max(workers / 2, 1)  # the time is one thread's share, of which less is seen
        # Rounds pick different iterations, and their variance falls as (1 - seen) / seen.
        seen = 1 / (1 + allowed * (1 - rate) / (max(loop.variance, 1e-12) * rate))
        needed = max(needed, seen / rounds if rate < 1 else 1)
    else:
        needed = max(needed, FEWEST_PREFIX_RATE)
    return next((step for step in RATES if step >= needed * 0.9), 1.0) if needed > 1.1 * rate else 0.0


def after_first_run(
    run: Run, plan: Truncation, sweep: Sweep, settings: Settings, asked_truncated: bool
) -> Truncation:
    if not run.loops:
        return Truncation() if asked_truncated else plan
    workers = max(cell.workers for cell in sweep.cells)
    shifts = {loop.id: shift for loop in run.loops if (shift := _shift(loop, plan, workers)) is not None}
    rates = {}
    if settings.rate == "auto":
        needed = {
            loop.id: _automatic_rate(loop, rate_of(plan, loop), workers, settings)
            for loop in run.loops
            if loop.truncated
        }
        rates = {loop: rate for loop, rate in needed.items() if rate}
    return replace(plan, shifts=plan.shifts | shifts, rates=plan.rates | rates)


def for_replay(request: Request, loops: list[Loop]) -> Request:
    plan = request.truncation
    # On one CPU the first thread would take all of pascal_paramount's count, so that runs in full.
    whole = {loop.id: 1.0 for loop in loops if loop.kind == "paramount"}
    # The largest of many sampled shares looks like imbalance, unless each share is known well.
    needed = [
        loop.ran * loop.variance * loop.entries / SHARE_ERROR**2 / 2 ** plan.shifts.get(loop.id, 0)
        for loop in loops
    ]
    blocks = round(min(max([SAMPLES_FOR_A_REPLAYED_THREAD, *needed]) * request.cell.workers, 1e5))
    shifts = {
        loop.id: min(plan.shifts[loop.id], max(0, int(math.log2(max(loop.declared, 1) / blocks))))
        for loop in loops
        if loop.id in plan.shifts
    }
    plan = replace(plan, rates=plan.rates | whole, shifts=plan.shifts | shifts)
    return replace(request, truncation=plan, fewest_blocks=blocks)


def _hands_work_out(run: Run, loop: Loop) -> bool:
    """As in `pool.map(work, sample(...))`, where what is skipped would never be added back."""
    alone = loop.kind == "sample" and loop.lanes == 1 and run.cell.threads > 1
    usual = median(loop.cost)  # the first few also start the pool's threads
    slight = usual < HANDING_OVER and usual * loop.length * loop.entries < run.times[PROGRAM] / 4
    return alone and slight and run.times[PROGRAM] > 0.02


def _further(
    estimates: Estimates, cell: Cell, loop: Loop, settings: Settings, last_look: bool
) -> float | None:
    """The rate that the loop needs, where the present one does not support a projection."""
    sweep, run = estimates.sweep, estimates.runs(cell)[0]
    if _hands_work_out(run, loop):
        sweep.region = sweep.region or PROGRAM
        sweep.warn(
            f"the iterations of loop {loop.id} at {loop.location} seem only to hand their work "
            "to other threads, "
            "so the whole program was timed, in full. Mark the loop where the work is done."
        )
        return 1.0
    if loop.kind != "step" or sweep.estimator != "auto":
        return None
    model = estimates.step_model(cell, loop.id)
    doubt = model.doubt * estimates.share_of(run, loop, estimates.judged)
    # Running further cannot make an estimate better than the runs themselves, and two say little of those.
    seconds = list(estimates.seconds(cell).values())
    allowed = max(
        min(STEP_DOUBT, (settings.max_error or 1) / 2),
        min(stats.deviation(stats.logs(seconds)) / 2, 2 * STEP_DOUBT),
    )
    if doubt <= allowed * (1 if last_look else 2):
        return None
    rate = round(1.75 * loop.ran / loop.declared, 3)
    little_left = model.factor < 0.6  # of the time, as where steps shrink
    return 1.0 if rate >= 0.75 or little_left else rate


def after_round(estimates: Estimates, index: int, settings: Settings, last_look: bool) -> Truncation:
    plan = estimates.sweep.truncations[index]
    rates = dict(plan.rates)
    for cell in estimates.cells:
        for loop in estimates.runs(cell)[0].loops if cell.input == index else []:
            if loop.truncated and (rate := _further(estimates, cell, loop, settings, last_look)):
                rates[loop.id] = max(rate, rates.get(loop.id, 0))
    return replace(plan, rates=rates)
