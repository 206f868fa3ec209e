"""Puts drawn tests to the first release's engine. It runs in a process that imports that release, reads
the pool and the tests as JSON, and prints each test's outcome and seconds."""

from __future__ import annotations

import dataclasses
import itertools
import json
import random
import sys
from typing import Any

from pytest_pascal.engine.study import LocalStudy
from pytest_pascal.measure.request import Answer, Request
from pytest_pascal.record import PROGRAM, Account, Run

from benchmarks.pools.drawing import Draw
from tests.scripted import ScriptedKernel, Silence, machine, scripted_job

Sample = dict[str, Any]
KINDS = {"witness": "timed"}  # it named a timed run by its purpose


@dataclasses.dataclass
class Executor:
    draw: Draw[Sample]
    commit: int

    def run(self, request: Request) -> Answer:
        key = self.commit, KINDS.get(request.role, request.role), request.cell.workers
        sample = self.draw.take(key, request.round)
        seconds = sample["seconds"]
        run = Run(request.cell, request.role, request.round, 1.7e9, seconds, {PROGRAM: seconds})
        run.intruders = sample["contended"] * seconds
        if sample["bound"]:
            run.structure = {PROGRAM: tuple(sample["bound"])}
        if sample["replayed"]:
            run.account = Account(sample["replayed"], [], [], [])
        return Answer(run)

    def close(self) -> None:
        pass


def draw_test(pool: Any, seed: int, settings: dict[str, object]) -> tuple[str, float]:
    random.seed(seed)
    draw, commits = Draw(pool, seed), itertools.count()
    against = ScriptedKernel(seed=1) if draw.has((1, "timed", 1)) else None
    job = dataclasses.replace(scripted_job(ScriptedKernel(), against, **settings), explain=False)
    study = LocalStudy(
        job,
        Silence(),
        machine=machine(),
        executor=lambda *_: Executor(draw, next(commits)),
        clock=lambda: draw.elapsed,
    )
    study.run()
    return study.sweeps[0].outcome, draw.elapsed


if __name__ == "__main__":
    runs, trials, settings = json.load(sys.stdin)
    pool = {tuple(key): {number: (cost, sample) for number, cost, sample in own} for key, own in runs}
    json.dump([draw_test(pool, seed, settings) for seed in range(trials)], sys.stdout)
