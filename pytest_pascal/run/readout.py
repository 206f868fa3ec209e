"""Reads what one run left behind: checks that it was sound, and keeps its figures."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from msgspec.structs import replace

from pytest_pascal.bound.readout import as_a_replay
from pytest_pascal.bound.watched import Watched, Withheld, read_watched
from pytest_pascal.errors import AbsentKernelError, RunError
from pytest_pascal.model import PROGRAM, Plan, RunKind, RunSpec
from pytest_pascal.model.runs import RUN_TYPES, AnyRun, ProfileRun
from pytest_pascal.profiler.readout import as_a_profile
from pytest_pascal.programs.process import Exit, Launch
from pytest_pascal.programs.program import Program
from pytest_pascal.reported.printed import Report
from pytest_pascal.reported.readout import Reported, read_reports
from pytest_pascal.run import thread_check
from pytest_pascal.run.executor import Measurement
from pytest_pascal.run.machine import Machine
from pytest_pascal.run.output import read_output
from pytest_pascal.run.soundness import Soundness
from pytest_pascal.shorten.readout import follow_progress
from pytest_pascal.shorten.summary import RunSummary
from pytest_pascal.trace import assembly, tracefile
from pytest_pascal.trace.activity import CALLS
from pytest_pascal.trace.symbols import Symbols
from pytest_pascal.trace.tracefile import Process

CALL_SECONDS, THREAD_SECONDS = 45e-9, 1e-6  # that recording one takes; benchmarks/overhead.py measures both
SHORTEST_FOR_HOOK_COST = 0.05  # seconds; a shorter run is mostly its start
UNATTACHED = (
    "Automatic instrumentation could not attach (a static or set-uid binary?), so only marks and the "
    "whole program are timed, and the thread count is not checked."
)


def _hook_cost(processes: list[Process], wall: float) -> float:
    """Gives the share of the run that its busiest thread spent in recording."""
    calls = (sum(row.total for row in rows if row.kind in CALLS) for each in processes for rows in each.sites)
    threads = max((process.header.started_threads for process in processes), default=0)
    seconds = max(calls, default=0) * CALL_SECONDS + threads * THREAD_SECONDS
    return min(seconds / max(wall, SHORTEST_FOR_HOOK_COST), 1.0)


def _from_outside(spec: RunSpec, result: Exit, folder: str, processes: list[Process]) -> AnyRun:
    """Gives what is known of a run without its events."""
    headers, wall = [process.header for process in processes], (result.stop - result.start) / 1e9
    queued = sum(max(header.queued, 0) for header in headers) / 1e9
    return RUN_TYPES[spec.kind](
        cell=spec.cell,
        round=spec.round,
        started=0.0,
        wall=wall,
        times={PROGRAM: wall},
        threads_seen=thread_check.threads_seen(headers),
        threads_started=sum(header.started_threads for header in headers),
        peak_bytes=result.peak_bytes,
        memory=result.memory,
        cpu=result.tree_cpu,
        output=read_output(spec, result, folder, [header.pid for header in headers]),
        contention=queued,
        queued=queued,
        hooks=spec.hooks,
        surveyed=spec.surveys,
        hook_cost=_hook_cost(processes, wall),
        told_truncated=_asked_truncated(processes) and spec.truncation.rate < 1,
    )


def _asked_truncated(processes: list[Process]) -> bool:
    return any(process.header.flags & tracefile.ASKED_TRUNCATED for process in processes)


class Readout:
    def __init__(self, program: Program, plan: Plan, machine: Machine) -> None:
        self._plan, self._soundness = plan, Soundness(program, plan, machine)
        self._symbols = Symbols(program.cwd, Path(plan.root), program.argv[0] if program.toolchain else "")

    def read(self, spec: RunSpec, launch: Launch, result: Exit, folder: str) -> Measurement:
        self._soundness.check_status(spec, launch, result, folder)
        try:
            return self._read(spec, launch, result, folder)
        except Withheld as why:
            raise RunError(self._soundness.message(spec, "cannot be replayed", f": {why}")) from None

    def _read(self, spec: RunSpec, launch: Launch, result: Exit, folder: str) -> Measurement:
        processes = tracefile.read_folder(folder)
        run = _from_outside(spec, result, folder, processes)
        is_watched = "PASCAL_CPUS" in launch.env and run.threads_seen
        watched = read_watched(folder, result, self._symbols) if is_watched else None
        notes = self._soundness.check_processes(spec, launch, result, processes)
        notes += [UNATTACHED] if self._plan.instrument == "auto" and not run.threads_seen else []
        plain = Measurement(run, notes=notes, asked_truncated=_asked_truncated(processes))
        reports = self._reports(spec, result)

        is_sampled = spec.kind.traits.stack_samples
        wants_a_trace = self._plan.gaps or watched or spec.cut or spec.surveys or is_sampled
        if not wants_a_trace and not any(process.header.chunks for process in processes):
            return self._with_reports(plain, Reported.of(reports, None))
        trace = assembly.assemble(processes, result.start, run.wall, self._symbols, is_sampled)
        course = follow_progress(spec, trace, folder, processes, result.start, self._symbols)
        processes.clear()  # Their events take much memory, and the trace has them now.
        summary = RunSummary(trace, run.wall, self._plan.gaps)
        reported = Reported.of(reports, trace)
        summary.extents |= reported.extents
        run = self._with_details(spec, replace(run, **vars(summary.times())), summary, watched, folder)
        measurement = dataclasses.replace(
            plain,
            run=course.completed(run),
            regions=summary.regions,
            warnings=summary.warnings,
            course=course,
        )
        return self._with_reports(measurement, reported)

    def _reports(self, spec: RunSpec, result: Exit) -> dict[str, Report]:
        try:
            return read_reports(self._plan, result)
        except (RunError, AbsentKernelError) as error:
            rest = f": {error}\n{result.output()}"
            raise type(error)(self._soundness.message(spec, "reported no time to judge", rest)) from None

    def _with_reports(self, measurement: Measurement, reported: Reported) -> Measurement:
        return dataclasses.replace(
            measurement,
            run=reported.completed(measurement.run, self._plan.region),
            regions={**measurement.regions, **reported.regions},
            warnings=[*measurement.warnings, *reported.warnings(self._plan.region)],
            unlocated=reported.unlocated,
        )

    def _with_details(
        self, spec: RunSpec, run: AnyRun, summary: RunSummary, watched: Watched | None, folder: str
    ) -> AnyRun:
        """Adds what a run of this kind is made for."""
        region, workers = self._plan.region, spec.cell.workers
        if spec.kind is RunKind.REPLAY:
            return as_a_replay(run, summary, region, watched, spec.sleeps, Path(self._plan.root))
        if self._plan.reported_time and not summary.judged(region):
            region = PROGRAM  # Findings then cover all of it, as a note says.
        if spec.kind is RunKind.PROFILE:
            run = as_a_profile(run, summary, region, folder, self._symbols)
        is_profiled = isinstance(run, ProfileRun) and run.profile and workers > 1
        if (spec.breakdown or is_profiled) and run.threads_seen:
            return replace(run, breakdown=summary.breakdown(region, workers))
        return run
