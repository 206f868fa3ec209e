"""From settings and a machine to the cells of a sweep, and the checks that judge them."""

from __future__ import annotations

import random
import shlex

from pytest_pascal.checks.verdicts import Check
from pytest_pascal.engine.job import Job
from pytest_pascal.errors import SettingError
from pytest_pascal.kernels.program import Program
from pytest_pascal.measure.machine import Machine
from pytest_pascal.model import Cell, Sweep, Truncation, Verdict
from pytest_pascal.settings.inputs import input_label
from pytest_pascal.settings.measuring import DEFAULT_RATE, MAX_CELLS, MAX_THREADS, Settings, Threshold

FIRST_PILOT_RATE = 0.02


def default_counts(cores: int) -> set[int]:
    return {1 << power for power in range(cores.bit_length())} | {cores}


def _named_counts(settings: Settings) -> set[int]:
    return {
        count
        for limit in (settings.min_efficiency, settings.min_speedup)
        if isinstance(limit, dict)
        for count in limit
    }


def _counts(settings: Settings, cores: int, mpi: bool) -> list[tuple[int, int]]:
    """(ranks, threads), fewest first."""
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
    """The sweep as a command line, in the order that readers of PaScal JSON rely on."""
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
    cores = max(machine.cores, min(machine.usable, 2)) if job.earlier or job.replay else machine.cores
    wanted = grid(settings, cores * nodes, bool(program.mpi))
    for value in settings.inputs:  # a bad input is found before any time is spent
        program.arguments(value, 1)
    fitting = [
        cell
        for cell in wanted
        if settings.oversubscribe
        or (cell.workers <= machine.usable * nodes and cell.threads <= machine.usable)
    ]
    rate = FIRST_PILOT_RATE if settings.rate == "auto" else float(settings.rate or DEFAULT_RATE)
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
        gaps=job.gaps,
        idle=job.idle,
        seed=random.SystemRandom().getrandbits(31),
        root=str(job.root),
        fingerprint=program.fingerprint,
        origin=program.origin,
        toolchain=program.toolchain,
        hardware=machine.hardware,
        truncations={index: Truncation(rate, settings.rate is None) for index in range(len(settings.inputs))},
        left_out=sorted(set(wanted) - set(fitting)),
        why_left_out=machine.why_no_more(),
    )
    if sweep.left_out:
        counts = ", ".join(map(str, sorted({cell.workers for cell in sweep.left_out})))
        sweep.note(
            f"Counts left out: {counts}, because {sweep.why_left_out}. oversubscribe measures them anyway."
        )
    for workers in sorted({cell.workers for cell in fitting}):
        if workers > machine.usable * nodes:
            sweep.crowded.append(workers)
            sweep.note(f"Counts above {machine.usable * nodes} are oversubscribed: {sweep.why_left_out}.")
        elif caveat := machine.caveat(-(-workers // nodes)):
            sweep.unjudged[workers] = caveat
    return sweep


def _fewest(sweep: Sweep) -> int:
    return min(cell.workers for cell in [*sweep.cells, *sweep.left_out])


def _too_few_cores(sweep: Sweep, name: str, what: str) -> Verdict:
    why = sweep.why_left_out if not sweep.unjudged else "larger counts " + next(iter(sweep.unjudged.values()))
    return Verdict(name, "inconclusive", f"too few cores to judge {what}: {why}")


def _scaling_checks(
    sweep: Sweep, name: str, limit: Threshold, by_default: bool
) -> tuple[list[Check], list[Verdict]]:
    """`by_default`: the machine chose the counts."""
    fewest, every = _fewest(sweep), [*sweep.cells, *sweep.left_out]
    if isinstance(limit, dict):
        asked = {cell.workers for cell in every}
        if unknown := sorted(limit.keys() - asked):
            raise SettingError(
                f"{name} names {unknown[0]} threads, which is not among the counts {sorted(asked)}"
            )
        if limit.keys() == {fewest}:
            raise SettingError(
                f"{name} names only the baseline, {fewest}, which always meets it. Name a larger count."
            )
        lacking = sorted(limit.keys() - {cell.workers for cell in sweep.cells})
        checks = [Check(name, cell, limit[cell.workers]) for cell in sweep.cells if cell.workers in limit]
        return checks, [_too_few_cores(sweep, name, f"{name} at {count} threads") for count in lacking]
    cells = [cell for cell in sweep.cells if cell.workers > fewest and cell.workers not in sweep.unjudged]
    if name == "min_speedup" and (by_default or any(cell.workers / fewest > limit for cell in every)):
        cells = [cell for cell in cells if cell.workers / fewest > limit]  # smaller counts cannot reach it
    if cells:
        return [Check(name, cell, limit) for cell in cells], []
    if sweep.left_out or sweep.unjudged or by_default:
        return [], [_too_few_cores(sweep, name, name)]
    return [], [Verdict(name, "inconclusive", f"{name} needs a second count to compare with")]


def cell_for(sweep: Sweep, index: int, workers: int) -> Cell:
    """The cell of a count that need not be in the sweep."""
    return Cell(index, workers, 1) if sweep.mpi else Cell(index, 1, workers)


def _structure_checks(sweep: Sweep, limit: Threshold) -> list[Check]:
    name, every = "min_structural_efficiency", [*sweep.cells, *sweep.left_out]
    if not isinstance(limit, dict):
        cells = [cell for cell in every if cell.workers > _fewest(sweep)]
        inputs = sorted({cell.input for cell in every})
        return [
            Check(name, cell, limit)
            for cell in cells or [cell_for(sweep, i, 2 * _fewest(sweep)) for i in inputs]
        ]
    if max(limit) > MAX_THREADS:
        raise SettingError(f"{name} names {max(limit)} threads; a replay can have at most {MAX_THREADS}")
    inputs = [len(sweep.inputs) - 1] if sweep.scaling == "weak" else list(range(len(sweep.inputs)))
    return [
        Check(name, cell, lowest)
        for workers, lowest in limit.items()
        for cell in [cell for cell in every if cell.workers == workers]
        or [cell_for(sweep, i, workers) for i in inputs]
    ]


def verified_cells(sweep: Sweep, settings: Settings) -> list[Cell]:
    if settings.verification != "spot" or not sweep.cells:
        return sweep.cells if settings.verification == "all" else []
    cells = [cell for cell in sweep.cells if sweep.scaling == "weak" or cell.input == sweep.cells[0].input]
    return list(dict.fromkeys((cells[0], cells[-1])))


def plan_checks(sweep: Sweep, settings: Settings) -> tuple[list[Check], list[Verdict]]:
    """What to judge, and the verdicts of what cannot be judged here. Notes the limits in the sweep."""
    checks: list[Check] = []
    verdicts: list[Verdict] = []
    for name, limit in (("min_efficiency", settings.min_efficiency), ("min_speedup", settings.min_speedup)):
        if limit is not None:
            found, unjudged = _scaling_checks(sweep, name, limit, not (settings.threads or settings.ranks))
            checks, verdicts = checks + found, verdicts + unjudged
    for check in checks:
        lowest = check.limit * (_fewest(sweep) / check.cell.workers if check.name == "min_speedup" else 1)
        sweep.limits[check.cell.workers] = max(lowest, sweep.limits.get(check.cell.workers, 0))
    if settings.min_structural_efficiency is not None:
        checks += _structure_checks(sweep, settings.min_structural_efficiency)
    if settings.max_error is not None:
        checks += [Check("max_error", cell, settings.max_error) for cell in verified_cells(sweep, settings)]
    single = len({cell.workers for cell in sweep.cells}) < 2
    if sweep.left_out and not verdicts and (not sweep.cells or (single and not checks)):
        verdicts.append(_too_few_cores(sweep, "threads", "scaling"))
    return checks, verdicts
