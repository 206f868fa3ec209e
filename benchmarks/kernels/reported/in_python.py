"""As the programs beside this file, for Python. The input is 1, or 0 for the fixed form."""

import binascii
import hashlib
import multiprocessing.pool
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits

BLOCK = bytes(1 << 20)
SQUARE = np.random.default_rng(0).random((120, 120))
TIMES = np.linspace(0, 50, 8_000)
FORK = multiprocessing.get_context("fork")
SCENARIO = bytes(2_500_000)
TRACKS = np.random.default_rng(0).random((400, 100)) * 20


class Model:
    def __init__(self):
        self.table = [float(number) for number in range(60_000)]

    def likelihood(self, walker):
        return hashlib.blake2b(BLOCK, salt=bytes([walker])).digest()


MODEL = Model()


def _likelihood(walker):
    return MODEL.likelihood(walker)


def pickled_model(threads, faulty):
    function = MODEL.likelihood if faulty else _likelihood
    if threads == 1:
        return list(map(function, range(80)))
    with multiprocessing.get_context("fork").Pool(threads) as pool:
        return pool.map(function, range(80), chunksize=1 if faulty else 10)  # blame pickled_model


def _decompose(_):
    for _ in range(8):
        np.linalg.eigh(SQUARE)  # blame nested_blas


def nested_blas(threads, faulty):
    with threadpool_limits(threads if faulty else 1), ThreadPoolExecutor(threads) as pool:
        list(pool.map(_decompose, range(8)))


def _checksum(_):
    return sum(byte * byte for byte in BLOCK[:30_000])  # blame python_threads


def python_threads(threads, faulty):
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(_checksum if faulty else lambda _: hashlib.blake2b(BLOCK), range(160)))


def _record(shot):
    return np.sin(TIMES * (1 + shot / 1000)) * np.exp(-TIMES / 40)


def _peak(shot):
    return _record(shot).max()


def returned_arrays(threads, faulty):
    shots = range(2400)
    if threads == 1:
        return max(map(_peak, shots))
    with multiprocessing.get_context("fork").Pool(threads) as pool:
        if faulty:
            return max(record.max() for record in pool.imap(_record, shots, 10))  # blame returned_arrays
        # Reduced in the worker, so one number crosses the pipe.
        return max(pool.imap(_peak, shots, 60))


def _short_checksum(seed):
    return binascii.crc_hqx(BLOCK, seed)  # blame checksum_holds_gil


def _long_checksum(seed):
    # Unlike crc_hqx, this releases the GIL. Repeated so that both forms take about as long.
    for _ in range(8):
        seed = zlib.crc32(BLOCK, seed)
    return seed


def checksum_holds_gil(threads, faulty):
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(_short_checksum if faulty else _long_checksum, range(80)))


def _fitness(gene):
    # Stands in for a simulation of a few milliseconds.
    return hashlib.blake2b(SCENARIO, key=repr(gene).encode()).digest()[0]


def _breed(genes, errors):
    best = genes[errors.index(min(errors))]
    return [best + (child - 4) / 100 for child in range(8)]


def pool_per_generation(threads, faulty):
    genes = [child / 4 for child in range(8)]
    if threads == 1:
        for _ in range(10):
            genes = _breed(genes, list(map(_fitness, genes)))
    elif faulty:
        for _ in range(10):
            with FORK.Pool(threads) as pool:  # blame pool_per_generation
                genes = _breed(genes, pool.map(_fitness, genes, 4))  # blame pool_per_generation
    else:
        with FORK.Pool(threads) as pool:
            for _ in range(10):
                genes = _breed(genes, pool.map(_fitness, genes, 4))
    return genes


def _track_by_track(phase):
    return [np.sin(track + phase).sum() for track in TRACKS]  # blame short_arrays


def _all_tracks(phase):
    # NumPy releases the GIL only for arrays of some hundreds of elements or more.
    angles = TRACKS + phase
    return np.sin(angles, out=angles).sum(axis=1)


def short_arrays(threads, faulty):
    function, phases = (_track_by_track, 120) if faulty else (_all_tracks, 300)
    with ThreadPoolExecutor(threads) as pool:
        parts = pool.map(lambda first: [function(p) for p in range(first, phases, threads)], range(threads))
        return sum(map(len, parts))
