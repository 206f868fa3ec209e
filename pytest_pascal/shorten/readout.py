"""Follows a run through its progress points: it becomes a survey, or is stretched by one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from pytest_pascal.model import Cut, Point, RunSpec
from pytest_pascal.model.runs import AnyRun
from pytest_pascal.shorten import found_loop
from pytest_pascal.shorten.survey import Survey
from pytest_pascal.trace.events import MARKS, Trace
from pytest_pascal.trace.progress import Progress, read_progress
from pytest_pascal.trace.symbols import Symbols
from pytest_pascal.trace.tracefile import Process

SLIGHT = 0.05  # of the run: a process whose points span less is a helper of the program


@dataclass(frozen=True)
class Course:
    """How a run went through its progress points."""

    survey: Survey | None = None
    cut: Cut | None = None
    stretched: found_loop.Stretched | None = None
    is_off_path: bool = False  # of the survey that it was cut by
    passages: Mapping[Point, float] = field(default_factory=dict)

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
    progress = _leading(every, trace)
    if spec.cut:
        return _cut_short(spec.cut, trace, next((each for each in every if each.pace), progress))
    if not progress or not spec.surveys or len(trace.of(*MARKS)):
        return Course()
    survey = Survey(
        points=progress.points,
        locations=_locations(progress, symbols),
        longest=progress.longest,
        shrinking=progress.shrinking,
        totals=progress.totals,
        begin=trace.begin,
        end=progress.end or trace.end,
        workers=spec.cell.workers,
        mpi=bool(ranks),
        alone=not ranks and len(processes) == 1,
        complete=progress.end is None,
    )
    trace.main_loop = survey.extent(loop) if (loop := survey.main_loop()) else None
    trace.end = survey.end
    return Course(survey)


def _cut_short(cut: Cut, trace: Trace, progress: Progress | None) -> Course:
    is_off_path = bool(cut.end) and found_loop.left_the_path(cut, progress)
    if not progress:
        return Course(is_off_path=is_off_path)
    passages = dict(zip(progress.points, progress.totals.count[-1].tolist(), strict=True))
    return Course(None, cut, found_loop.end_at_the_cut(trace, cut, progress), is_off_path, passages)


def _leading(every: Sequence[Progress], trace: Trace) -> Progress | None:
    """Finds the one process whose points span the run. Where several do, none says how far the program is."""
    least = SLIGHT * (trace.end - trace.begin)
    long = [each for each in every if each.totals.time[-1] - each.totals.time[0] > least]
    return long[0] if len(long) == 1 else None


def _locations(progress: Progress, symbols: Symbols) -> list[str]:
    places = symbols.resolve(set(progress.codes[1:]))
    lines = (places[code][0] for code in progress.codes[1:])
    return [
        "the start",
        *(f"{symbols.sources.relative(file)}:{line}" if line else file for file, line in lines),
    ]
