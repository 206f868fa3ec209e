"""Builds the C runtime into pytest_pascal/_native. Everything else is in pyproject.toml."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

NATIVE = Path("native")
MARKS = sorted([*NATIVE.glob("runtime/*.c"), *NATIVE.glob("marks/*.c")])
HOOKS = sorted(NATIVE.glob("hooks/*.c"))
PROGRAMS = {
    "pascal-supervise": "supervisor/*.c",
    "pascal-bind-rank": "mpi/bind_rank.c",
    "pascal-gauge": "gauge/gauge.c",
    "pascal-watch": "watch/watch.c",
    "pascal-view": "view/view.c",
}
# What users compile against, and what is built with their own compilers: the MPI layer, and `doctor --save`.
SHIPPED = {
    "include": ["include/pascalops.h", "include/pascalops.f90"],
    "mpi": [
        "mpi/mpi.c",
        "mpi/meetings.h",
        "runtime/caller.h",
        "runtime/runtime.h",
        "runtime/pauses.h",
        "runtime/trace.h",
        "include/pascalops.h",
    ],
    "prices": ["prices/threads.c", "prices/ranks.c", "prices/timing.h"],
    "cmake": ["include/PascalConfig.cmake"],
}
FLAGS = ["-std=c11", "-O2", "-Wall", "-Wextra", "-fPIC", "-fvisibility=hidden", "-pthread"]
INCLUDES = [f"-I{NATIVE / 'include'}", f"-I{NATIVE / 'runtime'}"]


def run(tool: str, default: str, *arguments: object) -> None:
    command = [*shlex.split(os.environ.get(tool) or default), *map(str, arguments)]
    try:
        subprocess.run(command, check=True)
    except OSError as error:
        raise CompileError(f"{command[0]!r} could not be started ({error.strerror})") from None
    except subprocess.CalledProcessError as error:
        raise CompileError(f"{command[0]!r} failed with status {error.returncode}") from None


def compile_c(*arguments: object) -> None:
    run("CC", "cc", *FLAGS, *INCLUDES, *shlex.split(os.environ.get("CFLAGS", "")), *arguments)


class BuildRuntime(build_ext):
    """Plain libraries that C programs link, so Python's own compiler flags and names stay out."""

    def run(self) -> None:
        in_place = self.inplace or self.editable_mode
        target = Path("." if in_place else self.build_lib, "pytest_pascal", "_native")
        shutil.rmtree(target, ignore_errors=True)
        for folder, names in SHIPPED.items():
            (target / folder).mkdir(parents=True)
            for name in names:
                shutil.copyfile(NATIVE / name, target / folder / Path(name).name)
        if sys.platform != "linux":
            return
        try:
            self.compile_into(target)
        except CompileError as error:
            if in_place:  # whoever edits the runtime must see that it is broken
                raise
            # A project's other tests must still run. Its scalability tests fail with this text.
            (target / "build-failure.txt").write_text(str(error), "utf-8")
            self.warn(f"pytest-pascal is installed without its C runtime, and cannot measure: {error}")

    def compile_into(self, target: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            objects = [Path(scratch, f"{source.stem}.o") for source in MARKS]
            for source, output in zip(MARKS, objects, strict=True):
                compile_c("-c", source, "-o", output)
            compile_c("-shared", *objects, "-Wl,-soname,libmpascalops.so", "-o", target / "libmpascalops.so")
            run("AR", "ar", "rcs", target / "libmpascalops.a", *objects)
        link = [f"-L{target}", "-lmpascalops", "-ldl", "-Wl,-rpath,$ORIGIN"]
        link.append(f"-Wl,--version-script={NATIVE / 'hooks/versions.map'}")
        compile_c("-shared", *HOOKS, *link, "-o", target / "libpascal_hooks.so")
        compile_c("-shared", NATIVE / "thinning/questions.c", "-o", target / "libpascal_thinning.so")
        compile_c("-shared", *sorted(NATIVE.glob("replay/*.c")), "-o", target / "libpascal_replay.so")
        for name, source in PROGRAMS.items():
            try:  # it starts before every run, and a static program starts in half the time
                compile_c("-static", "-s", *sorted(NATIVE.glob(source)), "-o", target / name)
            except CompileError:
                compile_c(*sorted(NATIVE.glob(source)), "-o", target / name)

    def get_outputs(self) -> list[str]:
        return []

    def get_output_mapping(self) -> dict[str, str]:
        return {}


class AnyPythonWheel(bdist_wheel):
    """The runtime does not use Python's C API, so one wheel serves every Python on a platform."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    ext_modules=[Extension("pytest_pascal._native", sorted(map(Path.as_posix, NATIVE.glob("*/*"))))],
    cmdclass={"build_ext": BuildRuntime, "bdist_wheel": AnyPythonWheel},
)
