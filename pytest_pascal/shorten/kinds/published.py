"""The PaScal Suite's estimator, which charges the median iteration for all that did not run."""

from __future__ import annotations

import numpy as np

from pytest_pascal.stats.estimator import Floats


def published_total(costs: Floats, ran: int, length: int) -> float:
    return ran * float(costs.mean()) + (length - ran) * float(np.median(costs))


def median_ratio(costs: Floats, ran: int, length: int) -> float:
    """Gives the published estimate over the flat projection."""
    flat = length * float(costs.mean())
    return published_total(costs, ran, length) / flat if flat and length > ran else 1.0
