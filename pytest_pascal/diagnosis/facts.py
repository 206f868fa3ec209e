"""Facts, and the loop that applies rules to them until nothing new follows."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.diagnosis.source import Sources
from pytest_pascal.model import Cell, Hotspot, Loss, TimeBreakdown

SMALLEST_FINDING = 0.04


@dataclass(frozen=True)
class Fact:
    """Two facts of one type with the same text are the same fact."""

    text: str
    because: tuple[Fact, ...] = field(default=(), compare=False, kw_only=True)

    def explain(self, depth: int = 0) -> str:
        """This fact, and under it the facts that it rests on."""
        return "\n".join(["  " * depth + self.text, *(fact.explain(depth + 1) for fact in self.because)])

    def roots(self) -> list[Fact]:
        return [root for fact in self.because for root in fact.roots()] or [self]


@dataclass(frozen=True)
class Idle(Fact):
    loss: Loss = field(compare=False)


@dataclass(frozen=True)
class Inflated(Fact):
    """The same work took longer in parallel."""

    share: float = field(compare=False)


@dataclass(frozen=True)
class Bound(Fact):
    """The replay's share of time lost to each cause, which no machine noise is in."""

    lost: dict[str, float] = field(compare=False)


@dataclass(frozen=True)
class Copies(Fact):
    """How independent copies of the baseline fared."""

    slowdown: float = field(compare=False)
    gauge: float | None = field(
        compare=False
    )  # the slowdown of a cache-resident loop, which is the machine's
    sharing_costs: float = field(compare=False)  # the least efficiency that is lost to running as one program


@dataclass(frozen=True)
class Sent(Fact):
    sender: int = field(compare=False)
    receiver: int = field(compare=False)


@dataclass(frozen=True)
class Finding(Fact):
    """A cause of lost efficiency. `loss` is the efficiency that removing it should gain."""

    rule: str = field(compare=False)
    loss: float = field(compare=False)
    location: str = field(compare=False)
    advice: str = field(compare=False)
    related: tuple[str, ...] = field(default=(), compare=False)  # other lines that it names
    absorbs: bool = field(default=False, compare=False)  # other findings from the same facts are part of it

    def __str__(self) -> str:
        return f"{self.rule} costs {self.loss:.2f}: {self.text}. {self.advice}"


FactType = TypeVar("FactType", bound=Fact)


@dataclass
class Case:
    """One cell under examination."""

    estimates: Estimates
    cell: Cell
    breakdown: TimeBreakdown
    sources: Sources
    facts: dict[Fact, None] = field(default_factory=dict)

    def known(self, kind: type[FactType]) -> list[FactType]:
        return [fact for fact in self.facts if isinstance(fact, kind)]

    def idle(self, *causes: str) -> list[Idle]:
        return [fact for fact in self.known(Idle) if fact.loss.cause in causes]

    def python_line(self, *who: str) -> str:
        """The line of the first of these that was seen."""
        lines = next((run.python_lines for run in self.estimates.sweep.runs if run.python_lines), {})
        return next((lines[each] for each in who if each in lines), "")

    def hotspot(self, after: str | None, before: str | None) -> Hotspot | None:
        """The work that kept others idle most, between two calls. None stands for any call."""
        runs = [
            run for run in self.estimates.sweep.runs if run.hotspots and run.cell.input == self.cell.input
        ]
        seen = min(runs, key=lambda run: run.cell != self.cell).hotspots if runs else []
        return next(
            (own for own in seen if after in (None, own.location) and before in (None, own.other)), None
        )

    def name(self, worker: int) -> str:
        return self.breakdown.threads[worker] if 0 <= worker < len(self.breakdown.threads) else "a thread"


Rule = Callable[[Case], Iterable[Fact]]
RULES: dict[str, Rule] = {}


def rule(name: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES[name] = function
        return function

    return register


def derive(case: Case) -> None:
    known = -1
    while known != len(case.facts):
        known = len(case.facts)
        for apply in RULES.values():
            for fact in list(apply(case)):
                case.facts.setdefault(fact)


def by_place(facts: list[Idle], place: Callable[[Loss], str]) -> list[tuple[str, float, tuple[Idle, ...]]]:
    """Each source line's facts, largest first, with their total share."""
    grouped: dict[str, list[Idle]] = {}
    for fact in sorted(facts, key=lambda fact: -fact.loss.share):
        grouped.setdefault(place(fact.loss), []).append(fact)
    return [(location, sum(fact.loss.share for fact in own), tuple(own)) for location, own in grouped.items()]
