"""The one line of source that a failed test points to."""

from __future__ import annotations

import re
from dataclasses import dataclass

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.diagnosis.diagnose import diagnose
from pytest_pascal.diagnosis.source import split
from pytest_pascal.model import Sweep
from pytest_pascal.report import summary

CHANGED, EDITED = "changed: ", "edited: "  # as diagnosis/changes.py begins its lines


@dataclass(frozen=True)
class Culprit:
    file: str  # relative to the sweep's root; empty where no line is known
    line: int
    lines: list[str]  # the cause, in a sentence or two


def _place_in(text: str, sweep: Sweep) -> tuple[str, int] | None:
    found = (re.search(rf"(?<!\S)({re.escape(file)}):(\d{{1,9}})", text) for file in sweep.sources)
    first = min(filter(None, found), key=lambda match: match.start(), default=None)
    return (first[1], int(first[2])) if first else None


def culprit(sweep: Sweep) -> Culprit | None:
    """Gives, for a regression, the edit nearest to what changed. Otherwise the largest finding."""
    failed = summary.worth_saying(sweep)
    details = [text for verdict in failed for text in verdict.details]
    changed, edited = ([text for text in details if text.startswith(start)] for start in (CHANGED, EDITED))
    told = [*changed[-1:], *edited[:1]]
    if place := next(filter(None, (_place_in(text, sweep) for text in reversed(told))), None):
        return Culprit(*place, told)
    # Poor scaling explains no wrong estimate, wrong result or failed assertion.
    about_scaling = any(verdict.cell and verdict.check not in summary.NOT_SCALING for verdict in failed)
    findings = [each for each in diagnose(Estimates(sweep)).findings if each.loss] if about_scaling else []
    if not findings:
        return Culprit("", 0, told) if told else None
    file, line = split(findings[0].location)
    return Culprit(file if line else "", line, [*told, str(findings[0])])
