"""Kernels compiled from C, C++ and Fortran sources."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from pytest_pascal.errors import AbsentKernelError, BuildError
from pytest_pascal.files import digest
from pytest_pascal.programs import fortran, native, toolchain
from pytest_pascal.programs.cache import cached, file_digest
from pytest_pascal.programs.mpi import find_mpi, find_wrapper
from pytest_pascal.programs.ordering import in_module_order, main_source
from pytest_pascal.programs.process import Exit, run_build
from pytest_pascal.programs.program import Program
from pytest_pascal.programs.toolchain import CXX, FORTRAN, LANGUAGES, C, Language, language_of

RECIPE_VERSION = 3  # raised when the same sources are to be built in another way
LINKABLE = (".o", ".a", ".so")
BUILD_VARIABLES = (
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH"),
    *("OMPI_CC", "OMPI_CXX", "OMPI_FC", "MPICH_CC", "MPICH_CXX", "MPICH_FC"),
)


@dataclass(frozen=True)
class Sources:
    sources: tuple[Path, ...]
    folder: Path  # where relative paths in flags start, and where the program runs
    flags: tuple[str, ...] = ()
    libs: tuple[str, ...] = ()
    compiler: str | None = None
    openmp: bool = True
    mpi: bool = False

    def identity(self) -> str:
        return " ".join([*(source.name for source in self.sources), *self.flags])

    def check(self) -> None:
        if not self.sources:
            raise BuildError("pascal.build needs at least one source file")
        for source in self.sources:
            if not source.is_file():
                raise AbsentKernelError(
                    f"source file {source} does not exist. Relative paths start at the test file."
                )
            if not language_of(source) and source.suffix not in LINKABLE:
                raise BuildError(
                    f"cannot tell the language of {source}: use a suffix such as .c, .cpp or .f90"
                )

    def prepare(self, cache: Path, mpi: bool) -> Program:
        self.check()
        used = [language for language in LANGUAGES if language in map(language_of, self.sources)] or [C]
        compilers = {language: self._compiler(language, language is used[-1]) for language in used}
        linker = compilers[used[-1]]
        recipe = digest(
            RECIPE_VERSION,
            self,
            [
                (command, toolchain.stamp(command[0]), toolchain.version(command))
                for command in compilers.values()
            ],
            [os.environ.get(name) for name in BUILD_VARIABLES],
            toolchain.processor()
            if any("native" in flag or "xHost" in flag for flag in self.flags)
            else None,
            native.ROOT,
        )
        main = main_source(self.sources)
        name = main.stem
        path = cached(cache, recipe, name, lambda folder: self._build(folder / name, compilers, used))
        return Program(
            name=main.name,
            argv=(str(path),),
            cwd=self.folder,
            fingerprint=file_digest(path),
            origin=str(main),
            toolchain=toolchain.version(linker),
            mpi=find_mpi(cache, str(path), linker[0] if self.mpi else None) if self.mpi or mpi else None,
        )

    def _compiler(self, language: Language, links: bool) -> tuple[str, ...]:
        find = find_wrapper if self.mpi else toolchain.find_compiler
        return find(language, self.compiler if links else None)

    def _build(
        self, product: Path, compilers: dict[Language, tuple[str, ...]], used: list[Language]
    ) -> list[str]:
        flags = ["-O2", "-g", "-pthread", *(["-fopenmp"] if self.openmp else []), *self.flags]
        linking = re.compile(r"-[lL]|-Wl,")  # clang warns of these where it only compiles
        compile_flags = [flag for flag in flags if not linking.match(flag)]
        sources = [*([native.FORTRAN_MODULE] if FORTRAN in used else []), *in_module_order(self.sources)]
        objects, read = [], [str(source) for source in sources]
        for number, source in enumerate(sources):
            language = language_of(source)
            if not language:
                objects.append(str(source))
                continue
            output, depends = product.with_name(f"{number}.o"), product.with_name(f"{number}.d")
            chosen = [] if source == native.FORTRAN_MODULE else compile_flags
            command = [*compilers[language], *native.compile_flags(), *chosen]
            listing = ["-MD", "-MF", str(depends)]
            if language is not FORTRAN:
                command += listing
            elif fortran.needs_preprocessor(source, command):
                command += ["-J", str(product.parent), "-cpp", *listing]
            else:
                read += fortran.files_read(source, command, self.folder)
                command += ["-J", str(product.parent)]
            # With a relative name in __FILE__, the same sources give the same program in any folder.
            name = source if source == native.FORTRAN_MODULE else _from_folder(source, self.folder)
            self._run([*command, "-c", str(name), "-o", str(output)], source.name, product)
            objects.append(str(output))
            read += _prerequisites(depends)
        libraries = [*(lib if lib.startswith("-") else f"-l{lib}" for lib in self.libs), "-lm"]
        libraries += ["-lstdc++"] if CXX in used[:-1] else []
        command = [*compilers[used[-1]], *objects, *flags, *libraries, *native.link_flags(), "-Wl,-t"]
        linked = self._run([*command, "-o", str(product)], self.sources[0].name, product)
        read += [line for line in linked.text(0).splitlines() if (self.folder / line).is_file()]
        return [os.path.normpath(self.folder / path) for path in read]

    def _run(self, argv: list[str], what: str, product: Path) -> Exit:
        return run_build(argv, what, self.folder)


def _from_folder(source: Path, folder: Path) -> str:
    relative = os.path.relpath(source, folder)
    is_the_same = os.path.realpath(folder / relative) == os.path.realpath(source)
    return relative if is_the_same and not relative.startswith(("-", "@")) else str(source)


def _prerequisites(makefile: Path) -> list[str]:
    text = os.fsdecode(makefile.read_bytes()) if makefile.exists() else ""
    words = re.findall(r"(?:\\.|[^\s\\])+", text.replace("\\\n", " ").partition(": ")[2])
    return [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words]


def fortran_module(cache: Path) -> Path:
    """Gives the folder of a pascalops.mod that fits the user's Fortran compiler."""
    compiler = toolchain.find_compiler(FORTRAN)

    def build(folder: Path) -> list[str]:
        run_build([*compiler, "-c", str(native.FORTRAN_MODULE)], "the Fortran module", folder)
        return [str(native.FORTRAN_MODULE)]

    return cached(
        cache, digest(compiler, toolchain.version(compiler), native.ROOT), "pascalops.mod", build
    ).parent
