"""Takes a machine's changes of speed out of times, with a gauge as the control variate.

A program's time follows the gauge's to some power: 0 if it waits for memory or for a chain of results, and
about 1 if it fills the core. Threads with fixed shares follow the slowest of their CPUs, and threads that
take work as they come free follow the average. Both are fitted to runs that did the same work.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from pytest_pascal.stats.estimator import Floats, deviation
from pytest_pascal.stats.figure import SHORTEST

MOST_SENSITIVITY = 1.5  # a core's other thread also takes half of its caches, which the gauge does not use
LOCKSTEPS = (0.0, 0.5, 1.0)  # a few runs cannot tell finer steps apart
CLEAR = 2  # standard errors. A power that is nearer to 0 is not used
FEWEST_FREEDOM = 2  # with one, a standard error is little more than a guess
FOLDS = 8  # rounds are left out in so many groups, which bounds the number of fits
SURVEY_ERROR = 0.1  # of a power that was fitted to the steps of one run, when it is used for whole runs
OWN_DOING = 4  # standard errors between two groups' gauges: the runs themselves slow the CPUs


class Conditions(NamedTuple):
    """What a run met. The last two are logarithms."""

    round: int
    workers: int
    gauge: float
    unevenness: float  # the slowest CPU's gauge over the average


class Observation(NamedTuple):
    group: Hashable  # of runs that did the same work
    met: Conditions
    time: float  # its logarithm


class Sensitivity(NamedTuple):
    value: float = 0.0
    error: float = math.inf
    lockstep: float = 0.0  # 1 where the slowest CPU sets the pace

    @property
    def used(self) -> float:
        """Shrunk toward 0 by its doubt."""
        if self.value <= CLEAR * self.error:
            return 0.0
        return min(self.value * (1 - (self.error / self.value) ** 2), MOST_SENSITIVITY)

    @property
    def ends(self) -> tuple[float, float]:
        low, high = self.value - CLEAR * self.error, self.value + CLEAR * self.error
        return min(max(low, 0.0), 1.0), min(max(high, 0.0), MOST_SENSITIVITY)


def _groups(observations: Iterable[Observation]) -> list[Floats]:
    rows = defaultdict(list)
    for each in observations:
        rows[each.group].append((each.met.gauge, each.met.unevenness, each.time))
    return [np.array(own) for own in rows.values()]


def fit(observations: Iterable[Observation]) -> Sensitivity:
    """Least squares within the groups."""
    groups = _groups(observations)
    if (freedom := sum(len(own) - 1 for own in groups) - 1) < FEWEST_FREEDOM:
        return Sensitivity()
    gauge, unevenness, time = np.concatenate([own - own.mean(axis=0) for own in groups]).T
    fits = [(math.inf, Sensitivity())]
    for lockstep in LOCKSTEPS:
        pace = gauge + lockstep * unevenness
        if np.ptp(pace):
            slope = float(pace @ time / (pace @ pace))
            misfit = float(((time - slope * pace) ** 2).sum())
            fits.append((misfit, Sensitivity(slope, math.sqrt(misfit / freedom / (pace @ pace)), lockstep)))
    return min(fits)[1]


def _pooled(own: Sensitivity, surveyed: Sensitivity | None) -> Sensitivity:
    if not surveyed:
        return own
    fits = own, surveyed._replace(error=math.hypot(surveyed.error, SURVEY_ERROR))
    weights = [max(each.error, SHORTEST) ** -2 for each in fits]
    value = float(np.average([each.value for each in fits], weights=weights))
    return Sensitivity(value, sum(weights) ** -0.5, min(fits, key=lambda each: each.error).lockstep)


def _groups_differ(observations: Sequence[Observation]) -> bool:
    """As where busy CPUs share a core or lose their boost. That is no noise, and stays in the times.
    With too few runs to tell, it may be so."""
    gauges = [own[:, 0] for own in _groups(observations)]
    if (freedom := sum(len(own) - 1 for own in gauges)) < FEWEST_FREEDOM:
        return True
    variance = sum(own.var() * len(own) for own in gauges) / freedom
    low, high = min(gauges, key=np.mean), max(gauges, key=np.mean)
    return bool(high.mean() - low.mean() > OWN_DOING * math.sqrt(variance / len(low) + variance / len(high)))


class Steadying:
    """Brings each run to the average speed that the machine had over all of them, and to the unevenness
    that was usual at its count."""

    def __init__(self, observations: Iterable[Observation], surveyed: Sensitivity | None = None) -> None:
        self._observations = every = list(observations)
        self._surveyed, self.sensitivity = surveyed, _pooled(fit(every), surveyed)
        self._power = self.sensitivity.used if self.sensitivity.used and not _groups_differ(every) else 0.0
        self._gauges = [each.met.gauge for each in every] or [0.0]
        self._level = fmean(self._gauges)
        by_count = defaultdict(list)
        for each in every:
            by_count[each.met.workers].append(each.met)
        self._usual = {workers: self._usual_unevenness(own) for workers, own in by_count.items()}
        self._fits: dict[int, Sensitivity] = {}

    def _usual_unevenness(self, runs: Sequence[Conditions]) -> tuple[float, float]:
        """At the average speed, with its standard error. CPUs that are all at their slowest are even."""
        gauge, unevenness = np.array([(each.gauge, each.unevenness) for each in runs]).T
        apart = gauge - gauge.mean()
        slope = float(np.clip(apart @ unevenness / max(apart @ apart, SHORTEST), -1, 0))
        at_level = unevenness + slope * (self._level - gauge)
        level_error = deviation(self._gauges) / math.sqrt(len(self._gauges))
        return float(at_level.mean()), math.hypot(
            deviation(at_level) / math.sqrt(len(runs)), slope * level_error
        )

    @property
    def spread(self) -> float:
        """The relative standard deviation that it takes out of times."""
        return self._power * deviation(self._gauges)

    @property
    def level_error(self) -> float:
        """Of the average speed, which is common to all times."""
        return self.spread / math.sqrt(len({each.met.round for each in self._observations}) or 1)

    def unevenness_error(self, workers: int) -> float:
        """The same for the unevenness, which is not common to a count and its baseline."""
        return self._power * self.sensitivity.lockstep * self._usual.get(workers, (0.0, 0.0))[1]

    def factor(self, met: Conditions | None) -> float:
        """For a run's time. Its own round is left out of the fit, which would else flatter the spread."""
        if not self._power or not met:
            return 1.0
        if (fold := met.round % FOLDS) not in self._fits:
            others = (each for each in self._observations if each.met.round % FOLDS != fold)
            self._fits[fold] = _pooled(fit(others), self._surveyed)
        found, usual = self._fits[fold], self._usual.get(met.workers, (met.unevenness,))[0]
        uneven = met.unevenness - usual
        return math.exp(found.used * (self._level - met.gauge - found.lockstep * uneven))
