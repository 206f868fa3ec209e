"""Array types, and operations on rows that fall into numbered groups."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.signedinteger[Any]]
Bools = NDArray[np.bool_]

TINY = 1e-15  # a divisor in place of zero seconds: far below any clock's tick
TABLE_PER_ROW = 4  # up to this many possible keys for each row, a table is faster than a sort


def no_rows() -> Ints:
    return np.empty(0, np.int64)


def look_up(column: Ints, rows: Ints, missing: int) -> Ints:
    """`column[rows]`, with `missing` where a row is -1."""
    if not len(column):
        return np.full(len(rows), missing, column.dtype)
    values = column[rows]
    values[rows < 0] = missing
    return values


def _ranks(key: Ints) -> Ints:
    """Gives each value's position among the distinct values."""
    low, high = int(key.min()), int(key.max())
    if high - low > TABLE_PER_ROW * len(key):
        return np.searchsorted(np.unique(key), key)
    shifted = key.astype(np.int64) - low
    present = np.zeros(high - low + 1, np.bool_)
    present[shifted] = True
    return (np.cumsum(present) - 1)[shifted]


def groups(*keys: Ints) -> Ints:
    """Gives the same number for rows with the same keys, counting from 0 in sorted order."""
    varying = [_ranks(key) for key in keys if len(key) and key.min() != key.max()]
    numbers = varying[0] if varying else np.zeros(len(keys[0]), np.int64)
    for ranks in varying[1:]:
        numbers = _ranks(numbers * (ranks.max() + 1) + ranks)
    return numbers


def by_group(group: Ints) -> Ints:
    """Gives the rows in order of group, and in their own order within each."""
    small = group.max(initial=0) <= np.iinfo(np.int16).max  # NumPy sorts these in linear time
    return np.argsort(group.astype(np.int16) if small else group, kind="stable")


def group_rows(group: Ints) -> list[Ints]:
    """Gives the rows of each group from 0 on."""
    return np.split(by_group(group), np.cumsum(np.bincount(group))[:-1]) if len(group) else []


def ordinals(group: Ints) -> Ints:
    """Gives, for each row, how many rows of its group come before it."""
    sizes = np.bincount(group)
    positions = np.empty(len(group), np.int64)
    positions[by_group(group)] = np.arange(len(group)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return positions


def group_sum(group: Ints, values: Floats | Ints | Bools, size: int = 0) -> Floats:
    return np.bincount(group, values, size).astype(np.float64)


def group_argmax(group: Ints, values: Floats) -> Ints:
    """Gives the last row with the largest value, for each group from 0 on. No group may be empty."""
    order, sizes = by_group(group), np.bincount(group)
    values = values[order]
    largest = order[values == np.repeat(np.maximum.reduceat(values, np.cumsum(sizes) - sizes), sizes)]
    return np.asarray(largest[np.diff(group[largest], append=-1) != 0])
