"""Reads a profile run: its stack samples, and what they show."""

from __future__ import annotations

from pathlib import Path

from pytest_pascal.model import Run, RunKind
from pytest_pascal.model.runs import AnyRun
from pytest_pascal.profiler.hotspots import find_hotspots, place_samples
from pytest_pascal.profiler.profile import find_profile, python_lines
from pytest_pascal.profiler.python_samples import PythonSamples
from pytest_pascal.profiler.sampled_stacks import SampleReader
from pytest_pascal.profiler.stack_samples import read_stack_samples
from pytest_pascal.shorten.summary import RunSummary
from pytest_pascal.trace.events import NANOSECOND, StackSample, Trace
from pytest_pascal.trace.symbols import Symbols


def as_a_profile(run: Run, summary: RunSummary, region: str | None, folder: str, symbols: Symbols) -> AnyRun:
    trace, workers = summary.trace, run.cell.workers
    _add_stack_samples(trace, folder, symbols)
    _describe_code(trace, symbols)
    placed, scope = place_samples(trace, workers, summary.most_events), summary.judged_scope(region)
    if not placed or not scope:
        return run.as_a(RunKind.PROFILE)
    return run.as_a(
        RunKind.PROFILE,
        hotspots=find_hotspots(trace, placed, workers),
        profile=find_profile(trace, placed, scope.weighted),
        python_lines=python_lines(trace),
    )


def _add_stack_samples(trace: Trace, folder: str, symbols: Symbols) -> None:
    reader = SampleReader(symbols, symbols.sources.shown)
    for header, clock, first_thread in trace.recorders:
        samples, python = read_stack_samples(folder, header, symbols), PythonSamples(folder, header.pid)
        samples = [sample for sample in samples if trace.begin <= clock.second(sample.now) <= trace.end]
        ages = [(clock.second(sample.now) - clock.born) / NANOSECOND for sample in samples]
        stacks = [
            python.at(sample.tid, header.born_nanoseconds + age)
            for sample, age in zip(samples, ages, strict=True)
        ]
        trace.stack_samples += [
            StackSample(
                first_thread + sample.thread,
                clock.second(sample.since),
                clock.second(sample.now),
                *seen,
                cpu=sample.cpu * NANOSECOND,
                queued=sample.queued * NANOSECOND,
                faults=sample.faults,
                python_state=stack.state if stack.nanoseconds else None,
            )
            for sample, stack, seen in zip(samples, stacks, reader.read(samples, stacks), strict=True)
        ]
    trace.stack_samples.sort(key=lambda sample: sample.now)


def _describe_code(trace: Trace, symbols: Symbols) -> None:
    places = symbols.resolve(trace.code)
    for frame in trace.code:
        place, line = places[frame][0]
        if place and not line and (name := symbols.function(frame)):
            trace.site_names[place] = f"{name} in {Path(frame[0]).name}"
    relative = symbols.sources.relative
    trace.compiled_lines = {relative(file): sorted(own) for file, own in symbols.compiled_lines().items()}
    trace.stale_sources = list(map(relative, symbols.stale_sources()))
