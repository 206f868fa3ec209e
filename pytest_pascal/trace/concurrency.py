"""How many workers ever have work at one time."""

from __future__ import annotations

import numpy as np

from pytest_pascal.trace.arrays import Floats, Ints, group_sum

NEARLY_ALL = 0.9  # of the work; the rest may be idle workers that wake to look for some


def most_at_once(working: Floats | Ints, work: Floats, share: float = NEARLY_ALL) -> int:
    """Takes how many worked in each stretch of a run, and how much they did in it."""
    done = np.cumsum(group_sum(np.rint(working).astype(np.int64), work))
    return int(np.searchsorted(done, share * done[-1])) if len(done) else 0


def most_overlapping(start: Floats, stop: Floats) -> int:
    """Takes the pieces of work of a replay."""
    edges = np.concatenate((stop, start))
    order = np.argsort(edges, kind="stable")
    working = np.maximum(np.cumsum(np.where(order < len(stop), -1, 1))[:-1], 0)
    return most_at_once(working, working * np.diff(edges[order]))
