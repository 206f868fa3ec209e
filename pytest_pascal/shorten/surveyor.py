"""Decides which runs are surveys, and how the others are cut by them. The engine sees only this class.

Without marks, the first timed run at the most threads is the survey, since it runs whole anyway. With
marks, a survey is a run of its own, made where the budget allows."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from pytest_pascal.model import LOOP, Cell, Cut, Run, RunKind, RunSpec, Sweep, Truncation
from pytest_pascal.model.sweep import Results
from pytest_pascal.settings.measuring import Settings
from pytest_pascal.shorten import marked
from pytest_pascal.shorten.readout import Course
from pytest_pascal.shorten.survey_cache import Entry, Sources, SurveyCache
from pytest_pascal.shorten.unmarked import Unmarked
from pytest_pascal.stats import FEWEST

FOR_SURVEYS = 1 / 3  # of the budget, for those that are not needed to cut at all
SCOUTING = 0.1  # of the budget, that a program runs for in place of a survey
SHORTEST_SCOUTING = 0.5  # seconds


@dataclass
class _Input:
    """What is known of the program on one input."""

    cells: Sequence[Cell]
    unmarked: Unmarked
    is_tried: bool = False  # A run has looked for its progress points.
    is_fresh: bool = False  # Its survey is not from the cache.
    plans: int = 0  # counts the ways in which its runs have been cut
    cuts: Mapping[Cell, Cut] = field(default_factory=dict)  # the latest of those
    read: set[str] = field(default_factory=set)
    sources: Sources | None = None  # the state of what it read, from before any real file was changed

    @property
    def widest(self) -> Cell:
        return self.unmarked.widest


class Surveyor:
    def __init__(self, header: Sweep, settings: Settings, cache: SurveyCache) -> None:
        self.allowance = FOR_SURVEYS * settings.budget_for()
        self.cached_reads, self.cached_outputs = set[str](), set[str]()
        self._settings, self._cache = settings, cache
        self._inputs: dict[int, _Input] = {}
        is_wanted = settings.survey is not False or settings.rate not in (None, 1)
        for index in {cell.input for cell in header.cells if is_wanted}:
            cells = [cell for cell in header.cells if cell.input == index]
            widest = max(cells, key=lambda cell: (cell.workers not in header.crowded, cell.workers))
            self._inputs[index] = _Input(cells, Unmarked(cells, widest, settings, Path(header.root)))

    def anew(self, header: Sweep) -> Surveyor:
        return Surveyor(header, self._settings, self._cache)

    def allow_for(self, round_seconds: float, spent: float) -> None:
        """Sets the time for optional surveys. An automatic budget is known only after a round."""
        self.allowance = FOR_SURVEYS * self._settings.budget_for(round_seconds) - spent

    def begin(self, header: Sweep) -> Sweep:
        """Adds what cached surveys say."""
        for index, known in self._inputs.items():
            entry = self._cache.load(known.widest) if self._settings.survey is not False else None
            if not entry or (entry.surveys and not known.unmarked.cuts_timed_runs):
                continue
            known.is_tried, known.sources, found = True, entry.sources, known.unmarked
            found.surveys, found.count = list(entry.surveys), entry.count
            others = (replace(cell, input=index) for cell, _ in entry.others)
            found.others = {
                cell: own for cell, (_, own) in zip(others, entry.others, strict=True) if cell in known.cells
            }
            found.replan()
            self.cached_reads.update(entry.sources.files)
            self.cached_outputs.update(entry.outputs)
            loops = {**header.surveyed_loops, index: entry.loops} if entry.loops else header.surveyed_loops
            header = replace(header, surveyed_loops=loops, cached_surveys=[*header.cached_surveys, index])
            header = self._planned(header, known)
        return header

    def leads(self, spec: RunSpec) -> bool:
        """Says whether other runs depend on this one."""
        known = self._inputs.get(spec.cell.input)
        if not known or known.is_tried or known.widest != spec.cell:
            return False
        return known.unmarked.cuts_timed_runs or self._settings.region == LOOP

    def prepare(self, spec: RunSpec) -> RunSpec:
        if not (known := self._inputs.get((spec.copies_of or spec.cell).input)) or spec.cut:
            return spec
        if self._is_a_survey(known, spec):
            if self._settings.survey is False:
                seconds = max(SCOUTING * self._settings.budget_for(), SHORTEST_SCOUTING)
                return replace(spec, surveys=True, survey_seconds=seconds)
            return replace(spec, surveys=True, counts_items=known.unmarked.cuts_timed_runs)
        if spec.kind.traits.one_cpu:
            known.unmarked.note_replay(spec.cell.workers)
        return replace(spec, cut=self.cut_for(spec))

    def cut_for(self, spec: RunSpec) -> Cut | None:
        known = self._inputs.get((spec.copies_of or spec.cell).input)
        if not known or self._is_a_survey(known, spec):
            return None
        planned = FEWEST if self._settings.repetitions == "auto" else int(self._settings.repetitions)
        return spec.cut or known.unmarked.cut_for(spec, planned)

    def cut_nothing(self, header: Sweep) -> Sweep:
        """Has every further run made whole, with marks or without."""
        self._settings = dataclasses.replace(self._settings, rate=1, survey="auto")
        for known in self._inputs.values():
            known.unmarked.settings = self._settings
            header = self._planned(header, known)
        return replace(header, truncations=dict.fromkeys(header.truncations, Truncation()))

    def stop_thinning(self, header: Sweep, spec: RunSpec) -> Sweep:
        """Has a program run whole that could not bear a sample of its static loop."""
        known = self._inputs[(spec.copies_of or spec.cell).input]
        known.unmarked.stop_thinning()
        return self._planned(header, known)

    def take(self, header: Sweep, spec: RunSpec, run: Run, course: Course, read: Set[str]) -> Sweep:
        """Learns what a run has shown. `read` are the files that it read."""
        if not (known := self._inputs.get((spec.copies_of or spec.cell).input)):
            return header
        if spec.surveys:
            return self._surveyed(header, known, run, course, read)
        if spec.cut and spec.cut.end and spec.kind in (RunKind.TIMED, RunKind.CALIBRATION):
            known.unmarked.take_cut_run(spec, run, course, known.is_fresh)
        return self._planned(header, known)

    def further_runs(self, results: Results) -> Iterator[list[tuple[list[RunSpec], bool]]]:
        """Lists for each input the groups of runs that it calls for, of which the first that fits is made.

        Each group comes with whether it may be left out."""
        for known in self._inputs.values():
            surveys = [
                run.round for run in results.runs if run.kind is RunKind.SURVEY and run.cell in known.cells
            ]
            number = 1 + max(surveys, default=0)
            if known.unmarked.has_left_the_path:
                known.unmarked.start_over(known.is_fresh)
                yield [([RunSpec(known.widest, RunKind.SURVEY, round=number)], False)]
            elif cut := known.unmarked.counting_cut:
                yield [([RunSpec(known.widest, RunKind.CALIBRATION, cut=cut)], False)]
            elif self._settings.survey is not False and {run.cell for run in results.timed_runs} >= set(
                known.cells
            ):
                wanted = marked.wanted_surveys(
                    results, known.cells, known.widest, self._settings.survey is True
                )
                yield [
                    ([RunSpec(cell, RunKind.SURVEY, round=number) for cell in cells], is_optional)
                    for cells, is_optional in wanted
                ]

    def unchecked_steps(self, results: Sweep) -> list[int]:
        """Lists the inputs at which a count that never ran whole may take another number of steps."""

        def is_unchecked(known: _Input) -> bool:
            found, loop = known.unmarked, known.unmarked.plan.loop
            has_steps = bool(known.cuts and loop and loop.unit == "steps" and found.lacks_other_counts)
            return has_steps or marked.lacks_other_counts(results, known.cells, known.widest)

        return [index for index, known in self._inputs.items() if is_unchecked(known)]

    def entries_to_cache(self, header: Sweep) -> dict[Cell, Entry]:
        """Notes what each new survey read, which must be done before any real file changes."""
        entries = {}
        for index, known in self._inputs.items():
            found, loops = known.unmarked, header.surveyed_loops.get(index, ())
            if known.is_fresh and (
                loops or (found.surveys and found.cuts_timed_runs and not found.is_scouted)
            ):
                sources = self._cache.sources(known.read.union(known.sources.files if known.sources else ()))
                entries[known.widest] = Entry(
                    sources, found.surveys, list(found.others.items()), found.count, loops
                )
        return entries

    def cache(self, entries: Mapping[Cell, Entry], outputs: Set[str]) -> None:
        for cell, entry in entries.items():
            self._cache.save(cell, entry, outputs)

    def _is_a_survey(self, known: _Input, spec: RunSpec) -> bool:
        if spec.kind is not RunKind.TIMED:
            return spec.kind is RunKind.SURVEY
        return known.unmarked.wants_a_whole_round or (spec.cell == known.widest and not known.is_tried)

    def _surveyed(self, header: Sweep, known: _Input, run: Run, course: Course, read: Set[str]) -> Sweep:
        index, known.is_tried = run.cell.input, True
        if run.truncated:
            return header
        known.is_fresh, known.read = True, known.read | read
        header = replace(header, cached_surveys=[each for each in header.cached_surveys if each != index])
        if run.kind is RunKind.SURVEY and run.loops:
            loops = [replace(loop, workers=run.cell.workers) for loop in run.loops]
            every = {**header.surveyed_loops, index: [*header.surveyed_loops.get(index, ()), *loops]}
            return replace(header, surveyed_loops=every)
        known.unmarked.take_survey(run.cell, course.survey)
        return self._planned(header, known)

    def _planned(self, header: Sweep, known: _Input) -> Sweep:
        """Notes in the header how the input is now cut. Runs that were cut in another way no longer count."""
        found, index = known.unmarked, known.widest.input
        cuts = found.plan.cuts if found.cuts_timed_runs and not found.wants_a_whole_round else {}
        if cuts != known.cuts:
            known.cuts, known.plans = cuts, known.plans + 1
        cut = cuts.get(known.widest)
        truncation = replace(
            header.truncations[index], window=(cut.begin, cut.end, known.plans) if cut else ()
        )
        why = found.plan.why_whole if found.cuts_timed_runs and not cuts else ""
        header = replace(
            header,
            truncations={**header.truncations, index: truncation},
            main_loops=_with(header.main_loops, index, found.plan.loop),
            why_whole=_with(header.why_whole, index, why),
        )
        return replace(header, steps_only=True, region=header.region or LOOP) if found.is_scouted else header


Value = TypeVar("Value")


def _with(by_input: Mapping[int, Value], index: int, value: Value | None) -> dict[int, Value]:
    others = {other: own for other, own in by_input.items() if other != index}
    return {**others, index: value} if value else others
