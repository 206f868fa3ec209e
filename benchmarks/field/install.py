"""Installs programs by name: Debian's packages on the system, and all else in a cache outside the project."""

from __future__ import annotations

import os
import platform
import shlex
import shutil
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from benchmarks.field.process import FieldError, check, run

PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
DEBIAN_KEYS = "/usr/share/keyrings/debian-archive-keyring.gpg"


@dataclass(frozen=True)
class Installed:
    version: str
    root: Path
    env: Mapping[str, str] = field(default_factory=dict)  # what a run needs to find it

    def has_lines(self, pattern: str) -> bool:
        """Whether the binary that `pattern` matches under the root has line information."""
        binary = next(self.root.glob(pattern), None)
        if binary is None:
            raise FieldError(f"{self.root} holds no {pattern}")
        return ".debug_line" in check(["readelf", "--sections", "--wide", binary], self.root).output


class Package(Protocol):
    def install(self, cache: Path) -> Installed:
        """Does nothing where the package is already there."""


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pytest-pascal-field"


def _first_in(variable: str, folder: Path) -> dict[str, str]:
    return {variable: os.pathsep.join(filter(None, (str(folder), os.environ.get(variable))))}


@dataclass(frozen=True)
class Debian:
    name: str

    def install(self, cache: Path) -> Installed:
        if not self._version(cache):
            if os.geteuid():
                raise FieldError(f"{self.name} is missing. As root, run: apt-get install {self.name}")
            apt = ["apt-get", "-qq", "-o", "DPkg::Lock::Timeout=600"]
            run([*apt, "update"], cache, limit=600)  # a source that fails may not be the one that is needed
            install = [*apt, "install", "--yes", "--no-install-recommends", self.name]
            check(install, cache, env={"DEBIAN_FRONTEND": "noninteractive"})
        return Installed(self._version(cache), Path("/usr/bin"))

    def _version(self, cache: Path) -> str:
        query = ["dpkg-query", "--show", "--showformat=${db:Status-Status} ${Version}", self.name]
        state, _, version = run(query, cache, limit=60).output.partition(" ")
        return version if state == "installed" else ""


@dataclass(frozen=True)
class DebianSource:
    """Built unmodified, to have the line information that Debian strips."""

    name: str
    build: str  # runs in the source folder, and leaves the program there

    def install(self, cache: Path) -> Installed:
        home = cache / f"source-{self.name}"
        if not home.exists():
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                description = self._download(Path(scratch))
                try:  # in place, since line information holds the folder
                    check(["dpkg-source", "--extract", description, home], cache)
                    check(shlex.split(self.build), home)
                except BaseException:
                    shutil.rmtree(home, ignore_errors=True)
                    raise
        version = check(["dpkg-parsechangelog", "--show-field", "Version"], home).output.strip()
        return Installed(version, home, _first_in("PATH", home))

    def _download(self, scratch: Path) -> Path:
        """Asks the system's mirror through lists of its own, so that apt's settings stay as they are."""
        release = platform.freedesktop_os_release().get("VERSION_CODENAME", "")
        query = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
        mirrors = check([*query, f"Release: {release}", "Component: main"], scratch).output.split()
        if not mirrors:
            raise FieldError(f"apt knows no Debian mirror to get the source of {self.name} from")
        sources = scratch / "sources.list"
        sources.write_text(f"deb-src [signed-by={DEBIAN_KEYS}] {mirrors[0]} {release} main\n")
        (scratch / "lists/partial").mkdir(parents=True)
        options = {
            "Etc::sourcelist": sources,
            "Etc::sourceparts": "-",
            "State::lists": scratch / "lists",
            "Cache": scratch,
        }
        apt = ["apt-get", "-qq", *(f"-oDir::{name}={value}" for name, value in options.items())]
        check([*apt, "update"], scratch)
        check([*apt, "source", "--download-only", self.name], scratch)
        return next(scratch.glob("*.dsc"))


@dataclass(frozen=True)
class PyPI:
    """Goes into one environment that all share. Runs reach it through PYTHONPATH."""

    name: str
    version: str  # fixed, so that tables of different days can be compared
    build_env: Mapping[str, str] | None = None  # given: built from its source distribution, with these

    def install(self, cache: Path) -> Installed:
        home = cache / PYTHON
        packages = home / "lib" / PYTHON / "site-packages"
        if not (home / "bin/pip").exists():
            check([sys.executable, "-m", "venv", home], cache)
        if not any(packages.glob(f"{self.name.replace('-', '_')}-{self.version}.dist-info")):
            source = ["--no-cache-dir", "--no-binary", self.name] if self.build_env else []
            pip: list[str | Path] = [home / "bin/python", "-m", "pip", "install", "--quiet"]
            check([*pip, *source, f"{self.name}=={self.version}"], cache, env=self.build_env)
        env = _first_in("PYTHONPATH", packages) | _first_in("PATH", home / "bin")
        return Installed(self.version, packages, env)
