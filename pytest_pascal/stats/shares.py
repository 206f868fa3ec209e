"""Tells real unevenness between threads' shares from what sampling them adds."""

from __future__ import annotations

import math

import numpy as np

from pytest_pascal.stats.estimator import Floats


def _beyond(seen: float, variance: float) -> float:
    """Gives the factor that takes this much variance out of what was seen."""
    return math.sqrt(max(0.0, 1 - variance / seen)) if seen else 0.0


def steadied(shares: Floats, variance: float, lasting: float = 0.0) -> Floats:
    """Evens out sampled shares.

    The largest of several sampled shares is too large on average. Given a row of shares for each trial, and
    the relative variance that sampling gives one share, this keeps only the unevenness that sampling does not
    explain. `lasting` is the variance that is left in the mean of all trials."""
    trials, size = shares.shape
    mean = shares.mean(axis=1, keepdims=True)
    pattern = (shares / mean).mean(axis=0)
    rest = shares / mean - pattern
    recurring = 1 + (pattern - 1) * _beyond(float(pattern.var(ddof=1)), lasting)
    # Both variances are rough, and a small excess under a square root would keep much.
    passing = rest * _beyond(float((rest**2).sum()) / ((trials - 1) * (size - 1)), 2 * variance)
    return np.asarray(mean * (recurring + passing))
