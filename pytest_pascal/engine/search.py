"""Looks, with Hypothesis, for the simplest input that misses a threshold."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.clock import now
from pytest_pascal.engine.job import Backend, Job, Progress
from pytest_pascal.errors import PascalError, SettingError, import_extra
from pytest_pascal.settings.measuring import THRESHOLDS
from pytest_pascal.stats import FEWEST

MOST_INPUTS = 200  # where runs are so short that the budget would allow more
TRIAL_SHARE = 0.1  # of the budget, for the further runs of one input


class _Missed(Exception):
    pass


@dataclass
class Trial:
    value: object
    efficiency: float
    missed: bool


class _Trials:
    """Each input is measured once, so Hypothesis always gets the same answer for it, whatever the noise."""

    def __init__(self, job: Job, runner: Backend, progress: Progress, clock: Callable[[], float]) -> None:
        self._job, self._runner, self._progress, self._clock = job, runner, progress, clock
        self._budget = job.settings.budget_for()
        self._deadline = clock() + self._budget
        self.made: dict[str, Trial] = {}
        self.error: PascalError | None = None

    def of(self, value: object) -> Trial | None:
        if (
            repr(value) not in self.made
            and not self.error
            and (not self.made or self._clock() < self._deadline)
        ):
            try:
                self.made[repr(value)] = trial = self._measure(value)
            except PascalError as error:
                self.error = error
                return None
            if trial.missed and sum(each.missed for each in self.made.values()) == 1:
                self._deadline = self._clock() + 2 * self._budget  # for simplifying it
        return self.made.get(repr(value))

    def _measure(self, value: object) -> Trial:
        settings = replace(
            self._job.settings,
            inputs=(value,),
            repetitions=FEWEST,
            budget=self._budget * TRIAL_SHARE,
        )
        experiment = self._runner(
            replace(self._job, settings=settings, reference=None, replay=False, explain=False), self._progress
        )
        experiment.run()
        assert experiment.sweep
        estimates = Estimates(experiment.sweep)
        efficiencies = [
            float(estimates.efficiency(cell)) for cell in estimates.cells if estimates.has_ratio(cell)
        ]
        return Trial(value, min(efficiencies, default=1.0), estimates.sweep.outcome == "fail")


def search(
    job: Job, strategy: Any, runner: Backend, progress: Progress, clock: Callable[[], float] = now
) -> list[Trial]:
    """Gives every input tried: those that missed first, the simplest leading; then the least efficient."""
    hypothesis = import_extra("hypothesis", "hypothesis", "pascal.search")
    if not isinstance(strategy, hypothesis.strategies.SearchStrategy):
        raise SettingError(
            f"pascal.search needs a Hypothesis strategy, such as st.integers(1, 100); got {strategy!r}"
        )
    if job.settings.scaling == "weak" or all(getattr(job.settings, name) is None for name in THRESHOLDS):
        raise SettingError(
            "pascal.search needs strong scaling and a threshold to miss, such as min_efficiency=0.7"
        )
    trials = _Trials(job, runner, progress, clock)
    misses: list[Trial] = []

    def attempt(value: object) -> None:
        if trial := trials.of(value):
            hypothesis.target(-trial.efficiency, label="lost efficiency")
            if trial.missed:
                misses.append(trial)
                raise _Missed

    settings = hypothesis.settings(
        max_examples=MOST_INPUTS,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        verbosity=hypothesis.Verbosity.quiet,
        suppress_health_check=list(hypothesis.HealthCheck),
        phases=[hypothesis.Phase.generate, hypothesis.Phase.target, hypothesis.Phase.shrink],
    )
    try:
        settings(hypothesis.given(strategy)(attempt))()
    except _Missed:
        pass
    except hypothesis.errors.HypothesisException as error:
        raise SettingError(f"the strategy gave no usable input: {error}") from None
    if trials.error:
        raise trials.error
    simplest_first = {repr(trial.value): trial for trial in reversed(misses)}
    return [
        *simplest_first.values(),
        *sorted((t for t in trials.made.values() if not t.missed), key=lambda t: t.efficiency),
    ]
