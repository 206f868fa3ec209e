"""Where a run goes: on which CPUs and nodes, and with what words to an MPI launcher."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_pascal.model import Cell, RunSpec
from pytest_pascal.programs.mpi import OPEN_MPI, Mpi
from pytest_pascal.run.machine import Machine


@dataclass(frozen=True)
class Place:
    """Of a run, or of one copy in a control."""

    cpus: Sequence[int] = ()  # empty: srun chooses them
    node: int | None = None  # the first of its nodes, counted within the allocation


def _nodes_for(cell: Cell, machine: Machine) -> int:
    return min(machine.nodes, cell.ranks, math.ceil(cell.ranks / max(machine.cores // cell.threads, 1)))


def _places_on_nodes(whole: Cell, copy: Cell, machine: Machine) -> list[Place]:
    """Places runs on nodes. Copies fill the nodes that the whole run would use."""
    copies, nodes = max(whole.workers // copy.workers, 1), _nodes_for(whole, machine)
    if (each := _nodes_for(copy, machine)) > 1:
        return [Place(node=number % (nodes // each) * each) for number in range(copies)]
    cpus, size = machine.cpus[: machine.usable], copy.workers
    fits = math.ceil(copies / nodes) * size <= len(cpus)
    return [
        Place(cpus[number // nodes * size :][:size] if fits else cpus, number % nodes)
        for number in range(copies)
    ]


def places(spec: RunSpec, machine: Machine, mpi: Mpi | None) -> list[Place]:
    whole, copy = spec.cell, spec.copies_of
    if mpi and mpi.through_srun:
        return _places_on_nodes(whole, copy, machine) if copy else [Place()]
    on_one_cpu = spec.kind.traits.one_cpu and not mpi  # ranks poll, and would starve each other
    cpus = machine.pick(1 if on_one_cpu else min(whole.workers, machine.usable), spec.round)
    if not copy:
        return [Place(cpus)]
    return [
        Place(cpus if whole.workers > len(cpus) else cpus[number * copy.workers :][: copy.workers])
        for number in range(max(whole.workers // copy.workers, 1))
    ]


def _srun(mpi: Mpi, cell: Cell, place: Place, machine: Machine, env: dict[str, str]) -> list[str]:
    env["PASCAL_ALIGN_CLOCKS"] = "1"
    words = [*mpi.launcher, "--overlap", "--kill-on-bad-exit=1", "--export=ALL"]
    words += [f"--nodes={_nodes_for(cell, machine)}", f"--ntasks={cell.ranks}"]
    if "SLURM_MPI_TYPE" not in env:
        words.append(f"--mpi={'pmix' if mpi.implementation == OPEN_MPI else 'pmi2'}")
    if place.node is not None:
        words.append(f"--relative={place.node}")
    if cell.workers > machine.usable * machine.nodes:
        return [*words, "--cpus-per-task=1", "--overcommit", "--cpu-bind=none"]
    if not place.cpus:
        # A Slurm CPU is a hardware thread, so two of a rank's CPUs would be the halves of one core.
        on_a_node = math.ceil(cell.ranks / _nodes_for(cell, machine)) * cell.threads
        words += ["--threads-per-core=1"] if on_a_node <= machine.physical < len(machine.cpus) else []
        return [*words, f"--cpus-per-task={cell.threads}", "--cpu-bind=cores"]
    # Slurm would bind steps that overlap to the same CPUs. So each asks for the node, and takes its part.
    if len(place.cpus) == cell.workers:
        env["PASCAL_RANK_THREADS"] = str(cell.threads)
    words += [f"--cpus-per-task={len(machine.cpus) // cell.ranks}", "--cpu-bind=none"]
    return [*words, "taskset", "--cpu-list", ",".join(map(str, place.cpus))]


def launcher(mpi: Mpi, cell: Cell, place: Place, machine: Machine, env: dict[str, str]) -> list[str]:
    """Gives the launcher's words, and sets in `env` what it needs."""
    if mpi.through_srun:
        return _srun(mpi, cell, place, machine, env)
    if cell.workers <= machine.usable:
        env["PASCAL_RANK_THREADS"] = str(cell.threads)
    if mpi.implementation == OPEN_MPI:
        # As variables, so that a launcher of the wrong kind still starts, and is then named as the cause.
        env["OMPI_MCA_hwloc_base_binding_policy"] = env["PRTE_MCA_hwloc_default_binding_policy"] = "none"
        # Runs that overlap would otherwise share a folder in /tmp, which one of them removes.
        env["OMPI_MCA_orte_tmpdir_base"] = env["PRTE_MCA_prte_tmpdir_base"] = env["PASCAL_TRACE"]
        env["OMPI_MCA_rmaps_base_oversubscribe"] = "1"
        env["OMPI_MCA_odls_base_sigkill_timeout"] = "0"  # else ranks that are told to end run on for seconds
        env["PRTE_MCA_rmaps_default_mapping_policy"] = ":oversubscribe"
        env["OMPI_MCA_mpi_yield_when_idle"] = str(int(cell.workers > machine.usable))
    if os.geteuid() == 0:
        env["OMPI_ALLOW_RUN_AS_ROOT"] = env["OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"] = "1"
    return [*mpi.launcher, "-n", str(cell.ranks)]
