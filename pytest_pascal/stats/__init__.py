"""Numbers only: one estimator, one decision rule, and figures with intervals."""

from pytest_pascal.stats.estimator import FEWEST, FEWEST_ROUNDS, Estimate, compare, deviation, estimate
from pytest_pascal.stats.figure import SHORTEST, Figure
from pytest_pascal.stats.rule import Limit
from pytest_pascal.stats.shares import steadied

__all__ = [
    "FEWEST",
    "FEWEST_ROUNDS",
    "SHORTEST",
    "Estimate",
    "Figure",
    "Limit",
    "compare",
    "deviation",
    "estimate",
    "steadied",
]
