"""Which MPI a program uses, its launcher, and the recording layer built to fit it."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from pytest_pascal.errors import BuildError
from pytest_pascal.files import digest
from pytest_pascal.programs import native
from pytest_pascal.programs.cache import cached
from pytest_pascal.programs.process import run_build, run_tool
from pytest_pascal.programs.toolchain import C, Language, require, stamp, version_text

OPEN_MPI, MPICH = "Open MPI", "MPICH"
SUFFIXES = ("", ".openmpi", ".mpich")  # Debian installs both side by side


@dataclass(frozen=True)
class Mpi:
    implementation: str
    launcher: tuple[str, ...]
    layer: Path

    @property
    def through_srun(self) -> bool:
        return Path(self.launcher[0]).name == "srun"


def wrapper_implementation(wrapper: tuple[str, ...]) -> str:
    return OPEN_MPI if "Open MPI" in run_tool([*wrapper, "--showme:version"]).output() else MPICH


def _launcher_implementation(launcher: tuple[str, ...]) -> str:
    text = version_text(launcher)
    return OPEN_MPI if any(name in text for name in ("Open MPI", "OpenRTE")) else MPICH


def linked_implementation(program: str) -> str | None:
    libraries = run_tool(["ldd", program]).text(0)
    if any(name in libraries for name in ("libopen-pal", "libmpi.so.40")):
        return OPEN_MPI
    return MPICH if "libmpi" in libraries else None


def _sibling(wrapper: str, name: str) -> str:
    """`mpiexec.mpich` in the folder of `mpicc.mpich`."""
    return str(Path(wrapper).with_name(name + Path(wrapper).suffix))


def _installed(names: list[str]) -> list[tuple[str, ...]]:
    return [(os.path.abspath(found),) for found in map(shutil.which, names) if found]


def find_wrapper(language: Language, chosen: str | None = None) -> tuple[str, ...]:
    command = chosen or next(filter(None, map(os.environ.get, language.mpi_variables)), None)
    if not command and language is not C and os.environ.get("MPICC"):
        beside = _sibling(find_wrapper(C)[0], language.mpi_wrapper)
        command = beside if os.path.exists(beside) else None
    fix = f"Install Open MPI or MPICH with its headers, or set {language.mpi_variables[0]}."
    return require(command or language.mpi_wrapper, "the MPI compiler wrapper", fix)


def _c_wrapper(implementation: str | None, near: str | None) -> tuple[str, ...]:
    if implementation is None:
        return find_wrapper(C)
    candidates = [find_wrapper(C)] if os.environ.get("MPICC") else []
    candidates += _installed([_sibling(near, "mpicc")] if near else [])
    for wrapper in candidates + _installed([f"mpicc{suffix}" for suffix in SUFFIXES]):
        if wrapper_implementation(wrapper) == implementation:
            return wrapper
    raise BuildError(f"the program uses {implementation}, but no mpicc of it was found. Set MPICC.")


def find_launcher(implementation: str, wrapper: str, chosen: str | None) -> tuple[str, ...]:
    chosen = chosen or os.environ.get("MPIEXEC")
    if not chosen and os.environ.get("SLURM_JOB_ID") and shutil.which("srun"):
        chosen = "srun"
    if chosen:
        return require(chosen, "the MPI launcher", "Install it, or set MPIEXEC.")
    names = [f"{name}{suffix}" for suffix in SUFFIXES for name in ("mpiexec", "mpirun")]
    for launcher in _installed([_sibling(wrapper, "mpiexec"), *names]):
        if _launcher_implementation(launcher) == implementation:
            return launcher
    raise BuildError(f"no mpiexec of {implementation} was found. Install it, or set MPIEXEC.")


def _layer(wrapper: tuple[str, ...], cache: Path) -> Path:
    name = "libpascal_mpi.so"

    def build(folder: Path) -> list[str]:
        flags = ["-std=gnu11", "-O2", "-shared", "-fPIC", "-fvisibility=hidden"]
        source = str(native.MPI_SOURCES / "mpi.c")
        run_build(
            [*wrapper, *flags, source, "-o", str(folder / name), *native.link_flags(), "-ldl"],
            "the MPI layer",
            folder,
        )
        return [str(path) for path in native.MPI_SOURCES.iterdir()]

    return cached(cache, digest(name, wrapper, stamp(wrapper[0]), stamp(native.LIBRARY)), name, build)


def find_mpi(cache: Path, program: str, near: str | None = None, launcher: str | None = None) -> Mpi:
    """Gives the MPI that `program` links; the default one if it does not say, as a script does not."""
    linked = linked_implementation(program) or (wrapper_implementation((near,)) if near else None)
    wrapper = _c_wrapper(linked, near)
    implementation = linked or wrapper_implementation(wrapper)
    return Mpi(implementation, find_launcher(implementation, wrapper[0], launcher), _layer(wrapper, cache))
