"""Makes one kernel's runs, and keeps them fit to be pooled: truncated alike, and none disturbed."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from statistics import median

from pytest_pascal import stats
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.engine import tuning
from pytest_pascal.engine.job import Journal, Progress
from pytest_pascal.errors import NotMeasuredError, RunError
from pytest_pascal.measure.request import Answer, Executor, Request
from pytest_pascal.measure.thread_check import fixed_threads
from pytest_pascal.model import PROGRAM, Cell, Role, Run, Sweep, Truncation
from pytest_pascal.settings.measuring import Settings

ACCOUNTED_ROUNDS = 7
LONGER_ROUNDS = 2  # that show the rest of a loop, once it has to run further
SLOW = 0.06  # over the cell's median, beyond what its sample explains
POOLED: tuple[Role, ...] = ("timed", "full")
SPENT: tuple[Role, ...] = ("full", "pilot", "disturbed")  # no truncation makes these stale
PROBES: tuple[Role, ...] = ("structure", "control", "lines")


@dataclass(frozen=True)
class Order:
    cell: Cell
    role: Role
    round: int


class Sweeper:
    def __init__(
        self,
        sweep: Sweep,
        settings: Settings,
        executor: Executor,
        progress: Progress,
        journal: Journal | None,
        side: int,
    ) -> None:
        self.sweep, self.settings, self.executor = sweep, settings, executor
        self._progress, self._journal, self._side = progress, journal, side
        self.made: dict[tuple[Cell, Role], dict[int, Run]] = defaultdict(dict)
        for run in sweep.runs:
            self.made[run.cell, run.role][run.round] = run
        self.latest_round = max((run.round for run in sweep.runs), default=0)
        self.refused: set[tuple[Cell, Role]] = set()
        self.awaited: dict[
            int, int
        ] = {}  # input: the timed runs that a cell has once its longer ones are made
        self._widest = max((cell.workers for cell in sweep.cells), default=1)
        self._firsts = {cell.input: cell for cell in reversed(sweep.cells)}

    def finished_rounds(self) -> int:
        return min((len(self.made[cell, "timed"]) for cell in self.sweep.cells), default=0)

    def missing(self, number: int) -> list[Order]:
        return [
            Order(cell, "timed", number)
            for cell in self.sweep.cells
            if number not in self.made[cell, "timed"]
        ]

    def carry_out(self, order: Order) -> None:
        if (order.cell, order.role) in self.refused:
            return
        try:
            answer = self._execute(order)
        except RunError as error:
            if order.role not in PROBES:
                raise
            # Copies may clash over files, and a program may not run with more threads than CPUs.
            self.refused.add((order.cell, order.role))
            self.sweep.note(f"A {order.role} run was given up: {str(error).splitlines()[0]}")
            answer = Answer(Run(order.cell, order.role, order.round, 0.0, 0.0, {}))
        self._add(answer.run)
        if order.role != "timed":
            return
        self._check(answer.run)
        if order.round == 0 and order.cell == self._firsts[order.cell.input]:
            plan = self.sweep.truncations[order.cell.input]
            revised = tuning.after_first_run(
                answer.run, plan, self.sweep, self.settings, answer.asked_truncated
            )
            if self._adopt(order.cell.input, revised):
                self.carry_out(order)

    def _request(self, order: Order) -> Request:
        cell, sweep = order.cell, self.sweep
        copies_of = sweep.baseline(cell) if order.role == "control" else None
        plan = sweep.truncations[(copies_of or cell).input]
        blocks = tuning.fewest_blocks(self._widest)
        request = Request(cell, order.role, order.round, plan, self.settings.timeout, blocks, copies_of)
        if order.role == "full":
            return replace(request, truncation=Truncation(shifts=plan.shifts))
        if order.role in ("structure", "lines"):
            known = next(iter(self.made[self._firsts.get(cell.input, cell), "timed"].values()), None)
            patience = 10 + 20 * (known.wall + known.times[PROGRAM]) if known else math.inf
            request = replace(request, timeout=min(request.timeout, patience))
            return (
                tuning.for_replay(request, known.loops if known else [])
                if order.role == "structure"
                else request
            )
        wanted = order.role == "witness" or (order.role == "timed" and order.round < ACCOUNTED_ROUNDS)
        return replace(request, account=wanted and cell.workers > 1 and sweep.instrument == "auto")

    def _execute(self, order: Order) -> Answer:
        side = " of the other commit" if self._side else ""
        what = f"round {order.round + 1}" if order.role == "timed" else f"{order.role} run"
        self._progress.update(f"{what}{side}: {self.sweep.describe(order.cell)}")
        answer = self.executor.run(self._request(order))
        if order.role in POOLED:
            self.sweep.regions |= answer.regions
            for note in answer.notes:
                self.sweep.note(note)
            for warning in answer.warnings:
                self.sweep.warn(warning)
        return answer

    def _add(self, run: Run) -> None:
        run.serial = len(self.sweep.runs)
        self.sweep.runs.append(run)
        self.latest_round = max(self.latest_round, run.round)
        siblings = self.made[run.cell, run.role]
        changed = [run]
        # One timeline for each input is kept: that of the least disturbed run at the most threads.
        rivals = [*siblings.values(), run] if run.account else []
        shown = [other for other in rivals if other.account and other.account.timeline]
        keep = run.role == "timed" and run.cell.workers == self._widest
        for other in sorted(shown, key=lambda other: other.wall)[keep:]:
            if other.account:
                other.account.timeline = None
                changed += [other] * (other is not run)
        siblings[run.round] = run
        self._keep(changed)

    def _keep(self, changed: list[Run]) -> None:
        if self._journal:
            self._journal.keep(self._side, self.sweep, changed)

    def _check(self, run: Run) -> None:
        sweep = self.sweep
        if sweep.region and run.round == 0 and not any(key in run.times for key in sweep.keys(sweep.region)):
            last_of_input = run.cell.workers == self._widest or sweep.scaling == "weak"
            if last_of_input or run.cell.workers == 1:
                raise NotMeasuredError(sweep.no_such_region(sweep.region, run.cell))
        base = self.made[sweep.baseline(run.cell), "timed"].get(run.round)
        seen = {each.cell.threads: each.threads_seen for each in (base, run) if each}
        if run.cell.workers == self._widest and (error := fixed_threads(seen, sweep.python)):
            raise RunError(f"{sweep.program} has a set-up error at {sweep.describe(run.cell)}: {error}")

    def _demote(self, run: Run, role: Role) -> None:
        del self.made[run.cell, run.role][run.round]
        run.role, run.account = role, None

    def _adopt(self, index: int, plan: Truncation, kept: Collection[int] = ()) -> bool:
        """A new truncation starts an input afresh, but for the timed rounds that are `kept`."""
        if plan == self.sweep.truncations[index]:
            return False
        self.sweep.truncations[index] = plan
        own = [run for run in self.sweep.runs if run.cell.input == index and run.role not in SPENT]
        for run in own:
            if run.role == "timed" and run.round in kept:
                run.rechecked = True  # a repeat would not be truncated alike
            else:
                self._demote(run, "pilot")
        self._keep(own)
        return True

    def revise(self, last_look: bool, rounds: int) -> bool:
        """Whether some input needs a longer prefix, and so more runs to reach `rounds`."""
        estimates, revised = Estimates(self.sweep), False
        for index in sorted({cell.input for cell in estimates.cells if estimates.is_estimated(cell)}):
            runs = estimates.runs(self._firsts[index])
            if len(runs) < self.awaited.get(index, 0):
                continue
            self.awaited.pop(index, None)
            before, plan = (
                self.sweep.truncations[index],
                tuning.after_round(estimates, index, self.settings, last_look),
            )
            changed = [
                loop for loop in runs[0].loops if tuning.rate_of(plan, loop) != tuning.rate_of(before, loop)
            ]
            # The steps that short runs saw are the first of the longer runs' too, so they still count.
            room = max(rounds - LONGER_ROUNDS, 0) if all(loop.kind == "step" for loop in changed) else 0
            kept = [run.round for run in runs[:room]]
            if self._adopt(index, plan, kept):
                self.awaited[index], revised = min(len(kept) + LONGER_ROUNDS, rounds), True
        return revised

    def replace_disturbed(self) -> None:
        """Repeats slow runs with the same picks. What is slow again is the program's own cost."""
        estimates = Estimates(self.sweep)
        for cell, role in itertools.product(estimates.cells, POOLED):
            seconds = estimates.seconds(cell, role=role)
            if len(seconds) < 3:
                continue
            logs = dict(zip(seconds, stats.logs(list(seconds.values())), strict=True))
            middle = median(logs.values())
            scatter = 1.48 * median(abs(value - middle) for value in logs.values())
            for number, value in logs.items():
                run = self.made[cell, role][number]
                if not run.rechecked and value - middle > max(SLOW, 4 * scatter) and seconds[number] > 1e-3:
                    self._recheck(run, estimates.judged)

    def _recheck(self, run: Run, keys: tuple[str, ...]) -> None:
        fresh = self._execute(Order(run.cell, run.role, run.round)).run
        before, after = (sum(each.times.get(key, 0.0) for key in keys) for each in (run, fresh))
        run.rechecked = fresh.rechecked = True
        if after < before * (1 - SLOW / 2):
            self._demote(run, "disturbed")
        else:
            fresh.role, fresh.account = "pilot", None
        self._add(fresh)
        self._keep([run])
