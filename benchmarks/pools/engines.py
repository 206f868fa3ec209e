"""The outcomes of the same drawn tests under both engines."""

from __future__ import annotations

import functools
import json
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from benchmarks.harness import KERNELS, WORK
from benchmarks.pools import today
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.evidence import BOUND, CEILING, TIME, conditions
from pytest_pascal.model import PROGRAM, Run, RunKind, Sweep

RELEASE = "bc22fe5"
ROOT = KERNELS.parent.parent


def _tally(tests: Iterable[tuple[str, float]]) -> Counter[str]:
    """Of outcomes, and of "tests" and their "seconds"."""
    tally: Counter[str] = Counter()
    for outcome, seconds in tests:
        tally.update({outcome: 1, "tests": 1, "seconds": seconds})
    return tally


def now(pool: Sweep, trials: int, settings: Mapping[str, object]) -> Counter[str]:
    runs = today.runs_of(pool)
    drawn = (today.draw_test(pool, runs, seed, settings) for seed in range(trials))
    return _tally((sweep.outcome, seconds) for sweep, seconds in drawn)


@functools.cache
def _release() -> Path:
    (folder := WORK / RELEASE).mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE, "pytest_pascal", "tests"], cwd=ROOT)
    subprocess.run(["tar", "--extract"], input=archive, cwd=folder, check=True)
    return folder


def _sample(evidence: Estimates, run: Run) -> dict[str, object]:
    """As the release would have had it: it has no gauge, so the time is as it was taken."""
    bound = [metric.of(evidence, run, evidence.judged) for metric in (BOUND, CEILING)]
    seconds = TIME.of(evidence, run, evidence.judged) or run.wall
    return {
        "seconds": seconds / evidence.steadying.factor(conditions(run)),
        "contended": run.contention / (run.observed or run.times)[PROGRAM],
        "bound": bound if all(bound) else None,
        "replayed": run.kind is RunKind.REPLAY and run.breakdown and run.breakdown.seconds,
    }


def released(pool: Sweep, trials: int, settings: Mapping[str, object]) -> Counter[str]:
    evidence = [Estimates(side, deciding=True) for side in today.sides(pool)]
    runs = [
        (key, [(number, cost, _sample(evidence[key[0]], run)) for number, (cost, run) in own.items()])
        for key, own in today.runs_of(pool).items()
    ]
    printed = subprocess.check_output(
        [sys.executable, "-m", "benchmarks.pools.release"],
        input=json.dumps([runs, trials, settings]).encode(),
        cwd=_release(),
        env={**os.environ, "PYTHONPATH": str(ROOT)},
    )
    return _tally(json.loads(printed))
