"""Replays a loop's costs under each OpenMP schedule."""

from __future__ import annotations

import heapq
import math

import numpy as np

from pytest_pascal.trace.arrays import TINY, Floats

DISPATCH_SECONDS = 0.2e-6  # about what a contended atomic operation takes
CHUNK_SECONDS = 50e-6  # long enough to hide a dispatch
MOST_ITERATIONS = 4096  # that are simulated; a longer loop is taken in equal parts
CHUNKS_FOR_A_THREAD = 16  # at the least, so that the last chunk is a small part of its share
TIE = 1.01  # the profile is no more exact than this


def _self_scheduled(costs: Floats, sizes: list[int], threads: int, dispatch: float) -> float:
    clocks = [0.0] * threads
    for chunk in np.add.reduceat(costs, np.cumsum([0, *sizes[:-1]])).tolist():
        heapq.heapreplace(clocks, clocks[0] + chunk + dispatch)
    return max(clocks)


def _guided(count: int, threads: int) -> list[int]:
    sizes = []
    while count:
        sizes.append(math.ceil(count / threads))
        count -= sizes[-1]
    return sizes


def best_schedule(profile: list[float], iterations: int, threads: int) -> tuple[str, float]:
    """Gives the clause that does best and its efficiency. `profile`: the cost of equal parts of the range."""
    count = min(iterations, MOST_ITERATIONS)
    costs = np.array(profile, np.float64)[np.arange(count) * len(profile) // count]
    costs *= sum(profile) / max(costs.sum(), TINY)
    chunk = max(1, round(CHUNK_SECONDS * iterations / max(sum(profile), TINY)))
    chunk = min(1 << (chunk.bit_length() - 1), max(1, iterations // (CHUNKS_FOR_A_THREAD * threads)))
    size = max(1, chunk * count // iterations)
    sizes = [size] * (count // size) + ([count % size] if count % size else [])
    dispatch = DISPATCH_SECONDS * iterations / chunk / len(sizes)
    spans = {  # self-scheduling comes first: where two tie, it also copes with what the profile cannot show
        f"schedule(dynamic{f', {chunk}' * (chunk > 1)})": _self_scheduled(costs, sizes, threads, dispatch),
        "schedule(guided)": _self_scheduled(costs, _guided(count, threads), threads, DISPATCH_SECONDS),
        f"schedule(static, {chunk})": float(np.bincount(np.arange(count) // size % threads, costs).max()),
    }
    clause = next(clause for clause, span in spans.items() if span <= TIE * min(spans.values()))
    return clause, float(costs.sum()) / threads / max(spans[clause], TINY)
