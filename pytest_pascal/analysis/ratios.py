"""Sets runs against those that they were measured beside, and says what an unfit machine may have cost."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import fmean, geometric_mean
from typing import NamedTuple

from pytest_pascal import stats
from pytest_pascal.model import Run
from pytest_pascal.model.runs import DISTURBED
from pytest_pascal.stats import SHORTEST, Estimate

# These are the usual standard deviations of one round's ratio, on public programs on a shared machine.
BETWEEN_COMMITS = 0.02  # by turns; they range from 1 to 3%
BETWEEN_COUNTS = 0.05  # by turns; from 3 to 8%, since a team follows its slowest CPU
IN_SEQUENCE = 0.12  # from 5 to 20%
ONE_RUN = IN_SEQUENCE / 2**0.5
# Waits that two runs share cancel only roughly, since threads spin while another one waits. With each CPU
# taken for half of the time, ratios by turns had a spread of 8%, and a few were off by a quarter.
SPREAD_OF_WAITS, CANCELLED = 0.15, 0.8

MOST_LOST = 0.9  # of a run's time, however long its threads queued


class Sample(NamedTuple):
    run: Run
    value: float


Samples = Mapping[int, Sample]  # by round


@dataclass(frozen=True)
class Ratio:
    """On a fit machine the estimate might have been as little as `least` times itself, or `most` times."""

    estimate: Estimate
    least: float = 1.0
    most: float = 1.0
    rounds: tuple[int, ...] = ()  # that it rests on, if it is paired
    left_out: int = 0  # rounds that were disturbed

    @property
    def cases(self) -> list[Estimate]:
        return [self.estimate.scaled(factor) for factor in (self.least, self.most)]

    def scaled(self, factor: float) -> Ratio:
        return replace(self, estimate=self.estimate.scaled(factor))

    def with_systematic(self, systematic: float) -> Ratio:
        return replace(self, estimate=self.estimate.with_systematic(systematic))


def held_up(run: Run, partner: Run) -> float:
    """Gives the most of a run's time that the machine may have cost it, and not its partner.

    One thread's wait can stop all the others, but only a real load on each CPU makes a machine unfit."""
    workers, theirs = run.cell.workers, partner.cell.workers
    waits = run.contended_share - CANCELLED * partner.contended_share * min(workers / theirs, 1)
    slowed = run.lost_to_uneven_cpus if workers > theirs else 0.0
    return min(max(waits if waits > DISTURBED * workers else 0.0, slowed), MOST_LOST)


def paired(above: Samples, below: Samples, spread_by_turns: float) -> Ratio:
    """Forms a ratio in each round. Rounds are chosen by what else happened, and never by their times."""
    pairs = {number: (above[number], below[number]) for number in sorted(above.keys() & below.keys())}
    if not pairs:
        return unpaired(above, below)
    lost = {
        n: (held_up(one.run, other.run), held_up(other.run, one.run)) for n, (one, other) in pairs.items()
    }
    fit = [number for number in pairs if not any(lost[number])]
    used = fit if len(fit) >= stats.FEWEST_ROUNDS else list(pairs)
    runs = [sample.run for number in used for sample in pairs[number]]
    calm = spread_by_turns if all(run.by_turns for run in runs) else IN_SEQUENCE
    waits = fmean(min(run.contended_share / run.cell.workers, 1) for run in runs)
    ratios = [above[number].value / max(below[number].value, SHORTEST) for number in used]
    return Ratio(
        stats.estimate(ratios, math.hypot(calm, SPREAD_OF_WAITS * waits)),
        least=geometric_mean(1 - lost[number][0] for number in used),
        most=1 / geometric_mean(1 - lost[number][1] for number in used),
        rounds=tuple(used),
        left_out=len(pairs) - len(used),
    )


def unpaired(above: Samples, below: Samples) -> Ratio:
    """Forms the ratio of runs that were made at different times."""
    sides = _undisturbed(above), _undisturbed(below)
    one, other = (_typical_run(side) for side in sides)
    ours, theirs = ([sample.value for sample in side.values()] for side in sides)
    estimate = stats.compare(ours, theirs, ONE_RUN)
    return Ratio(estimate, 1 - held_up(one, other), 1 / (1 - held_up(other, one)))


def _undisturbed(samples: Samples) -> Samples:
    """Gives all of them where too few would be left."""
    clean = {number: sample for number, sample in samples.items() if not sample.run.disturbed}
    return clean if len(clean) >= stats.FEWEST_ROUNDS else samples


def _typical_run(samples: Samples) -> Run:
    runs = sorted((sample.run for sample in samples.values()), key=lambda run: run.contended_share)
    return runs[len(runs) // 2]
