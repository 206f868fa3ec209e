"""Checks of an estimate that machine noise cannot touch, made inside the full runs."""

from __future__ import annotations

import math
from statistics import median

import numpy as np

from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.extrapolation import steps
from pytest_pascal.model import Cell, Loop


def wrong_total(loop: Loop) -> str | None:
    if abs(loop.length - loop.declared) <= 1 + 0.02 * loop.declared:
        return None
    advice = " pascal_paramount counts over all threads and entries." if loop.kind == "paramount" else ""
    return (
        f"loop {loop.id} at {loop.location} declares total_it = {loop.declared}, "
        f"but has {'about ' * loop.truncated}{loop.length} iterations.{advice}"
    )


def _prefix_errors(estimator: str, cut: Loop, full: list[Loop]) -> list[float]:
    """The estimator's signed error on each full run, given only what a truncated run would see."""
    rows = steps.cost_rows(full)
    seen = max(1, round(rows.shape[1] * cut.seen))
    if estimator == "median":
        totals = [row[:seen].sum() + np.median(row[:seen]) * (len(row) - seen) for row in rows]
    elif cut.kind == "paramount":
        totals = [row[:seen].sum() + steps.steady_mean(row[:seen]) * (len(row) - seen) for row in rows]
    else:
        model = steps.fit_steps(rows[:, :seen], rows.shape[1])
        totals = [model.total(row[:seen]) for row in rows]
    return [float(total / max(row.sum(), 1e-12) - 1) for total, row in zip(totals, rows, strict=True)]


def inside_errors(estimates: Estimates, cell: Cell) -> list[float]:
    """For each full run, the error that the method would have made of that very run."""
    run = estimates.runs(cell)[0]
    errors = np.zeros(len(estimates.runs(cell, "full")))
    for loop in run.loops:
        full = estimates.loops(cell, loop.id, "full")
        if not loop.truncated or len(full) != len(errors):
            continue
        share = estimates.share_of(run, loop, estimates.judged)
        if loop.kind != "sample":
            errors += share * np.array(_prefix_errors(estimates.sweep.estimator, loop, full))
        elif estimates.sweep.estimator == "median":
            errors += share * (median(own.median_ratio for own in estimates.loops(cell, loop.id)) - 1)
    return errors.tolist()


def sampling_error(estimates: Estimates, cell: Cell) -> float:
    return estimates.sampling_spread(cell) / math.sqrt(len(estimates.runs(cell)))
