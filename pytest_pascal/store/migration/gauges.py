"""Gives a sweep of record version 2 its times as they were shown.

Version 2 stored times as they were taken, each with the reading of a gauge. It showed them adjusted to the
machine's average speed, by a fit of the times to those readings. This file is a frozen copy of that fit.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, median
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from pytest_pascal.analysis.evidence import TIME, Evidence
from pytest_pascal.model import Cell, Run, RunKind, Sweep
from pytest_pascal.stats import SHORTEST
from pytest_pascal.stats.estimator import Floats

MOST_POWER = 1.5
LOCKSTEPS = (0.0, 0.5, 1.0)
CLEAR = 2  # standard errors by which a power that is used differs from 0
FEWEST_FREEDOM = 2
FOLDS = 8
SURVEY_ERROR = 0.1
OWN_DOING = 4  # standard errors between two cells' gauges, beyond which nothing was adjusted

Reading = Annotated[float, msgspec.Meta(ge=0)] | None


class _Fit(NamedTuple):
    """A time follows the gauge to this power. With a lockstep of 1, it follows the slowest CPU's."""

    power: float = 0.0
    error: float = math.inf
    lockstep: float = 0.0

    @property
    def used(self) -> float:
        if self.power <= CLEAR * abs(self.error):
            return 0.0
        return min(self.power * (1 - (self.error / self.power) ** 2), MOST_POWER)


class _OldRun(msgspec.Struct):
    gauge: Reading = None
    slowest_gauge: Reading = None


class _OldLoop(msgspec.Struct):
    sensitivity: _Fit | None = None


class _OldSweep(msgspec.Struct):
    runs: Sequence[_OldRun] = ()
    main_loops: dict[int, _OldLoop] = {}


class _Gauged(NamedTuple):
    """The last three are logarithms."""

    run: Run
    gauge: float
    unevenness: float
    time: float = 0.0


def with_adjusted_times(sweep: Sweep, document: dict[str, Any]) -> Sweep:
    """`document` is what the sweep was read from."""
    old = msgspec.convert(document, _OldSweep, str_keys=True)
    gauged = {
        id(run): _Gauged(run, math.log(each.gauge), math.log(each.slowest_gauge / each.gauge))
        for run, each in zip(sweep.runs, old.runs, strict=True)
        if each.gauge and each.slowest_gauge and not run.kind.traits.one_cpu
    }
    if not gauged:
        return sweep
    surveyed = next(filter(None, (loop.sensitivity for loop in old.main_loops.values())), None)
    factors = _factors(_timed(sweep, gauged), list(gauged.values()), surveyed)
    crowding = _crowding(sweep, list(gauged.values()))
    runs = [replace(_scaled(run, factors.get(id(run))), crowding=crowding.get(id(run))) for run in sweep.runs]
    return replace(sweep, runs=runs)


def _scaled(run: Run, factor: float | None) -> Run:
    if not factor:
        return run
    times = {key: seconds * factor for key, seconds in run.times.items()}
    loops = [
        replace(loop, overlap={key: own * factor for key, own in loop.overlap.items()}) for loop in run.loops
    ]
    return replace(run, times=times, observed=run.observed or run.times, loops=loops)


def _crowding(sweep: Sweep, gauged: Sequence[_Gauged]) -> dict[int, float]:
    """Sets each run's slowest gauge against its baseline's usual one."""
    slowest = defaultdict(list)
    for each in gauged:
        slowest[each.run.cell, each.run.kind].append(each.gauge + each.unevenness)
    usual = {key: median(readings) for key, readings in slowest.items()}
    return {
        id(each.run): math.exp(each.gauge + each.unevenness - usual[base])
        for each in gauged
        if (base := (sweep.baseline(each.run.cell), RunKind.TIMED)) in usual
    }


def _timed(sweep: Sweep, gauged: dict[int, _Gauged]) -> list[_Gauged]:
    """Lists the runs that the fit rested on. A program that mostly slept had none."""
    evidence = Evidence(sweep)
    timed = [
        gauged[id(run)]._replace(time=math.log(seconds))
        for cell in evidence.cells
        for run, seconds in evidence.samples(TIME, cell).values()
        if id(run) in gauged and seconds > 0
    ]
    return timed if 2 * sum(each.run.sleeps for each in timed) < len(timed) else []


def _by_cell(timed: Sequence[_Gauged]) -> list[Floats]:
    rows: dict[Cell, list[tuple[float, ...]]] = defaultdict(list)
    for each in timed:
        rows[each.run.cell].append(each[1:])
    return [np.array(own) for own in rows.values()]


def _fit(timed: Sequence[_Gauged], surveyed: _Fit | None) -> _Fit:
    """Fits by least squares within the cells, and pools that with the survey's own fit."""
    cells, fits = _by_cell(timed), [(math.inf, _Fit())]
    if (freedom := len(timed) - len(cells) - 1) >= FEWEST_FREEDOM:
        gauge, unevenness, time = np.concatenate([own - own.mean(axis=0) for own in cells]).T
        for lockstep in LOCKSTEPS:
            if np.ptp(pace := gauge + lockstep * unevenness):
                power = float(pace @ time / (pace @ pace))
                misfit = float(((time - power * pace) ** 2).sum())
                fits.append((misfit, _Fit(power, math.sqrt(misfit / freedom / (pace @ pace)), lockstep)))
    if not surveyed:
        return min(fits)[1]
    both = min(fits)[1], surveyed._replace(error=math.hypot(surveyed.error, SURVEY_ERROR))
    weights = [max(each.error, SHORTEST) ** -2 for each in both]
    power = float(np.average([each.power for each in both], weights=weights))
    return _Fit(power, sum(weights) ** -0.5, min(both, key=lambda each: each.error).lockstep)


def _cells_differ(timed: Sequence[_Gauged]) -> bool:
    gauges = [own[:, 0] for own in _by_cell(timed)]
    if (freedom := len(timed) - len(gauges)) < FEWEST_FREEDOM:
        return True
    variance = sum(own.var() * len(own) for own in gauges) / freedom
    low, high = min(gauges, key=np.mean), max(gauges, key=np.mean)
    return bool(high.mean() - low.mean() > OWN_DOING * math.sqrt(variance / len(low) + variance / len(high)))


def _usual_unevenness(timed: Sequence[_Gauged], level: float) -> float:
    gauge, unevenness = np.array([(each.gauge, each.unevenness) for each in timed]).T
    apart = gauge - gauge.mean()
    slope = float(np.clip(apart @ unevenness / max(apart @ apart, SHORTEST), -1, 0))
    return float((unevenness + slope * (level - gauge)).mean())


def _factors(timed: Sequence[_Gauged], gauged: Sequence[_Gauged], surveyed: _Fit | None) -> dict[int, float]:
    """Gives each run's factor, by a fit that leaves its own round out."""
    if not _fit(timed, surveyed).used or _cells_differ(timed):
        return {}
    level = fmean(each.gauge for each in timed)
    usual = {
        workers: _usual_unevenness([each for each in timed if each.run.cell.workers == workers], level)
        for workers in {each.run.cell.workers for each in timed}
    }
    fits = [_fit([each for each in timed if each.run.round % FOLDS != n], surveyed) for n in range(FOLDS)]
    factors = {}
    for run, gauge, unevenness, _ in gauged:
        fit, uneven = fits[run.round % FOLDS], unevenness - usual.get(run.cell.workers, unevenness)
        factors[id(run)] = math.exp(fit.used * (level - gauge - fit.lockstep * uneven))
    return factors
