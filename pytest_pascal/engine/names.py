"""A program that reports several times gets one sweep for each name."""

from __future__ import annotations

import dataclasses
import os
import re
import uuid
from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from pytest_pascal.engine.job import Job, in_one_batch
from pytest_pascal.errors import RunError, SettingError
from pytest_pascal.model import RunKind, Sweep
from pytest_pascal.private.ways import confined_to
from pytest_pascal.programs.process import Launch, run_together
from pytest_pascal.programs.program import Program
from pytest_pascal.reported import google_benchmark
from pytest_pascal.reported.printed import MOST_NAMES, UNNAMED
from pytest_pascal.settings.measuring import GOOGLE_BENCHMARK, OWN_REGION, PLACE, REGIONS, Settings

Found = TypeVar("Found")


def as_reported(settings: Settings, program: Program) -> Settings:
    """Settles whether the program's own figure is judged. It prints that only at the end of a whole run."""
    pattern, region = settings.reported_time, settings.region
    is_traced = bool(region and (OWN_REGION.fullmatch(region) or PLACE.fullmatch(region)))
    if pattern is None and not program.python and google_benchmark.is_linked_by(program.argv[0]):
        pattern = None if is_traced else GOOGLE_BENCHMARK
    if not pattern:
        if region and not is_traced:
            raise SettingError(f"region must be {REGIONS}; got {region!r}, and reported_time is not set")
        return settings
    is_library = pattern == GOOGLE_BENCHMARK
    if not is_library and "name" not in re.compile(pattern).groupindex:
        if region not in (None, UNNAMED):
            raise SettingError(f"region {region} and reported_time both say what to judge: leave one out")
        region = UNNAMED
    # A suite has serial benchmarks too, and those have an efficiency.
    checks_threads = settings.thread_check and not is_library
    return dataclasses.replace(
        settings, reported_time=pattern, region=region, rate=1.0, thread_check=checks_threads
    )


def benchmarks_of(program: Program, settings: Settings) -> list[str]:
    """Asks a program that links Google Benchmark for its names. What it writes meanwhile is thrown away."""
    argv = [word.replace("__nt__", "1") for word in program.argv]
    argv += [*program.arguments(settings.inputs[-1], 1), google_benchmark.LIST]
    with confined_to((), program.cwd) as confinement:
        launch = Launch(
            argv, {**os.environ, **program.env}, program.cwd, kept_output=1 << 20, stdin=program.stdin
        )
        (result,) = run_together([launch.confined(confinement)], settings.timeout)
    names = list(dict.fromkeys(filter(None, map(str.strip, result.text(0).splitlines()))))
    if not result.ok or not names:
        what = (
            "lists no benchmark"
            if result.ok
            else f"{result.what_happened()} when it was to list its benchmarks"
        )
        raise RunError(
            f"{program.name} {what}. To time its process, set reported_time=False.\n{result.output()}"
        )
    if len(names) > MOST_NAMES:
        raise RunError(
            f"{program.name} has over {MOST_NAMES} benchmarks. Choose some with --benchmark_filter."
        )
    return names


def with_earlier_runs(sweep: Sweep, earlier: Sweep) -> Sweep:
    """Starts a name's sweep with the timed runs of the name before, which printed its time too."""
    runs = [
        replace(run, breakdown=None)
        for run in earlier.runs
        if run.kind in (RunKind.TIMED, RunKind.CALIBRATION)
    ]
    state = ("regions", "why_in_sequence", "timed_without_hooks", "unlocated", "seed")
    return replace(sweep, runs=runs, **{name: getattr(earlier, name) for name in state})


def _shared_runs(job: Job, sweep: Sweep) -> Sequence[Sweep]:
    if sweep.reported_time == GOOGLE_BENCHMARK:  # Each benchmark has runs of its own.
        return ()
    if not (job.reference and job.reference.kernel) or sweep.is_same_code:
        return (sweep,)
    # Without the other commit's runs, only new ones show which files must be the same at both.
    return (sweep, sweep.reference) if sweep.reference and sweep.reference.runs else ()


def measure_each(
    job: Job,
    listing: Sweep,
    job_for: Callable[[str, str], Job],
    measure: Callable[[Job], tuple[Sweep, Found]],
) -> dict[str, tuple[Sweep, Found]]:
    """Measures each name of `listing`. `job_for` takes the title of its sweep, and the name."""
    found: dict[str, tuple[Sweep, Found]] = {}
    earlier, batch = listing, uuid.uuid4().hex
    for name in listing.names:
        own = in_one_batch(job_for(f"{job.name}[{name}]", name), batch)
        # A later name's runs must not find the files that an earlier one's have left.
        own = dataclasses.replace(own, earlier=_shared_runs(own, earlier), delivers=name == listing.names[-1])
        found[name] = measure(own)
        earlier = found[name][0]
    return found
