"""Notes in each step loop of a record up to version 3 what its release estimated for it."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from statistics import median

import numpy as np
from msgspec.structs import replace

from pytest_pascal.analysis.evidence import Evidence
from pytest_pascal.model import Cell, Loop, LoopKind, Run, RunKind, Sweep
from pytest_pascal.model.loops import EarlierEstimate
from pytest_pascal.model.runs import AnyRun
from pytest_pascal.shorten.kinds.prefix import cost_rows
from pytest_pascal.shorten.kinds.surveyed_steps import SurveyedSteps
from pytest_pascal.stats import SHORTEST, deviation
from pytest_pascal.store.migration.step_fit import StepModel, fit_steps, points_in_loop

AS_FAR = 0.9  # of the longest prefix
CUT_ERROR, MISLED, SURVEY_ERROR = 0.01, 0.06, 0.04


class _Steps:
    """One loop in all of a cell's timed runs, of which those that ran furthest come first."""

    def __init__(self, loops: Sequence[Loop], surveys: Sequence[Loop]) -> None:
        self._loops, self._first, self._surveys = loops, loops[0], surveys
        self._furthest = [loop for loop in loops if loop.seen >= AS_FAR * self._first.seen]

    def estimate(self, loop: Loop) -> EarlierEstimate:
        factor = self._factor(loop) if sum(loop.cost) else 1.0
        if self._surveyed:
            return EarlierEstimate(factor, CUT_ERROR, SURVEY_ERROR / math.sqrt(len(self._surveys)))
        ratios = self._as_those_that_ran_further(self._loops[-1])
        scaling = deviation(np.log(ratios)) / math.sqrt(len(ratios)) if ratios else 0.0
        own = math.hypot(CUT_ERROR, self._model.error) if self._first.truncated else 0.0
        return EarlierEstimate(factor, math.hypot(scaling, own), 0.0)

    @functools.cached_property
    def _model(self) -> StepModel:
        return fit_steps(cost_rows(self._furthest), points_in_loop(self._first))

    @functools.cached_property
    def _surveyed(self) -> SurveyedSteps | None:
        if not self._surveys or not self._first.truncated:
            return None
        surveyed = SurveyedSteps(self._surveys)
        if surveyed.length != self._first.length or surveyed.steps_to_run() > self._first.ran:
            return surveyed
        costs = surveyed.costs
        seen = max(1, round(len(costs) * self._first.seen))
        alone = fit_steps(costs[None, :seen], len(costs)).total(costs[:seen])
        return surveyed if abs(alone / costs.sum() - 1) > MISLED else None

    def _as_those_that_ran_further(self, loop: Loop) -> list[float]:
        ratios = []
        for longer in self._furthest:
            if loop.truncated and loop.seen < AS_FAR * longer.seen:
                costs, points = np.array(longer.cost), points_in_loop(longer)
                prefix = np.interp(loop.seen * points, np.arange(len(costs) + 1), np.cumsum([0, *costs]))
                ratios.append(self._model.total(costs) * loop.seen / max(float(prefix), SHORTEST))
        return ratios

    def _factor(self, loop: Loop) -> float:
        costs = np.array(loop.cost)
        if self._surveyed and loop.ran >= self._surveyed.steps_to_run():
            return self._surveyed.total(costs, loop.ran) / (float(costs.mean()) * loop.length)
        if ratios := self._as_those_that_ran_further(loop):
            return median(ratios)
        return self._model.total(costs) / (float(costs.mean()) * points_in_loop(loop))


def _seen(run: Run) -> float:
    return math.prod(loop.seen for loop in run.loops if loop.kind is LoopKind.STEP)


def furthest_first(runs: Sequence[AnyRun]) -> list[AnyRun]:
    """Sorts them so that a cell's first run stands for it, as it does today."""
    furthest: dict[tuple[Cell, RunKind], float] = {}
    for run in runs:
        furthest[run.cell, run.kind] = max(furthest.get((run.cell, run.kind), 0.0), _seen(run))
    return sorted(runs, key=lambda run: _seen(run) < AS_FAR * furthest[run.cell, run.kind])


def with_step_estimates(sweep: Sweep) -> Sweep:
    evidence = Evidence(replace(sweep, runs=furthest_first(sweep.runs)))
    known: dict[tuple[Cell, int], _Steps] = {}

    def estimated(run: Run, loop: Loop) -> Loop:
        if loop.kind is not LoopKind.STEP or not loop.truncated:
            return loop
        cell = sweep.baseline(run.cell) if run.kind.traits.copies else run.cell
        if (cell, loop.id) not in known:
            surveyed = sweep.surveyed_loops.get(cell.input, ()) if sweep.estimator != "median" else ()
            surveys = [each for each in surveyed if (each.id, each.kind) == (loop.id, loop.kind)]
            known[cell, loop.id] = _Steps(evidence.loops(cell, loop) or [loop], surveys)
        return replace(loop, earlier_estimate=known[cell, loop.id].estimate(loop))

    runs = [replace(run, loops=[estimated(run, loop) for loop in run.loops]) for run in sweep.runs]
    return replace(sweep, runs=runs)
