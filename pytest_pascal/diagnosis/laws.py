"""The usual scaling laws, fitted to measured speedups."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.trace.events import Floats

COUNTS_FOR_A_PARAMETER = 3  # with fewer, any law fits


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
