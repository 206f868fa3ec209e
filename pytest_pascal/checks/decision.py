"""A check takes evidence and gives a decision. wording.py turns that into a verdict."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.model import Cell, Need, Outcome
from pytest_pascal.stats import Figure, Look


class Reason(enum.Enum):
    MET = enum.auto()
    NOTHING_ESTIMATED = enum.auto()
    FASTER = enum.auto()
    NOT_COMPARED = enum.auto()  # no verdict: gaps.py says what was left out
    NO_SIGN = enum.auto()  # no verdict: nobody asked, and nothing is amiss

    MISSED = enum.auto()
    STRUCTURE = enum.auto()  # the replay allows no more
    GAUGE_STEADY = enum.auto()  # and so the machine is not the cause
    COPIES_STEADY = enum.auto()  # the same
    WRONG_TOTAL = enum.auto()
    SLOWER = enum.auto()
    CRASHED = enum.auto()  # in a replay run
    PREDICTED_SLOWER = enum.auto()
    UNREPEATABLE = enum.auto()  # the baseline's result differs from run to run
    NO_MATCH = enum.auto()
    OTHER_OUTPUT = enum.auto()  # with less work
    LESS_THAN_BEFORE = enum.auto()  # less work, which the other commit did

    NOISE = enum.auto()
    NOISY_STRUCTURE = enum.auto()
    MACHINE = enum.auto()
    CONTENTION = enum.auto()
    UNBLAMED = enum.auto()
    DISTRUSTED = enum.auto()
    NO_REPLAY = enum.auto()
    UNSEEN_SHARING = enum.auto()
    GROWING_WORK = enum.auto()
    CONTRADICTED = enum.auto()  # timed runs disagree with the replay
    NO_FULL_RUN = enum.auto()
    OTHER_DAY = enum.auto()
    NOT_COMPARABLE = enum.auto()
    NO_OUTPUT = enum.auto()
    EMPTY_OUTPUT = enum.auto()
    SUPERLINEAR = enum.auto()  # less work, or a gain from the caches

    @property
    def outcome(self) -> Outcome:
        """By the three groups above."""
        if self.value < Reason.MISSED.value:
            return "pass"
        return "fail" if self.value < Reason.NOISE.value else "inconclusive"


@dataclass(frozen=True)
class Decision:
    reason: Reason
    figures: Mapping[str, Figure | None] = field(default_factory=dict)
    needs: tuple[Need, ...] = ()  # the runs that could settle it, the most telling first
    facts: Mapping[str, str] = field(default_factory=dict)  # what it found besides figures

    @property
    def outcome(self) -> Outcome:
        return self.reason.outcome


class Check(Protocol):
    @property
    def name(self) -> str:
        """The setting that asks for it."""

    @property
    def cell(self) -> Cell: ...

    def decide(self, evidence: Estimates, look: Look) -> Decision: ...
