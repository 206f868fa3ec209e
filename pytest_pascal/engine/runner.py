"""Makes one commit's runs: fills in how each is cut and recorded, and knows what one will cost."""

from __future__ import annotations

import math

from msgspec.structs import replace

from pytest_pascal.commits.same_data import FilesUsed
from pytest_pascal.engine import calibration
from pytest_pascal.engine.budget import Budget
from pytest_pascal.engine.delivery import Delivery
from pytest_pascal.engine.job import Journal, Progress
from pytest_pascal.engine.real_runs import RealRuns
from pytest_pascal.engine.run_log import RunLog
from pytest_pascal.errors import MakeAgain, NotMeasuredError, RunCrash, RunError, RunTimeout, WrongCount
from pytest_pascal.model import (
    FIRST_EXTRA_ROUND,
    LOOP,
    PROGRAM,
    Abandoned,
    Cell,
    Commit,
    Run,
    RunKind,
    RunSpec,
    Sweep,
    Truncation,
)
from pytest_pascal.private.ways import NoPrivateRuns
from pytest_pascal.programs.program import Kernel
from pytest_pascal.programs.servers import close_resting
from pytest_pascal.run.executor import Executor, Measurement
from pytest_pascal.run.thread_check import fixed_threads
from pytest_pascal.settings.measuring import Settings
from pytest_pascal.shorten.kinds import extrapolator_for, method_of
from pytest_pascal.shorten.surveyor import Surveyor

ROUNDS_WITH_BREAKDOWNS = 7  # their medians are steady by then, and each costs time and room
FIRST_GUESS = 1.3  # a new kind of run over a timed one: it records more, or shares the machine
OVERSTAY = 5  # times its likely cost. A run that the budget ends sooner was only started too late
PATIENCE, LEAST_PATIENCE = 20, 10.0  # times its like, and seconds: no noise slows a run that much
TIMEOUT_SETTING, END_OF_BUDGET = "the timeout setting", "the end of the budget"


def ended_with(budget: Budget, spec: RunSpec) -> bool:
    """Says whether a run that has timed out did so because the budget is spent."""
    return spec.timeout_reason == END_OF_BUDGET or (budget.timeout <= 0 and not spec.real)


