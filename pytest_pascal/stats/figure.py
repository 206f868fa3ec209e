"""A number with its interval."""

from __future__ import annotations

SHORTEST = 1e-9  # stands in for zero, which has no logarithm
WIDEST = 3.0  # an interval whose ends are further apart than this factor tells a reader nothing
MANY_RUNS = 6


class Figure(float):
    """`.low` and `.high` are its 95% interval. `.rough` says that too few runs stand behind that."""

    low: float
    high: float
    rough: bool
    count: int = 0  # of the runs behind it, where that is known

    def __new__(
        cls, value: float, low: float | None = None, high: float | None = None, rough: bool = False
    ) -> Figure:
        figure = super().__new__(cls, value)
        figure.low = float(value if low is None else low)
        figure.high = float(value if high is None else high)
        figure.rough = rough
        return figure

    def scaled(self, factor: float) -> Figure:
        scaled = Figure(self * factor, self.low * factor, self.high * factor, self.rough)
        scaled.count = self.count
        return scaled

    def interval(self, digits: int = 2, between: str = " to ") -> str:
        if self.rough:
            return "too noisy" if self.count >= MANY_RUNS else "too few runs"
        return f"{self.low:.{digits}f}{between}{self.high:.{digits}f}"

    def shown(self, digits: int = 2) -> str:
        return f"{self:.{digits}f} ({self.interval(digits)})"
