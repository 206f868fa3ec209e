"""A check takes evidence and gives a decision. wording.py turns that into a verdict.

A check says what would pass it and what would fail it. Its parts are joined with `&` and `|`, in
three-valued logic."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.model import SEVERITY, Cell, Need, Outcome
from pytest_pascal.stats import Figure, Look


class Reason(enum.Enum):
    """Of two with the same outcome, the earlier one is given."""

    MET = enum.auto()
    NOTHING_ESTIMATED = enum.auto()
    NOT_COMPARED = enum.auto()  # no verdict: gaps.py says what was left out
    NO_SIGN = enum.auto()  # no verdict: nobody asked, and nothing is amiss

    STRUCTURE = enum.auto()  # the replay allows no more
    GAUGE_STEADY = enum.auto()  # and so the machine is not the cause
    COPIES_STEADY = enum.auto()  # the same
    MISSED = enum.auto()
    WRONG_TOTAL = enum.auto()
    CRASHED = enum.auto()  # in a replay run
    UNREPEATABLE = enum.auto()  # the baseline's result differs from run to run
    NO_MATCH = enum.auto()
    OTHER_OUTPUT = enum.auto()  # with less work
    LESS_THAN_BEFORE = enum.auto()  # less work, which the other commit did

    OTHER_DAY = enum.auto()
    BUSY_RECORD = enum.auto()
    MACHINE = enum.auto()
    CONTENTION = enum.auto()
    UNBLAMED = enum.auto()
    FLATTERED = enum.auto()  # by the speeds that the two counts met
    NOISY_STRUCTURE = enum.auto()
    UNEXCUSED = enum.auto()  # the bound fell, and the time may or may not make up for it
    NOISE = enum.auto()
    DISTRUSTED = enum.auto()
    NO_REPLAY = enum.auto()
    CEILING_MAY = enum.auto()  # meet the limit that the bound misses
    CONTRADICTED = enum.auto()  # timed runs disagree with the replay
    NO_FULL_RUN = enum.auto()
    NOT_COMPARABLE = enum.auto()
    NO_OUTPUT = enum.auto()
    EMPTY_OUTPUT = enum.auto()
    SUPERLINEAR = enum.auto()  # less work, or a gain from the caches

    @property
    def outcome(self) -> Outcome:
        """By the three groups above."""
        if self.value < Reason.STRUCTURE.value:
            return "pass"
        return "fail" if self.value < Reason.OTHER_DAY.value else "inconclusive"


@dataclass(frozen=True)
class Decision:
    reason: Reason
    figures: Mapping[str, Figure | None] = field(default_factory=dict)
    needs: tuple[Need, ...] = ()  # the runs that could settle it, the most telling first
    facts: Mapping[str, str] = field(default_factory=dict)  # what it found besides figures

    @property
    def outcome(self) -> Outcome:
        return self.reason.outcome

    @property
    def is_cut_short(self) -> bool:
        return bool(self.needs) and self.outcome == "inconclusive"

    def __and__(self, other: Decision) -> Decision:
        """The worse of the two. A failure settles it. A pass may still need runs that could undo it."""
        worse = min(self, other, key=lambda each: (SEVERITY.index(each.outcome), each.reason.value))
        return worse if worse.outcome == "fail" else replace(worse, needs=self.needs + other.needs)

    def __or__(self, other: Decision) -> Decision:
        """The better of the two. A pass settles it."""
        better = min(self, other, key=lambda each: (-SEVERITY.index(each.outcome), each.reason.value))
        return better if better.outcome == "pass" else replace(better, needs=self.needs + other.needs)

    def showing(self, figures: Mapping[str, Figure | None]) -> Decision:
        return replace(self, figures=figures)


def decided(
    passes: bool,
    fails: bool,
    needs: tuple[Need, ...] = (),
    miss: Reason = Reason.MISSED,
    doubt: Reason = Reason.NOISE,
) -> Decision:
    """`needs`: the runs that could settle it, if it does neither."""
    if passes or fails:
        return Decision(Reason.MET if passes else miss)
    return Decision(doubt, needs=needs)


class Check(Protocol):
    @property
    def name(self) -> str:
        """The setting that asks for it."""

    @property
    def cell(self) -> Cell: ...

    def decide(self, evidence: Estimates, look: Look) -> Decision: ...