class Runner:
    def __init__(
        self,
        sweep: Sweep,
        commit: Commit,
        settings: Settings,
        executor: Executor,
        progress: Progress,
        journal: Journal | None,
        surveyor: Surveyor,
        delivery: Delivery,
        kernel: Kernel,
    ) -> None:
        self.log, self.commit, self.settings, self.executor = (
            RunLog(surveyor.begin(sweep)),
            commit,
            settings,
            executor,
        )
        self._progress, self._journal = progress, journal
        self.surveyor, self.delivery = surveyor, delivery
        delivery.delivered.update(surveyor.cached_outputs)
        delivery.cached.update(self.header.cached_surveys)
        self.real_runs: RealRuns | None = None  # once no run can be private
        self._why_real = ""
        self._cut_as: dict[int, Truncation] = {}  # by input, when its latest runs were prepared
        self._planned = sweep
        self.files = FilesUsed(kernel, set(surveyor.cached_reads))
        self._costs: dict[tuple[Cell, RunKind], float] = {}
        self._widest = max((cell.workers for cell in sweep.cells), default=1)
        self._lasts = {cell.input: cell for cell in sweep.cells}
        self._firsts = {cell.input: cell for cell in reversed(sweep.cells)}

    @property
    def header(self) -> Sweep:
        return self.log.header

    def missing(self, rounds: int) -> list[RunSpec]:
        """Lists the timed runs that bring every cell to this many."""
        specs = [
            RunSpec(cell, RunKind.TIMED, self.commit, number)
            for cell in self.header.cells
            for number in range(rounds)
            if not self.log.at(cell, RunKind.TIMED, number)
        ]
        return sorted(specs, key=lambda spec: not self.surveyor.leads(spec))

    def can_make(self, spec: RunSpec) -> bool:
        return not any((each.cell, each.kind) == (spec.cell, spec.kind) for each in self.header.abandoned)

    def cost(self, spec: RunSpec) -> float:
        """Gives the seconds that it is likely to take, with the reading of its trace. 0 where nothing is
        known."""
        if (known := self._costs.get((spec.cell, spec.kind))) is not None:
            return known
        return self._guess(spec) * (self._crowding(spec) if spec.kind.traits.one_cpu else 1)

    def _crowding(self, spec: RunSpec) -> float:
        """Gives a replay's cost over its guess.

        Turns, and reading them, cost in proportion to the threads."""
        workers = spec.cell.workers
        made = [cell for cell, kind in self._costs if (cell.input, kind) == (spec.cell.input, spec.kind)]
        nearest = min(made, key=lambda cell: abs(math.log(cell.workers / workers)), default=None)
        if not nearest or not (guess := self._guess(replace(spec, cell=nearest))):
            return 1.0
        excess = self._costs[nearest, spec.kind] / guess - 1
        return 1 + max(excess, 0) * workers / nearest.workers

    def _guess(self, spec: RunSpec) -> float:
        """Guesses the cost of a kind of run that the cell has not had, from a timed one."""
        traits, cut = spec.kind.traits, self.surveyor.cut_for(spec)
        if cut and cut.seconds and spec.kind is RunKind.TIMED:
            return cut.seconds
        serial = traits.one_cpu or traits.copies or spec.cell not in self.header.cells
        like = self.log.latest(self._firsts.get(spec.cell.input, spec.cell) if serial else spec.cell)
        if not like:
            return self._guess_for_a_larger_input(spec.cell)
        skipped = like.skipped_seconds
        whole = traits.whole or (traits.one_cpu and bool(calibration.replayed_whole(like.loops)))
        if cut and not traits.essential and not traits.copies:  # it has a cut of its own
            loop, ran = like.times.get(LOOP, 0.0), (like.observed or like.times).get(LOOP, 0.0)
            share = (cut.end - cut.loop.first) / cut.loop.steps
            skipped, whole = share * loop - ran if cut.end else skipped, True
        return (like.wall + skipped * whole) * (1 if traits.essential else FIRST_GUESS)

    def _guess_for_a_larger_input(self, cell: Cell) -> float:
        """Guesses the cost of an input that has had no run.

        Under weak scaling, that of a count which is left out has had no run. Only marks can cut it."""
        base = self.log.latest(self.header.baseline(cell))
        if not base or cell.input in self._firsts:
            return 0.0
        by_survey = any(method_of(loop).by_survey for loop in base.loops)
        seconds = base.times[PROGRAM] if by_survey or calibration.replayed_whole(base.loops) else base.wall
        workers = min(each.workers for each in self.header.asked if each.input == cell.input)
        return seconds * workers / base.cell.workers

    def prepare(self, spec: RunSpec, budget: Budget) -> RunSpec | None:
        """Fills a run in. Gives None for one that cannot be made, and is abandoned."""
        if self.real_runs and not (spec.kind.traits.essential and spec.cell in self.header.cells):
            self._abandon(spec, f"it would change the real files: {self._why_real}", crashed=False)
            return None
        self._cut_as[spec.cell.input] = self.header.truncations[spec.cell.input]
        spec = self._filled_in(spec)
        known = (spec.cell, spec.kind) in self._costs or not spec.kind.traits.essential
        patience = LEAST_PATIENCE + PATIENCE * self.cost(spec) if known and self.cost(spec) else math.inf
        if spec.cut and spec.is_thinned:  # A program that is told of a huge team may never end.
            patience = min(patience, LEAST_PATIENCE + PATIENCE * spec.cut.seconds)
        limits = {
            TIMEOUT_SETTING: self.settings.timeout,
            f"over {PATIENCE} times as long as runs like it": patience,
            END_OF_BUDGET: budget.timeout,
        }
        # A run that is ended on the real files would leave them unfinished.
        why = TIMEOUT_SETTING if spec.real else min(limits, key=limits.__getitem__)
        return replace(spec, timeout=limits[why], timeout_reason=why)

    def announce(self, spec: RunSpec, others: int = 0) -> None:
        what = f"round {spec.round + 1}" if spec.round < FIRST_EXTRA_ROUND else "further"
        what = what if spec.kind is RunKind.TIMED else str(spec.kind)
        whose = " of the other commit" if self.commit is Commit.REFERENCE else ""
        company = f", by turns with {others} more" if others else ""
        self._progress.update(f"{what} run{whose}: {self.header.describe(spec.cell)}{company}")

    def take(self, spec: RunSpec, outcome: Measurement | Exception, seconds: float, budget: Budget) -> bool:
        """Gives False where the budget ended the run. A kind that fails is abandoned, unless essential."""
        if isinstance(outcome, Measurement):
            self._costs[spec.cell, spec.kind] = seconds
            self._keep(spec, outcome)
        elif isinstance(outcome, NoPrivateRuns):
            self._use_the_real_files(outcome)
        elif isinstance(outcome, RunTimeout) and ended_with(budget, spec):
            self._note_overstay(spec, seconds)
            self._costs[spec.cell, spec.kind] = 2 * max(seconds, self.cost(spec))
            return False
        elif isinstance(outcome, RunError) and spec.is_thinned:
            self.revise(self.surveyor.stop_thinning(self.header, spec))
        elif isinstance(outcome, WrongCount) and spec.kind.traits.essential and spec.cut and spec.cut.end:
            # The survey had its threads, so the fault may be the cut's. A whole run will tell.
            note = "A short run ended before its workers had started, so later runs were whole."
            self.revise(self.surveyor.cut_nothing(self.header).with_notes(note))
        elif isinstance(outcome, RunError) and not spec.kind.traits.essential:
            # Copies may clash over a port, and a program may not run with more threads than CPUs.
            self._abandon(spec, str(outcome).splitlines()[0], isinstance(outcome, RunCrash))
        elif not isinstance(outcome, MakeAgain):  # Such a run is still missing.
            raise outcome
        return True

    def close(self) -> None:
        self.executor.close()

    def start_over(self) -> None:
        """Forgets every run, since the program's data has changed."""
        self.executor.close()
        close_resting()
        self.surveyor = self.surveyor.anew(self._planned)
        self.log = RunLog(replace(self._planned, runs=(), why_in_sequence=self.header.why_in_sequence))
        self.files, self.real_runs = FilesUsed(self.files.kernel, written=self.files.written), None
        self._costs.clear()

    def _use_the_real_files(self, reason: NoPrivateRuns) -> None:
        self.real_runs, self._why_real = RealRuns(reason.is_known_to_write), str(reason)
        note = f"Runs cannot be private, so all were whole, one after another, on the real files: {reason}."
        self.revise(self.surveyor.cut_nothing(self.header).with_notes(note))

    def revise(self, header: Sweep) -> None:
        if header.truncations != self.header.truncations:
            self._costs.clear()
        self.log.header = header

    def _filled_in(self, spec: RunSpec) -> RunSpec:
        cell, traits, header = spec.cell, spec.kind.traits, self.header
        copies_of = header.baseline(cell) if traits.copies else None
        truncation = header.truncations[(copies_of or cell).input]
        timed = spec.kind is RunKind.TIMED
        hooks = traits.one_cpu or traits.stack_samples or not header.timed_without_hooks
        early = spec.round < ROUNDS_WITH_BREAKDOWNS
        spec = replace(
            spec,
            truncation=Truncation(shifts=truncation.shifts) if traits.whole else truncation,
            fewest_blocks=calibration.fewest_blocks(self._widest),
            copies_of=copies_of,
            hooks=hooks,
            likely_seconds=self._likely_seconds(spec),
            likely_bytes=max((run.memory or run.peak_bytes for run in self.log.timings()), default=0),
            real=spec.real or bool(self.real_runs),
            lists_files=bool(self.real_runs) or (traits.essential and (not timed or spec.round == 0)),
            keeps_files=self.commit is Commit.TESTED and self.delivery.keeps_files_of(spec),
            whole_output=spec.kind is RunKind.FULL
            or (self.commit is Commit.TESTED and bool(self.settings.same_output)),
            breakdown=timed and early and hooks and cell.workers > 1 and header.instrument == "auto",
        )
        like = self.log.latest(self._firsts.get(cell.input, cell))
        spec = self.surveyor.prepare(spec)
        return (
            calibration.for_replay(spec, like, self._misleading_loops(cell))
            if traits.one_cpu and like
            else spec
        )

    def _misleading_loops(self, cell: Cell) -> list[int]:
        """Lists the marked loops whose first iterations a survey has shown to be unlike the rest."""
        widest = self._lasts.get(cell.input, cell)
        runs = list(self.log.by_round(widest).values())
        cut = [loop for run in runs[:1] for loop in run.loops if loop.truncated]
        return [loop.id for loop in cut if extrapolator_for(self.header, widest, loop, runs).is_misled()]

    def _likely_seconds(self, spec: RunSpec) -> float:
        """Guesses a run's length.

        Without a run like it, the program is taken to scale well. 0 where it has had no run at all."""
        like, cut = self.log.latest(spec.cell, spec.kind), self.surveyor.cut_for(spec)
        if cut and cut.seconds:
            return cut.seconds
        if like:
            return like.wall if cut is None or cut.end else like.wall + like.skipped_seconds
        if spec.kind is not RunKind.TIMED or self.header.scaling == "weak":
            return self._guess(spec)
        others = [run for run in self.log.timings() if run.cell.input == spec.cell.input]
        return others[-1].wall * others[-1].cell.workers / spec.cell.workers if others else 0.0

    def _note_overstay(self, spec: RunSpec, seconds: float) -> None:
        if 0 < (expected := self.cost(spec)) < seconds / OVERSTAY:
            text = (
                f"A {spec.kind} run at {self.header.describe(spec.cell)} was ended with the budget after "
                f"{seconds:.2g} s, though {expected:.2g} s was expected. It may hang, or need more budget."
            )
            self.revise(self.header.with_warnings(text))

    def _abandon(self, spec: RunSpec, why: str, crashed: bool) -> None:
        abandoned = [*self.header.abandoned, Abandoned(spec.cell, spec.kind, why, crashed)]
        self.revise(replace(self.header, abandoned=abandoned))

    def _keep(self, spec: RunSpec, measurement: Measurement) -> None:
        header = self.header
        run = replace(measurement.run, truncation=self._cut_as[spec.cell.input])
        if spec.kind.traits.essential:
            header = replace(header, regions={**header.regions, **measurement.regions})
            header = replace(header, unlocated=sorted({*header.unlocated, *measurement.unlocated}))
            header = header.with_notes(*measurement.notes).with_warnings(*measurement.warnings)
        header = self.surveyor.take(header, spec, run, measurement.course, measurement.files.read)
        first = (run.kind, run.round) == (RunKind.TIMED, 0)
        if first and run.cell == self._firsts[run.cell.input]:
            header = calibration.after_first_run(header, run, self.settings, measurement.asked_truncated)
        self.log.append(run)
        self.revise(header)
        if self._journal:
            self._journal.keep(self.commit, header, run)
        self.files.read |= measurement.files.read
        self.files.cells |= {spec.cell} if spec.kind is RunKind.TIMED else set()
        self.files.written |= measurement.files.written
        self.delivery.take(spec, measurement)
        if self.real_runs:
            self.real_runs.take(measurement)
        if first:
            self._check(run)

    def _check(self, run: Run) -> None:
        header, cell = self.header, run.cell
        widest = cell.workers == self._widest
        lacks_region = header.region and not any(key in run.times for key in header.keys(header.region))
        if lacks_region and (widest or header.scaling == "weak" or cell.workers == 1):
            raise NotMeasuredError(header.no_such_region(str(header.region), cell))
        most = self._lasts[cell.input]
        runs = self.log.latest(header.baseline(most)), self.log.latest(most)
        seen = {each.cell.threads: each.threads_seen for each in runs if each}
        in_turns = runs[0] and runs[1] and runs[1].starts_threads_in_turns(runs[0])  # the program's own fault
        checked = self.settings.thread_check and most.workers == self._widest and not in_turns
        if checked and (error := fixed_threads(seen, header.python)):
            raise RunError(f"{header.program} has a set-up error at {header.describe(most)}: {error}")
