"""How often the decision rule calls a miss on a program that is exactly at its limit, over all its looks.

Trials are drawn from pools of real rounds. A test also needs the machine to be cleared before it fails, so
these are upper bounds."""

from __future__ import annotations

import itertools
import subprocess
import sys
from collections.abc import Iterator

import numpy as np

from benchmarks.field.catalogue import CATALOGUE
from benchmarks.field.install import default_cache
from benchmarks.field.program import Call, prepare
from benchmarks.gate import BURSTS, KINDS
from benchmarks.harness import WORK, header, measure, row, sources
from pytest_pascal import stats
from pytest_pascal.checks.estimates import UNCANCELLED, Estimates
from pytest_pascal.checks.evidence import SLOW_DRIFT, TIME
from pytest_pascal.kernels.command import Command
from pytest_pascal.model import Sweep
from pytest_pascal.stats import Answer, Look
from pytest_pascal.stats.estimator import Floats
from pytest_pascal.stats.rule import ROUNDS_BETWEEN_LOOKS

TRIALS, POOLED_ROUNDS = 10_000, 100
EXTRA_ROUNDS = [0, *itertools.accumulate(ROUNDS_BETWEEN_LOOKS)]


def _efficiencies(sweep: Sweep) -> Floats:
    evidence = Estimates(sweep)
    alone, shared = (evidence.values(TIME, cell) for cell in sweep.cells)
    return np.array([alone[number] / shared[number] / 2 for number in alone])


def _pools() -> Iterator[tuple[str, Floats]]:
    for (kind, flags), busy in itertools.product(KINDS.items(), (False, True)):
        with subprocess.Popen([sys.executable, "-c", BURSTS * busy]) as neighbour:
            try:
                sweep = measure(sources("gate.c", *flags), inputs=[1], repetitions=POOLED_ROUNDS)
            finally:
                neighbour.kill()
        yield f"{kind}, {'busy' if busy else 'quiet'}", _efficiencies(sweep)
    program = CATALOGUE["gromacs"]
    assert not isinstance(program.run, Call)
    (WORK / "pool").mkdir()
    workload = prepare(program, program.short, default_cache(), WORK / "pool")
    command, *arguments = program.run.words
    kernel = Command((command,), workload.folder, env=workload.installed.env)
    yield (
        "gromacs",
        _efficiencies(measure(kernel, inputs=[arguments], rate=0.1, repetitions=POOLED_ROUNDS // 2)),
    )


def _misses(values: Floats, limit: float) -> bool:
    for extra in EXTRA_ROUNDS:
        look = Look.final() if extra == EXTRA_ROUNDS[-1] else Look.after(extra, 1)
        estimate = stats.estimate(values[: stats.FEWEST + extra], TIME.assumed_spread)
        if (
            answer := look.at_least(estimate.with_systematic(UNCANCELLED * SLOW_DRIFT), limit)
        ) is not Answer.UNKNOWN:
            return answer is Answer.MISSES
    return False


def main(effort: float, only: str) -> None:
    header(["Pool", "Spread of a round", "Misses at the limit", "Misses 0.1 below it"])
    shape = round(TRIALS * effort), stats.FEWEST + EXTRA_ROUNDS[-1]
    for name, pool in list(_pools()):
        truth, trials = stats.estimate(pool, 0).value, np.random.default_rng(0).choice(pool, shape)
        false = np.mean([_misses(trial, truth) for trial in trials])
        true = np.mean([_misses(trial, truth + 0.1) for trial in trials[: shape[0] // 10]])
        row(name, f"{stats.deviation(np.log(pool)):.1%}", f"{false:.2%}", f"{true:.1%}")
