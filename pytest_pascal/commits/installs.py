"""A commit's files with its packages built and installed beside them, kept from one run to the next."""

from __future__ import annotations

import contextlib
import fcntl
import importlib.metadata
import importlib.util
import os
import shutil
import sys
import sysconfig
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from pytest_pascal import git
from pytest_pascal.commits.builds import build_apart, without_destinations
from pytest_pascal.commits.lending import take_back_data
from pytest_pascal.commits.own_python import OUTER, OwnPython
from pytest_pascal.commits.projects import is_buildable, pyproject
from pytest_pascal.errors import BuildError, FileError
from pytest_pascal.files import check_folder, digest, locked
from pytest_pascal.programs import toolchain

LAYOUT_VERSION = 2  # raised when the same commit is to be installed in another way
KEPT = 12  # commits: a bisection of a thousand
COMPILERS = {"CC": "cc", "CXX": "c++", "FC": "gfortran"}
BUILD_VARIABLES = (
    *COMPILERS,
    *("CFLAGS", "CXXFLAGS", "CPPFLAGS", "FFLAGS", "LDFLAGS", "RUSTFLAGS", "CPATH", "LIBRARY_PATH"),
    *("CMAKE_ARGS", "CMAKE_PREFIX_PATH", "SKBUILD_CMAKE_ARGS", "SKBUILD_CMAKE_BUILD_TYPE"),
)
USUAL_REQUIREMENTS = ("setuptools>=70.1",)  # of a project that names none; from then on it builds wheels


def _is_installed(line: str) -> bool:
    try:
        wanted = Requirement(line)
        if wanted.marker and not wanted.marker.evaluate():
            return True
        return wanted.specifier.contains(importlib.metadata.version(wanted.name), prereleases=True)
    except (InvalidRequirement, importlib.metadata.PackageNotFoundError):
        return False


def _installers(folder: Path, site: Path) -> list[list[str]]:
    """Gives the commands to try in turn.

    The first needs no network, where the user's environment has the build tools. That may not be enough: a
    back end can ask for more as it runs, as setuptools 65 does for wheel."""
    if importlib.util.find_spec("pip"):
        words = [sys.executable, "-m", "pip", "install", "--disable-pip-version-check", "--no-input"]
    elif shutil.which("uv"):
        words = ["uv", "pip", "install", f"--python={sys.executable}", "--compile-bytecode"]
    else:
        raise BuildError("neither pip nor uv is there to install it: add one, or give --pascal-install")
    required = pyproject(folder).get("build-system", {}).get("requires", USUAL_REQUIREMENTS)
    words += ["--no-deps", f"--target={site}", str(folder)]
    return [[*words, "--no-build-isolation"], words] if all(map(_is_installed, required)) else [words]


def _surroundings() -> list[object]:
    """Says what a build depends on, besides its sources."""
    compilers = (
        shutil.which(os.environ.get(name, usual).partition(" ")[0]) for name, usual in COMPILERS.items()
    )
    packages = {
        (each.metadata["Name"], each.version)
        for each in importlib.metadata.distributions()
        if each.read_text("WHEEL") and not each.read_text("direct_url.json")
    }
    return [
        *(LAYOUT_VERSION, sys.executable, sys.version, toolchain.processor(), sorted(packages, key=str)),
        *(toolchain.stamp(compiler) for compiler in compilers if compiler),
        *(os.environ.get(name) for name in BUILD_VARIABLES),
    ]


