"""What a reader must know about a finished sweep, and the doubts that hold a verdict back."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pytest_pascal.checks import verification
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.verdicts import BOUND_LEEWAY
from pytest_pascal.engine import tuning
from pytest_pascal.extrapolation import steps
from pytest_pascal.model import MARKED, Cell, Loop, Sweep, Verdict

INCREDIBLE_EFFICIENCY = 1.3
TOO_SHORT = 1e-4


def doubt_about(estimates: Estimates, cell: Cell) -> str | None:
    """Why this cell's efficiency cannot be trusted, however narrow its interval."""
    base = estimates.baseline(cell)
    if cell != base and estimates.seconds(base) and estimates.time(base) < TOO_SHORT:
        return (
            "what is judged lasts under 0.1 ms, too short to show scaling. Move the marks, "
            "or use a larger input."
        )
    for loop in estimates.runs(base)[0].loops if estimates.runs(base) else []:
        if loop.kind != "paramount" or not loop.truncated:
            continue
        name = f"loop {loop.id} at {loop.location}"
        if change := steps.drift(estimates.loops(base, loop.id)):
            return (
                f"the first iterations of {name} drift ({change:+.0%} across them), so they do not stand for "
                "the rest. Mark it with pascal_sample, or with pascal_step if they depend on each other."
            )
        if estimates.has_ratio(cell) and estimates.efficiency(cell).low > INCREDIBLE_EFFICIENCY:
            return (
                f"{name} is estimated to scale better than perfectly. "
                "Either threads start at iterations of other "
                "costs (use pascal_sample), or total_it does not count the iterations of all threads."
            )
    return None


def held_back(estimates: Estimates, verdict: Verdict) -> Verdict:
    """The published estimator is left to speak for itself; its doubt is still among the warnings."""
    rests_on_estimate = verdict.check in ("min_efficiency", "min_speedup") and verdict.outcome == "pass"
    doubt = doubt_about(estimates, verdict.cell) if rests_on_estimate and verdict.cell else None
    if not doubt or estimates.sweep.estimator == "median":
        return verdict
    return replace(verdict, outcome="inconclusive", message=f"{verdict.message}, but {doubt}")


def _step_remarks(estimates: Estimates, cell: Cell, loop: Loop, name: str) -> Iterator[str]:
    sweep = estimates.sweep
    if loop.id in sweep.truncations[cell.input].rates:
        if not loop.truncated:
            scaled = " Runs that were cut short are scaled by those." * estimates.is_estimated(cell)
            yield f"Cannot extrapolate {name}: its first steps fit no one pattern, so it ran in full.{scaled}"
        elif sweep.rate != "auto":
            yield f"Ran further: {name} needed {loop.ran} of {loop.length} steps to support a projection."
    if loop.truncated:
        model = estimates.step_model(cell, loop.id)
        recurs = 0 < model.period <= loop.ran / 3 and steps.points_in_loop(loop) == loop.length
        patterns = {
            f"a {model.trend} trend": model.trend != "flat",
            "a warm-up, left out": model.warm_up,
            f"a pattern every {model.period} steps": recurs,
        }
        if seen := [text for text, present in patterns.items() if present]:
            yield f"The steps of {name} show {', and '.join(seen)}."


def _truncation_remarks(estimates: Estimates) -> Iterator[str]:
    sweep = estimates.sweep
    for cell in filter(estimates.is_baseline, estimates.cells):
        which = f" for input {sweep.inputs[cell.input]}" * (len(sweep.inputs) > 1)
        for loop in estimates.runs(cell)[0].loops:
            name = f"loop {loop.id} at {loop.location}{which}"
            if sweep.rate == "auto":
                rate = max(tuning.rate_of(sweep.truncations[cell.input], loop), round(loop.seen, 2))
                unseen = (
                    f" Only its first {loop.ran} of {loop.length} iterations ran, so a rarer or later "
                    "change of cost is not seen: --pascal-verify=spot checks for one."
                ) * (loop.truncated and loop.kind != "sample" and not estimates.runs(cell, "full"))
                yield f"Rate auto chose {rate:g} for {name}.{unseen}"
            if loop.kind == "step" and sweep.estimator == "auto":
                yield from _step_remarks(estimates, cell, loop, name)


def add_remarks(sweep: Sweep) -> None:
    estimates = Estimates(sweep)
    for remark in _truncation_remarks(estimates):
        sweep.note(remark)
    runs = [run for run in sweep.runs if run.role in ("timed", "full")]
    if runs and not any(MARKED in run.times for run in runs):
        sweep.note("The kernel has no marks, so it was run in full.")
    elif runs and not any(run.truncated for run in runs):
        sweep.note("Nothing was left out: these are full runs.")
    if any(run.ended_early for run in runs):
        sweep.note("pascal_paramount ended the program early: the rest of the program was not measured.")
    if any(run.cut for run in runs):
        sweep.note(
            "The event log filled up. Later events count in totals only, "
            "and findings rest on the part before."
        )
    if replaced := sum(run.role == "disturbed" for run in sweep.runs):
        sweep.note(f"{replaced} disturbed run{'s were' if replaced > 1 else ' was'} replaced by fresh runs.")
    for workers, why in sweep.unjudged.items():
        sweep.note(f"The count {workers} {why}, so only a threshold that names it judges it.")
    for cell in estimates.cells:
        loops = [
            loop for role in ("timed", "full") for run in estimates.runs(cell, role)[:1] for loop in run.loops
        ]
        bound = (
            estimates.structural_efficiency(cell)
            if estimates.has_ratio(cell) and estimates.replays(cell)
            else None
        )
        if bound is not None and estimates.efficiency(cell) > bound.high + BOUND_LEEWAY:
            sweep.note(
                "Efficiency is above its upper bound, which takes all CPUs to be equally fast: "
                "the baseline was slowed by noise, or its data did not fit the cache."
            )
        for warning in filter(None, [doubt_about(estimates, cell), *map(verification.wrong_total, loops)]):
            if not any(known.split(" (")[0][:60] == warning.split(" (")[0][:60] for known in sweep.warnings):
                sweep.warn(warning)
