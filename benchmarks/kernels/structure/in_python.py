"""Kernels whose work is hashing, which lets go of the GIL, or a loop of bytecode, which does not."""

import hashlib
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest_pascal

BLOCK = bytes(1 << 20)


def hashing(blocks):
    digest = hashlib.blake2b()
    for _ in range(blocks):
        digest.update(BLOCK)


def counting(units):
    return sum(number * number for number in range(units * 20_000))


def on_threads(threads, function, sizes):
    barrier = threading.Barrier(threads)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda _: barrier.wait(), range(threads)))  # starts them all
        with pytest_pascal.region(1):
            list(pool.map(function, sizes))


def gil(threads, _):
    on_threads(threads, counting, [1] * 256)


def released_gil(threads, _):
    on_threads(threads, hashing, [3] * 128)


def processes(threads, method):
    """One task is a sixteenth of the work."""
    context = multiprocessing.get_context(method)
    barrier = context.Barrier(threads + 1)
    with context.Pool(threads, barrier.wait) as pool:
        barrier.wait()
        with pytest_pascal.region(1):
            pool.map(hashing, [32, *[4] * 120], chunksize=1)


def with_joblib(threads, _):
    import joblib

    joblib.Parallel(threads, prefer="threads")(joblib.delayed(hashing)(64) for _ in range(12))