class Install:
    """One entry of the cache. It is not removed while some run holds it."""

    def __init__(self, cache: Path, name: str, recipe: Iterable[object]) -> None:
        """`name`: of the tree's folder. `recipe`: the commit, and how it is to be installed."""
        self.folder = cache / digest(name, *recipe, *_surroundings())[:24]
        self.tree, self.prefix = self.folder / "tree" / name, self.folder / "prefix"
        self.site = self.prefix / "site"
        check_folder(cache)
        self._held = contextlib.ExitStack()
        self._held.enter_context(locked(self.folder.with_suffix(".used"), shared=True))
        self.folder.with_suffix(".used").touch()

    def close(self) -> None:
        """Releases the entry. The last run to leave takes the user's data out of the cache."""
        self._held.close()
        with contextlib.suppress(OSError, FileError), self.folder.with_suffix(".used").open() as handle:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            take_back_data(self.folder)

    def ensure(self, build: Callable[[], None]) -> None:
        with locked(self.folder.with_suffix(".lock")):
            if (self.folder / "done").exists():
                return
            shutil.rmtree(self.folder, ignore_errors=True)
            _prune(self.folder.parent)
            try:
                check_folder(self.site)
                (self.prefix / "bin").symlink_to("site/bin")  # where --target puts scripts
                (self.site / "bin").mkdir()
                build()
            except BaseException:
                shutil.rmtree(self.folder, ignore_errors=True)
                raise
            (self.folder / "done").touch()

    def with_pip(self, folders: Sequence[Path], env: dict[str, str]) -> None:
        for number, folder in enumerate(filter(is_buildable, folders)):
            # One at a time into a folder that others share, pip would drop all but the first's scripts.
            staging = self.folder / f"staging-{number}"
            what = f"the Python package in {os.path.relpath(folder, self.tree.parent)}"
            committed = set(folder.glob("build/lib*"))
            self._build_with_any(_installers(folder, staging), what, folder, self._environment(env))
            shutil.copytree(staging, self.site, symlinks=True, dirs_exist_ok=True)
            # setuptools' copies of the sources would be reported as edited files too.
            for spent in {staging, *folder.glob("build/lib*")} - committed:
                shutil.rmtree(spent, ignore_errors=True)

    def _build_with_any(self, commands: list[list[str]], what: str, cwd: Path, env: dict[str, str]) -> None:
        failures = []
        for command in commands:
            try:
                build_apart(command, what, cwd, env, [self.folder])
                return
            except BuildError as error:
                failures.append(str(error))
        raise BuildError("\n".join([*failures, "If it is built in another way, give --pascal-install."]))

    def with_command(self, command: str, cwd: Path, env: dict[str, str]) -> None:
        """Installs with the user's command.

        It runs in a virtual environment of its own, which sees the user's packages and cannot change them. So
        a plain `pip install .` is safe."""
        python = OwnPython(self.folder / "venv")
        python.create(sys.executable)
        packages = python.packages
        shutil.rmtree(packages)
        packages.symlink_to(self.site)
        seen = self.site / OUTER
        seen.write_text("".join(f"{folder}\n" for folder in sys.path if folder.endswith("-packages")))
        before = set(os.listdir(python.scripts))
        env = python.environment(self._environment(env)) | {"PASCAL_PREFIX": str(self.prefix)}
        line = ["sh", "-c", python.text(command)]
        build_apart(line, "the commit with --pascal-install", cwd, env, [self.folder])
        seen.unlink()
        for script in set(os.listdir(python.scripts)) - before:
            (self.site / "bin" / script).symlink_to(python.scripts / script)

    def _environment(self, relocated: dict[str, str]) -> dict[str, str]:
        """Tools such as meson and ninja are beside the interpreter, be its environment activated or not."""
        env = without_destinations(git.environment() | relocated)
        env.pop("PYTHONPATH", None)
        return env | {"PATH": os.pathsep.join([sysconfig.get_path("scripts"), env.get("PATH", os.defpath)])}


def _prune(cache: Path) -> None:
    stamps = [stamp for stamp in cache.glob("*.used") if stamp.with_suffix("").exists()]
    for stamp in sorted(stamps, key=os.path.getmtime, reverse=True)[KEPT - 1 :]:
        with contextlib.suppress(OSError), stamp.open() as handle:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            (stamp.with_suffix("") / "done").unlink(missing_ok=True)
            shutil.rmtree(stamp.with_suffix(""))
