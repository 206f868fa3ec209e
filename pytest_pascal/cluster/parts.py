"""Splits a job into one for each input, and merges what they measured."""

from __future__ import annotations

import math
import uuid
from dataclasses import replace

from msgspec import structs

from pytest_pascal.cluster.scheduler import Resources
from pytest_pascal.engine import plan
from pytest_pascal.engine.job import Job
from pytest_pascal.kernels.command import Command
from pytest_pascal.model import Cell, Need, Sweep, Verdict
from pytest_pascal.settings.cluster import ClusterSettings
from pytest_pascal.settings.inputs import input_label


def _in_one_batch(job: Job) -> Job:
    batch = uuid.uuid4().hex
    if isinstance(job.kernel, Command):
        job = replace(job, kernel=replace(job.kernel, batch=batch))
    if job.reference and isinstance(job.reference.kernel, Command):
        job = replace(
            job, reference=replace(job.reference, kernel=replace(job.reference.kernel, batch=batch))
        )
    return job


def split(job: Job) -> list[Job]:
    """Counts that are compared must share an allocation. Under weak scaling, that is all of them."""
    settings, job = job.settings, _in_one_batch(replace(job, cpus=frozenset(), deadline=math.inf))
    if settings.scaling == "weak":
        return [job]
    unverified = (
        replace(settings, verify="none", max_error=None) if settings.verification == "spot" else settings
    )
    parts = []
    for index, value in enumerate(settings.inputs):
        stored = job.reference and job.reference.sweep
        known = not stored or input_label(value) in stored.inputs
        own = replace(unverified if index else settings, inputs=(value,))
        explain = None if job.explain and index < len(settings.inputs) - 1 else job.explain
        parts.append(replace(job, settings=own, reference=job.reference if known else None, explain=explain))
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


def needs_of(index: int, needs: list[Need]) -> list[Need]:
    """Those of one input, as its own job numbers it."""
    return [
        need._replace(runs=tuple(structs.replace(spec, cell=_at(0, spec.cell)) for spec in need.runs))
        for need in needs
        if need.runs[0].cell.input == index
    ]


def _at(index: int, cell: Cell) -> Cell:
    return structs.replace(cell, input=index)


def _unchecked_error(job: Job, parts: dict[int, Sweep]) -> list[Verdict]:
    """Only the first input's job makes a spot check, and the others cannot know that it was not cut."""
    cut = [index for index, part in parts.items() if any(run.truncated for run in part.timed_runs)]
    if not (job.settings.max_error and job.settings.verification == "spot" and cut) or 0 in cut:
        return []
    message = (
        f"no estimate was checked: input {input_label(job.settings.inputs[cut[0]])} is estimated, but on a "
        'cluster only the first input gets full runs. Put that one first, or set verify="all"'
    )
    return [Verdict("max_error", "inconclusive", message)]


def merge(job: Job, parts: dict[int, Sweep]) -> Sweep:
    """`parts`: by the index of their input. Those that are missing leave holes."""
    first, numbered = next(iter(parts.values())), parts.items()
    if job.settings.scaling == "weak":
        return first
    verdicts: list[Verdict] = []
    for index, part in numbered:
        own = [structs.replace(each, cell=each.cell and _at(index, each.cell)) for each in part.verdicts]
        verdicts += [verdict for verdict in own if verdict.cell or verdict not in verdicts]
    verdicts += _unchecked_error(job, parts)
    compared = {index: part.reference for index, part in numbered if part.reference}
    reference = job.reference if compared else None
    merged = structs.replace(
        first,
        inputs=[input_label(value) for value in job.settings.inputs],
        command=plan.command_line(job, first.program, list(first.cells), bool(first.mpi)),
        cells=[_at(index, cell) for index, part in numbered for cell in part.cells],
        left_out=[_at(index, cell) for index, part in numbered for cell in part.left_out],
        runs=[
            structs.replace(run, cell=_at(index, run.cell)) for index, part in numbered for run in part.runs
        ],
        abandoned=[
            structs.replace(each, cell=_at(index, each.cell))
            for index, part in numbered
            for each in part.abandoned
        ],
        verdicts=verdicts,
        truncations={index: part.truncations[0] for index, part in numbered},
        main_loops={index: loop for index, part in numbered for loop in part.main_loops.values()},
        why_whole={index: why for index, part in numbered for why in part.why_whole.values()},
        surveyed_loops={index: loops for index, part in numbered for loops in part.surveyed_loops.values()},
        regions={key: region for part in parts.values() for key, region in part.regions.items()},
        sources={file: text for part in parts.values() for file, text in part.sources.items()},
        reference=(reference.sweep or merge(job, compared)) if reference else None,
        reference_name=reference.name if reference else "",
    )
    for part in parts.values():
        merged = merged.with_notes(*part.notes).with_warnings(*part.warnings)
    if len({part.hardware.cpu for part in parts.values()}) > 1:
        return merged.with_warnings(
            "The inputs ran on nodes with different CPUs: compare times within an input only."
        )
    return merged
