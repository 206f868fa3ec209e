"""Puts drawn tests to today's engine."""

from __future__ import annotations

import itertools
import random
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace as replace_field

from msgspec.structs import replace

from benchmarks.pools.drawing import Draw, Key
from pytest_pascal.engine.experiment import LocalExperiment
from pytest_pascal.engine.job import Job
from pytest_pascal.engine.rounds import Rounds
from pytest_pascal.errors import RunError
from pytest_pascal.measure.executor import Measurement
from pytest_pascal.model import Commit, Run, RunKind, RunSpec, Sweep
from tests.scripted import ScriptedKernel, Silence, machine, scripted_job

Runs = dict[Key, dict[int, tuple[float, Run]]]
LONGEST_READING = 2  # times the run; a longer gap to the next run is the start of another phase


def sides(pool: Sweep) -> list[Sweep]:
    return [side for side in (pool, pool.reference) if side]


def runs_of(pool: Sweep) -> Runs:
    """A run costs the time until the next began."""
    starts = sorted(run.started for side in sides(pool) for run in side.runs)
    gaps = {start: following - start for start, following in itertools.pairwise(starts)}
    found: Runs = defaultdict(dict)
    for commit, side in enumerate(sides(pool)):
        for run in side.runs:
            cost = min(gaps.get(run.started, run.wall), LONGEST_READING * run.wall + 0.1)
            found[commit, run.kind.value, run.cell.workers][run.round] = cost, run
    return dict(found)


class _Executor:
    def __init__(self, draw: Draw[Run], commit: int) -> None:
        self._draw, self._commit = draw, commit

    def run(self, spec: RunSpec) -> Measurement:
        if not self._draw.has(key := (self._commit, spec.kind.value, spec.cell.workers)):
            raise RunError("the pool has no such run")
        return Measurement(replace(self._draw.take(key, spec.round), cell=spec.cell, round=spec.round))

    def close(self) -> None:
        pass


class _Calibrated(Rounds):
    def _calibrate(self, *_: object) -> bool:
        return False


class _Drawn(LocalExperiment):
    """The pool has settled how runs are cut. The time that this took still counts against the budget."""

    def __init__(self, job: Job, pool: Sweep, draw: Draw[Run]) -> None:
        def executor(*_: object) -> _Executor:
            return _Executor(draw, len(self._runners))

        super().__init__(job, Silence(), machine=machine(), executor=executor, clock=lambda: draw.elapsed)
        self._pool, self._rounds = pool, _Calibrated(self._runners, self._lose_reference)
        self._rounds.surveying = sum(run.wall for run in pool.runs if run.kind is RunKind.CALIBRATION)

    def _add_runner(self, commit: Commit, job: Job) -> None:
        super()._add_runner(commit, job)
        kept = ("main_loops", "surveyed_loops", "regions", "mpi")
        side, runner = sides(self._pool)[commit], self._runners[commit]
        runner.revise(replace(runner.header, **{name: getattr(side, name) for name in kept}))


def draw_test(pool: Sweep, runs: Runs, seed: int, settings: Mapping[str, object]) -> tuple[Sweep, float]:
    """With the seconds that it took."""
    random.seed(seed)
    job = scripted_job(ScriptedKernel(), ScriptedKernel(seed=1) if pool.reference else None, **settings)
    experiment = _Drawn(replace_field(job, explain=False), pool, draw := Draw(runs, seed))
    experiment.run()
    assert experiment.sweep
    return experiment.sweep, draw.elapsed
