"""One point of a sweep."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import Struct


class Cell(Struct, frozen=True, order=True):
    input: int  # its position among the inputs
    ranks: int
    threads: int

    @property
    def workers(self) -> int:
        return self.ranks * self.threads


def largest(cells: Iterable[Cell]) -> Cell | None:
    """Gives the most workers, at the last input that has them."""
    return max(cells, key=lambda cell: (cell.workers, cell.input), default=None)
