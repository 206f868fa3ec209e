"""Whether a run had the threads and ranks that were asked for. If not, its time says nothing of scaling."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

from pytest_pascal.kernels.program import Program
from pytest_pascal.model import Cell
from pytest_pascal.trace.tracefile import HOOKED, SHELL, Header

HOW_TO_PASS = "Take the count from OMP_NUM_THREADS, or put __nt__ in the input."
HOW_TO_SIZE = "Size its pool by the `threads` argument."


def threads_seen(headers: list[Header]) -> int:
    """In one rank, or in all processes that were alive at once. 0 where that is unknown."""
    hooked = [header for header in headers if header.flags & HOOKED and not header.flags & SHELL]
    counts = [(header, max(header.largest_team, 1) + header.started_threads) for header in hooked]
    if in_ranks := [count for header, count in counts if header.rank >= 0]:
        return max(in_ranks)
    changes = [(header.born_ticks, count) for header, count in counts]
    changes += [(header.died, -count) for header, count in counts if header.died]
    return max(itertools.accumulate(change for _, change in sorted(changes)), default=0)


def wrong_ranks(headers: list[Header], cell: Cell, program: Program, crowded: bool) -> str | None:
    if not program.mpi:
        return None
    ranks = [header for header in headers if header.rank >= 0]
    launcher, implementation = program.mpi.launcher[0], program.mpi.implementation
    if not ranks:
        return f"no process called MPI_Init of {implementation}. Is this an MPI program, linked dynamically?"
    if sorted((header.world, header.rank) for header in ranks) != [
        (cell.ranks, n) for n in range(cell.ranks)
    ]:
        return (
            f"{launcher} started {len(ranks)} processes with a world size of {ranks[0].world}, "
            f"not {cell.ranks}. "
            f"The program uses {implementation}: set MPIEXEC to that MPI's launcher."
        )
    fewest = min(header.cpus for header in ranks)
    if not crowded and fewest < cell.threads:
        return (
            f"{launcher} bound a rank to {fewest} CPUs, too few for {cell.threads} threads. "
            "Turn its binding off."
        )
    return None


def wrong_threads(headers: list[Header], cell: Cell, program: Program, env: Mapping[str, str]) -> str | None:
    seen, team = threads_seen(headers), max((header.largest_team for header in headers), default=0)
    working = [header for header in headers if header.largest_team]
    only_openmp = not any(header.started_threads for header in working) and len(working) <= cell.ranks
    if team and team != cell.threads and (only_openmp or seen < cell.threads) and not program.python:
        limit = env.get("OMP_THREAD_LIMIT")
        cause = f"OMP_THREAD_LIMIT is {limit}: unset it." if limit and team < cell.threads else ""
        cause = (
            cause or f"Is there a num_threads or if clause, or a call to omp_set_num_threads? {HOW_TO_PASS}"
        )
        return f"OpenMP used {team} thread{'s' * (team != 1)}, not the {cell.threads} asked for. {cause}"
    if 0 < seen < cell.threads:
        advice = HOW_TO_SIZE if program.python else f"Is -fopenmp missing? {HOW_TO_PASS}"
        return (
            f"the program used {seen} thread{'s' * (seen != 1)}, not the {cell.threads} asked for. {advice}"
        )
    return None
