"""Splits a job into one for each input, and merges what they measured."""

from __future__ import annotations

import functools
import math
import uuid
from dataclasses import replace
from typing import TypeVar

from msgspec import structs

from pytest_pascal.cluster.scheduler import Resources
from pytest_pascal.engine import plan
from pytest_pascal.engine.job import Job, in_one_batch
from pytest_pascal.model import Cell, Need, Run, Sweep, Verdict
from pytest_pascal.model.runs import Abandoned
from pytest_pascal.settings.cluster import ClusterSettings
from pytest_pascal.settings.inputs import input_label

# The fields of a sweep that differ from part to part. All others are the same in each.
LISTS_OF_CELLS = ("cells", "left_out")
LISTS_WITH_CELLS = ("runs", "abandoned", "verdicts")
LISTS_OF_INPUTS = ("unchecked_steps", "cached_surveys")
LISTS = LISTS_OF_CELLS + LISTS_WITH_CELLS + LISTS_OF_INPUTS
BY_INPUT = ("truncations", "main_loops", "why_whole", "surveyed_loops")
BY_NAME = ("regions", "sources")
OTHER_CPUS = "The inputs ran on nodes with different CPUs: compare times within an input only."

InCell = TypeVar("InCell", Run, Abandoned, Verdict)


def split(job: Job) -> list[Job]:
    """Counts that are compared must share an allocation. Under weak scaling, that is all of them."""
    settings, job = (
        job.settings,
        in_one_batch(replace(job, cpus=frozenset(), deadline=math.inf, earlier=()), uuid.uuid4().hex),
    )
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
    """Gives a core for each worker, where a scheduler's CPUs are hardware threads."""
    mpi = job.settings.ranks is not None or getattr(job.kernel, "mpi", False)
    cores = max(node_cpus // cpus_per_core, 1)
    cells = plan.grid(job.settings, cores * ((cluster.nodes or 1) if mpi else 1), mpi)
    needed = max(math.ceil(cell.ranks / max(cores // cell.threads, 1)) for cell in cells)
    nodes = (cluster.nodes or (1 if job.settings.oversubscribe else needed)) if mpi else 1
    widest = max(cell.workers for cell in cells) * cpus_per_core
    return Resources(nodes, node_cpus if cluster.exclusive or nodes > 1 else min(widest, node_cpus))


def needs_of(index: int, needs: list[Need]) -> list[Need]:
    """Gives those of one input, as its own job numbers it."""
    return [
        need._replace(runs=tuple(structs.replace(spec, cell=_at(0, spec.cell)) for spec in need.runs))
        for need in needs
        if need.runs[0].cell.input == index
    ]


def _at(index: int, cell: Cell) -> Cell:
    return structs.replace(cell, input=index)


def _unchecked_error(job: Job, parts: dict[int, Sweep]) -> list[Verdict]:
    """Gives a doubt where no estimate was checked.

    Only the first input's job makes a spot check, and the others cannot know that it was not cut."""
    cut = [index for index, part in parts.items() if any(run.truncated for run in part.timed_runs)]
    if not (job.settings.max_error and job.settings.verification == "spot" and cut) or 0 in cut:
        return []
    message = (
        f"no estimate was checked: input {input_label(job.settings.inputs[cut[0]])} is estimated, but on a "
        'cluster only the first input gets full runs. Put that one first, or set verify="all"'
    )
    return [Verdict("max_error", "inconclusive", message)]


def _renumbered(index: int, part: Sweep) -> Sweep:
    """Gives a part's one input its number in the whole job."""

    def moved(each: InCell) -> InCell:
        return structs.replace(each, cell=each.cell and _at(index, each.cell))

    return structs.replace(
        part,
        **{name: [_at(index, cell) for cell in getattr(part, name)] for name in LISTS_OF_CELLS},
        **{name: list(map(moved, getattr(part, name))) for name in LISTS_WITH_CELLS},
        **{name: [index for _ in getattr(part, name)] for name in LISTS_OF_INPUTS},
        **{name: {index: own[0]} if (own := getattr(part, name)) else {} for name in BY_INPUT},
    )


def _joined(one: Sweep, other: Sweep) -> Sweep:
    verdicts = [each for each in other.verdicts if each.cell or each not in one.verdicts]
    other = structs.replace(other, verdicts=verdicts)
    joined = structs.replace(
        one,
        **{name: [*getattr(one, name), *getattr(other, name)] for name in LISTS},
        **{name: {**getattr(one, name), **getattr(other, name)} for name in BY_INPUT + BY_NAME},
    )
    joined = joined.with_notes(*other.notes).with_warnings(*other.warnings)
    return joined if one.hardware.cpu == other.hardware.cpu else joined.with_warnings(OTHER_CPUS)


def merge(job: Job, parts: dict[int, Sweep]) -> Sweep:
    """Joins parts, which are given by the index of their input. Those that are missing leave holes."""
    first = next(iter(parts.values()))
    if job.settings.scaling == "weak":
        return first
    merged = functools.reduce(_joined, (_renumbered(*numbered) for numbered in parts.items()))
    compared = {index: part.reference for index, part in parts.items() if part.reference}
    reference = job.reference if compared else None
    return structs.replace(
        merged,
        inputs=[input_label(value) for value in job.settings.inputs],
        command=plan.command_line(job, first.program, list(first.cells), bool(first.mpi)),
        names=list(dict.fromkeys(name for part in parts.values() for name in part.names)),
        verdicts=[*merged.verdicts, *_unchecked_error(job, parts)],
        reference=(reference.sweep or merge(job, compared)) if reference else None,
        reference_name=next(filter(None, (part.reference_name for part in parts.values())), ""),
        is_same_code=all(part.is_same_code for part in parts.values()),
    )
