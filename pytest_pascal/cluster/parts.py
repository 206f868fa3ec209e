"""Splits a job into one for each input, and merges what they measured."""

from __future__ import annotations

import math
import uuid
from dataclasses import replace

from pytest_pascal.cluster.scheduler import Resources
from pytest_pascal.engine import plan
from pytest_pascal.engine.job import Job
from pytest_pascal.kernels.command import Command
from pytest_pascal.model import Cell, Sweep
from pytest_pascal.settings.cluster import ClusterSettings
from pytest_pascal.settings.inputs import input_label


def _in_one_batch(job: Job) -> Job:
    batch = uuid.uuid4().hex
    if isinstance(job.kernel, Command):
        job = replace(job, kernel=replace(job.kernel, batch=batch))
    if job.earlier and isinstance(job.earlier.kernel, Command):
        job = replace(job, earlier=replace(job.earlier, kernel=replace(job.earlier.kernel, batch=batch)))
    return job


def split(job: Job) -> list[Job]:
    """Counts that are compared must share an allocation. Under weak scaling, that is all of them."""
    settings, job = job.settings, _in_one_batch(replace(job, cpus=frozenset()))
    if settings.scaling == "weak":
        return [job]
    unverified = (
        replace(settings, verify="none", max_error=None) if settings.verification == "spot" else settings
    )
    parts = []
    for index, value in enumerate(settings.inputs):
        stored = job.earlier and job.earlier.sweep
        known = not stored or input_label(value) in stored.inputs
        own = replace(unverified if index else settings, inputs=(value,))
        explain = None if job.explain and index < len(settings.inputs) - 1 else job.explain
        parts.append(replace(job, settings=own, earlier=job.earlier if known else None, explain=explain))
    return parts


def resources(job: Job, cluster: ClusterSettings, node_cpus: int, cpus_per_core: int = 1) -> Resources:
    """A core for each worker, where a scheduler's CPUs are hardware threads."""
    mpi = job.settings.ranks is not None or getattr(job.kernel, "mpi", False)
    cores = max(node_cpus // cpus_per_core, 1)
    cells = plan.grid(job.settings, cores * ((cluster.nodes or 1) if mpi else 1), mpi)
    needed = max(math.ceil(cell.ranks / max(cores // cell.threads, 1)) for cell in cells)
    nodes = (cluster.nodes or (1 if job.settings.oversubscribe else needed)) if mpi else 1
    widest = max(cell.workers for cell in cells) * cpus_per_core
    return Resources(nodes, node_cpus if cluster.exclusive or nodes > 1 else min(widest, node_cpus))


def merge(job: Job, parts: dict[int, Sweep]) -> Sweep:
    """`parts`: by the index of their input. Those that are missing leave holes."""
    first = next(iter(parts.values()))
    if job.settings.scaling == "weak":
        return first
    lists: dict[str, list[object]] = {
        name: [] for name in ("cells", "left_out", "runs", "verdicts", "notes", "warnings")
    }
    merged = replace(first, truncations={}, regions={}, sources={}, **lists)  # type: ignore[arg-type]
    merged.inputs = [input_label(value) for value in job.settings.inputs]
    merged.command = plan.command_line(job, first.program, first.cells, bool(first.mpi))
    for index, part in parts.items():
        cells: dict[Cell, Cell] = {}
        for cell in (
            *part.cells,
            *part.left_out,
            *(run.cell for run in part.runs),
            *(v.cell for v in part.verdicts if v.cell),
        ):
            cells[cell] = cells.get(cell) or replace(cell, input=index)
        merged.cells += [cells[cell] for cell in part.cells]
        merged.left_out += [cells[cell] for cell in part.left_out]
        merged.runs += [replace(run, cell=cells[run.cell]) for run in part.runs]
        verdicts = [replace(verdict, cell=verdict.cell and cells[verdict.cell]) for verdict in part.verdicts]
        merged.verdicts += [verdict for verdict in verdicts if verdict.cell or verdict not in merged.verdicts]
        merged.truncations[index] = part.truncations[0]
        merged.regions |= part.regions
        merged.sources |= part.sources
        for note in part.notes:
            merged.note(note)
        for warning in part.warnings:
            merged.warn(warning)
        if part.hardware.cpu != first.hardware.cpu:
            merged.warn("The inputs ran on nodes with different CPUs: compare times within an input only.")
    compared = {index: part for index, part in parts.items() if part.earlier}
    if compared and job.earlier:
        merged.reference = job.earlier.reference
        merged.earlier = job.earlier.sweep or merge(
            job, {index: part.earlier for index, part in compared.items() if part.earlier}
        )
    return merged
