"""What the engine asks of whatever runs programs."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Protocol

from pytest_pascal.model import Cell, Region, Role, Run, Truncation


@dataclass(frozen=True)
class Request:
    cell: Cell
    role: Role
    round: int
    truncation: Truncation
    timeout: float
    fewest_blocks: int = 1
    copies_of: Cell | None = None  # for a control
    account: bool = False


@dataclass
class Answer:
    run: Run
    regions: dict[str, Region] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    asked_truncated: bool = False


class Executor(Protocol):
    def run(self, request: Request) -> Answer:
        """Raises RunError where the program fails."""

    def close(self) -> None: ...
