"""Lost efficiency as a whole: its split, the POP metrics, and the usual scaling laws."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.diagnosis.facts import Case, Idle
from pytest_pascal.diagnosis.observe import busy_share, inflation
from pytest_pascal.model import Cell, TimeBreakdown
from pytest_pascal.trace import accounting
from pytest_pascal.trace.events import Floats

PARTS = ("serial", "imbalance", "synchronisation", "overhead", "inflation")
OWN_PART = (accounting.SERIAL, accounting.IMBALANCE, accounting.OVERHEAD)
COUNTS_FOR_A_PARAMETER = 3


def split_losses(case: Case) -> dict[str, float]:
    """Adds up to 1 - efficiency. Synchronisation includes communication; inflation can be negative."""
    estimates, cell, parts = case.estimates, case.cell, dict.fromkeys(PARTS, 0.0)
    reread = {older for fact in case.known(Idle) for older in fact.because}  # a rule knew their cause better
    for loss in (fact.loss for fact in case.known(Idle) if fact not in reread):
        parts[loss.cause if loss.cause in OWN_PART else "synchronisation"] += loss.share
    idle, explained = 1 - busy_share(estimates, cell), sum(parts.values())
    if explained > idle:
        parts = {part: share * max(idle, 0) / explained for part, share in parts.items()}
    else:
        parts["overhead"] += idle - explained
    parts["inflation"] = inflation(estimates, cell)
    if estimates.baseline(cell).workers > 1:  # efficiency is relative to it, so these count as a gain
        parts["the baseline's own waits"] = 1 - estimates.efficiency(cell) - sum(parts.values())
    return parts


def pop_metrics(estimates: Estimates, cell: Cell, account: TimeBreakdown) -> dict[str, float]:
    """As the POP Centre of Excellence defines them. Their product is the efficiency, where the baseline
    never waits."""
    useful = busy_share(estimates, cell)
    longest = max(max(account.busy, default=0) / account.seconds, useful, 1e-12)
    return {
        "load balance": useful / longest,
        "communication efficiency": longest,
        "computation scaling": estimates.efficiency(cell)
        * busy_share(estimates, estimates.baseline(cell))
        / max(useful, 1e-12),
    }


@dataclass(frozen=True)
class Law:
    name: str
    parameters: dict[str, float]
    error: float  # root mean square, relative to the measured speedups

    def __str__(self) -> str:
        values = ", ".join(f"{name} {round(value, 7):.3g}" for name, value in self.parameters.items())
        return f"{self.name}: {values} (fit error {self.error:.1%})"


LAWS: dict[str, tuple[tuple[str, ...], Callable[..., Floats]]] = {
    "Amdahl's law": (("serial fraction",), lambda p, serial: p / (1 + serial * (p - 1))),
    "Universal Scalability Law": (
        ("contention", "coherence"),
        lambda p, a, b: p / (1 + a * (p - 1) + b * p * (p - 1)),
    ),
}


def _misfit(parameters: Floats, law: Callable[..., Floats], counts: Floats, speedups: Floats) -> Floats:
    return law(counts, *parameters) / speedups - 1


def fit_laws(estimates: Estimates, index: int) -> list[Law]:
    cells = [
        cell
        for cell in estimates.cells
        if cell.input == index and estimates.has_ratio(cell) and not estimates.is_baseline(cell)
    ]
    if len(cells) < COUNTS_FOR_A_PARAMETER or estimates.sweep.scaling == "weak":
        return []
    from scipy.optimize import least_squares  # slow to import, and seldom needed

    counts = np.array([estimates.growth(cell) for cell in cells])
    speedups = np.array([estimates.speedup(cell) for cell in cells])
    laws = []
    for name, (parameters, law) in LAWS.items():
        if len(cells) >= COUNTS_FOR_A_PARAMETER + 2 * (len(parameters) - 1):
            fit = least_squares(
                _misfit, [0.01] * len(parameters), bounds=(0, 1), args=(law, counts, speedups)
            )
            laws.append(
                Law(
                    name,
                    dict(zip(parameters, fit.x.tolist(), strict=True)),
                    float(np.sqrt(np.mean(fit.fun**2))),
                )
            )
    return laws
