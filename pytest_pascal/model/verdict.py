"""A check's outcome, in words."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from pytest_pascal.model.cell import Cell

Outcome = Literal["pass", "fail", "inconclusive", "error"]
SEVERITY: tuple[Outcome, ...] = ("error", "fail", "inconclusive", "pass")


class Verdict(Struct, frozen=True):
    check: str
    outcome: Outcome
    message: str
    cell: Cell | None = None
    details: Sequence[str] = ()
    accepted: bool = False  # a regression that passes since it is intended


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    return min(outcomes, key=SEVERITY.index, default="pass")
