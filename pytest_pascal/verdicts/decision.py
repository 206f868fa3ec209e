"""A check takes evidence and gives a decision. wording.py turns that into a verdict."""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

from pytest_pascal import stats
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.ratios import Ratio
from pytest_pascal.model import SEVERITY, Cell, Need, Outcome
from pytest_pascal.stats import Figure, Limit

MOST_FOR_A_QUIET_MOMENT = 12  # A machine that disturbs this many rounds is always busy.
MOST_IN_VAIN = 5  # After this many rounds, an estimate no longer moves far.


class Reason(enum.Enum):
    """Of two with the same outcome, the earlier one is given."""

    GAIN = enum.auto()
    MET = enum.auto()
    NOTHING_ESTIMATED = enum.auto()
    NOT_COMPARED = enum.auto()  # no verdict: another cell speaks for this one
    NO_SIGN = enum.auto()  # no verdict: nobody asked, and nothing is amiss

    STRUCTURE = enum.auto()  # the replay allows no more
    NOT_SHOWN = enum.auto()  # the runs ended undecided, on a likely miss
    MISSED = enum.auto()
    WRONG_TOTAL = enum.auto()
    CRASHED = enum.auto()  # in a replay run
    UNREPEATABLE = enum.auto()  # the baseline's result differs from run to run
    NO_MATCH = enum.auto()
    OTHER_OUTPUT = enum.auto()  # with less work
    LESS_THAN_BEFORE = enum.auto()  # less work, which the other commit did

    OTHER_DAY = enum.auto()
    MACHINE = enum.auto()  # its CPUs slow each other
    DISTURBED = enum.auto()  # by other processes or uneven CPUs
    NOISE = enum.auto()
    DISTRUSTED = enum.auto()
    TOO_FEW_CORES = enum.auto()
    TOO_SHORT = enum.auto()
    NO_REPLAY = enum.auto()
    CEILING_MAY = enum.auto()  # meet the limit that the bound misses
    NO_FULL_RUN = enum.auto()
    NOT_COMPARABLE = enum.auto()
    NO_OUTPUT = enum.auto()
    EMPTY_OUTPUT = enum.auto()
    SUPERLINEAR = enum.auto()  # less work, or a gain from the caches

    @property
    def outcome(self) -> Outcome:
        """Follows from the three groups above."""
        if self.value < Reason.STRUCTURE.value:
            return "pass"
        return "fail" if self.value < Reason.OTHER_DAY.value else "inconclusive"


@dataclass(frozen=True)
class Decision:
    reason: Reason
    figures: Mapping[str, Figure | None] = field(default_factory=dict)
    needs: tuple[Need, ...] = ()  # the runs that could change it, the most telling first
    facts: Mapping[str, str] = field(default_factory=dict)  # what it found besides figures
    more_rounds: float = 1  # of its first need, that are likely to settle a doubt from noise

    @property
    def outcome(self) -> Outcome:
        return self.reason.outcome

    def __or__(self, other: Decision) -> Decision:
        """Gives the better of the two."""
        return min(
            self, other, key=lambda each: (-SEVERITY.index(each.outcome), each.reason.value, each.more_rounds)
        )

    def showing(self, figures: Mapping[str, Figure | None]) -> Decision:
        return replace(self, figures=figures)

    def needing(self, needs: tuple[Need, ...]) -> Decision:
        return replace(self, needs=self.needs + needs)


def judged(ratio: Ratio, limit: Limit, last: bool, more: tuple[Need, ...] = ()) -> Decision:
    """Applies the rule. A verdict must hold whatever an unfit machine may have done to the figure.

    `more` are the runs of one further round, and `last` says that no more will be made."""
    estimate, cases = ratio.estimate, ratio.cases
    # One round cannot show that it was an odd one, so it must be clear by twice as much.
    is_alone = len(ratio.rounds) == 1 and not last
    cautious = [replace(case, error=2 * case.error) for case in cases] if is_alone else cases
    if all(map(limit.is_met, cautious)):
        return Decision(Reason.MET)
    if all(map(limit.is_missed, cases)) and (last or estimate.count >= stats.FEWEST_ROUNDS):
        return Decision(Reason.MISSED)
    if last and all(map(limit.is_likely_missed, cases)):
        return Decision(Reason.NOT_SHOWN, needs=more, more_rounds=max(map(limit.rounds_to_decide, cases)))
    if len({(limit.allows(case), limit.is_likely_missed(case)) for case in cases}) > 1:
        quieter = tuple(need._replace(most=min(need.most, MOST_FOR_A_QUIET_MOMENT)) for need in more)
        return Decision(Reason.DISTURBED, needs=quieter)
    rounds = max(map(limit.rounds_to_decide, cases))
    in_vain = rounds == math.inf and estimate.count >= MOST_IN_VAIN
    return Decision(Reason.NOISE, needs=() if in_vain else more, more_rounds=rounds)


class Check(Protocol):
    @property
    def name(self) -> str:
        """Gives the setting that asks for it."""

    @property
    def cell(self) -> Cell: ...

    def decide(self, evidence: Estimates, last: bool) -> Decision:
        """`last` says that no more runs will be made."""
