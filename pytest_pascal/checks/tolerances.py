"""What a commit may cost."""

from __future__ import annotations

from dataclasses import dataclass

from pytest_pascal.settings.measuring import Settings

TIME_TOLERANCES = 3  # code layout alone moves times by several per cent


@dataclass(frozen=True)
class Tolerances:
    efficiency: float
    time: float
    memory: float | None = None

    @classmethod
    def of(cls, settings: Settings) -> Tolerances:
        usual = TIME_TOLERANCES * settings.tolerance
        time = usual if settings.time_tolerance is None else settings.time_tolerance
        return cls(settings.tolerance, time, settings.memory_tolerance)

    @property
    def predicted_bound(self) -> float:
        """The share by which a lower bound may raise the time at a count that is not measured."""
        return min(self.time, TIME_TOLERANCES * self.efficiency)
