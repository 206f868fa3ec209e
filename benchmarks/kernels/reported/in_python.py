"""As the programs beside this file, for Python. The input is 1, or 0 for the fixed form."""

import binascii
import concurrent.futures
import hashlib
import io
import multiprocessing.pool
import zlib
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass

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


MOMENTA = np.linspace(0.01, 0.5, 340)
READINGS = np.random.default_rng(1).integers(0, 10**6, (10_000, 8), dtype=np.uint32)


@dataclass
class Layer:
    name: str
    thickness: float
    bounds: np.ndarray


def _stack(walker):
    return [Layer(f"layer {i}", 10 + i + walker / 100, np.array([0.0, 500.0])) for i in range(100)]


STACKS = [_stack(walker) for walker in range(20)] * 22


def _reflectivity(thicknesses):
    return float(np.cos(np.outer(thicknesses, MOMENTA)).sum())


def _score_stack(stack):
    return _reflectivity([layer.thickness for layer in stack])


def _score_walker(walker):
    return _score_stack(STACKS[walker])


def pickled_layers(threads, faulty):
    if threads == 1:
        return max(map(_score_stack, STACKS))
    with ProcessPoolExecutor(threads, multiprocessing.get_context("fork")) as pool:
        if faulty:
            return max(pool.map(_score_stack, STACKS, chunksize=20))  # blame pickled_layers
        # The workers inherit the stacks, so an index is enough.
        return max(pool.map(_score_walker, range(len(STACKS)), chunksize=20))


def _csv_by_rows(part):
    text = io.BytesIO()
    np.savetxt(text, READINGS + part, fmt="%07d", delimiter=",")  # blame csv_export
    return text.tell()


def _csv_by_digits(part):
    # Whole-array arithmetic runs without the GIL.
    values = READINGS + part
    text = np.full((*values.shape, 8), ord(","), np.uint8)
    for place in range(6, -1, -1):
        np.divmod(values, 10, out=(values, text[..., place]), casting="unsafe")
        text[..., place] += ord("0")
    text[:, -1, -1] = ord("\n")
    return text.size


def csv_export(threads, faulty):
    # More parts when fixed, so that both forms take about as long.
    function, parts = (_csv_by_rows, 6) if faulty else (_csv_by_digits, 130)
    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(function, range(parts)))


def _sum_of_squares(count):
    return sum(number * number for number in range(count))


def one_batch(threads, faulty):
    with multiprocessing.Pool(threads) as pool:
        return sum(pool.map(_sum_of_squares, [1_200_000] * 6, 6 if faulty else 1))  # blame one_batch


def tiny_tasks(threads, faulty):
    with concurrent.futures.ProcessPoolExecutor(threads) as pool:
        sizes, chunk = [1500] * 4000, 1 if faulty else 200
        return sum(pool.map(_sum_of_squares, sizes, chunksize=chunk))  # blame tiny_tasks


def heavy_genomes(threads, faulty):
    sizes = [60_000] * 56 + [700_000] * 8
    with multiprocessing.Pool(threads) as pool:
        return sum(pool.map(_sum_of_squares, sizes, None if faulty else 1))  # blame heavy_genomes
