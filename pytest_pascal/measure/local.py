"""Runs a program on this machine, or on the allocation that this process is in."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import shlex
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from pytest_pascal.errors import RunError
from pytest_pascal.kernels import native
from pytest_pascal.kernels.process import Exit, Launch, run_together
from pytest_pascal.kernels.program import Program
from pytest_pascal.kernels.python_child.watcher import LINES_FILE
from pytest_pascal.measure import environment, placement, status, thread_check
from pytest_pascal.measure.energy import Meter
from pytest_pascal.measure.machine import Machine, busy_seconds
from pytest_pascal.measure.placement import Place
from pytest_pascal.measure.request import Answer, Request
from pytest_pascal.measure.scratch import Scratch
from pytest_pascal.measure.summary import RunSummary
from pytest_pascal.model import PROGRAM, Cell, Run, Sweep
from pytest_pascal.trace import assembly, tracefile
from pytest_pascal.trace.events import Trace
from pytest_pascal.trace.symbols import Symbols

LONGEST_COMMAND = 4000
OTHER_REPLAYS = 0.1  # of a replay run's time may go on the regions that are not judged
OTHER_REPLAYS_SECONDS = 0.05  # or this much, which covers them all in a small trace
UNATTACHED = (
    "Automatic instrumentation could not attach (a static or set-uid binary?), so only marks and the "
    "whole program are timed, and the thread count is not checked."
)


class LocalExecutor:
    def __init__(
        self,
        program: Program,
        sweep: Sweep,
        inputs: Sequence[object],
        machine: Machine,
        cache: Path,
        echo: bool = False,
    ) -> None:
        self.program, self.sweep, self.inputs, self.machine, self.echo = program, sweep, inputs, machine, echo
        self._cache = cache
        self._base = environment.base_environment(program, sweep)
        self._symbols = Symbols(program.cwd)
        self._meter = Meter()
        self._through_srun = bool(program.mpi and program.mpi.through_srun)
        self._scratch: Scratch | None = None

    def close(self) -> None:
        if self._scratch:
            self._scratch.close()
            self._scratch = None

    def run(self, request: Request) -> Answer:
        cell = request.copies_of or request.cell
        if not self._scratch:
            ranks = max(other.ranks for other in self.sweep.cells)
            self._scratch = Scratch.for_traces(ranks, self._cache if self._through_srun else None)
        places = placement.places(request, self.machine, self.program.mpi)
        folders = [f"{self._scratch.path}/{copy}" for copy in range(len(places))]
        try:
            for folder in folders:
                os.mkdir(folder)
            launches = [
                self._launch(request, folder, place, len(places))
                for folder, place in zip(folders, places, strict=True)
            ]
            done = (lambda: all(map(_ranks_are_done, folders))) if self.program.mpi else None
            if self.sweep.idle:
                time.sleep(self.sweep.idle)
            watched = places[0].cpus if request.account else ()
            before, started = busy_seconds(watched) if watched else None, time.time()
            self._meter.start()
            try:
                exits = run_together(launches, request.timeout, done)
            finally:
                energy = self._meter.stop()
            after = busy_seconds(watched) if watched else None
            answers = [self._read(request, cell, *run) for run in zip(launches, exits, folders, strict=True)]
        finally:
            for folder in folders:
                _remove(folder)
        judged = self.sweep.region or PROGRAM
        slowest = max(answers, key=lambda answer: answer.run.times.get(judged, answer.run.times[PROGRAM]))
        run = slowest.run
        run.started, run.energy = started, energy
        if before and after:  # its threads may also have queued behind each other
            others = max(after[0] - before[0] - exits[0].cpu, 0.0)
            run.intruders = min(run.intruders, others) + after[1] - before[1]
        return slowest

    def _launch(self, request: Request, folder: str, place: Place, copies: int) -> Launch:
        program, cell = self.program, request.copies_of or request.cell
        sized = environment.sized(self._base, program, cell.threads)
        env = environment.run_environment(sized, request, folder, self.sweep)
        argv = [word.replace("__nt__", str(cell.threads)) for word in program.argv]
        argv += program.arguments(self.inputs[cell.input], cell.threads)
        preload = environment.preload(program, self.sweep, env)
        if program.mpi:  # the launcher itself is not what we measure
            own = [
                *status.around_rank(program),
                str(native.BIND_RANK),
                "env",
                f"LD_PRELOAD={preload}",
                *(["sh", "-c", 'exec "$@"', "sh"] if "=" in argv[0] else []),
            ]
            argv, preload = (
                [*placement.launcher(program.mpi, cell, place, self.machine, env), *own, *argv],
                "",
            )
            env["PASCAL_COPIES"] = str(copies)
        cpus = () if self._through_srun else place.cpus
        return Launch(argv, env, program.cwd, cpus, preload, self.echo and request.role == "timed")

    def _read(self, request: Request, cell: Cell, launch: Launch, result: Exit, folder: str) -> Answer:
        fail = functools.partial(self._error, cell)
        if failure := status.failure(result, self.program, folder):
            after = f" after {request.timeout:g} s (the timeout setting)" if result.timed_out else ""
            command = "" if self.program.python else f"\n$ {_command_text(launch.argv)}"
            raise fail(failure + after, f"{command}\n{result.output()}".rstrip())
        processes = tracefile.read_folder(folder)
        headers = [process.header for process in processes]
        if fault := next(filter(None, (process.fault() for process in processes)), None):
            raise fail("misused a mark", f": {fault}")
        crowded = cell.workers > self.machine.usable * self.machine.nodes
        checked = thread_check.check_run(processes, cell, self.program, launch.env, crowded)
        if checked.error:
            raise fail("has a set-up error", f": {checked.error}\n{result.output()}".rstrip())
        if checked.shortfall and request.role == "structure":
            raise fail("cannot be replayed", f": {checked.shortfall}")

        wall = (result.stop - result.start) / 1e9
        run = Run(request.cell, request.role, request.round, 0.0, wall, {PROGRAM: wall})
        run.threads_seen, run.peak_bytes = thread_check.threads_seen(headers), result.peak_bytes
        run.intruders = sum(max(header.queued, 0) for header in headers) / 1e9
        answer = Answer(
            run, asked_truncated=any(header.flags & tracefile.ASKED_TRUNCATED for header in headers)
        )
        if checked.note:
            answer.notes.append(checked.note)
        if self.sweep.instrument == "auto" and not run.threads_seen:
            answer.notes.append(UNATTACHED)
        root = Path(self.sweep.root)
        if self.sweep.gaps or any(header.chunks for header in headers):
            trace = assembly.assemble(
                processes,
                result.start,
                wall,
                self._symbols,
                self.program.cwd,
                root,
                folder if request.role == "lines" else "",
            )
            processes.clear()
            run = answer.run = self._digest(trace, request, answer)
        if request.role == "lines":
            with contextlib.suppress(OSError, ValueError):
                lines = json.loads(Path(folder, LINES_FILE).read_text())
                run.python_lines = {
                    who: assembly.relative_to(Path(place), root) for who, place in lines.items()
                }
        return answer

    def _digest(self, trace: Trace, request: Request, answer: Answer) -> Run:
        """The run, with what its trace shows. Its regions and warnings go into `answer`."""
        bare, region, workers = answer.run, self.sweep.region, request.cell.workers
        summary = RunSummary(trace, bare.wall, self.sweep.gaps)
        times, bounds, breakdown = summary.times(), None, None
        if request.role == "structure" and bare.threads_seen:
            bounds = summary.bounds(region, workers, max(OTHER_REPLAYS * bare.wall, OTHER_REPLAYS_SECONDS))
            breakdown = bounds.breakdown if bounds else None
        elif request.account and bare.threads_seen and not trace.stack_samples:
            breakdown = summary.breakdown(region, workers)
        answer.regions = summary.regions
        answer.warnings += summary.warnings
        return Run(
            bare.cell,
            bare.role,
            bare.round,
            bare.started,
            bare.wall,
            times=times.times,
            observed=times.observed,
            offsets=times.offsets,
            loops=times.loops,
            ended_early=times.ended_early,
            cut=times.cut,
            threads_seen=bare.threads_seen,
            peak_bytes=bare.peak_bytes,
            intruders=bare.intruders,
            account=breakdown.account if breakdown else None,
            structure=bounds.structure if bounds else {},
            shares=bounds.shares if bounds else {},
            hotspots=summary.hotspots(workers),
        )

    def _error(self, cell: Cell, what: str, rest: str) -> RunError:
        return RunError(f"{self.program.name} {what} at {self.sweep.describe(cell)}{rest}")


def _command_text(argv: Sequence[str]) -> str:
    text = shlex.join(argv)
    return text if len(text) <= LONGEST_COMMAND else f"{text[: LONGEST_COMMAND // 2]} [...] {text[-100:]}"


def _ranks_are_done(folder: str) -> bool:
    """Whether every rank in a pascal_paramount loop has run its count (native/paramount.c)."""
    names = [Path(name) for name in os.listdir(folder)]
    began, done = ({name.stem for name in names if name.suffix == suffix} for suffix in (".began", ".done"))
    return bool(done) and began <= done


def _remove(folder: str) -> None:
    try:
        for name in os.listdir(folder):
            os.unlink(f"{folder}/{name}")
        os.rmdir(folder)
    except OSError:
        shutil.rmtree(folder, ignore_errors=True)
