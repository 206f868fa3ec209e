"""Whether a run had the threads and ranks that were asked for. If not, its time says nothing of scaling."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

from pytest_pascal.model import Cell
from pytest_pascal.programs.program import Program
from pytest_pascal.trace.events import LOOPS, Kind
from pytest_pascal.trace.tracefile import HAS_POOL, HAS_REGIONS, HOOKED, SHELL, Header, Process

HOW_TO_PASS = "Take the count from OMP_NUM_THREADS, or put __nt__ in the input."
HOW_TO_SIZE = "Size its pool by the `threads` argument."
SERIAL_REGIONS = (
    "OpenMP had the threads that were asked for, but no region used more than one. "
    "That is right if `if` clauses keep small regions serial; otherwise look for num_threads(1)."
)


@dataclass(frozen=True)
class Outcome:
    """At most one of these is set."""

    error: str | None = None  # the run is set up wrongly
    shortfall: str | None = None  # it may be timed, but a replay would take its few threads for serial code
    note: str | None = None


def _threads(count: int) -> str:
    return f"{count} thread{'s' * (count != 1)}"


def threads_seen(headers: list[Header]) -> int:
    """Gives the most at one time, in one rank or over all processes. 0 where that is unknown.

    A region that chose to stay serial counts with the threads that it was offered."""
    counts = [
        (header, max(1, header.largest_team, header.nested_threads, header.offered_threads))
        for header in headers
        if header.flags & HOOKED and not header.flags & SHELL
    ]
    counts = [(header, team + header.concurrent_threads) for header, team in counts]
    if in_ranks := [count for header, count in counts if header.rank >= 0]:
        return max(in_ranks)
    changes = [(header.born_ticks, count) for header, count in counts]
    changes += [(header.died, -count) for header, count in counts if header.died]
    return max(itertools.accumulate(change for _, change in sorted(changes)), default=0)


def check_run(
    processes: list[Process], cell: Cell, program: Program, env: Mapping[str, str], crowded: bool
) -> Outcome:
    """Checks what one run shows by itself. `crowded`: it has more workers than there are CPUs."""
    headers = [process.header for process in processes]
    if error := _wrong_ranks(headers, cell, program, crowded):
        return Outcome(error=error)
    outcome = _check_threads(processes, cell, program, env)
    return outcome if program.thread_check else Outcome(shortfall=outcome.shortfall or outcome.error)


def _check_threads(processes: list[Process], cell: Cell, program: Program, env: Mapping[str, str]) -> Outcome:
    headers = [process.header for process in processes]
    if error := _wrong_team(headers, cell, program, env):
        return Outcome(error=error)
    seen, team = threads_seen(headers), max((header.largest_team for header in headers), default=0)
    if not seen or seen >= cell.threads:
        offered = max((header.offered_threads for header in headers), default=0)
        declined = team == 1 < cell.threads <= offered and not any(h.started_threads for h in headers)
        return Outcome(note=SERIAL_REGIONS if declined else None)
    used = f"the program used {_threads(seen)}, not the {cell.threads} asked for."
    if seen > 1 or any(header.flags & HAS_POOL for header in headers):
        return Outcome(shortfall=f"{used} Its pool may grow on demand, or stop at the number of CPUs.")
    if not team and (any(header.flags & HAS_REGIONS for header in headers) or _skipped_all(processes)):
        return Outcome(shortfall=f"{used} It reached no parallel code.")
    return Outcome(error=f"{used} {HOW_TO_SIZE if program.python else f'Is -fopenmp missing? {HOW_TO_PASS}'}")


def fixed_threads(seen: Mapping[int, int], python: bool) -> str | None:
    """Gives the set-up error, if a program has as many threads at the largest count as at the smallest.

    `seen` maps each thread count that was asked for to `threads_seen` of a run, of one input and rank
    count."""
    if len(seen) < 2:
        return None
    fewest, most = min(seen), max(seen)
    count = seen[most]
    # A Python pool works beside the main thread and grows on demand, so one task keeps it at one thread.
    plausible = python and count == most == 2
    if count != seen[fewest] or count <= 1 or plausible:
        return None
    asked = "one" if fewest == 1 else fewest
    advice = HOW_TO_SIZE if python else HOW_TO_PASS
    return f"it used {count} threads, just as it did when asked for {asked}. {advice}"


def _skipped_all(processes: list[Process]) -> bool:
    """Says whether it came to marked loops, and ran none of their iterations."""
    sites = [site for process in processes for rows in process.sites for site in rows]
    ran = any(site.kind in LOOPS and site.total for site in sites)
    return not ran and any(site.kind == Kind.PASS for site in sites)


def _wrong_ranks(headers: list[Header], cell: Cell, program: Program, crowded: bool) -> str | None:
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


def _wrong_team(headers: list[Header], cell: Cell, program: Program, env: Mapping[str, str]) -> str | None:
    working = [header for header in headers if header.largest_team]
    if not working or program.python:
        return None
    team = max(max(header.largest_team, header.nested_threads) for header in working)
    nested = team > cell.threads and any(header.nested_threads for header in working)
    declined = team == 1 and max(header.offered_threads for header in working) >= cell.threads
    only_openmp = not any(header.started_threads for header in working) and len(working) <= cell.ranks
    enough_in_all = not only_openmp and threads_seen(headers) >= cell.threads
    if team == cell.threads or nested or declined or enough_in_all:
        return None
    if (limit := env.get("OMP_THREAD_LIMIT")) and team < cell.threads:
        cause = f"OMP_THREAD_LIMIT is {limit}: unset it."
    else:
        cause = f"Is there a num_threads clause, or a call to omp_set_num_threads? {HOW_TO_PASS}"
    return f"OpenMP used {_threads(team)}, not the {cell.threads} asked for. {cause}"
