"""Cuts the runs of one input of a program without marks, and asks for the whole runs that this rests on."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from statistics import median

from msgspec import structs

from pytest_pascal.model import LOOP, PROGRAM, Cell, Cut, Run, RunSpec
from pytest_pascal.model.survey import MainLoop
from pytest_pascal.settings.measuring import Settings
from pytest_pascal.shorten import thinning
from pytest_pascal.shorten.cutting import MOST_NOISE, MOST_UNSEEN, Demands
from pytest_pascal.shorten.planning import OTHER_STEPS, CutPlan, Planner, first_sound_cut
from pytest_pascal.shorten.readout import Course
from pytest_pascal.shorten.survey import SAME_IDLENESS, Survey

WORTH_CUTTING = 0.5  # seconds of a survey; where no rate is stated, a shorter program is replayed whole
MOST_TIMED_POINTS = 2_000_000  # half of what the runtime's log of a window holds
MOST_REPLAYED_POINTS = 60_000  # times threads: a tenth of what the event log holds, and about a second
UNSAMPLED = 0.08  # of the time may be serial work that a profile ends before; more would be a finding
UNSEEN_IN_A_BOUND = 0.02  # of the time; little as that is, many threads feel it
MOST_ATTEMPTS = 2  # surveys whose path a run may leave, before none is followed


class Unmarked:
    def __init__(self, cells: Sequence[Cell], widest: Cell, settings: Settings, root: Path) -> None:
        self._cells, self.widest, self.settings, self._root = cells, widest, settings, root
        self.surveys: list[Survey] = []  # at the widest cell
        self.others: dict[Cell, Survey | None] = {}
        self.count: thinning.Count | None = None
        self.plan = CutPlan()
        self.has_left_the_path = False
        self._attempts, self._most_replayed = 0, 0
        self._may_thin, self._thinned = True, list[tuple[float, float]]()

    @property
    def cuts_timed_runs(self) -> bool:
        return self.settings.rate not in (None, 1)

    @property
    def is_scouted(self) -> bool:
        """Says whether the program was ended after a time, in place of a survey."""
        return bool(self.surveys) and not self.surveys[-1].complete

    @property
    def lacks_other_counts(self) -> bool:
        return len(self.others) < len(self._cells) - 1

    @property
    def wants_a_whole_round(self) -> bool:
        """Asks for a survey at each count where that is affordable, or where runs would be whole anyway."""
        if not self.surveys or not self.cuts_timed_runs or self.is_scouted or not self.lacks_other_counts:
            return False
        work = self.surveys[-1].length * self.widest.workers
        seconds = sum(work / cell.workers for cell in self._cells if cell != self.widest)
        return not self.plan.cuts or seconds <= self.settings.budget_for()

    @property
    def counting_cut(self) -> Cut | None:
        """Gives the cut of a run that counts the iterations of a static loop, if that is still to be done."""
        region = self._static_loop
        return thinning.counting_cut(self.surveys[-1], region) if region and not self.count else None

    def take_survey(self, cell: Cell, survey: Survey | None) -> None:
        if cell != self.widest:
            self.others[cell] = survey
        elif survey:
            self.surveys.append(survey)
        self.replan()

    def take_cut_run(self, spec: RunSpec, run: Run, course: Course, is_fresh: bool) -> None:
        assert spec.cut
        if not spec.cut.thinning:
            is_telling = spec.cell == self.widest or spec.cut.is_own or not (is_fresh or run.truncated)
            self.has_left_the_path |= course.is_off_path and is_telling
        elif not spec.cut.thinning.parts:
            self.count, self._may_thin = course.count, course.count is not None
            self.replan()
        elif course.is_off_path or (spec.cell == self.widest and not self._is_like_the_whole(run, course)):
            self.stop_thinning()

    def stop_thinning(self) -> None:
        self._may_thin = False
        self.replan()

    def start_over(self, is_fresh: bool) -> None:
        """Forgets the surveys, whose path a run has left."""
        self.has_left_the_path, self._attempts = False, self._attempts + is_fresh
        self.surveys, self.others = [], {}
        self.replan()

    def replan(self) -> None:
        if not self.surveys:
            self.plan = CutPlan()
            return
        demands = self._demands(self.widest.workers, MOST_TIMED_POINTS, MOST_UNSEEN)
        others = {} if self.lacks_other_counts else self.others
        self.plan = Planner(self._cells, self.widest, self.surveys, others, demands).plan()
        if self._attempts >= MOST_ATTEMPTS:
            self.plan = CutPlan(self.plan.loop, why_whole="it takes another path in each run")
        elif (
            (region := self._static_loop) and self.count and (cuts := self._thinned_cuts(region, self.count))
        ):
            self.plan = CutPlan(cuts[self.widest].loop, cuts)

    def cut_for(self, spec: RunSpec, planned_rounds: float) -> Cut | None:
        loop, traits = self.plan.loop, spec.kind.traits
        whole = Cut(loop) if loop and not loop.is_thinned and not loop.pace.kind.is_item else None
        if traits.one_cpu or traits.stack_samples:
            return whole and self._for_a_replay_or_profile(spec, whole)
        if traits.whole or not self.cuts_timed_runs:
            return whole
        # More short runs would not narrow what rests on one survey at each count.
        if self.plan.is_own and spec.round >= planned_rounds:
            return whole
        return self.plan.cuts.get(spec.copies_of or spec.cell, whole)

    def note_replay(self, workers: int) -> None:
        self._most_replayed = max(self._most_replayed, workers)

    def _for_a_replay_or_profile(self, spec: RunSpec, whole: Cut) -> Cut | None:
        survey, traits = self.surveys[-1], spec.kind.traits
        workers = max(spec.cell.workers, self._most_replayed)  # so that the work of replays can be compared
        most = MOST_REPLAYED_POINTS / workers
        is_cheap = survey.length < WORTH_CUTTING and survey.passages(survey.begin, survey.end) < most
        is_cut = self.cuts_timed_runs and bool(self.plan.cuts)
        is_unsteady = self._attempts >= MOST_ATTEMPTS or self.plan.why_whole == OTHER_STEPS
        if self.settings.rate == 1 or is_unsteady or (is_cheap and not is_cut):
            return whole
        demands = self._demands(workers, most, UNSEEN_IN_A_BOUND, traits.one_cpu)
        cut = first_sound_cut(self.surveys, whole.loop, demands)
        if not isinstance(cut, Cut):
            return whole if survey.complete else self.plan.cuts.get(self.widest)
        unsampled = cut.serial_in_loop + cut.serial_after if traits.stack_samples and survey.complete else 0.0
        return whole if unsampled > UNSAMPLED * survey.length else cut

    @property
    def _static_loop(self) -> MainLoop | None:
        if not (self.surveys and self.cuts_timed_runs and self._may_thin) or self.is_scouted:
            return None
        region = thinning.lone_region(self.surveys[-1])
        return region if region and not thinning.may_use_its_number(region, self._root) else None

    def _thinned_cuts(self, region: MainLoop, count: thinning.Count) -> dict[Cell, Cut]:
        survey, share = self.surveys[-1], self._share
        cuts = thinning.thinned_cuts(survey, region, count, self._cells, share)
        start, stop = thinning.extent_of(survey, region)

        def timed(cell: Cell, cut: Cut) -> Cut:
            loop = (stop - start) * survey.workers / cell.workers * (cut.end - 1) / cut.loop.steps
            return structs.replace(cut, seconds=start - survey.begin + loop)

        return {cell: timed(cell, cut) for cell, cut in cuts.items()}

    def _is_like_the_whole(self, run: Run, course: Course) -> bool:
        """Holds thinned runs against the survey. A loop that deals out small chunks in turn is unlike it."""
        assert self.plan.loop
        self._thinned.append((run.times[PROGRAM], course.idleness))
        seconds, idleness = (median(column) for column in zip(*self._thinned, strict=True))
        extents = [(each, thinning.extent_of(each, self.plan.loop)) for each in self.surveys]
        return any(
            1 / MOST_NOISE < seconds / survey.length < MOST_NOISE
            and abs(idleness - survey.idleness(*extent)[0]) < SAME_IDLENESS
            for survey, extent in extents
        )

    @property
    def _share(self) -> float | None:
        rate = self.settings.rate
        return float(rate) if rate and rate != "auto" else None

    def _demands(self, workers: int, most_points: float, most_unseen: float, brief: bool = False) -> Demands:
        return Demands(self._share, workers, most_points, most_unseen, self.settings.region == LOOP, brief)
