"""A process pool with 36 unequal tasks, whose start is timed. See benchmarks/prediction.py."""

import multiprocessing

TASKS = 36


def task(steps):
    return sum(step * step for step in range(steps))


def pool(threads, steps):
    sizes = [round(int(steps) / TASKS * (0.5 + number * 7 % TASKS / TASKS)) for number in range(TASKS)]
    with multiprocessing.get_context("fork").Pool(threads) as workers:
        return sum(workers.map(task, sizes, chunksize=1))
