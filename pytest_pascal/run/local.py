"""Runs a program on this machine, or on the allocation that this process is in."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import shutil
import time
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import cast

from msgspec.structs import replace

from pytest_pascal.errors import MakeAgain, PascalError
from pytest_pascal.model import PROGRAM, Cell, Plan, Run, RunKind, RunSpec
from pytest_pascal.model.regions import place_key
from pytest_pascal.private.scratch import Scratch
from pytest_pascal.private.start import Start
from pytest_pascal.private.view import GUARD, UNCONFINED, Confinement, View
from pytest_pascal.private.ways import NoPrivateRuns
from pytest_pascal.programs import native
from pytest_pascal.programs.mpi import Mpi
from pytest_pascal.programs.process import Launch, run_together
from pytest_pascal.programs.program import Program
from pytest_pascal.programs.servers import Server
from pytest_pascal.reported import google_benchmark
from pytest_pascal.run import ending, environment, placement, status
from pytest_pascal.run.energy import Meter
from pytest_pascal.run.executor import Executor, Measurement, NoTurns
from pytest_pascal.run.machine import Machine, busy_seconds
from pytest_pascal.run.output import WHOLE_STDOUT, observed
from pytest_pascal.run.pauses import make_pauses_file, why_no_pauses
from pytest_pascal.run.placement import Place
from pytest_pascal.run.readout import Readout
from pytest_pascal.run.run_files import RunFiles
from pytest_pascal.run.scratch import scratch_for_traces
from pytest_pascal.run.turns import Conductor, Lane, Ran
from pytest_pascal.run.watching import Watcher
from pytest_pascal.settings.measuring import GOOGLE_BENCHMARK

Steps = Generator[Lane, Ran, Measurement]


def _completed(steps: Steps, ran: Ran) -> Measurement:
    try:
        steps.send(ran)
    except StopIteration as end:
        return cast(Measurement, end.value)
    raise AssertionError("a run yields once")


class LocalExecutor:
    def __init__(
        self,
        program: Program,
        plan: Plan,
        inputs: Sequence[object],
        machine: Machine,
        cache: Path,
        start: Start,
        echo: bool = False,
    ) -> None:
        self.program, self.plan, self.inputs, self.machine, self.echo = program, plan, inputs, machine, echo
        self._cache = cache
        self._base = environment.base_environment(program, plan)
        self._readout = Readout(program, plan, machine)
        self._meter = Meter()
        self._conductor = Conductor(machine.online, self._meter)
        self._watcher = Watcher(machine, program.mpi is not None)
        self._through_srun = bool(program.mpi and program.mpi.through_srun)
        self._on_other_nodes = self._through_srun or bool(program.mpi and machine.nodes > 1)
        self._files = RunFiles(program, plan, inputs, cache, start, self._on_other_nodes)
        self._scratch: Scratch | None = None

    def close(self) -> None:
        if self.program.servers:
            self.program.servers.rest(self._release)
        else:
            self._release()

    def _release(self) -> None:
        self._files.close()
        if self._scratch:
            self._scratch.close()
            self._scratch = None

    def run(self, spec: RunSpec) -> Measurement:
        with contextlib.closing(self._steps(spec)) as steps:
            lane = next(steps)
            if self.plan.idle:
                time.sleep(self.plan.idle)
            self._meter.start()
            try:
                exits = run_together(lane.launches, lane.timeout, lane.finished, lane.bells)
            finally:
                energy = self._meter.stop()
            return _completed(steps, Ran(exits, energy))

    def run_by_turns(
        self, runs: Sequence[tuple[Executor, RunSpec]], evenly: bool, seconds: float
    ) -> list[Measurement | Exception]:
        if self._on_other_nodes:
            raise NoTurns("its ranks are started by the scheduler")
        if self.plan.idle:
            raise NoTurns("the machine is to idle between runs")
        every = [cast(LocalExecutor, executor)._steps(spec) for executor, spec in runs]
        outcomes: list[Measurement | Exception] = [MakeAgain()] * len(runs)
        position, lanes = 0, []
        try:
            for position, steps in enumerate(every):  # noqa: B007 - it names the run that raises
                lanes.append(next(steps))
            results = self._conductor.play(lanes, evenly, seconds)
            for position, (steps, ran) in enumerate(zip(every, results, strict=True)):
                outcomes[position] = _completed(steps, ran)
        except (PascalError, MakeAgain, NoPrivateRuns) as error:
            outcomes[position] = error
        finally:
            for steps in every:
                steps.close()
        return outcomes

    def _steps(self, spec: RunSpec) -> Steps:
        """Prepares a run and yields it. Once it has been sent how that went, it reads what the run left."""
        if not self._scratch:
            ranks = max(other.ranks for other in self.plan.cells)
            self._scratch = scratch_for_traces(ranks, self._cache if self._on_other_nodes else None)
        places = placement.places(spec, self.machine, self.program.mpi)
        with self._files.adapting(spec, self._scratch.path), contextlib.ExitStack() as stack:
            parent = self._scratch.new_folder()
            stack.callback(shutil.rmtree, parent, ignore_errors=True)
            # The copies of an MPI program find each other by these numbers.
            folders = [str(parent / str(number)) for number in range(len(places))]
            for folder in folders:
                os.mkdir(folder)
                if not self._on_other_nodes:
                    make_pauses_file(folder)
            if server := self._server(spec, folders[0], places):
                stack.enter_context(server.in_use())
            views = [stack.enter_context(self._files.view(spec, folder, server)) for folder in folders]
            launches = [
                self._launch(spec, folder, place, len(places), view.confinement)
                for folder, place, view in zip(folders, places, views, strict=True)
            ]
            launches = [server.forking(launch) if server else launch for launch in launches]
            watched = places[0].cpus if spec.counts_queueing else ()
            before, started = (busy_seconds(watched), busy_seconds(self.machine.cpus)), time.time()
            with self._lane(spec, launches, folders, places[0]) as lane:
                ran = yield lane
            # Its partners may have used other CPUs, and their time is known only in all.
            own, everywhere = busy_seconds(watched), busy_seconds(self.machine.cpus)
            busy = everywhere[0] - before[1][0] if ran.by_turns else own[0] - before[0][0]
            stolen = own[1] - before[0][1]
            written = [self._files.written(spec, *run) for run in zip(views, folders, ran.exits, strict=True)]
            measurement = self._slowest(spec, launches, ran, folders)
            run = measurement.run
            if watched:  # Its threads may also have queued behind each other.
                others = max(busy - ran.exits[0].cpu - ran.partners_cpu, 0.0)
                run = replace(
                    run, contention=min(run.contention, others) + run.timed_share * ran.share * stolen
                )
            run = replace(run, started=started, energy=ran.energy, by_turns=ran.by_turns)
            run = replace(run, uneven=ran.uneven, latency=ran.latency, crowding=ran.crowding)
            why_no_turns = self._why_no_turns(spec, run, folders[0], views[0])
            if measurement.unlocated and not spec.kind.traits.one_cpu:
                why_no_turns = "it times itself, in a way that pauses cannot be taken out of"
            measurement = dataclasses.replace(measurement, run=run, why_no_turns=why_no_turns)
            return self._files.completed(measurement, spec, views[0], written[0], ran.exits[0])

    @contextlib.contextmanager
    def _lane(
        self, spec: RunSpec, launches: Sequence[Launch], folders: Sequence[str], place: Place
    ) -> Iterator[Lane]:
        may_wait = self.program.mpi or environment.waits_to_be_ended(spec)
        done = (lambda: all(map(ending.is_done, folders))) if may_wait else None
        with (
            ending.bells(folders if may_wait and not self._through_srun else ()) as bells,
            self._watcher.watching(spec, folders[0], place.cpus, done) as ends,
        ):
            yield Lane(
                *(launches, spec.timeout, ends, bells, spec.likely_seconds, spec.likely_bytes),
                is_replay=spec.kind.traits.one_cpu,
                has_launcher=bool(self.program.mpi),
            )

    def _slowest(
        self, spec: RunSpec, launches: Sequence[Launch], ran: Ran, folders: Sequence[str]
    ) -> Measurement:
        """Reads each copy. The slowest stands for all."""
        copies = [self._readout.read(spec, *run) for run in zip(launches, ran.exits, folders, strict=True)]
        judged = place_key(self.plan.region or "") if self.plan.reported_time else self.plan.region or PROGRAM
        slowest = max(copies, key=lambda copy: copy.run.times.get(judged, copy.run.times[PROGRAM]))
        notes = [*slowest.notes, *(self.program.servers.notes if self.program.servers else ())]
        return dataclasses.replace(slowest, notes=notes)

    def _why_no_turns(self, spec: RunSpec, run: Run, folder: str, view: View) -> str:
        if self._on_other_nodes or not spec.kind.traits.essential or spec.real:
            return ""
        if view.shares_temporary_files:
            return "it makes temporary files, which only an overlay can keep apart"
        return why_no_pauses(folder, run, bool(self.program.mpi))

    def _server(self, spec: RunSpec, folder: str, places: Sequence[Place]) -> Server | None:
        """Gives the server to fork from, if there is one.

        A sampler does not fork, and a run on the real files needs its set-up's files there too."""
        servers = self.program.servers
        if not servers or spec.kind.traits.stack_samples or spec.real or not self._files.serves_forks:
            return None
        launch = self._launch(spec, folder, places[0], len(places))
        return servers.server_for(launch, spec.timeout, lambda: self._alike(spec), self._files.server_view)

    def _alike(self, spec: RunSpec) -> list[Launch]:
        """Of such runs at the plan's other counts, the widest first, and one for each CPU that is left."""
        cells = [
            cell
            for cell in reversed(self.plan.cells)
            if cell != spec.cell and (cell.input == spec.cell.input or self.plan.scaling == "weak")
        ]
        specs = [
            replace(spec, cell=cell, round=spec.round + number)  # another round has other CPUs
            for number, cell in enumerate(cells[: self.machine.usable - 1], 1)
            if not spec.copies_of and not (spec.kind.traits.one_cpu and cell.workers == 1)
        ]
        return [self._launch(each, "", placement.places(each, self.machine, None)[0], 1) for each in specs]

    def _launch(
        self, spec: RunSpec, folder: str, place: Place, copies: int, confinement: Confinement = UNCONFINED
    ) -> Launch:
        program, cell = self.program, spec.copies_of or spec.cell
        sized = environment.sized(self._base, program, cell.threads)
        env = environment.run_environment(sized, spec, folder, self.plan) | self._watcher.environment(spec)
        argv = [word.replace("__nt__", str(cell.threads)) for word in program.argv]
        argv += program.arguments(self.inputs[cell.input], cell.threads)
        if self.plan.reported_time == GOOGLE_BENCHMARK:
            argv = google_benchmark.command(argv, self.plan.region or "")
        echo, cpus = self.echo and spec.kind is RunKind.TIMED, () if self._through_srun else place.cpus
        launch = Launch(argv, env, program.cwd, cpus, environment.preload(program, self.plan, env), echo)
        launch = dataclasses.replace(launch, stdin=program.stdin).confined(confinement)
        if self.plan.reported_time:
            launch = dataclasses.replace(launch, kept_output=WHOLE_STDOUT)
        if program.mpi:
            launch = self._under_launcher(launch, program.mpi, cell, place, copies)
        return observed(launch, spec, "" if self._through_srun else folder)

    def _under_launcher(self, launch: Launch, mpi: Mpi, cell: Cell, place: Place, copies: int) -> Launch:
        """Puts the launcher in front.

        The launcher itself is not measured. One that starts ranks elsewhere passes their guard on."""
        env = {**launch.env, "PASCAL_COPIES": str(copies)}
        policy = env.pop(GUARD, None) if self._on_other_nodes else None
        argv = [
            *placement.launcher(mpi, cell, place, self.machine, env),
            *(["env", f"{GUARD}={policy}", str(native.SUPERVISOR), "-1", "", "", ""] if policy else []),
            *status.around_rank(self.program),
            *(str(native.BIND_RANK), "env", f"LD_PRELOAD={launch.preload}"),
            *(["sh", "-c", 'exec "$@"', "sh"] if "=" in launch.argv[0] else []),
            *launch.argv,
        ]
        return dataclasses.replace(launch, argv=argv, env=env, preload="")
