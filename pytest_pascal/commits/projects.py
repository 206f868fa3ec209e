"""The Python packages that a repository builds, and how each is installed today."""

from __future__ import annotations

import contextlib
import filecmp
import importlib.metadata
import json
import os
import re
import sys
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from pytest_pascal.git import Repository
from pytest_pascal.programs.python_child.at_commit.sitecustomize import is_test_code, module_files

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

PLUGIN = "pytest-pascal"  # both sides are measured by the same one
DESCRIPTIONS = ("pyproject.toml", "setup.py", "setup.cfg")
BUILD_FILES = (*DESCRIPTIONS, "meson.build", "meson.options", "CMakeLists.txt", "Cargo.toml")
COMPILED = re.compile(r"\.(c|cc|cpp|cxx|cu|h|hh|hpp|cuh|inc|f|f\d\d|pyf|pyx|pxd|pxi|rs|i|in|tp|cmake)$", re.I)
EXTENSIONS = tuple(suffix for suffix in EXTENSION_SUFFIXES if suffix != ".so")  # which any library has
OWN_LAYOUT = re.compile(r"^Generator: (meson|scikit-build)", re.MULTILINE)  # these rearrange even .py files


@dataclass(frozen=True)
class Project:
    name: str
    folder: Path
    files: tuple[str, ...] = ()  # installed outside the checkout
    needs_build: bool = True  # False: a commit's files can be imported as they are
    outdated: str = ""  # why what is installed may not be the checkout's code


def pyproject(folder: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError):
        return tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))
    return {}


def is_buildable(folder: Path) -> bool:
    return (folder / "setup.py").exists() or bool(pyproject(folder).keys() & {"build-system", "project"})


def _declared_name(folder: Path) -> str:
    described = pyproject(folder)
    name = described.get("project", {}).get("name") or described.get("tool", {}).get("poetry", {}).get("name")
    patterns = {"setup.cfg": r"^name\s*=\s*([\w.-]+)", "setup.py": r"setup\(.*?\bname\s*=\s*['\"]([\w.-]+)"}
    for file, pattern in patterns.items():
        with contextlib.suppress(OSError):
            found = re.search(pattern, (folder / file).read_text(errors="replace"), re.MULTILINE | re.DOTALL)
            name = name or (found and found[1])
    return canonicalize_name(name or "")


def _origin(distribution: importlib.metadata.Distribution) -> tuple[Path | None, bool]:
    """Gives the local folder or archive that it was installed from, and whether as an editable."""
    with contextlib.suppress(ValueError, KeyError):
        record = json.loads(distribution.read_text("direct_url.json") or "")
        url = urllib.parse.urlsplit(record["url"])
        if url.scheme == "file":
            path = Path(urllib.parse.unquote(url.path), record.get("subdirectory", "")).resolve()
            return path, bool(record.get("dir_info", {}).get("editable"))
    return None, False


