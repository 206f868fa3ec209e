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

from pytest_pascal.engine.projects import is_buildable, pyproject
from pytest_pascal.errors import BuildError
from pytest_pascal.files import check_folder, digest, locked
from pytest_pascal.kernels import toolchain
from pytest_pascal.kernels.process import run_build
from pytest_pascal.store import git

LAYOUT_VERSION = 1  # raised when the same commit is to be installed in another way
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


def _installer(folder: Path, site: Path) -> list[str]:
    """With the build tools of the user's environment where it has them, as then no network is needed."""
    if importlib.util.find_spec("pip"):
        words = [sys.executable, "-m", "pip", "install", "--disable-pip-version-check", "--no-input"]
    elif shutil.which("uv"):
        words = ["uv", "pip", "install", f"--python={sys.executable}", "--compile-bytecode"]
    else:
        raise BuildError("neither pip nor uv is there to install it: add one, or give --pascal-install")
    required = pyproject(folder).get("build-system", {}).get("requires", USUAL_REQUIREMENTS)
    words += ["--no-build-isolation"] * all(map(_is_installed, required))
    return [*words, "--no-deps", f"--target={site}", str(folder)]


def _surroundings() -> list[object]:
    """What a build depends on, besides its sources."""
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
        self._held.close()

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
            try:
                run_build(_installer(folder, staging), what, folder, self._environment(env))
            except BuildError as error:
                raise BuildError(f"{error}\nIf it is built in another way, give --pascal-install.") from None
            shutil.copytree(staging, self.site, symlinks=True, dirs_exist_ok=True)
            # setuptools' copies of the sources would be reported as edited files too.
            for spent in {staging, *folder.glob("build/lib*")} - committed:
                shutil.rmtree(spent, ignore_errors=True)

    def with_command(self, command: str, cwd: Path, env: dict[str, str]) -> None:
        """It runs in a virtual environment of its own, which sees the user's packages and cannot change
        them. So a plain `pip install .` is safe."""
        venv = self.folder / "venv"
        run_build([sys.executable, "-m", "venv", "--without-pip", str(venv)], "a virtual environment", None)
        packages = Path(
            sysconfig.get_path(
                "purelib", "venv" if sys.version_info >= (3, 11) else "posix_prefix", {"base": str(venv)}
            )
        )
        shutil.rmtree(packages)
        packages.symlink_to(self.site)
        seen = self.site / "pascal-outer.pth"
        seen.write_text("".join(f"{folder}\n" for folder in sys.path if folder.endswith("-packages")))
        for name in ("pip", "pip3"):
            (venv / "bin" / name).write_text('#!/bin/sh\nexec "$VIRTUAL_ENV/bin/python" -m pip "$@"\n')
            (venv / "bin" / name).chmod(0o755)
        before = set(os.listdir(venv / "bin"))
        env = self._environment(env) | {"VIRTUAL_ENV": str(venv), "UV_PROJECT_ENVIRONMENT": str(venv)}
        env |= {"PATH": f"{venv}/bin:{env['PATH']}", "PASCAL_PREFIX": str(self.prefix)}
        run_build(["sh", "-c", command], "the commit with --pascal-install", cwd, env)
        seen.unlink()
        for script in set(os.listdir(venv / "bin")) - before:
            (self.site / "bin" / script).symlink_to(venv / "bin" / script)

    def _environment(self, relocated: dict[str, str]) -> dict[str, str]:
        """Tools such as meson and ninja are beside the interpreter, be its environment activated or not."""
        env = git.environment() | relocated
        env.pop("PYTHONPATH", None)
        return env | {"PATH": os.pathsep.join([sysconfig.get_path("scripts"), env.get("PATH", os.defpath)])}


def _prune(cache: Path) -> None:
    stamps = [stamp for stamp in cache.glob("*.used") if stamp.with_suffix("").exists()]
    for stamp in sorted(stamps, key=os.path.getmtime, reverse=True)[KEPT - 1 :]:
        with contextlib.suppress(OSError), stamp.open() as handle:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            (stamp.with_suffix("") / "done").unlink(missing_ok=True)
            shutil.rmtree(stamp.with_suffix(""))
