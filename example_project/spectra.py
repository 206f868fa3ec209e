"""Power spectra of many signals, on a pool of threads. NumPy's FFT releases the GIL."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import pytest_pascal

LENGTH = 4096
BATCH = 32


def strongest_frequencies(first: int) -> list[int]:
    frequencies = np.arange(first, first + BATCH) % 1000 + 1
    signals = np.sin(2 * np.pi * frequencies[:, None] * np.arange(LENGTH) / LENGTH)
    found = np.abs(np.fft.rfft(signals)).argmax(axis=1)
    if (found != frequencies).any():
        raise ArithmeticError(f"wrong peak among the signals from {first} on")
    return found.tolist()


def analyse(threads: int, batches: int) -> None:
    def work(own: range) -> None:
        for batch in pytest_pascal.sample(1, own):
            strongest_frequencies(batch * BATCH)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, [range(first, batches, threads) for first in range(threads)]))
