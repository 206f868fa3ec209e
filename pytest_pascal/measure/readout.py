"""Reads what one run left behind: checks that it was sound, and keeps its figures."""

from __future__ import annotations

import shlex
import signal
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from pytest_pascal.errors import AbsentKernelError, RunCrash, RunError, RunTimeout
from pytest_pascal.extrapolation import found_loop
from pytest_pascal.kernels.process import Exit, Launch
from pytest_pascal.kernels.program import Program
from pytest_pascal.kernels.python_child.at_commit.sitecustomize import RULES
from pytest_pascal.kernels.python_child.counterpart import ABSENT_STATUS
from pytest_pascal.measure import status, surveying, thread_check
from pytest_pascal.measure.executor import Measurement
from pytest_pascal.measure.machine import Machine
from pytest_pascal.measure.output import read_output
from pytest_pascal.measure.replay_readout import (
    FAULTS,
    Watched,
    Withheld,
    failure_of,
    read_watched,
    with_bounds,
)
from pytest_pascal.measure.summary import RunSummary
from pytest_pascal.model import PROGRAM, Plan, Run, RunSpec
from pytest_pascal.trace import assembly, tracefile
from pytest_pascal.trace.activity import CALLS
from pytest_pascal.trace.events import MARKS
from pytest_pascal.trace.progress import read_progress
from pytest_pascal.trace.symbols import Symbols
from pytest_pascal.trace.tracefile import Process

LONGEST_COMMAND = 4000  # characters that an error shows
CALL_SECONDS, THREAD_SECONDS = 45e-9, 1e-6  # that recording one takes; benchmarks/overhead.py measures both
SHORTEST_FOR_HOOK_COST = 0.05  # seconds; a shorter run is mostly its start
UNATTACHED = (
    "Automatic instrumentation could not attach (a static or set-uid binary?), so only marks and the "
    "whole program are timed, and the thread count is not checked."
)


def _hook_cost(processes: list[Process], wall: float) -> float:
    """The share of the run that its busiest thread spent in recording."""
    calls = (sum(row.total for row in rows if row.kind in CALLS) for each in processes for rows in each.sites)
    threads = max((process.header.started_threads for process in processes), default=0)
    seconds = max(calls, default=0) * CALL_SECONDS + threads * THREAD_SECONDS
    return min(seconds / max(wall, SHORTEST_FOR_HOOK_COST), 1.0)


