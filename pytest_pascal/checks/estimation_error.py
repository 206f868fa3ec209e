"""The check of `max_error`."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass
from statistics import median

import numpy as np

from pytest_pascal import stats
from pytest_pascal.checks import needs
from pytest_pascal.checks.decision import Decision, Reason, decided
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.extrapolation.extrapolators import method_of
from pytest_pascal.model import Cell, RunKind
from pytest_pascal.stats import Estimate, Figure, Look

INSIDE_SPREAD = 0.02  # of the method's error inside one full run, where the machine's speed cancels


def wrong_total(evidence: Estimates, cell: Cell, kind: RunKind = RunKind.FULL) -> str | None:
    loops = (loop for run in evidence.runs(cell, kind)[:1] for loop in run.loops)
    return next(filter(None, (method_of(loop).wrong_total(loop) for loop in loops)), None)


def errors_inside(evidence: Estimates, cell: Cell) -> list[float]:
    """For each full run, the error that the method would have made of that very run."""
    run, errors = evidence.runs(cell)[0], np.zeros(len(evidence.runs(cell, RunKind.FULL)))
    for loop in run.loops:
        if loop.truncated and len(full := evidence.loops(cell, loop, RunKind.FULL)) == len(errors):
            errors += evidence.share_of(run, loop) * np.array(
                evidence.extrapolator(cell, loop).errors_inside(full)
            )
    return [float(error) for error in errors]


@dataclass(frozen=True)
class ErrorCheck:
    cell: Cell
    limit: float
    name: str = "max_error"

    def _within(self, ratio: Estimate, look: Look) -> Decision:
        ends = look.at_most(ratio, 1 + self.limit), look.at_least(ratio, 1 - self.limit)
        return decided(ends[0]) & decided(ends[1])

    def decide(self, evidence: Estimates, look: Look) -> Decision:
        """Compares cut runs with full ones, and also each full run with the method's estimate of it."""
        cell, more = self.cell, needs.beside_a_timed_run(self.cell, RunKind.FULL)
        if not evidence.is_estimated(cell):
            return Decision(Reason.NOTHING_ESTIMATED)
        error, ratio = evidence.error(cell), evidence.error_estimate(cell)
        if error is None or ratio is None:
            return Decision(Reason.NO_FULL_RUN, needs=more)
        inside = errors_inside(evidence, cell)
        figures = {"error": error, "inside": Figure(median(map(abs, inside)))}
        if wrong_total(evidence, cell):
            return Decision(Reason.WRONG_TOTAL, figures)
        signs = [self._within(ratio, look)]
        if any(method_of(loop).by_survey for loop in evidence.runs(cell)[0].loops):
            del figures["inside"]  # a survey's estimate cannot be made inside another run
        else:
            signs.append(self._within(stats.estimate([1 + each for each in inside], INSIDE_SPREAD), look))
        # Either sign can confirm what the reported error says, and neither can overrule it.
        join = operator.or_ if error <= self.limit else operator.and_
        return functools.reduce(join, signs, Decision(Reason.NOISE, needs=more)).showing(figures)
