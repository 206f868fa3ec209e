"""As kernels/faults.c, for Python. The input is 0 for the fixed program."""

import hashlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

BLOCK = bytes(1 << 20)
PIECES = 120


def _count(_: int) -> int:
    return sum(number * number for number in range(20_000))  # python_loop


def python_loop(threads: int, size: int) -> None:
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(_count if size else lambda _: hashlib.blake2b(BLOCK), range(PIECES)))


def uneven_python_threads(threads: int, size: int) -> None:
    def work(number: int) -> None:
        tilt = 0.8 * size * (1 - 2 * number) * (threads > 1)
        time.sleep(0.2 / threads * (1 + tilt))  # uneven_python_threads

    workers = [threading.Thread(target=work, args=(number,)) for number in range(threads)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
