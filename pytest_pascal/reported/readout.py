"""Makes each time that a run has printed one of its regions."""

from __future__ import annotations

from dataclasses import dataclass

from msgspec.structs import replace

from pytest_pascal.errors import AbsentKernelError, RunError
from pytest_pascal.model import AnyRun, Plan, Region, ReplayRun
from pytest_pascal.model.regions import place_key
from pytest_pascal.model.replay import Burden
from pytest_pascal.programs.process import Exit
from pytest_pascal.reported import google_benchmark
from pytest_pascal.reported.locating import COARSEST, Located, locate
from pytest_pascal.reported.printed import Report, printed_times
from pytest_pascal.settings.inputs import quoted
from pytest_pascal.settings.measuring import GOOGLE_BENCHMARK
from pytest_pascal.trace.events import Trace
from pytest_pascal.trace.regions import Extent


def read_reports(plan: Plan, result: Exit) -> dict[str, Report]:
    """Raises an error, to be put after the program's name, unless the judged time is among them."""
    if not plan.reported_time:
        return {}
    name = plan.region or ""
    if plan.reported_time == GOOGLE_BENCHMARK:
        if google_benchmark.NO_MATCH in result.text(1):
            raise AbsentKernelError(f"it has no benchmark called {name}. {google_benchmark.LIST} lists them")
        report = google_benchmark.time_of(name, result.text(0))
        found = {name: report} if report else {}
    else:
        found = printed_times(plan.reported_time, f"{result.text(0)}\n{result.text(1)}")
    if not found:
        raise RunError(f"reported_time, {plan.reported_time}, matches nothing that it printed")
    if name and name not in found:
        raise AbsentKernelError(f"it printed no time for {quoted(name)}, only for {', '.join(found)}")
    if name and not found[name].seconds:
        raise RunError(f"it printed 0 for {quoted(name)}. Print more digits, or use a larger input")
    return found


@dataclass(frozen=True)
class Reported:
    reports: dict[str, Report]
    located: dict[str, Located]

    @classmethod
    def of(cls, reports: dict[str, Report], trace: Trace | None) -> Reported:
        found = {name: locate(trace, report) for name, report in reports.items()} if trace else {}
        return cls(reports, {name: part for name, part in found.items() if part})

    @property
    def regions(self) -> dict[str, Region]:
        return {place_key(name): Region(name, is_reported=True) for name in self.reports}

    @property
    def extents(self) -> dict[str, Extent]:
        return {place_key(name): Extent(part.spans) for name, part in self.located.items()}

    @property
    def unlocated(self) -> list[str]:
        return [name for name in self.reports if name not in self.located]

    def warnings(self, judged: str | None) -> list[str]:
        report = self.reports.get(judged or "")
        if not report or report.rounding <= COARSEST * report.seconds:
            return []
        return [
            f"the time of {quoted(judged)} is printed with too few digits to show a few per cent. Print more."
        ]

    def completed(self, run: AnyRun, judged: str | None) -> AnyRun:
        times = {
            place_key(name): report.seconds * (self.located[name].unpaused if name in self.located else 1)
            for name, report in self.reports.items()
        }
        run = replace(run, times={**run.times, **times}) if times else run
        if not (isinstance(run, ReplayRun) and run.replay and (part := self.located.get(judged or ""))):
            return run

        def of_one(burden: Burden) -> Burden:
            return replace(burden, count=burden.count / part.repeats, bytes=burden.bytes / part.repeats)

        replay = replace(
            run.replay, work=run.replay.work / part.repeats, turns=run.replay.turns / part.repeats
        )
        return replace(
            run, replay=replace(replay, burdens=list(map(of_one, replay.burdens or ())), by_region={})
        )
