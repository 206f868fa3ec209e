"""From settings and a machine to the cells of a sweep."""

from __future__ import annotations

import random
import shlex

from msgspec.structs import replace

from pytest_pascal.engine.job import Job
from pytest_pascal.errors import SettingError
from pytest_pascal.model import Cell, Sweep, Truncation
from pytest_pascal.programs.program import Program
from pytest_pascal.run.machine import Machine
from pytest_pascal.settings.inputs import input_label
from pytest_pascal.settings.measuring import DEFAULT_RATE, MAX_CELLS, MAX_THREADS, Settings
from pytest_pascal.stats import FEWEST

FIRST_RATE = 0.02  # of rate="auto": enough to see a loop's length and spread


def planned_rounds(settings: Settings, is_judged: bool, is_marked: bool) -> int:
    """Counts the planned rounds.

    A check asks for more where it needs them. A mark's samples and a lone figure each take three."""
    if settings.repetitions != "auto":
        return int(settings.repetitions)
    return 1 if is_judged and not is_marked else FEWEST


def default_counts(cores: int) -> set[int]:
    return {1 << power for power in range(cores.bit_length())} | {cores}


def _named_counts(settings: Settings) -> set[int]:
    return {
        count
        for limit in (settings.min_efficiency, settings.min_speedup, settings.max_memory)
        if isinstance(limit, dict)
        for count in limit
    }


def _counts(settings: Settings, cores: int, mpi: bool) -> list[tuple[int, int]]:
    """Lists the pairs of ranks and threads, fewest first."""
    usual = default_counts(min(cores, MAX_THREADS)) | _named_counts(settings)
    threads = {1, *(settings.threads or (() if mpi else usual))}
    ranks = settings.ranks or (usual if mpi else (1,))
    return sorted(((r, t) for r in ranks for t in threads), key=lambda pair: (pair[0] * pair[1], pair))


def grid(settings: Settings, cores: int, mpi: bool) -> list[Cell]:
    counts = _counts(settings, cores, mpi)
    inputs = range(len(settings.inputs))
    if settings.scaling == "strong":
        if len(counts) * len(inputs) > MAX_CELLS:
            raise SettingError(
                f"{len(counts)} counts x {len(inputs)} inputs is more than the {MAX_CELLS} cells "
                "that a sweep may have. Name fewer of either."
            )
        return [Cell(index, *count) for index in inputs for count in counts]
    if len(counts) != len(inputs):
        listed = ", ".join(str(ranks * threads) for ranks, threads in counts)
        raise SettingError(
            f"weak scaling pairs the n-th input with the n-th count, but there are {len(inputs)} inputs and "
            f"{len(counts)} counts ({listed}; one thread is always measured). Give one input for each count."
        )
    return [Cell(index, *count) for index, count in enumerate(counts)]


def rate_label(settings: Settings) -> str:
    return "auto" if settings.rate == "auto" else f"{settings.rate or DEFAULT_RATE:g}"


def command_line(job: Job, program: str, cells: list[Cell], mpi: bool) -> str:
    """Gives the sweep as a command line, in the order that readers of PaScal JSON rely on."""
    settings = job.settings
    words = ["pytest-pascal run", program, "-c", ",".join(map(str, sorted({cell.threads for cell in cells})))]
    words += ["--ranks", ",".join(map(str, sorted({cell.ranks for cell in cells})))] if mpi else []
    words += (
        ["-i", ",".join(map(input_label, settings.inputs))] if any(map(input_label, settings.inputs)) else []
    )
    words += [
        "-t",
        {"auto": "aut", "manual": "man"}.get(settings.instrument, "none"),
        "--rate",
        rate_label(settings),
    ]
    words += ["--scaling", "weak"] if settings.scaling == "weak" else []
    return " ".join([*words, *(["-g"] if job.gaps else [])])


def plan_sweep(job: Job, program: Program, machine: Machine) -> Sweep:
    settings = job.settings
    nodes = machine.nodes if program.mpi and program.mpi.through_srun else 1
    # Two commits can be compared even on the two halves of one core.
    cores = max(machine.cores, min(machine.usable, 2)) if job.reference or job.replay else machine.cores
    wanted = grid(settings, cores * nodes, bool(program.mpi))
    for value in settings.inputs:  # a bad input is found before any time is spent
        program.arguments(value, 1)
    fitting = [
        cell
        for cell in wanted
        if settings.oversubscribe
        or (cell.workers <= machine.usable * nodes and cell.threads <= machine.usable)
    ]
    rate = FIRST_RATE if settings.rate == "auto" else float(settings.rate or DEFAULT_RATE)
    counts, usable = sorted({cell.workers for cell in fitting}), machine.usable * nodes
    sweep = Sweep(
        name=job.name,
        inputs=[input_label(value) for value in settings.inputs],
        cells=fitting,
        command=command_line(job, program.name, fitting, bool(program.mpi)),
        program=program.name,
        mpi=shlex.join(program.mpi.launcher) if program.mpi else "",
        python=program.python,
        scaling=settings.scaling,
        estimator=settings.estimator,
        instrument=settings.instrument,
        rate=rate_label(settings),
        region=settings.region,
        reported_time=settings.reported_time or "",
        gaps=job.gaps,
        idle=job.idle,
        seed=random.SystemRandom().getrandbits(31),
        root=str(job.root),
        fingerprint=program.fingerprint,
        origin=program.origin,
        toolchain=program.toolchain,
        hardware=machine.hardware,
        predict=settings.predicted_counts,
        target=job.target,
        truncations={index: Truncation(rate, settings.rate is None) for index in range(len(settings.inputs))},
        left_out=sorted(set(wanted) - set(fitting)),
        why_left_out=machine.why_no_more(),
        usable=usable,
        counts_surveys=True,
        crowded=[workers for workers in counts if workers > usable],
        unjudged={workers: why for workers in counts if (why := machine.caveat(-(-workers // nodes)))},
    )
    if sweep.left_out:
        listed = ", ".join(map(str, sorted({cell.workers for cell in sweep.left_out})))
        sweep = sweep.with_notes(
            f"Counts left out: {listed}, because {sweep.why_left_out}. oversubscribe measures them anyway."
        )
    if sweep.crowded:
        sweep = sweep.with_notes(f"Counts above {usable} are oversubscribed: {sweep.why_left_out}.")
    return sweep


def resumed(sweep: Sweep, kept: Sweep) -> Sweep:
    """Adds the runs of an interrupted job, if they are of the same code on the same CPU."""
    if (kept.fingerprint, kept.cells, kept.hardware.cpu) != (
        sweep.fingerprint,
        sweep.cells,
        sweep.hardware.cpu,
    ):
        return sweep.with_notes("Earlier runs were not resumed: the kernel or the machine has changed since.")
    notes = [note for note in kept.notes if not note.startswith("Resumed")]
    notes += (
        [f"Resumed: {len(kept.timed_runs)} runs were kept from an earlier job."] if kept.timed_runs else []
    )
    return replace(kept, root=sweep.root, limits=sweep.limits, notes=notes)
