"""Follows a run through its progress points: it becomes a survey, or is stretched by one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from pytest_pascal.model import Cut, RunSpec
from pytest_pascal.model.runs import AnyRun
from pytest_pascal.shorten import found_loop
from pytest_pascal.shorten.survey import Survey
from pytest_pascal.shorten.thinning import Count, read_count
from pytest_pascal.trace.events import MARKS, Kind, Trace
from pytest_pascal.trace.progress import Progress, read_progress
from pytest_pascal.trace.symbols import Symbols
from pytest_pascal.trace.tracefile import ASKED_TRUNCATED, Process

SLIGHT = 0.05  # of the run: a process whose points span less is a helper of the program


@dataclass(frozen=True)
class Course:
    """How a run went through its progress points."""

    survey: Survey | None = None
    cut: Cut | None = None
    stretched: found_loop.Stretched | None = None
    is_off_path: bool = False  # of the survey that it was cut by
    count: Count | None = None  # of a static loop's iterations, if that is what it was made for
    idleness: float = 0.0  # of its workers, in a thinned loop

    def completed(self, run: AnyRun) -> AnyRun:
        """Adds to a run what only its survey saw."""
        if self.cut and self.stretched:
            return found_loop.with_the_rest(run, self.cut, self.stretched)
        return replace(run, ended_early=False) if self.survey else run


def follow_progress(
    spec: RunSpec, trace: Trace, folder: str, processes: Sequence[Process], started: int, symbols: Symbols
) -> Course:
    """Notes the main loop in the trace. `started` is when the run began, in monotonic nanoseconds."""
    ranks = [process.header for process in processes if process.header.rank >= 0]
    origin = ranks[0].born_nanoseconds if ranks else started
    every = [each for process in processes if (each := read_progress(folder, process, origin))]
    if spec.cut and spec.cut.thinning and not spec.cut.thinning.parts:
        return Course(count=read_count(folder))
    if spec.cut:
        return cut_short(spec.cut, trace, next((each for each in every if each.pace), _leading(every, trace)))
    has_marks = len(trace.of(*MARKS)) or any(each.header.flags & ASKED_TRUNCATED for each in processes)
    if not spec.surveys or has_marks or not (progress := _leading(every, trace)):
        return Course()
    is_alone = not ranks and len(processes) == 1
    return surveyed(spec, trace, progress, _locations(progress, symbols), bool(ranks), is_alone)


def surveyed(
    spec: RunSpec, trace: Trace, progress: Progress, locations: Sequence[str], mpi: bool, is_alone: bool
) -> Course:
    survey = Survey(
        points=progress.points,
        locations=locations,
        longest=progress.longest,
        shrinking=progress.shrinking,
        totals=progress.totals,
        begin=trace.begin,
        end=progress.end or trace.end,
        workers=spec.cell.workers,
        mpi=mpi,
        alone=is_alone,
        complete=progress.end is None,
    )
    trace.main_loop = survey.extent(loop) if (loop := survey.main_loop()) else None
    trace.end = survey.end
    return Course(survey)


def cut_short(cut: Cut, trace: Trace, progress: Progress | None) -> Course:
    is_off_path = bool(cut.end) and found_loop.left_the_path(cut, progress)
    if not progress:
        return Course(is_off_path=is_off_path)
    stretched, idleness = found_loop.end_at_the_cut(trace, cut, progress), 0.0
    if cut.thinning and stretched and len(shares := trace.of(Kind.TEAM_WORK)):
        seconds = trace.seconds_of(shares[trace.start[shares] >= (progress.begin or 0.0)])
        idleness = 1 - float(seconds.mean() / seconds.max())
    return Course(None, cut, stretched, is_off_path, idleness=idleness)


def _leading(every: Sequence[Progress], trace: Trace) -> Progress | None:
    """Finds the one process whose points span the run. Where several do, none says how far the program is."""
    least = SLIGHT * (trace.end - trace.begin)
    long = [each for each in every if each.totals.time[-1] - each.totals.time[0] > least]
    long = [each for each in long if not all(point.kind.is_item for point in each.points[1:])] or long
    return long[0] if len(long) == 1 else None


def _locations(progress: Progress, symbols: Symbols) -> list[str]:
    places = symbols.resolve(set(progress.codes[1:]))
    lines = (places[code][0] for code in progress.codes[1:])
    return [
        "the start",
        *(f"{symbols.sources.relative(file)}:{line}" if line else file for file, line in lines),
    ]
