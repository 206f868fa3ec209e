"""`pytest-pascal doctor`: what this machine can measure, and how noisy it is now."""

from __future__ import annotations

import argparse
import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from pytest_pascal.cli.shared import AddParser
from pytest_pascal.engine.pricing import measure_target
from pytest_pascal.errors import BuildError
from pytest_pascal.files import check_file, write_atomically
from pytest_pascal.folders import user_cache
from pytest_pascal.private.ways import describe_way
from pytest_pascal.programs import mpi, native, toolchain
from pytest_pascal.run import noise
from pytest_pascal.run.energy import Meter
from pytest_pascal.run.machine import Machine, cycle_counter_is_safe, detect

QUIET_SPREAD, QUIET_SLOWDOWN = 0.05, 1.1


def add_commands(add_parser: AddParser) -> None:
    parser = add_parser("doctor", help="say what this machine can measure, and how noisy it is now")
    about = "measure what working together costs here, and write that as a profile for the setting `target`"
    parser.add_argument("--save", metavar="FILE", type=Path, help=about)
    parser.set_defaults(command=doctor)


def _found(describe: Callable[[], str]) -> str:
    try:
        return describe()
    except BuildError as error:
        return f"not available: {error}"


def _compiler(language: toolchain.Language) -> str:
    return toolchain.version(toolchain.find_compiler(language))


def _mpi() -> str:
    wrapper = mpi.find_wrapper(toolchain.C)
    implementation = mpi.wrapper_implementation(wrapper)
    return (
        f"{implementation} ({wrapper[0]}, launched by "
        f"{mpi.find_launcher(implementation, wrapper[0], None)[0]})"
    )


def _noise(machine: Machine) -> str:
    spread, slowdown = noise.measure(machine.cpus[: machine.cores])
    quiet = spread < QUIET_SPREAD and slowdown < QUIET_SLOWDOWN
    meaning = (
        "quiet" if quiet else "noisy: expect more runs, and gate on structural efficiency or --pascal-against"
    )
    together = f"{slowdown:.2f} times as long on all usable cores at once"
    return (
        f"a fixed loop varies by {spread:.1%}, and takes {together}; load {os.getloadavg()[0]:.2f}; {meaning}"
    )


def _rows(machine: Machine) -> Iterator[tuple[str, str]]:
    siblings, slower = len(machine.cpus) - machine.physical, machine.physical - machine.alike
    why = (
        "larger counts share physical cores or use slower ones"
        if machine.cores < machine.usable
        else machine.why_no_more()
    )
    yield "CPU", machine.hardware.cpu
    yield "Usable cores", f"{machine.cores}, because {why}"
    yield (
        "SMT",
        f"{siblings} of {len(machine.cpus)} CPUs are siblings, which are used last"
        if siblings
        else "none that the kernel knows of",
    )
    yield (
        "Core kinds",
        f"{slower} slower cores are used after the {machine.alike} fast ones" if slower else "one",
    )
    yield "CPU quota", f"{machine.quota:g} CPUs (cgroup)" if machine.quota else "none"
    yield "Clock", "the cycle counter" if cycle_counter_is_safe() else "CLOCK_MONOTONIC"
    for language in toolchain.LANGUAGES:
        yield f"{language.name} compiler", _found(functools.partial(_compiler, language))
    yield "MPI", _found(_mpi)
    yield "Slurm", shutil.which("sbatch") or "not available"
    yield (
        "Replay",
        "available"
        if os.path.exists("/proc/self/schedstat")
        else "not available: the kernel has no schedstat",
    )
    yield "Private runs", describe_way(Path(tempfile.gettempdir()))
    yield "Energy", "RAPL" if Meter().available else "not available"
    yield "Noise", _noise(machine)


def doctor(arguments: argparse.Namespace) -> int:
    native.runtime()
    if arguments.save:
        check_file(arguments.save)
    for name, text in _rows(machine := detect()):
        print(f"{name + ':':18}{text}", flush=True)
    if arguments.save:
        target = measure_target(machine, user_cache(), functools.partial(print, flush=True))
        write_atomically(arguments.save, msgspec.json.format(msgspec.json.encode(target)) + b"\n")
        print(f"The profile is in {arguments.save}. Name it with the setting `target`.")
    return 0
