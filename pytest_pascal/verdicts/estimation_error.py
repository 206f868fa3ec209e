"""The check of `max_error`."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import median

import numpy as np

from pytest_pascal import stats
from pytest_pascal.analysis import needs
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.model import Cell, RunKind
from pytest_pascal.settings.measuring import DEFAULT_MARGIN
from pytest_pascal.shorten.kinds import method_of
from pytest_pascal.stats import Figure, Limit
from pytest_pascal.verdicts.decision import Decision, Reason

INSIDE_SPREAD = 0.02  # of the method's error inside one full run, where the machine's speed cancels


def wrong_total(evidence: Estimates, cell: Cell, kind: RunKind = RunKind.FULL) -> str | None:
    loops = (loop for run in evidence.runs(cell, kind)[:1] for loop in run.loops)
    return next(filter(None, (method_of(loop).wrong_total(loop) for loop in loops)), None)


def errors_inside(evidence: Estimates, cell: Cell) -> list[float]:
    """Gives, for each full run, the error that the method would have made of that very run."""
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
    margin: float = DEFAULT_MARGIN
    name: str = "max_error"

    def decide(self, evidence: Estimates, last: bool) -> Decision:
        """Compares cut runs with full ones, and also each full run with the method's estimate of it."""
        cell, more = self.cell, needs.beside_a_timed_run(self.cell, RunKind.FULL)
        if not evidence.is_estimated(cell):
            return Decision(Reason.NOTHING_ESTIMATED)
        error, ratio = evidence.error(cell), evidence.error_estimate(cell)
        if error is None or ratio is None:
            return Decision(Reason.NO_FULL_RUN, needs=more)
        # A survey's estimate cannot be made inside another run.
        by_survey = any(method_of(loop).by_survey for loop in evidence.runs(cell)[0].loops)
        inside = [] if by_survey else errors_inside(evidence, cell)
        figures = {"error": error, "inside": Figure(median(map(abs, inside))) if inside else None}
        if wrong_total(evidence, cell):
            return Decision(Reason.WRONG_TOTAL, figures)
        signs = [ratio, stats.estimate([1 + each for each in inside], INSIDE_SPREAD)] if inside else [ratio]
        limits = Limit.at_least(1 - self.limit, self.margin), Limit.at_most(1 + self.limit, self.margin)
        # Either sign can confirm what the reported error says, and neither can overrule it.
        if error <= self.limit and any(all(limit.is_met(sign) for limit in limits) for sign in signs):
            return Decision(Reason.MET, figures)
        if error > self.limit and any(limit.is_missed(sign) for limit in limits for sign in signs):
            return Decision(Reason.MISSED, figures)
        likely = all(any(limit.is_likely_missed(sign) for limit in limits) for sign in signs)
        rounds = min(max(limit.rounds_to_decide(sign) for limit in limits) for sign in signs)
        reason = Reason.NOT_SHOWN if last and likely and error > self.limit else Reason.NOISE
        return Decision(reason, figures, more, more_rounds=rounds)