class _Checkout:
    def __init__(self, repository: Repository, tests: Path) -> None:
        self.root, self._tests = repository.root, tests.resolve()
        self._files = [self.root / name for name in repository.files()]
        ignored = [self.root / name for name in repository.ignored_files()]
        self._extensions = [file for file in (*ignored, *self._files) if file.name.endswith(EXTENSIONS)]
        self._generated = [file for file in ignored if file.suffix in (".py", ".so")] + self._extensions
        folders = sorted({file.parent for file in self._files if file.name in DESCRIPTIONS})
        self._folders = list(filter(is_buildable, folders))

    def projects(self) -> list[Project]:
        names = {_declared_name(folder): folder for folder in reversed(self._folders)}
        found = {project.folder: project for project in reversed(list(self._installed(names)))}
        for extension in self._extensions:  # built in place, and perhaps never installed
            folder = next((above for above in extension.parents if above in self._folders), None)
            if folder and folder not in found and not extension.is_relative_to(folder / "build"):
                built = [file for file in self._extensions if file.is_relative_to(folder)]
                outdated = self._changed_since(folder, max(file.stat().st_mtime for file in built))
                found[folder] = Project(_declared_name(folder) or folder.name, folder, outdated=outdated)
        return [project for _, project in sorted(found.items()) if project.name != PLUGIN]

    def _installed(self, names: dict[str, Path]) -> Iterator[Project]:
        for distribution in importlib.metadata.distributions():
            if not (wheel := distribution.read_text("WHEEL")):
                continue
            name = canonicalize_name(distribution.metadata["Name"] or "")
            origin, editable = _origin(distribution)
            folder = origin if origin in self._folders else names.get(name)
            # Deep in the tree, a namesake of what came from an index is a vendored copy.
            if not folder or not (origin or self._tests.is_relative_to(folder) or folder.parent == self.root):
                continue
            listed = [os.path.abspath(str(file.locate())) for file in distribution.files or ()]
            # An editable install's own start-up files run in every process, whatever it imports later.
            files = [file for file in listed if not (editable and _is_top_level(file, distribution))]
            files = [file for file in files if not file.endswith(".pyc")]
            plain = editable and "-none-any" in wheel and not OWN_LAYOUT.search(wheel)
            if origin != folder:
                outdated = f"it was installed from {origin or 'an index'}"
            else:
                outdated = "" if editable else self._edited(folder, files)
                if "-none-any" not in wheel:
                    outdated = outdated or self._changed_since(folder, self._built_at(folder, listed))
            needs_build = bool(outdated) or not plain or any(map(_under(folder), self._generated))
            every = dict.fromkeys([*files, *map(os.path.realpath, files)])
            yield Project(name, folder, tuple(every), needs_build, outdated)

    def _built_at(self, folder: Path, installed: Sequence[str]) -> float:
        """Says when a package was built.

        An editable install may have been built again, in place or as it was imported."""
        rebuilt = [*self._extensions, *(Path(file) for _, file in module_files() if file.endswith(".so"))]
        files = [
            *(Path(file) for file in installed if file.endswith("/RECORD")),
            *filter(_under(folder), rebuilt),
        ]
        return max((os.path.getmtime(file) for file in files if os.path.exists(file)), default=0.0)

    def _changed_since(self, folder: Path, built: float) -> str:
        for file in filter(_under(folder), self._files):
            is_source = file.name in BUILD_FILES or COMPILED.search(file.name)
            in_tests = is_test_code(f"{file.parent.relative_to(folder)}/any.py")
            if is_source and not in_tests and file.is_file() and file.stat().st_mtime > built:
                return f"{file.relative_to(self.root)} has changed since it was built"
        return ""

    def _edited(self, folder: Path, installed: Sequence[str]) -> str:
        """Says which source differs from its installed module.

        An installed module is matched with the sources that have its name and its folder's."""
        sources: dict[tuple[str, ...], list[Path]] = {}
        for file in filter(_under(folder), self._files):
            if not file.is_relative_to(folder / "build"):
                sources.setdefault(file.parts[-2:], []).append(file)
                sources.setdefault(("site-packages", file.name), []).append(file)
        for module in (Path(file) for file in installed if file.endswith(".py") and os.path.exists(file)):
            namesakes = sources.get(module.parts[-2:], [])
            if namesakes and not any(filecmp.cmp(module, file, shallow=False) for file in namesakes):
                return f"{namesakes[0].relative_to(self.root)} has changed since it was installed"
        return ""


def _under(folder: Path) -> Callable[[Path], bool]:
    return lambda file: file.is_relative_to(folder)


def _is_top_level(file: str, distribution: importlib.metadata.Distribution) -> bool:
    return file.endswith(".py") and os.path.dirname(file) == os.path.abspath(
        str(distribution.locate_file(""))
    )


def find_projects(repository: Repository, tests: Path) -> list[Project]:
    """`tests`: pytest's root folder."""
    return _Checkout(repository, tests).projects()
