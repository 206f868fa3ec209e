"""Decides which runs are surveys, and how the others are cut by them.

Without marks, the first timed run at the most threads is the survey, since it runs whole anyway. With
marks, a survey is a run of its own, made where the budget allows."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass, field

from msgspec.structs import replace

from pytest_pascal import stats
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.ledger import inflation
from pytest_pascal.model import LOOP, MARKED, Cell, Cut, MainLoop, Point, RunKind, RunSpec, Sweep, Truncation
from pytest_pascal.run.executor import Measurement
from pytest_pascal.settings.measuring import Settings
from pytest_pascal.shorten.cutting import MOST_UNSEEN, Demands, choose_cut
from pytest_pascal.shorten.survey import Survey
from pytest_pascal.shorten.survey_cache import Entry, Sources, SurveyCache

FOR_SURVEYS = 1 / 3  # of the budget, for those that are not needed to cut at all
SCOUTING = 0.1  # of the budget, that a program runs for in place of a survey
SHORTEST_SCOUTING = 0.5  # seconds
WORTH_CUTTING = 0.5  # seconds of a survey; where no rate is stated, a shorter program is replayed whole
MOST_TIMED_POINTS = 2_000_000  # half of what the runtime's log of a window holds
MOST_REPLAYED_POINTS = 60_000  # times threads: a tenth of what the event log holds, and about a second
UNSAMPLED = 0.08  # of the time may be serial work that a profile ends before; more would be a finding
UNSEEN_IN_A_BOUND = 0.02  # of the time; little as that is, many threads feel it
ODD_LEVEL = 0.1  # later steps that cost this much more or less may have met a change of the machine's speed
SAME_PASSAGES = 0.1  # relative; the order of a sum may change when a solver converges
ODD_WORK = 0.3  # of all threads' time: more or less work than the baseline's may mean other steps
MOST_ATTEMPTS = 2  # surveys whose path a run may leave, before none is followed


@dataclass
class _Input:
    """What is known of the program on one input."""

    cell: Cell
    tried: bool = False
    fresh: bool = False  # its survey is not from the cache
    surveys: list[Survey] = field(default_factory=list)
    unsteady: set[Point] = field(default_factory=set)
    compared: bool = False
    left_the_path: bool = False
    attempts: int = 0
    made: int = 0
    most_replayed: int = 0
    read: set[str] = field(default_factory=set)
    sources: Sources | None = None  # the state of what it read, from before any real file was changed
    changed: bool = False  # since it was cached
    # What follows from those:
    survey: Survey | None = None
    loop: MainLoop | None = None
    timed: Cut | None = None


class Surveyor:
    def __init__(self, header: Sweep, settings: Settings, cache: SurveyCache) -> None:
        self.allowance = FOR_SURVEYS * settings.budget_for()
        self.cached_inputs: set[int] = set()
        self.cached_reads, self.cached_outputs = set[str](), set[str]()
        self._settings, self._cache = settings, cache
        self._cuts_timed_runs = settings.rate not in (None, 1)
        self._wanted = settings.survey is not False or self._cuts_timed_runs
        fitting = sorted(header.cells, key=lambda cell: (cell.workers not in header.crowded, cell.workers))
        self._inputs = {cell.input: _Input(cell) for cell in fitting} if self._wanted else {}

    def anew(self, header: Sweep) -> Surveyor:
        return Surveyor(header, self._settings, self._cache)

    def allow_for(self, round_seconds: float, spent: float) -> None:
        """An automatic budget is only known once a round has been made."""
        self.allowance = FOR_SURVEYS * self._settings.budget_for(round_seconds) - spent

    def begin(self, header: Sweep) -> Sweep:
        """With what cached surveys say."""
        for index, known in self._inputs.items():
            entry = self._cache.load(known.cell) if self._settings.survey is not False else None
            if not entry or (entry.survey and not self._cuts_timed_runs):
                continue
            known.tried, known.compared, known.unsteady = True, entry.compared, set(entry.unsteady)
            known.surveys, known.sources = [entry.survey] if entry.survey else [], entry.sources
            self.cached_inputs.add(index)
            self.cached_reads.update(entry.sources.files)
            self.cached_outputs.update(entry.outputs)
            loops = {**header.surveyed_loops, index: entry.loops} if entry.loops else header.surveyed_loops
            header = self._planned(replace(header, surveyed_loops=loops), known)
            header = header.with_notes("The survey, a full run, was taken from the cache.")
        return header

    def leads(self, spec: RunSpec) -> bool:
        """Whether other runs depend on this one."""
        known = self._inputs.get(spec.cell.input)
        needed = self._cuts_timed_runs or self._settings.region == LOOP
        return bool(needed and known and not known.tried and known.cell == spec.cell)

    def prepare(self, spec: RunSpec) -> RunSpec:
        if not (known := self._inputs.get((spec.copies_of or spec.cell).input)):
            return spec
        if spec.kind is RunKind.SURVEY or (
            spec.kind is RunKind.TIMED and spec.cell == known.cell and not known.tried
        ):
            scouts = self._settings.survey is False
            seconds = max(SCOUTING * self._settings.budget_for(), SHORTEST_SCOUTING) if scouts else math.inf
            return replace(spec, surveys=True, survey_seconds=seconds)
        known.most_replayed = max(known.most_replayed, spec.cell.workers * spec.kind.traits.one_cpu)
        return replace(spec, cut=self.cut_for(spec))

    def cut_nothing(self, header: Sweep) -> Sweep:
        """Has every further run made whole, with marks or without."""
        self._cuts_timed_runs, self._settings = (
            False,
            dataclasses.replace(self._settings, rate=1, survey="auto"),
        )
        for known in self._inputs.values():
            header = self._planned(header, known)
        return replace(header, truncations=dict.fromkeys(header.truncations, Truncation()))

    def cut_for(self, spec: RunSpec) -> Cut | None:
        known, traits = self._inputs.get((spec.copies_of or spec.cell).input), spec.kind.traits
        if not known or not known.survey or not known.loop:
            return None
        whole, survey = Cut(known.loop), known.survey
        if traits.whole or not (traits.one_cpu or traits.stack_samples):
            return whole if traits.whole else known.timed or whole
        workers = max(spec.cell.workers, known.most_replayed)  # so that the work of replays can be compared
        most = MOST_REPLAYED_POINTS / workers
        cheap = survey.end - survey.begin < WORTH_CUTTING and survey.passages(survey.begin, survey.end) < most
        if self._settings.rate == 1 or not self._may_cut(known) or (cheap and not known.timed):
            return whole
        cut = choose_cut(survey, known.loop, self._demands(workers, most, UNSEEN_IN_A_BOUND, traits.one_cpu))
        unsampled = cut.serial_in_loop + cut.serial_after if isinstance(cut, Cut) else 0.0
        if traits.stack_samples and survey.complete and unsampled > UNSAMPLED * (survey.end - survey.begin):
            return whole
        return cut if isinstance(cut, Cut) else whole if survey.complete else known.timed

    def take(self, header: Sweep, spec: RunSpec, measurement: Measurement) -> Sweep:
        """What a run has shown."""
        run = measurement.run
        if not (known := self._inputs.get((spec.copies_of or spec.cell).input)):
            return header
        if spec.surveys:
            return self._surveyed(header, known, measurement)
        if not spec.kind.traits.essential or not spec.cut or not known.survey:
            return header
        known.left_the_path |= measurement.course.is_off_path and (
            spec.cell == known.cell or not (known.fresh or run.truncated)
        )
        if not (run.truncated or known.left_the_path) and spec.cell != known.cell and known.survey.complete:
            return self._compared(header, known, measurement.course.passages)
        return header

    def further_runs(
        self, estimates: Estimates, cost: Callable[[RunSpec], float]
    ) -> Iterator[tuple[RunSpec, bool]]:
        """Full runs that the timed ones so far call for, each with whether it may be left out."""
        for known in self._inputs.values():
            spec = RunSpec(
                known.cell, RunKind.SURVEY, round=len(estimates.runs(known.cell, RunKind.SURVEY)) + 1
            )
            asked = self._settings.survey is True and not estimates.sweep.surveyed_loops.get(known.cell.input)
            asked |= self._needs_one(estimates, known)
            if known.left_the_path:
                known.left_the_path, known.surveys, known.attempts = False, [], known.attempts + known.fresh
                known.unsteady, known.compared = set(), False
                yield spec, False
            elif self._wants_another(estimates, known) and (asked or cost(spec) < self.allowance):
                yield spec, not asked
            elif self._steps_may_differ(estimates, known):
                yield RunSpec(estimates.baseline(known.cell), RunKind.FULL), False

    def entries_to_cache(self, header: Sweep) -> dict[Cell, Entry]:
        """Notes what each new survey read, which must be done before any real file changes."""
        entries = {}
        for index, known in self._inputs.items():
            loops, survey = header.surveyed_loops.get(index, ()), known.survey
            if known.changed and (loops or (survey and survey.complete and self._cuts_timed_runs)):
                sources = known.sources or self._cache.sources(known.read)
                entries[known.cell] = Entry(sources, survey, loops, list(known.unsteady), known.compared)
        return entries

    def cache(self, entries: Mapping[Cell, Entry], outputs: Set[str]) -> None:
        for cell, entry in entries.items():
            self._cache.save(cell, entry, outputs)

    def _surveyed(self, header: Sweep, known: _Input, measurement: Measurement) -> Sweep:
        run, index, known.tried = measurement.run, known.cell.input, True
        if run.truncated:
            return header
        known.fresh, known.made = True, known.made + 1
        known.read, known.sources, known.changed = set(measurement.files.read), None, True
        if run.kind is RunKind.SURVEY and run.loops:
            loops = [*header.surveyed_loops.get(index, ()), *run.loops]
            return replace(header, surveyed_loops={**header.surveyed_loops, index: loops})
        if measurement.course.survey and MARKED not in run.times and not measurement.asked_truncated:
            known.surveys.append(measurement.course.survey)
        return self._planned(header, known)

    def _compared(self, header: Sweep, known: _Input, passages: Mapping[Point, float]) -> Sweep:
        assert known.survey
        counts = {point: known.survey.count(point) for point in known.survey.points}
        odd = {
            point
            for point, count in counts.items()
            if abs(passages.get(point, 0) - count) > SAME_PASSAGES * count
        }
        known.changed |= not known.compared or not odd <= known.unsteady
        known.compared, known.unsteady = True, known.unsteady | odd
        return self._planned(header, known) if known.loop and known.loop.pace in odd else header

    def _may_cut(self, known: _Input) -> bool:
        return bool(known.loop and known.loop.pace not in known.unsteady and known.attempts < MOST_ATTEMPTS)

    def _demands(self, workers: int, most_points: float, most_unseen: float, brief: bool = False) -> Demands:
        rate = self._settings.rate
        share = float(rate) if rate and rate != "auto" else None
        return Demands(share, workers, most_points, most_unseen, self._settings.region == LOOP, brief)

    def _cut_by(self, known: _Input, survey: Survey) -> tuple[MainLoop | None, Cut | str]:
        loop = survey.main_loop()
        steady = survey.main_loop(lambda point: point not in known.unsteady) if known.unsteady else loop
        if not loop:
            place, share = survey.heaviest()
            mark = f". A mark in the loop at {place} ({share:.0%} of the time) would help" * (share > 0)
            return None, f"it repeats nothing that a run could end at{mark}"
        if not steady or steady.share < loop.share / 2:
            return loop, "its steps depend on the thread count"
        if known.attempts >= MOST_ATTEMPTS:
            return loop, "it takes another path in each run"
        return steady, choose_cut(
            survey, steady, self._demands(known.cell.workers, MOST_TIMED_POINTS, MOST_UNSEEN)
        )

    def _planned(self, header: Sweep, known: _Input) -> Sweep:
        """By the middle one of its surveys."""
        plans = [(survey, *self._cut_by(known, survey)) for survey in known.surveys]
        plans.sort(key=lambda plan: plan[2].level if isinstance(plan[2], Cut) else math.inf)
        known.survey, known.loop, cut = plans[(len(plans) - 1) // 2] if plans else (None, None, "")
        before, known.timed = known.timed, cut if isinstance(cut, Cut) and self._cuts_timed_runs else None
        index, truncation = known.cell.input, header.truncations[known.cell.input]
        if known.timed != before or bool(truncation.window) != bool(known.timed):
            number = known.made
            truncation = replace(
                truncation, window=(known.timed.begin, known.timed.end, number) if known.timed else ()
            )
        loops = {**header.main_loops, index: known.loop} if known.loop else header.main_loops
        whole = {other: why for other, why in header.why_whole.items() if other != index}
        whole |= {index: cut} if isinstance(cut, str) and cut and self._cuts_timed_runs else {}
        header = replace(
            header, truncations={**header.truncations, index: truncation}, main_loops=loops, why_whole=whole
        )
        scouted = known.survey and not known.survey.complete
        return replace(header, steps_only=True, region=header.region or LOOP) if scouted else header

    def _wants_another(self, estimates: Estimates, known: _Input) -> bool:
        if self._settings.survey is False or not (runs := estimates.runs(known.cell)):
            return False
        if known.timed:
            odd = not known.timed.stationary and abs(math.log(known.timed.level)) > ODD_LEVEL
            return known.fresh and len(known.surveys) < stats.FEWEST and (odd or len(known.surveys) > 1)
        marked = [estimates.extrapolator(known.cell, loop) for loop in runs[0].loops if loop.truncated]
        return any(
            not (each.surveys or each.published or each.by_survey) or each.doubts_the_survey()
            for each in marked
        )

    def _needs_one(self, estimates: Estimates, known: _Input) -> bool:
        loops = [loop for run in estimates.runs(known.cell)[:1] for loop in run.loops if loop.truncated]
        return any(estimates.extrapolator(known.cell, loop).needs_a_survey() for loop in loops)

    def _steps_may_differ(self, estimates: Estimates, known: _Input) -> bool:
        """As where a program works in batches of one item for each thread. A short run cannot tell that from
        work that grows with the threads."""
        cell, complete = known.cell, known.survey and known.survey.complete
        settled = len(estimates.runs(cell)) >= min(stats.FEWEST, self._rounds()) and estimates.has_ratio(cell)
        if not (known.timed and complete and settled) or known.compared or estimates.is_baseline(cell):
            return False
        return abs(inflation(estimates, cell)) > ODD_WORK

    def _rounds(self) -> float:
        return math.inf if self._settings.repetitions == "auto" else int(self._settings.repetitions)
