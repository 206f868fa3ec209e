"""Another commit's files, outside the user's checkout, with its packages where a kernel needs them."""

from __future__ import annotations

import functools
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from pytest_pascal.commits.command import may_run_python
from pytest_pascal.commits.installs import Install
from pytest_pascal.commits.projects import BUILD_FILES, COMPILED, Project, find_projects
from pytest_pascal.commits.relocation import COMMITTED, Relocation
from pytest_pascal.errors import BuildError
from pytest_pascal.files import can_write, check_folder, digest, write_atomically
from pytest_pascal.folders import user_cache
from pytest_pascal.git import Repository
from pytest_pascal.private.scratch import Scratch
from pytest_pascal.programs.cache import file_digest
from pytest_pascal.programs.command import Command
from pytest_pascal.programs.function import Function
from pytest_pascal.programs.program import Kernel

BISECTING = "PASCAL_BISECT_COMMIT"

Announce = Callable[[str], None]


def _may_run_python(kernel: Kernel) -> bool:
    return isinstance(kernel, Function) or (isinstance(kernel, Command) and may_run_python(kernel))


class Export:
    def __init__(
        self, project: Path, reference: str, shared: bool = False, install: str | None = None
    ) -> None:
        """`shared`: compute nodes must see it, which rules out the temporary folder. `install`: the user's
        command, in place of pip."""
        self._repository = Repository.around(project)
        self.project, self._shared, self._command = project.resolve(), shared, install
        self.commit = self._repository.fork_point(reference)
        short = self.commit.hash[:10]
        if self.commit.hash.startswith(reference):
            self.label = short
        else:
            forked = self.commit != self._repository.commit(reference)
            self.label = f"{reference} ({'merge base ' * forked}{short})"
        self._install: Install | None = None
        self._installed: Relocation | BuildError | None = None

    @functools.cached_property
    def _scratch(self) -> Scratch:
        parent = user_cache() if self._shared else Path(tempfile.gettempdir())
        check_folder(parent)
        return Scratch(parent)

    @functools.cached_property
    def projects(self) -> list[Project]:
        return find_projects(self._repository, self.project)

    @functools.cached_property
    def relocation(self) -> Relocation:
        """Maps the checkout to the commit's files, without packages."""
        target = self._scratch.path / "tree" / self._repository.root.name
        relocation = Relocation(self._repository.root, target, self._moves(), scratch=self._scratch.path)
        self._fill(relocation)
        return relocation

    def needs_install(self, kernel: Kernel) -> bool:
        return bool(self._command) or (
            _may_run_python(kernel) and any(each.needs_build for each in self.projects)
        )

    def outdated_for(self, kernel: Kernel) -> str:
        """Says why the kernel, as things are installed, might not run the checkout's code."""
        projects = self.projects if _may_run_python(kernel) else []
        return "; ".join(f"{project.name}, as {project.outdated}" for project in projects if project.outdated)

    def installed(self, announce: Announce) -> Relocation:
        """Installs the commit's packages. A build that fails is not tried again for the next test."""
        if not self._installed:
            try:
                self._installed = self._with_packages(announce)
            except BuildError as error:
                self._installed = error
        if isinstance(self._installed, BuildError):
            raise self._installed
        return self._installed

    @property
    def latest(self) -> Relocation:
        """Gives the relocation, with the packages if some test has had them installed."""
        return self._installed if isinstance(self._installed, Relocation) else self.relocation

    @property
    def root(self) -> Path:
        return self.latest.path(self.project)

    @property
    def cache(self) -> Path:
        return self._scratch.path / "cache"

    def close(self) -> None:
        if self._install:
            self._install.close()
        if "_scratch" in vars(self):
            self._scratch.close()

    def _with_packages(self, announce: Announce) -> Relocation:
        source = self._repository.root
        folders = [project.folder for project in self.projects]
        cache = user_cache() / "commits" if can_write(user_cache()) else self._scratch.path / "commits"
        how = (self._command, self.project) if self._command else folders
        self._install = install = Install(cache, source.name, (self._contents(), source, *how))
        replaced = tuple(file for project in self.projects for file in project.files)
        relocation = Relocation(
            source,
            install.tree,
            self._moves(),
            install.prefix,
            install.site,
            replaced,
            scratch=self._scratch.path,
        )

        def build() -> None:
            announce(f"installing {self.label}")
            self._fill(relocation)
            self._repository.lend_history(self.commit.hash, install.tree)
            env = replace(relocation, prefix=None).environment({})
            if self._command:
                install.with_command(self._command, relocation.folder(self.project), env)
            else:
                install.with_pip([relocation.path(folder) for folder in folders], env)

        install.ensure(build)
        return relocation

    def _fill(self, relocation: Relocation) -> None:
        self._write(relocation.target)
        names = [str(file.relative_to(relocation.target)) for file in relocation.target.rglob("*")]
        write_atomically(relocation.home / COMMITTED, os.fsencode("\0".join(names)))

    def _contents(self) -> str:
        return self.commit.hash

    def _moves(self) -> dict[str, str]:
        return self._repository.moves_since(self.commit.hash)

    def _write(self, target: Path) -> None:
        self._repository.export(self.commit.hash, target)


class Snapshot(Export):
    """The checkout as it is now, for when what is installed is older than that."""

    def __init__(self, project: Path, shared: bool = False, install: str | None = None) -> None:
        super().__init__(project, "HEAD", shared, install)
        self.label = "the checkout"

    def _contents(self) -> str:
        """Reports and other output come and go, and must not cause a build."""
        names = self._repository.files()
        code = [name for name in names if name.endswith((".py", *BUILD_FILES)) or COMPILED.search(name)]
        return digest(self._repository.state(), [(n, file_digest(self._repository.root / n)) for n in code])

    def _moves(self) -> dict[str, str]:
        return {}

    def _write(self, target: Path) -> None:
        for name in self._repository.files():
            file = self._repository.root / name
            if (file.is_symlink() or file.is_file()) and Relocation(self._repository.root, target).holds(
                file
            ):
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file, target / name, follow_symlinks=False)
