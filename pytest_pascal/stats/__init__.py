"""Numbers only: one estimator, one decision rule, and figures with intervals."""

from pytest_pascal.stats.estimator import FEWEST, Estimate, compare, deviation, estimate
from pytest_pascal.stats.figure import SHORTEST, Figure
from pytest_pascal.stats.rule import Look
from pytest_pascal.stats.shares import steadied

__all__ = [
    "FEWEST",
    "SHORTEST",
    "Estimate",
    "Figure",
    "Look",
    "compare",
    "deviation",
    "estimate",
    "steadied",
]
