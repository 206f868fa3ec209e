"""A command as it is at another commit."""

from __future__ import annotations

import itertools
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_pascal.commits.builds import build_apart
from pytest_pascal.commits.file_kinds import first_line, is_binary, is_code, is_runnable
from pytest_pascal.commits.lending import lend_data, take_back_data
from pytest_pascal.commits.outside import build_places, named_paths, with_copies_of
from pytest_pascal.commits.own_python import OwnPython
from pytest_pascal.commits.relocation import Relocation
from pytest_pascal.errors import AbsentKernelError, BuildError
from pytest_pascal.programs.command import Command
from pytest_pascal.programs.program import Program

INTERPRETER = re.compile(
    r"(python|pypy)[\d.t]*|(ba|da|z)?sh|env|make|julia|Rscript"
)  # runs what its folder holds
PYTHON = re.compile(r"(python|pypy)[\d.t]*")
IGNORES_PYTHONPATH = re.compile(r"-[bBdOqsuvx]*[IE]\w*")
BUILD_IT_APART = "Build it inside the repository, or name its folder in build=."


@dataclass(frozen=True, kw_only=True)
class CommandAtCommit(Command):
    relocation: Relocation = field(repr=False)
    today: Command = field(repr=False)

    def _built(self, cache: Path) -> Command:
        """Builds apart. The command that is returned uses the packages that the build installed."""
        env = self._build_environment()
        python = OwnPython.for_build([*self.build, *self.env.values()], env, self.relocation.workshop)
        self._build_once(cache, lambda what: self._build_apart(what, env, python))
        if not python.has_installs():
            return self
        return _with_installs(self.today, replace(self.relocation, built_site=python.packages), python)

    def _build_apart(self, what: str, env: dict[str, str], python: OwnPython) -> None:
        take_back_data(self.relocation.home)  # The build could take today's products for its own.
        given = {name: python.text(value) for name, value in self.env.items()}
        env = python.environment(env | given)
        own = [self.relocation.workshop, self.relocation.home]
        for name, value in given.items():  # A destination that the test gives may be that commit's own.
            if any(map((self.cwd / value).is_relative_to, own)):
                env.setdefault(name, value)
        build_apart(list(map(python.text, self.build)), what, self.cwd, env, own)

    def _prepared(self, cache: Path, mpi: bool) -> Program:
        path, today, relocation = self._find(), self.today, self.relocation
        is_installed = relocation.built_site and Path(path).is_relative_to(relocation.workshop)
        if not is_installed and not _runs_code_of(today, relocation):
            raise BuildError(f"{_outside(today)}. {BUILD_IT_APART}")
        relocation.check_libraries(path, self.cwd, self.env)
        lend_data(relocation, today.cwd, [file for file in today.named_files() if not is_runnable(file)])
        return super()._prepared(cache, mpi)


def may_run_python(command: Command) -> bool:
    program = command.path()
    words = [program.name, *map(os.path.basename, command.argv[1:])]
    return (
        bool(INTERPRETER.fullmatch(program.name))
        or first_line(program).startswith(b"#!")
        or any(map(PYTHON.fullmatch, words))
    )


def command_at(command: Command, relocation: Relocation) -> Command:
    program, files = Path(os.path.normpath(command.path())), command.named_files()
    if command.build:
        texts = [*command.build, *command.env.values()]
        named = [command.cwd, *(path for path, _ in named_paths(texts, command.cwd))]
        if not any(map(relocation.holds, named)):
            raise AbsentKernelError(f"the build in {command.cwd} uses nothing of the repository")
        built = None if _runs_code_of(command, relocation) else program
        relocation = with_copies_of(build_places(texts, command.cwd, built, relocation), relocation)
    if not _runs_code_of(command, relocation, before_build=bool(command.build)):
        if command.build or any(map(relocation.holds, files)):
            raise BuildError(f"{_outside(command)}. {BUILD_IT_APART}")
        raise AbsentKernelError(_outside(command))
    options = itertools.takewhile(lambda word: word.startswith("-"), command.argv[1:])
    if PYTHON.fullmatch(program.name) and relocation.site and any(map(IGNORES_PYTHONPATH.match, options)):
        raise BuildError("with -I or -E, Python would import today's packages: leave that option out")
    is_made_there = command.build or relocation.installed_program(program)
    for file in filter(is_runnable, [program, *files]) if not is_made_there else ():
        if relocation.path(file).exists():
            continue
        if is_binary(file):
            raise BuildError(
                f"{file} is not in git, and nothing builds it there. "
                "Give pascal.command a build= line, or name one with --pascal-install."
            )
        raise AbsentKernelError(f"{file} did not exist yet")
    return _moved(command, relocation)


def _runs_code_of(command: Command, relocation: Relocation, before_build: bool = False) -> bool:
    """Says whether the command would run that commit's code. Data alone makes no difference.

    Before a build, a file that is missing may yet become a program."""
    program = command.path()
    if INTERPRETER.fullmatch(program.name) or relocation.installed_program(program):
        return True
    if relocation.path(program) != program:
        return True
    if re.match(rb"#!.*python", first_line(program)):  # It imports that commit's packages.
        return bool(command.build) or any(map(relocation.holds, command.named_files()))
    named = [path for path, _ in named_paths([*command.argv[1:], *command.env.values()], command.cwd)]
    words = [command.cwd / word for word in command.argv[1:] if "/" in word]
    moved = {file: relocation.path(file) for file in (*command.named_files(), *named, *words)}
    return any(
        is_code(file) or is_code(there) or (before_build and not file.exists())
        for file, there in moved.items()
        if there != file
    )


def _outside(command: Command) -> str:
    return f"{command.path()} is outside the repository, so both commits would run the same one"


def _moved(command: Command, relocation: Relocation) -> Command:
    program = command.path()
    if script := relocation.installed_program(program):
        name = str(script)
    elif relocation.path(program) != program:
        name = str(relocation.path(program))  # PATH would find today's, if that commit's is missing
    else:
        name = relocation.word(command.argv[0], command.cwd)
    return CommandAtCommit(
        argv=(name, *(relocation.word(word, command.cwd) for word in command.argv[1:])),
        cwd=relocation.folder(command.cwd),
        build=tuple(relocation.text(word, command.cwd) for word in command.build),
        env=relocation.environment(command.env, python=may_run_python(command)),
        launcher=command.launcher,
        batch=command.batch,
        stdin=command.stdin,
        relocation=relocation,
        today=command,
    )


def _with_installs(command: Command, relocation: Relocation, python: OwnPython) -> Command:
    moved, program = _moved(command, relocation), command.path()
    script = python.installed_script(program.name)
    if not script or (relocation.holds(program) and relocation.path(program).is_file()):
        return moved
    env = relocation.environment(command.env, python=True)
    return replace(moved, argv=(str(script), *moved.argv[1:]), env=env)
