"""Makes a survey of a full run's progress points."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from pytest_pascal.extrapolation.survey import Survey
from pytest_pascal.trace.assembly import relative_to
from pytest_pascal.trace.events import Trace
from pytest_pascal.trace.progress import Progress
from pytest_pascal.trace.symbols import Symbols

SLIGHT = 0.05  # of the run: a process whose points span less is a helper of the program


def leading(every: Sequence[Progress], trace: Trace) -> Progress | None:
    """The one process whose points span the run. Where several do, none can say how far the program is."""

    def span(progress: Progress) -> float:
        return float(progress.totals.time[-1] - progress.totals.time[0])

    long = [progress for progress in every if span(progress) > SLIGHT * (trace.end - trace.begin)]
    return long[0] if len(long) == 1 else None


def locations(progress: Progress, symbols: Symbols, cwd: Path, root: Path) -> list[str]:
    places = symbols.resolve(set(progress.codes[1:]))
    lines = (places[code][0] for code in progress.codes[1:])
    return [
        "the start",
        *(f"{relative_to(cwd / file, root)}:{line}" if line else file for file, line in lines),
    ]


def survey_of(
    progress: Progress, trace: Trace, places: Sequence[str], workers: int, mpi: bool, alone: bool
) -> Survey:
    return Survey(
        points=progress.points,
        locations=places,
        longest=progress.longest,
        shrinking=progress.shrinking,
        totals=progress.totals,
        begin=trace.begin,
        end=progress.end or trace.end,
        workers=workers,
        mpi=mpi,
        alone=alone,
        complete=progress.end is None,
    )
