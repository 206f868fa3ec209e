"""Chooses how each count's runs of one input are cut, from the surveys that there are.

A survey at the most threads serves every count where its first steps are like the rest. Surveys at the other
counts check that. Where they do not bear it out, each count is scaled by its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from pytest_pascal.model import Cell, Cut, Point
from pytest_pascal.model.survey import MainLoop
from pytest_pascal.shorten.cutting import (
    Demands,
    choose_cut,
    choose_window,
    misfit,
    own_cut,
    why_chunks_matter,
)
from pytest_pascal.shorten.kinds.base import SCALES_ALIKE
from pytest_pascal.shorten.survey import FEWEST_PASSAGES, Survey

SAME_PASSAGES = 0.1  # relative; the order of a sum may change when a solver converges
OTHER_STEPS = "its steps depend on the thread count"


@dataclass(frozen=True)
class CutPlan:
    loop: MainLoop | None = None
    cuts: Mapping[Cell, Cut] = field(default_factory=dict)  # A cell that has none runs whole.
    why_whole: str = ""

    @property
    def is_own(self) -> bool:
        return any(cut.is_own for cut in self.cuts.values())


def first_sound_cut(surveys: Sequence[Survey], loop: MainLoop, demands: Demands) -> Cut | str:
    """Tries each survey of one count, since a phase of the program shows in all, and noise does not."""
    found = [choose_cut(survey, loop, demands) for survey in surveys if loop.pace in survey.points]
    cuts = [cut for cut in found if isinstance(cut, Cut)]
    return min(cuts, key=lambda cut: (cut.end, cut.level_error), default=None) or found[-1]


@dataclass(frozen=True)
class Planner:
    cells: Sequence[Cell]
    widest: Cell
    surveys: Sequence[Survey]  # at the widest cell
    others: Mapping[Cell, Survey | None]  # None for a whole run that passed no point
    demands: Demands

    def plan(self) -> CutPlan:
        survey = self.surveys[-1]
        loop, steady = survey.main_loop(), survey.main_loop(self._is_steady)
        if loop and steady and steady.share >= loop.share / 2:
            return self._by_steps(steady)
        if self.others and (items := survey.items_loop(self._is_steady)) and (plan := self._by_items(items)):
            return plan
        if not loop:
            place, share = survey.heaviest()
            mark = f". A mark in the loop at {place} ({share:.0%} of the time) would help" if share else ""
            return CutPlan(why_whole=f"it repeats nothing that a run could end at{mark}")
        # One rank may make no call at all. It then runs whole, and the others are still cut.
        silent = [
            cell for cell, own in self.others.items() if not own or own.count(loop.pace) < FEWEST_PASSAGES
        ]
        if all(self._agrees(self.others[cell], loop.pace) for cell in self.others.keys() - silent):
            return CutPlan(loop, self._own_cuts(loop), OTHER_STEPS)
        return CutPlan(loop, why_whole=OTHER_STEPS)

    def _agrees(self, other: Survey | None, point: Point) -> bool:
        count = self.surveys[-1].count(point)
        return bool(other and abs(other.count(point) - count) <= SAME_PASSAGES * count)

    def _is_steady(self, point: Point) -> bool:
        return all(self._agrees(other, point) for other in self.others.values())

    def _by_steps(self, loop: MainLoop) -> CutPlan:
        cut = first_sound_cut(self.surveys, loop, self.demands)
        if isinstance(cut, Cut) and (shared := self._shared(cut)):
            return CutPlan(loop, shared)
        why = cut if isinstance(cut, str) else "its later steps scale unlike the first"
        is_possible = self.others and not why_chunks_matter(self.surveys[-1], loop, self.demands.workers)
        return CutPlan(loop, self._own_cuts(loop) if is_possible else {}, why)

    def _by_items(self, loop: MainLoop) -> CutPlan | None:
        cuts = self._own_cuts(loop)
        if len(cuts) < len(self.cells):
            return None
        return CutPlan(loop, self._shared(replace(cuts[self.widest], is_own=False)) or cuts)

    def _shared(self, cut: Cut) -> dict[Cell, Cut]:
        """Gives every cell this cut, unless a whole run at another count contradicts it."""
        latest = self.surveys[-1]
        others = [each for each in self.others.values() if each]
        worst = max((abs(misfit(cut, each) - misfit(cut, latest)) for each in others), default=0.0)
        steps = {each.count(cut.loop.pace) for each in (latest, *others)}
        if worst > SCALES_ALIKE or max(steps) - min(steps) > SAME_PASSAGES / 5 * max(steps) + 1:
            return {}
        return {cell: self._timed(replace(cut, unseen=cut.unseen + worst), cell) for cell in self.cells}

    def _own_cuts(self, loop: MainLoop) -> dict[Cell, Cut]:
        if not (window := choose_window(self.surveys[-1], loop, self.demands.share)):
            return {}
        cuts = {}
        for cell, survey in {**self.others, self.widest: self.surveys[-1]}.items():
            if survey and (count := int(survey.count(loop.pace))) > window[1]:
                cuts[cell] = own_cut(survey, replace(loop, steps=count - loop.first + 1), *window)
        return (
            {cell: self._timed(cut, cell) for cell, cut in cuts.items() if cut} if cuts[self.widest] else {}
        )

    def _timed(self, cut: Cut, cell: Cell) -> Cut:
        """Adds how long the run is likely to take. Without a survey of its own, it is taken to scale well."""
        survey = self.others.get(cell) or self.surveys[-1]
        opens, closes = survey.passed(survey.points.index(cut.loop.pace), np.array([cut.loop.first, cut.end]))
        return replace(
            cut, seconds=float(opens - survey.begin + (closes - opens) * survey.workers / cell.workers)
        )
