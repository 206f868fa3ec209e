"""Finds each point's nearest centre: the costly half of a step of k-means."""

import numpy as np

from nearest import _core


def assign(points, centres, threads=1):
    """The index of the nearest centre, for each row of `points`."""
    points, centres = (np.ascontiguousarray(array, np.float64) for array in (points, centres))
    if points.ndim != 2 or points.shape[1:] != centres.shape[1:] or not centres.size:
        raise ValueError("points and centres must be tables with the same columns, and a centre is needed")
    labels = np.empty(len(points), np.int64)
    _core.assign(points, centres, labels, points.shape[1], threads)
    return labels
