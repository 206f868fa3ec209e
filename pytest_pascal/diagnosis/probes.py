"""The further runs that a diagnosis needs, to tell the code's losses from the machine's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.diagnosis.contention_rules import CLEAR_INFLATION
from pytest_pascal.diagnosis.diagnose import focus
from pytest_pascal.diagnosis.facts import SMALLEST_FINDING
from pytest_pascal.diagnosis.observe import inflation, pooled_account
from pytest_pascal.model import Cell, Role, Sweep
from pytest_pascal.trace.accounting import IMBALANCE

Probe = Callable[[Cell, tuple[Role, ...], int], None]
LINES: tuple[Role, ...] = ("lines",)
PROFILE_THREADS = 32


def is_in_question(sweep: Sweep) -> bool:
    """Whether it failed, or may have: a limit is missed, and the evidence cannot say why."""
    estimates = Estimates(sweep)
    doubted = [each.cell for each in sweep.verdicts if each.outcome == "inconclusive" and each.cell]
    return sweep.outcome == "fail" or any(
        estimates.has_ratio(cell) and estimates.efficiency(cell) < sweep.limits.get(cell.workers, 0)
        for cell in doubted
    )


def gather(sweep: Sweep, probe: Probe) -> None:
    estimates = Estimates(sweep)
    cell = focus(estimates)
    account = cell and (pooled_account(estimates, cell) or pooled_account(estimates, cell, "structure"))
    if not cell or not account:
        return
    lost = sum(loss.share for loss in account.losses)
    if lost >= SMALLEST_FINDING:
        probe(cell, ("structure",), 3)
    if estimates.has_ratio(cell) and (
        inflation(estimates, cell) > CLEAR_INFLATION
        or (cell.workers in sweep.crowded and estimates.efficiency(cell) < 0.9)
    ):
        probe(cell, ("control", "witness"), 4)
    if sweep.outcome == "fail" or lost >= SMALLEST_FINDING:
        probe(cell, LINES, 1)
    estimates = Estimates(sweep)
    replayed = pooled_account(estimates, cell, "structure")
    uneven = replayed and any(
        loss.cause == IMBALANCE and loss.share >= SMALLEST_FINDING for loss in replayed.losses
    )
    openmp = any(run.shares for run in estimates.runs(cell, "structure"))
    sampled = any(loop.kind == "sample" for run in estimates.runs(cell) for loop in run.loops)
    if uneven and openmp and not sampled and not sweep.mpi and cell.threads < PROFILE_THREADS:
        probe(replace(cell, threads=PROFILE_THREADS), ("structure",), 1)
