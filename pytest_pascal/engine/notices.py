"""What a reader must know about a finished sweep."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.estimation_error import wrong_total
from pytest_pascal.checks.gaps import gaps
from pytest_pascal.checks.memory import rise_notes
from pytest_pascal.checks.systematic import distrust
from pytest_pascal.checks.thresholds import BOUND_LEEWAY
from pytest_pascal.diagnosis.memory_growth import memory_findings
from pytest_pascal.extrapolation.extrapolators import method_of
from pytest_pascal.model import MARKED, RunKind, Sweep
from pytest_pascal.stats.estimator import outliers


def _on_loops(estimates: Estimates) -> Iterator[str]:
    sweep = estimates.sweep
    for cell in filter(estimates.is_baseline, estimates.cells):
        truncation = sweep.truncations[cell.input]
        for loop in estimates.runs(cell)[0].loops:
            name = loop.name + f" for input {sweep.inputs[cell.input]}" * (len(sweep.inputs) > 1)
            if sweep.rate == "auto":
                rate = max(truncation.rate_of(loop), round(loop.seen, 2))
                prefix = loop.truncated and not method_of(loop).independent
                unseen = (
                    f" Only its first {loop.ran} of {loop.length} iterations ran, so a rarer or later "
                    "change of cost is not seen: --pascal-verify=spot checks for one."
                ) * (prefix and not estimates.runs(cell, RunKind.FULL))
                yield f"Rate auto chose {rate:g} for {name}.{unseen}"
            further = loop.id in truncation.rates and not (sweep.rate == "auto" and loop.truncated)
            yield from estimates.extrapolator(cell, loop).notes(name, further)


def _on_runs(estimates: Estimates) -> Iterator[str]:
    sweep = estimates.sweep
    runs = [run for run in sweep.runs if run.kind.traits.essential]
    if runs and not any(MARKED in run.times for run in runs):
        yield "The kernel has no marks, so it was run in full."
    elif runs and not any(run.truncated for run in runs):
        yield "Nothing was left out: these are full runs."
    if any(run.ended_early for run in runs):
        yield "pascal_paramount ended the program early: the rest of the program was not measured."
    if any(run.log_full for run in runs):
        yield (
            "The event log filled up. Later events count in totals only, "
            "and findings rest on the part before."
        )
    if odd := sum(outliers(list(estimates.seconds(cell).values())) for cell in estimates.cells):
        yield f"{odd} run{'s were' if odd > 1 else ' was'} far slower than the others, and kept."
    yield from rise_notes(sweep.reference, sweep) if sweep.reference else ()
    yield from (f"{each.rule}: {each.text}." for each in memory_findings(estimates))
    for each in sweep.abandoned:
        yield f"A {each.kind} run was given up: {each.why}"
    for workers, why in sweep.unjudged.items():
        yield f"The count {workers} {why}, so only a threshold that names it judges it."
    for cell in filter(estimates.has_ratio, estimates.cells):
        bound = estimates.structural_efficiency(cell)
        if bound is not None and estimates.efficiency(cell) > bound.high + BOUND_LEEWAY:
            yield (
                "Efficiency is above its upper bound, which takes all CPUs to be equally fast: "
                "the baseline was slowed by noise, or its data did not fit the cache."
            )


def _warnings(estimates: Estimates) -> Iterator[str]:
    """Of each sort, the first cell's stands for all."""
    yield from [text for cell in estimates.cells if (text := distrust(estimates, cell))][:1]
    totals = (
        wrong_total(estimates, cell, kind)
        for kind in (RunKind.FULL, RunKind.TIMED)
        for cell in estimates.cells
    )
    yield from list(filter(None, totals))[:1]
    yield from gaps(estimates.sweep)


def with_notices(sweep: Sweep) -> Sweep:
    estimates = Estimates(sweep)
    return sweep.with_notes(*_on_loops(estimates), *_on_runs(estimates)).with_warnings(*_warnings(estimates))
