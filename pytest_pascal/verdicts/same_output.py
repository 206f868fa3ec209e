"""The check of `same_output`."""

from __future__ import annotations

import pickle
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.whole_runs import whole_runs
from pytest_pascal.errors import NotMeasuredError, SettingError
from pytest_pascal.model import Cell, Output, Sweep
from pytest_pascal.settings.measuring import SameOutput
from pytest_pascal.verdicts.agreement import Difference, Tolerance, difference
from pytest_pascal.verdicts.decision import Decision, Reason

RETURNED, PRINTED = "the return value", "stdout"
DEFAULT_TOLERANCE = Tolerance(floats=1e-6, integers=0.0)  # only floats are rounded


def outputs(sweep: Sweep, cell: Cell) -> list[Output]:
    """Lists the outputs of the runs that left nothing out, and kept all that they printed."""
    return [run.output for run in whole_runs(sweep, cell) if run.output and not run.output.abridged]


def _stdout(output: Output) -> str:
    if output.stdout_cut:
        raise NotMeasuredError("its stdout is too long to keep: print less, such as a checksum")
    return output.stdout


def result_of(output: Output) -> Any:
    """Gives the return value, or else stdout."""
    if output.not_returned:
        raise NotMeasuredError(f"the kernel's return value {output.not_returned}")
    try:
        return pickle.loads(output.returned) if output.returned else _stdout(output)
    except NotMeasuredError:
        raise
    except Exception as error:
        raise NotMeasuredError(f"the kernel's return value cannot be unpickled: {error!r}") from None


@dataclass(frozen=True)
class OutputCheck:
    """`required`: both cells get a full run if they have none."""

    cell: Cell
    baseline: Cell
    how: SameOutput
    stated_tolerance: float | None
    required: bool = True
    name: str = "same_output"
    _known: dict[tuple[int, int], Decision] = field(default_factory=dict, compare=False)

    @property
    def allowed(self) -> Tolerance:
        stated = self.stated_tolerance
        return DEFAULT_TOLERANCE if stated is None else Tolerance(floats=stated, integers=stated)

    @property
    def tolerance(self) -> float:
        return self.allowed.floats

    def decide(self, evidence: Estimates, last: bool) -> Decision:
        ours, theirs = outputs(evidence.sweep, self.baseline), outputs(evidence.sweep, self.cell)
        if not ours or not theirs:
            return Decision(Reason.NO_FULL_RUN if self.required else Reason.NOT_COMPARED)
        if (key := (len(ours), len(theirs))) not in self._known:  # results can be large
            try:
                self._known[key] = self._compare(ours, theirs)
            except NotMeasuredError as error:
                self._known[key] = Decision(Reason.NO_OUTPUT, facts={"why": str(error)})
        return self._known[key]

    def _compare(self, ours: list[Output], theirs: list[Output]) -> Decision:
        """Compares the results. Every run is compared, since a race may spoil only some."""
        if not self._taken(ours[0]) and not any(map(self._taken, theirs)):
            return Decision(Reason.NO_MATCH if isinstance(self.how, re.Pattern) else Reason.EMPTY_OUTPUT)
        for reason, others in ((Reason.UNREPEATABLE, ours[1:]), (Reason.MISSED, theirs)):
            for other in others:
                if found := self._difference(ours[0], other):
                    return Decision(reason, facts=found._asdict())
        return Decision(Reason.MET)

    def _taken(self, output: Output) -> bool:
        """Says whether it holds anything to compare."""
        if isinstance(self.how, re.Pattern):
            return bool(self.how.search(_stdout(output)))
        return bool(output.returned or output.not_returned or output.stdout.strip() or callable(self.how))

    def _difference(self, first: Output, second: Output) -> Difference | None:
        if isinstance(self.how, re.Pattern):
            return self._in_matches(self.how, _stdout(first), _stdout(second))
        what = RETURNED if first.returned else PRINTED
        if not callable(self.how):
            return difference(result_of(first), result_of(second), self.allowed, what)
        try:
            agreed = self.how(result_of(first), result_of(second))
        except AssertionError as error:
            return Difference(f"{what}, by the test's function: {str(error).strip()}", "", "")
        if agreed is None:
            raise SettingError("the function given as same_output returned None: return True or False")
        return (
            None
            if np.all(np.asarray(agreed, bool))
            else Difference(f"{what}, by the test's function", "", "")
        )

    def _in_matches(self, pattern: re.Pattern[str], first: str, second: str) -> Difference | None:
        ours, theirs = (
            [" ".join(each.groups("") or (each[0],)) for each in pattern.finditer(text)]
            for text in (first, second)
        )
        if len(ours) != len(theirs):
            return Difference("the number of matches in stdout", str(len(ours)), str(len(theirs)))
        pairs = enumerate(zip(ours, theirs, strict=True), 1)
        found = (difference(*pair, self.allowed, f"match {number} in stdout") for number, pair in pairs)
        return next(filter(None, found), None)
