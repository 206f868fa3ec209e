"""How steadily this machine runs a fixed loop, right now."""

from __future__ import annotations

import functools
import hashlib
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import median, quantiles

ROUNDS = 40
BLOCK_BYTES = 8 << 20


def _timed(cpu: int, block: bytes) -> float:
    os.sched_setaffinity(0, {cpu})  # of this thread alone
    begun = time.perf_counter()
    hashlib.blake2b(block)  # throughput-bound, and outside the GIL
    return time.perf_counter() - begun


def measure(cpus: Sequence[int]) -> tuple[float, float]:
    """Gives the loop's spread from run to run, and its slowdown when all CPUs run it at once."""
    timed = functools.partial(_timed, block=bytes(BLOCK_BYTES))
    alone, together = [], []
    with ThreadPoolExecutor(len(cpus)) as pool:
        for number in range(ROUNDS):
            alone.append(pool.submit(timed, cpus[number % len(cpus)]).result())
            together.append(max(pool.map(timed, cpus)))
    deciles = quantiles(alone, n=10)
    return (deciles[-1] - deciles[0]) / median(alone), median(together) / median(alone)