class Readout:
    def __init__(self, program: Program, plan: Plan, machine: Machine) -> None:
        self._program, self._plan, self._machine = program, plan, machine
        self._symbols = Symbols(program.cwd, program.argv[0] if program.toolchain else "")

    def read(self, spec: RunSpec, launch: Launch, result: Exit, folder: str) -> Measurement:
        self._check_status(spec, launch, result, folder)
        try:
            return self._read(spec, launch, result, folder)
        except Withheld as why:
            raise RunError(self._message(spec, "cannot be replayed", f": {why}")) from None

    def _read(self, spec: RunSpec, launch: Launch, result: Exit, folder: str) -> Measurement:
        processes = tracefile.read_folder(folder)
        cwd, root = self._program.cwd, Path(self._plan.root)
        followed = "PASCAL_CPUS" in launch.env and thread_check.threads_seen([p.header for p in processes])
        watched = read_watched(folder, result, self._symbols, cwd, root) if followed else None
        notes = self._check_processes(spec, launch, result, processes)
        headers, wall = [process.header for process in processes], (result.stop - result.start) / 1e9
        run = Run(
            spec.cell,
            spec.kind,
            spec.round,
            0.0,
            wall,
            {PROGRAM: wall},
            threads_seen=thread_check.threads_seen(headers),
            threads_started=sum(header.started_threads for header in headers),
            peak_bytes=result.peak_bytes,
            memory=result.memory,
            cpu=result.tree_cpu,
            output=read_output(spec, result, folder, [header.pid for header in headers]),
            contention=sum(max(header.queued, 0) for header in headers) / 1e9,
            queued=sum(max(header.queued, 0) for header in headers) / 1e9,
            hooks=spec.hooks,
            surveyed=spec.surveys,
            hook_cost=_hook_cost(processes, wall),
        )
        notes += [UNATTACHED] * (self._plan.instrument == "auto" and not run.threads_seen)
        asked = any(header.flags & tracefile.ASKED_TRUNCATED for header in headers)
        run = replace(run, told_truncated=asked and spec.truncation.rate < 1)
        traced = watched or spec.cut or spec.surveys or spec.kind.traits.stack_samples
        if not (self._plan.gaps or traced or any(header.chunks for header in headers)):
            return Measurement(run, notes=notes, asked_truncated=asked)
        samples_in = folder if spec.kind.traits.stack_samples else ""
        mpi = bool(self._plan.mpi)
        trace = assembly.assemble(processes, result.start, wall, self._symbols, cwd, root, samples_in)
        origin = next((header.born_nanoseconds for header in headers if header.rank >= 0), result.start)
        every = [each for process in processes if (each := read_progress(folder, process, origin))]
        processes.clear()
        progress, survey, stretched = surveying.leading(every, trace), None, None
        if progress and spec.surveys and not len(trace.of(*MARKS)):
            places = surveying.locations(progress, self._symbols, cwd, root)
            alone = not mpi and len(headers) == 1
            survey = surveying.survey_of(progress, trace, places, spec.cell.workers, mpi, alone)
            trace.main_loop = survey.extent(loop) if (loop := survey.main_loop()) else None
            trace.end = survey.end
        elif spec.cut and (progress := next((each for each in every if each.pace), progress)):
            stretched = found_loop.end_at_the_cut(trace, spec.cut, progress)
        summary = RunSummary(trace, wall, self._plan.gaps)
        run = self._summarised(spec, run, summary, watched)
        run = replace(run, ended_early=False) if survey else run
        run = found_loop.with_the_rest(run, spec.cut, stretched) if spec.cut and stretched else run
        passages = (
            dict(zip(progress.points, progress.totals.count[-1].tolist(), strict=True)) if progress else {}
        )
        off_path = bool(spec.cut and spec.cut.end and found_loop.left_the_path(spec.cut, progress))
        return Measurement(
            run, summary.regions, notes, summary.warnings, asked, survey, off_path=off_path, passages=passages
        )

    def _check_status(self, spec: RunSpec, launch: Launch, result: Exit, folder: str) -> None:
        if self._program.python and result.status == ABSENT_STATUS and RULES in launch.env:
            raise AbsentKernelError(result.text(1).strip().rpartition("\n")[2])
        if failure := status.failure(result, self._program, folder):
            after = f" after {spec.timeout:.3g} s ({spec.timeout_reason})" * result.timed_out
            command = "" if self._program.python else f"\n$ {_command_text(launch.argv)}"
            message = self._message(spec, failure + after, f"{command}\n{result.output()}")
            if spec.kind.traits.one_cpu and not result.timed_out:
                raise failure_of(message, result, self._program)
            if result.timed_out:
                raise RunTimeout(message)
            is_a_fault = -result.status in FAULTS and -result.status != signal.SIGABRT  # It asked for that.
            raise RunCrash(message) if is_a_fault else RunError(message)

    def _check_processes(
        self, spec: RunSpec, launch: Launch, result: Exit, processes: list[Process]
    ) -> list[str]:
        """Gives the notes on a run that is sound."""
        if fault := next(filter(None, (process.fault() for process in processes)), None):
            raise RunError(self._message(spec, "misused a mark", f": {fault}"))
        cell = spec.copies_of or spec.cell
        crowded = cell.workers > self._machine.usable * self._machine.nodes
        checked = thread_check.check_run(processes, cell, self._program, launch.env, crowded)
        if checked.error:
            raise RunError(self._message(spec, "has a set-up error", f": {checked.error}\n{result.output()}"))
        if spec.kind.traits.one_cpu:
            blind = any(process.header.lacks_schedstat for process in processes)
            why = (
                checked.shortfall
                or "the kernel does not say how long threads wait for a CPU (schedstat)" * blind
            )
            if why:
                raise RunError(self._message(spec, "cannot be replayed", f": {why}"))
        return [checked.note] if checked.note else []

    def _summarised(self, spec: RunSpec, run: Run, summary: RunSummary, watched: Watched | None) -> Run:
        region, workers = self._plan.region, spec.cell.workers
        run = replace(run, **vars(summary.times()), **vars(summary.sampled(region, workers)))
        if spec.kind.traits.one_cpu and run.threads_seen:
            return with_bounds(run, summary, region, watched, spec.sleeps)
        wanted = spec.breakdown or (run.profile and workers > 1)
        if wanted and run.threads_seen and (measured := summary.breakdown(region, workers)):
            return replace(run, breakdown=measured.breakdown)
        return run

    def _message(self, spec: RunSpec, what: str, rest: str) -> str:
        where = self._plan.describe(spec.copies_of or spec.cell)
        return f"{self._program.name} {what} at {where}{rest}".rstrip()


def _command_text(argv: Sequence[str]) -> str:
    text = shlex.join(argv)
    return text if len(text) <= LONGEST_COMMAND else f"{text[: LONGEST_COMMAND // 2]} [...] {text[-100:]}"
