"""What the engine asks of whatever runs programs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from pytest_pascal.model import Region, Run, RunSpec


@dataclass(frozen=True)
class Measurement:
    run: Run
    regions: Mapping[str, Region] = field(default_factory=dict)
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    asked_truncated: bool = False


class Executor(Protocol):
    def run(self, spec: RunSpec) -> Measurement:
        """Raises RunError where the program fails, and RunTimeout where it outlasts the spec's timeout."""

    def close(self) -> None: ...
