"""How often the decision rule calls a miss on a program that is exactly at its limit, over all its looks.

Trials are drawn from the pools of real rounds that `rules` keeps, and four of its own. A test also needs a
second opinion before it fails, which is left out here."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from benchmarks import gate
from benchmarks.field.catalogue import CATALOGUE
from benchmarks.harness import header, measure, row, sources
from benchmarks.rules import kept_pool, public_pool
from pytest_pascal import stats
from pytest_pascal.checks.estimates import UNCANCELLED, Estimates
from pytest_pascal.checks.evidence import SLOW_DRIFT, TIME
from pytest_pascal.model import Sweep
from pytest_pascal.stats import Look
from pytest_pascal.stats.estimator import Floats
from pytest_pascal.stats.rule import EARLY_LOOKS, MOST_EXTRA_ROUNDS
from pytest_pascal.store import codec

TRIALS, POOLED_ROUNDS = 10_000, 100


def _efficiencies(sweep: Sweep) -> Floats:
    evidence = Estimates(sweep, deciding=True)
    alone, shared = (evidence.values(TIME, cell) for cell in sweep.cells)
    return np.array([alone[number] / shared[number] / 2 for number in sorted(alone.keys() & shared.keys())])


def _record(flags: tuple[str, ...], file: Path) -> None:
    file.write_bytes(codec.encode(measure(sources("gate.c", *flags), inputs=[1], repetitions=POOLED_ROUNDS)))


def _pools(only: str) -> Iterator[tuple[str, Sweep]]:
    for (kind, flags), busy in itertools.product(gate.KINDS.items(), gate.STATES):
        if only in kind:
            yield f"{kind}, {gate.STATES[busy]}", kept_pool(kind, busy, functools.partial(_record, flags))
    yield from ((name, public_pool(name)) for name in CATALOGUE if only in name)


def _without_the_gauge(sweep: Sweep) -> Sweep:
    """As on a processor whose noise the gauge does not show. Times then fall into a fast and a slow mode."""
    return replace(sweep, runs=[replace(run, gauge=None) for run in sweep.runs])


def _misses(values: Floats, limit: float) -> bool:
    for extra in (*EARLY_LOOKS, MOST_EXTRA_ROUNDS):
        look = Look.final() if extra == MOST_EXTRA_ROUNDS else Look.after(extra, 1)
        estimate = stats.estimate(values[: stats.FEWEST + extra], TIME.assumed_spread * 2**0.5)
        estimate = estimate.with_systematic(UNCANCELLED * SLOW_DRIFT)
        if (missed := look.misses(estimate, limit)) or look.meets(estimate, limit):
            return missed
    return False


def _rate(pool: Floats, distance: float, trials: int) -> float:
    limit = stats.estimate(pool, 0).value + distance
    drawn = np.random.default_rng(0).choice(pool, (trials, stats.FEWEST + MOST_EXTRA_ROUNDS))
    return float(np.mean([_misses(values, limit) for values in drawn]))


def main(effort: float, only: str) -> None:
    trials = round(TRIALS * effort)
    pools = list(_pools(only))
    header(["Pool", "Spread of a round", "Misses at the limit", "Without the gauge", "Misses 0.1 below it"])
    for name, sweep in pools:
        pool, blind = _efficiencies(sweep), _efficiencies(_without_the_gauge(sweep))
        false = (f"{_rate(each, 0, trials):.2%}" for each in (pool, blind))
        row(name, f"{stats.deviation(np.log(pool)):.1%}", *false, f"{_rate(pool, 0.1, trials // 10):.1%}")
