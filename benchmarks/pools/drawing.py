"""Tests that are drawn from a pool. This file also runs beside the first release, so it imports neither."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")
Key = tuple[int, str, int]  # commit, run kind as it is stored, and workers


class Draw(Generic[Item]):
    """One test. Each of its rounds is one of the pool's, picked with replacement, so runs stay paired."""

    def __init__(self, pool: Mapping[Key, Mapping[int, tuple[float, Item]]], seed: int) -> None:
        """`pool`: by round, what a run cost and what it showed."""
        self._pool, self.elapsed = pool, 0.0
        rounds: Sequence[int] = sorted(pool[0, "timed", 1])
        picker = random.Random(seed)
        self._picks: dict[int, int] = defaultdict(lambda: picker.choice(rounds))
        self._pick = picker.choice

    def has(self, key: Key) -> bool:
        return key in self._pool

    def take(self, key: Key, number: int) -> Item:
        runs = self._pool[key]
        cost, item = runs.get(self._picks[number]) or self._pick(list(runs.values()))
        self.elapsed += cost
        return item
