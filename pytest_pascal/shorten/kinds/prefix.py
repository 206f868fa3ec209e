"""What the first iterations of a loop say about the rest."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pytest_pascal.model import Loop
from pytest_pascal.stats import FEWEST_ROUNDS, deviation
from pytest_pascal.stats.estimator import Floats
from pytest_pascal.trace.arrays import TINY

FEWEST_STEPS = 12  # shows a step that comes every tenth time
LOWER = 0.25  # the quantile that stands for a cost, since noise mostly adds
WARM_UP = 0.05  # of a prefix
MOST_DRIFT = 0.25  # over the whole loop, were the slope of its first iterations to hold
DRIFT_ERRORS, LEAST_DRIFT = 3, 0.03  # within a prefix: beyond its scatter, and beyond a quiet machine's drift


def cost_rows(loops: Sequence[Loop]) -> Floats:
    size = min(len(loop.cost) for loop in loops)
    return np.array([loop.cost[:size] for loop in loops])


def steady_mean(costs: Floats, threads: int = 1) -> float:
    """Gives the mean without the first iterations, where these are dearer than the rest."""
    lead = min(max(threads, int(WARM_UP * len(costs))), len(costs) // 3)
    return float(min(costs.mean(), costs[lead:].mean()))


def recurring(runs: Floats, rank: float = LOWER) -> Floats:
    """Gives the costs that recur from run to run, which are the program's and not the machine's."""
    level = runs / np.quantile(runs / runs.min(axis=0), LOWER, axis=1, keepdims=True)
    return np.asarray(np.sort(level, axis=0)[int((len(runs) - 1) * rank)])


def drift(loops: Sequence[Loop]) -> float:
    """Says how much dearer the last of a prefix's iterations are than its first, if that recurs."""
    runs = np.maximum(cost_rows(loops), TINY)
    if (third := runs.shape[1] // 3) < FEWEST_ROUNDS:
        return 0.0
    early, late = slice(third // 2, third + third // 2), slice(-third, None)
    changes = np.median(runs[:, late], axis=1) / np.median(runs[:, early], axis=1) - 1
    change, profile = float(changes[np.abs(changes).argmin()]), recurring(runs)
    scatter = math.hypot(*(deviation(np.log(profile[part]).tolist()) for part in (early, late))) / third**0.5
    is_clear = (changes * change > 0).all() and abs(change) > max(DRIFT_ERRORS * scatter, LEAST_DRIFT)
    return change if is_clear and abs(change) * 2 / loops[0].seen > MOST_DRIFT else 0.0
