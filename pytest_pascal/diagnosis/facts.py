"""Facts, and the rules that derive findings from them."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.diagnosis.callers import Callers
from pytest_pascal.diagnosis.growth import Growth
from pytest_pascal.diagnosis.source import Sources
from pytest_pascal.model import Cell, Hotspot, Loss, TimeBreakdown
from pytest_pascal.model.runs import ProfileRun

SMALLEST_FINDING = 0.04  # starting threads and an uneven machine cost a healthy program this much
CLEAR_INFLATION = 0.08  # it compares two counts' times, and so has twice the noise of a wait


@dataclass(frozen=True, eq=False)
class Fact:
    """A fact is what was observed or derived, so two with the same words are still two."""

    text: str
    because: tuple[Fact, ...] = field(default=(), kw_only=True)

    def explain(self, depth: int = 0) -> str:
        """Gives this fact, and under it the facts that it rests on."""
        return "\n".join(["  " * depth + self.text, *(fact.explain(depth + 1) for fact in self.because)])

    def roots(self) -> list[Fact]:
        return [root for fact in self.because for root in fact.roots()] or [self]


@dataclass(frozen=True, eq=False)
class Idle(Fact):
    loss: Loss


@dataclass(frozen=True, eq=False)
class Inflated(Fact):
    """The same work took longer in parallel."""

    share: float
    beyond_noise: bool = False  # of the runs and of the machine


@dataclass(frozen=True, eq=False)
class Grown(Fact):
    """A part of the inflation, and the line whose time grew most by it."""

    growth: Growth
    repeated: Growth | None = None  # the same, if it looks like repeated work


@dataclass(frozen=True, eq=False)
class Crowded(Fact):
    """The program's threads queued behind each other for the CPUs."""


@dataclass(frozen=True, eq=False)
class Bound(Fact):
    """The replay's share of time lost to each cause, which no machine noise is in."""

    lost: dict[str, float]


@dataclass(frozen=True, eq=False)
class Copies(Fact):
    """How independent copies of the baseline fared."""

    own_slowdown: float  # the least that the CPUs' speed leaves unexplained
    sharing_costs: float  # the least efficiency that is lost to running as one program


@dataclass(frozen=True, eq=False)
class Sent(Fact):
    sender: int
    receiver: int


@dataclass(frozen=True, eq=False)
class Finding(Fact):
    """A cause of lost efficiency. `loss` is the efficiency that removing it should gain."""

    rule: str
    loss: float
    location: str
    remedy: str
    related: tuple[str, ...] = ()  # other lines that it names
    absorbs: bool = False  # other findings from the same facts are part of it
    finer_cause: str = ""

    @property
    def cause(self) -> str:
        """Gives the finer cause where one is known, or else the rule."""
        return self.finer_cause or self.rule

    @property
    def title(self) -> str:
        return self.rule if self.cause == self.rule else f"{self.rule} ({self.cause})"

    @property
    def advice(self) -> str:
        """Gives what to do. It is empty where the evidence fits no cause."""
        has_own_gain = self.remedy.endswith(".")
        return (
            self.remedy
            if has_own_gain or not (self.remedy and self.loss)
            else f"{self.remedy}: up to {self.loss:.2f} more efficiency."
        )

    def __str__(self) -> str:
        return (
            self.title
            + (f" costs {self.loss:.2f}" if self.loss else "")
            + f": {self.text}. {self.advice}".rstrip()
        )


FactType = TypeVar("FactType", bound=Fact)


@dataclass
class Case:
    """One cell under examination."""

    estimates: Estimates
    cell: Cell
    breakdown: TimeBreakdown
    sources: Sources
    facts: list[Fact] = field(default_factory=list)

    def known(self, kind: type[FactType]) -> list[FactType]:
        return [fact for fact in self.facts if isinstance(fact, kind)]

    def idle(self, *causes: str) -> list[Idle]:
        """Lists the waits with these causes, or else all, except those that a rule has read anew."""
        reread = {older for fact in self.known(Idle) for older in fact.because}
        waits = (fact for fact in self.known(Idle) if fact not in reread)
        return [fact for fact in waits if not causes or fact.loss.cause in causes]

    @property
    def profile_runs(self) -> list[ProfileRun]:
        """Lists the profile runs of parallel counts at its input, its own first."""
        runs = [
            run
            for run in self.estimates.sweep.profile_runs
            if run.hotspots or run.python_lines or run.profile
        ]
        alike = [run for run in runs if run.cell.input == self.cell.input and run.cell.workers > 1]
        return sorted(alike, key=lambda run: run.cell != self.cell)

    @functools.cached_property
    def callers(self) -> Callers:
        return Callers(run.profile for run in self.profile_runs if run.profile)

    def python_line(self, *who: str) -> str:
        """Gives the line of the first of these that was seen."""
        lines = next((run.python_lines for run in self.profile_runs if run.python_lines), {})
        return next((lines[each] for each in who if each in lines), "")

    def hotspot(self, after: str | None, before: str | None, inside: bool | None = None) -> Hotspot | None:
        """Gives the work that kept others idle most, between two calls.

        None stands for any call.

        A region starts and ends on one line, so `inside` says which side is meant, where both were seen."""
        seen = next((run.hotspots for run in self.profile_runs if run.hotspots), ())
        between = [
            own
            for own in map(self.callers.in_hotspot, seen)
            if after in (None, own.location) and before in (None, own.other)
        ]
        return min(between, key=lambda own: inside not in (None, own.inside), default=None)

    def name(self, worker: int) -> str:
        return self.breakdown.threads[worker] if 0 <= worker < len(self.breakdown.threads) else "a thread"


Rule = Callable[[Case], Iterable[Fact]]
RULES: dict[str, Rule] = {}


class Stage(enum.IntEnum):
    REREADING_FIRST = 0  # by what was measured besides the waits
    REREADING = 1  # gives a wait a better cause than the trace could
    REREADING_LAST = 2  # of what no other rule has explained
    STRUCTURE = 3  # says how the ranks are related
    FINDINGS = 4


STAGES: dict[str, Stage] = {}


def rule(name: str, stage: Stage = Stage.FINDINGS) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES[name], STAGES[name] = function, stage
        return function

    return register


def derive(case: Case) -> None:
    """Applies the rules in their stages, so that each sees all that those before it have concluded."""
    for name in sorted(RULES, key=STAGES.__getitem__):
        case.facts += list(RULES[name](case))


def by_place(facts: list[Idle], place: Callable[[Loss], str]) -> list[tuple[str, float, tuple[Idle, ...]]]:
    """Gives each source line's facts, largest first, with their total share."""
    grouped: dict[str, list[Idle]] = {}
    for fact in sorted(facts, key=lambda fact: -fact.loss.share):
        grouped.setdefault(place(fact.loss), []).append(fact)
    return [(location, sum(fact.loss.share for fact in own), tuple(own)) for location, own in grouped.items()]
