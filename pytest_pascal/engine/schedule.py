"""Which runs a job gets besides those that decide its checks, and what share of its budget each may take."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_pascal.analysis import needs
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.matching import predicted_cells
from pytest_pascal.diagnosis import curve, extra_runs
from pytest_pascal.engine.budget import Budget
from pytest_pascal.engine.job import Job, Wanted
from pytest_pascal.model import Need, Sweep

STORED_REPLAYS = 5  # enough for a later commit to be told from this one
FOR_RECORDS, FOR_DECISIONS = 0.5, 0.85  # of what is left of the budget; a diagnosis gets the rest


class Stage(NamedTuple):
    wanted: Wanted
    share: float = 1.0  # of the budget that is left when it begins
    most_seconds: float = math.inf
    is_late: bool = False  # Its runs explain the verdict, and leave its figures as they were.

    def part_of(self, budget: Budget) -> Budget:
        return (
            budget.share(self.share) if self.most_seconds == math.inf else budget.at_most(self.most_seconds)
        )


def before_the_verdict(job: Job) -> Iterator[Stage]:
    yield Stage(needs.for_own_checks, FOR_RECORDS)
    if job.replay:
        yield Stage(_stored_replays, FOR_RECORDS)


def after_the_verdict(job: Job, sweep: Sweep) -> Iterator[Stage]:
    yield Stage(needs.for_own_checks)
    if job.explain or (job.explain is None and extra_runs.is_in_question(sweep)):
        yield Stage(extra_runs.needed, is_late=True)
        yield Stage(curve.needed, most_seconds=curve.CURVE_SECONDS, is_late=True)


def indispensable(wanted: Sequence[Need]) -> list[Need]:
    return [need._replace(most=need.least) for need in wanted if need.least]


def first_stored_replays(sweep: Sweep) -> list[Need]:
    """Lists those without which no later commit could be compared with the record at a predicted count."""
    return [need for cell in predicted_cells(sweep) for need in needs.replays(Estimates(sweep), cell, 1)]


def _stored_replays(sweep: Sweep) -> list[Need]:
    evidence = Estimates(sweep)
    cells = [cell for cell in sweep.cells if not evidence.is_baseline(cell)] + predicted_cells(sweep)
    return [need for cell in cells for need in needs.replays(evidence, cell, STORED_REPLAYS)]
