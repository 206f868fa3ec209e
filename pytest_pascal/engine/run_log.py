"""One commit's runs, in the order in which they were made. Nothing in it is ever changed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from msgspec.structs import replace

from pytest_pascal.model import Cell, Run, RunKind, Sweep, Truncation


def _still_counts(run: Run, now: Truncation) -> bool:
    """Says whether a run counts. Runs are pooled only if they were cut alike."""
    return run.kind.traits.whole or (run.truncation or now) == now


def _superseded(run: Run) -> Run:
    return run.as_a(RunKind.SURVEY if run.surveyed and not run.truncated else RunKind.CALIBRATION)


class RunLog:
    """`header` is the sweep without its runs. A run that no longer counts appears as a calibration run,
    or as the survey that it has become."""

    def __init__(self, sweep: Sweep) -> None:
        self.header = replace(sweep, runs=())
        self._runs: list[Run] = []
        self._latest: dict[tuple[Cell, RunKind], dict[int, Run]] = defaultdict(dict)
        for run in sweep.runs:
            self.append(run)

    def __len__(self) -> int:
        return len(self._runs)

    def append(self, run: Run) -> None:
        self._runs.append(run)
        self._latest[run.cell, run.kind][run.round] = run

    def counts(self, run: Run) -> bool:
        latest = self._latest[run.cell, run.kind][run.round] is run
        return latest and _still_counts(run, self.header.truncations[run.cell.input])

    def timings(self) -> list[Run]:
        """Lists the runs that were timed as they are, whether or not they count."""
        return [run for run in self._runs if run.kind in (RunKind.TIMED, RunKind.CALIBRATION)]

    def by_round(self, cell: Cell, kind: RunKind = RunKind.TIMED) -> Mapping[int, Run]:
        return {number: run for number, run in self._latest[cell, kind].items() if self.counts(run)}

    def latest(self, cell: Cell, kind: RunKind = RunKind.TIMED) -> Run | None:
        """Says whether or not it counts."""
        return next(reversed(self._latest[cell, kind].values()), None)

    def at(self, cell: Cell, kind: RunKind, number: int) -> Run | None:
        run = self._latest[cell, kind].get(number)
        return run if run and self.counts(run) else None

    def next_round(self, first: int, before: float) -> int:
        used = (number for runs in self._latest.values() for number in runs if first <= number < before)
        return max(used, default=first - 1) + 1

    def sweep(self) -> Sweep:
        runs = [run if self.counts(run) else _superseded(run) for run in self._runs]
        return replace(self.header, runs=_with_one_timeline_each(runs))


def _with_one_timeline_each(runs: list[Run]) -> list[Run]:
    """Gives, for each input, that of the least disturbed run: timelines are most of a record's size."""
    drawn = [run for run in runs if run.breakdown and run.breakdown.timeline]
    drawn.sort(key=lambda run: (run.kind is RunKind.TIMED, run.cell.workers, -run.wall))
    kept = {run.cell.input: run for run in drawn}
    return [
        replace(run, breakdown=replace(run.breakdown, timeline=None))
        if run.breakdown and run.breakdown.timeline and kept[run.cell.input] is not run
        else run
        for run in runs
    ]
