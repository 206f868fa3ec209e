"""A scripted program of steps, whose surveys and cut runs go through the real extrapolation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from pytest_pascal.model import PROGRAM, Point, PointKind, Replay, RunKind, TimedRun
from pytest_pascal.run.executor import Measurement
from pytest_pascal.shorten import readout
from pytest_pascal.shorten.summary import RunSummary
from pytest_pascal.trace.events import Trace
from pytest_pascal.trace.progress import Progress, Totals
from tests.scripted import ScriptedExecutor, ScriptedKernel, scripted_sweep

POINTS = [Point(kind, 1, "k") for kind in (PointKind.START, PointKind.REGION_ENTRY, PointKind.REGION_EXIT)]
START, ENTRY, EXIT = range(3)


@dataclass(frozen=True)
class Steps(ScriptedKernel):
    """Each step is one parallel region, and then serial work. The functions take the step's number."""

    steps: Callable = lambda workers: 100
    work: Callable = lambda step: 0.01
    width: Callable = lambda step: 1000  # the most threads that share a step's work
    slowdown: Callable = lambda step: 1.0  # of parallel work, as from false sharing
    output: Callable = lambda step: 0.0
    setup: float = 0.0
    wind_down: float = 0.0

    def __repr__(self):
        return f"Steps({self.seed})"

    def costs(self, workers):
        """Gives each step's seconds in its region, and after it."""
        numbers = range(self.steps(workers))
        slowdown = self.slowdown if workers > 1 else lambda step: 1.0
        inside = [self.work(n) * slowdown(n) / min(workers, self.width(n)) for n in numbers]
        return np.array(inside), np.array([self.output(n) for n in numbers])

    def time(self, workers):
        return self.setup + sum(map(np.sum, self.costs(workers))) + self.wind_down

    def progress(self, workers, cut):
        inside, after = self.costs(workers)
        is_cut = bool(cut and cut.end)
        ran = cut.end - 1 if is_cut else len(inside)
        lengths = np.concatenate(([self.setup], np.column_stack((inside, after))[:ran].ravel()))
        lengths[-1] += 0 if is_cut else self.wind_down
        segment = np.array([START, *[ENTRY, EXIT] * ran])
        time = np.concatenate(([0], np.cumsum(lengths)))
        passed = np.eye(3)[[START, *segment[1:], ENTRY if is_cut else START]] * [0, 1, 1]
        idle = [(workers - min(workers, self.width(step))) * inside[step] for step in range(ran)]
        waited = np.cumsum([0, 0, *np.column_stack((idle, np.zeros(ran))).ravel()])
        seconds = np.cumsum([np.zeros(3), *(np.eye(3)[segment] * lengths[:, None])], axis=0)
        last = np.maximum.accumulate(passed * time[:, None])
        totals = Totals(time, np.zeros(len(time)), waited, np.cumsum(passed, axis=0), seconds, last)
        window = slice(2 * cut.begin - 1, -1) if is_cut else slice(0)
        begin, end = (time[window][0], time[-1]) if is_cut else (None, None)
        first = time[2 * cut.loop.first - 1] if cut else None
        fields = (np.zeros(3), [False] * 3, totals, ENTRY, cut.begin if cut else 0, first, begin, end)
        return Progress(POINTS, [], *fields, time[window], np.append(segment, START)[window])


class StepsExecutor(ScriptedExecutor):
    def run(self, spec, luck=None):
        kernel, workers = self.kernel, (spec.copies_of or spec.cell).workers
        progress = kernel.progress(workers, spec.cut)
        wall = float(progress.totals.time[-1])
        trace, course = Trace(0.0, wall), readout.Course()
        if spec.cut:
            course = readout.cut_short(spec.cut, trace, progress)
        elif spec.surveys:
            course = readout.surveyed(spec, trace, progress, ["", "k.c:3", "k.c:3"], False, True)
        times = vars(RunSummary(trace, wall).times())
        run = replace(TimedRun(spec.cell, spec.round, 1.7e9, wall, {}, surveyed=spec.surveys), **times)
        own = {}
        if spec.kind is RunKind.REPLAY:
            ran = slice(spec.cut.end - 1 if spec.cut and spec.cut.end else None)
            work, span = (
                kernel.setup + sum(each[ran].sum() for each in kernel.costs(p)) for p in (1, workers)
            )
            own = {"bounds": {PROGRAM: (work / span / workers,) * 2}, "replay": Replay(kernel.time(1))}
        self.elapsed += wall
        run = course.completed(run.as_a(spec.kind, **own))
        return Measurement(run, course=course, whole=spec.kind.traits.essential and not run.truncated)


def sweep_of(kernel, **settings):
    return scripted_sweep(kernel, executor_type=StepsExecutor, **{"rate": 0.2, "budget": "auto", **settings})
