"""Takes the machine's changes of speed out of a survey's main loop, where they would pass for its shape."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pytest_pascal.extrapolation.survey import Survey
from pytest_pascal.stats.steadying import Conditions, Observation, Sensitivity, fit
from pytest_pascal.trace.arrays import TINY, Floats

SAMPLES_IN_A_STRETCH = 4  # of the gauge, so that one stray sample does not set its speed
MOST_STRETCHES = 240  # more would not make the fit surer
NEIGHBOURS = 12  # stretches that are taken to do the same work, so that a trend explains nothing


class Speeds(NamedTuple):
    """The gauge's loops a second, at each time of a run."""

    time: Floats
    mean: Floats  # over its CPUs
    slowest: Floats

    def between(self, edges: Floats) -> tuple[Floats, Floats]:
        """In each interval, the logarithms of the gauge and of the unevenness."""
        spans, steps = np.maximum(np.diff(edges), TINY), np.diff(self.time, prepend=self.time[0])
        middles = edges[:-1] + spans / 2

        def log_of_average(speeds: Floats) -> Floats:
            average = np.diff(np.interp(edges, self.time, np.cumsum(speeds * steps))) / spans
            sampled = (edges[:-1] >= self.time[0]) & (edges[1:] <= self.time[-1]) & (average > 0)
            return np.log(np.where(sampled, average, np.interp(middles, self.time, speeds)))

        mean = log_of_average(self.mean)
        return -mean, mean - log_of_average(self.slowest)


def _sensitivity(survey: Survey, speeds: Speeds) -> Sensitivity:
    if not (loop := survey.main_loop()):
        return Sensitivity()
    start, stop = survey.extent(loop)
    samples = int(np.count_nonzero((speeds.time > start) & (speeds.time < stop)))
    stretches = min(samples // SAMPLES_IN_A_STRETCH, loop.steps - 1, MOST_STRETCHES)
    if stretches < NEIGHBOURS:
        return Sensitivity()
    steps = np.linspace(loop.first, loop.first + loop.steps - 1, stretches + 1).round()
    edges = survey.passed(survey.points.index(loop.pace), steps)
    costs = np.log(np.maximum(np.diff(edges), TINY) / np.diff(steps))
    return fit(
        Observation(number // NEIGHBOURS, Conditions(number, survey.workers, gauge, unevenness), cost)
        for number, (gauge, unevenness, cost) in enumerate(zip(*speeds.between(edges), costs, strict=True))
    )


def at_even_speed(survey: Survey, speeds: Speeds) -> Survey:
    """The loop lasts as long as it did, with its time shared out as a steady machine would have."""
    sensitivity, loop, totals = _sensitivity(survey, speeds), survey.main_loop(), survey.totals
    if not loop or not sensitivity.used:
        return survey
    start, stop = survey.extent(loop)
    spans, (gauge, unevenness) = np.diff(totals.time), speeds.between(totals.time)
    inside = (totals.time[:-1] >= start) & (totals.time[1:] <= stop)
    factor = np.exp(-sensitivity.used * (gauge + sensitivity.lockstep * unevenness))
    factor = np.where(
        inside, factor * spans[inside].sum() / max(float((spans * factor)[inside].sum()), TINY), 1
    )

    def summed(column: Floats) -> Floats:
        return np.concatenate((column[:1], column[0] + np.cumsum((np.diff(column, axis=0).T * factor).T, 0)))

    time = summed(totals.time)
    last = np.interp(totals.last, totals.time, time)
    return replace(
        survey,
        totals=replace(totals, time=time, seconds=summed(totals.seconds), last=last),
        sensitivity=sensitivity,
    )
