"""Figures with intervals. Times are compared as logarithms, and a process is one sample."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import median

import numpy as np
import numpy.typing
from scipy.special import stdtrit

Floats = np.typing.NDArray[np.float64]

CONFIDENCE = 0.95
LONE_RUN_SPREAD = 0.08  # what one run is assumed to be off by, as shared machines go
SMALLEST_SPREAD = 0.003
MEDIAN_PENALTY = 1.2  # a median's standard error over a mean's
SHORTEST = 1e-9


class Figure(float):
    """A number with its interval: `.low` and `.high`."""

    low: float
    high: float

    def __new__(cls, value: float, low: float | None = None, high: float | None = None) -> Figure:
        figure = super().__new__(cls, value)
        figure.low = float(value if low is None else low)
        figure.high = float(value if high is None else high)
        return figure

    def scaled(self, factor: float) -> Figure:
        return Figure(self * factor, self.low * factor, self.high * factor)

    def shown(self, digits: int = 2) -> str:
        return f"{self:.{digits}f} ({self.low:.{digits}f} to {self.high:.{digits}f})"


def logs(values: Sequence[float]) -> list[float]:
    return [math.log(max(value, SHORTEST)) for value in values]


def deviation(values: Sequence[float]) -> float:
    mean = sum(values) / len(values)
    return math.sqrt(sum((value - mean) ** 2 for value in values) / max(len(values) - 1, 1))


def quantile(freedom: float, confidence: float) -> float:
    return float(stdtrit(freedom, (1 + confidence) / 2))


def margin(values: Sequence[float], confidence: float = CONFIDENCE, spread: float = 0.0) -> float:
    """Half the interval of their median. `spread` is a standard deviation known to be there."""
    if len(values) == 1:
        return quantile(1e6, confidence) * math.hypot(LONE_RUN_SPREAD, spread)
    seen = quantile(len(values) - 1, confidence) * max(deviation(values), SMALLEST_SPREAD)
    return max(seen, quantile(1e6, confidence) * spread) * MEDIAN_PENALTY / math.sqrt(len(values))


def around(value: float, log_margin: float) -> Figure:
    factor = math.exp(min(log_margin, 20))
    return Figure(value, value / factor, value * factor)


def ratio(
    above: dict[int, float], below: dict[int, float], confidence: float = CONFIDENCE, doubt: float = 0.0
) -> Figure:
    """Of the medians. Runs of one round share picks and a moment, so they are compared in pairs."""
    value = max(median(above.values()), SHORTEST) / max(median(below.values()), SHORTEST)
    rounds = sorted(above.keys() & below.keys())
    if len(rounds) >= max(2, min(len(above), len(below)) * 0.7):
        pairs = np.subtract(logs([above[n] for n in rounds]), logs([below[n] for n in rounds]))
        width = margin(pairs.tolist(), confidence)
    else:
        width = math.hypot(*(margin(logs(list(side.values())), confidence) for side in (above, below)))
    return around(value, math.hypot(width, doubt))


def quiet(values: Sequence[float]) -> float:
    """What runs take when left alone. Noise only slows them, but the very fastest may be a lucky sample."""
    return sorted(values)[min(len(values) - 1, 1 + len(values) // 12)]


def robust_deviation(values: Sequence[float]) -> float:
    """The standard deviation judged from the three quarters nearest the median."""
    middle = median(values)
    kept = sorted(values, key=lambda value: abs(value - middle))[: len(values) - len(values) // 4]
    return deviation(kept) * (1.5 if len(kept) < len(values) else 1)


def _beyond(seen: float, variance: float) -> float:
    """The factor that takes this much variance out of what was seen."""
    return math.sqrt(max(0.0, 1 - variance / seen)) if seen else 0.0


def steadied(shares: Floats, variance: float, lasting: float = 0.0) -> Floats:
    """The largest of several sampled shares is too large on average. Given a row of shares for each
    trial, and the relative variance that sampling gives one share, this keeps only the unevenness that
    sampling does not explain. `lasting` is the variance that is left in the mean of all trials."""
    trials, size = shares.shape
    mean = shares.mean(axis=1, keepdims=True)
    pattern = (shares / mean).mean(axis=0)
    rest = shares / mean - pattern
    recurring = 1 + (pattern - 1) * _beyond(float(pattern.var(ddof=1)), lasting)
    # Both variances are rough, and a small excess under a square root would keep much.
    passing = rest * _beyond(float((rest**2).sum()) / ((trials - 1) * (size - 1)), 2 * variance)
    return np.asarray(mean * (recurring + passing))
