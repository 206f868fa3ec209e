"""Maps the user's checkout, and what was installed from it, to a copy of another commit."""

from __future__ import annotations

import collections
import functools
import marshal
import os
import re
import shutil
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pytest_pascal.errors import BuildError
from pytest_pascal.files import digest, write_atomically
from pytest_pascal.programs import native
from pytest_pascal.programs.function import loaded_modules
from pytest_pascal.programs.process import run_tool
from pytest_pascal.programs.python_child.at_commit import sitecustomize

SEARCH_PATHS = (
    *("PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"),
    *("CMAKE_PREFIX_PATH", "PKG_CONFIG_PATH"),
)
FOLDER_FLAG = re.compile(r"-[IL](?=.)")
PATH_ENDS = r"\s\"'`:;,=&|)}<>"  # in a line for the shell
PLUGIN = native.ROOT.parent
COMMITTED = "committed"  # beside a tree: the names of the files that it had before any build


def _joined(*folders: object) -> str:
    return os.pathsep.join(dict.fromkeys(str(folder) for folder in folders if folder))


def _packages_in(folder: Path, prefix: str = "") -> dict[str, str]:
    """Gives the folder of each package and module.

    A namespace is shared with others, so only its members count."""
    found = {}
    for entry in folder.iterdir():
        name = entry.name.partition(".")[0]
        if entry.suffix in (".py", ".so") or (entry / "__init__.py").exists():
            found[prefix + name] = str(folder)
        elif entry.is_dir() and entry.name.isidentifier() and name != "__pycache__":
            found |= _packages_in(entry, f"{prefix}{name}.")
    return found


def module_name(file: Path) -> str:
    """Says what the packages around the file make of it."""
    parts = [] if file.stem == "__init__" else [file.stem]
    for folder in file.parents:
        if not (folder / "__init__.py").exists():
            break
        parts.insert(0, folder.name)
    return ".".join(parts)


@dataclass(frozen=True)
class Relocation:
    source: Path
    target: Path
    moved: Mapping[str, str] = field(default_factory=dict)  # relative paths, from today's to that commit's
    prefix: Path | None = None  # where that commit's packages are installed
    site: Path | None = None  # and their modules
    replaced: tuple[str, ...] = ()  # files of today's installed packages, which these stand in for
    todays_tests: bool = False  # even a Python kernel that the commit has is taken from today's test file
    scratch: Path | None = None  # lasts for this pytest run alone, which the tree may outlast
    outside: Mapping[Path, Path] = field(default_factory=dict)  # places that a build uses, and their copies
    built_site: Path | None = None  # modules that the commit's `build=` line has installed
    since: float = field(default_factory=time.time)  # before either side's build

    @property
    def home(self) -> Path:
        """Gives the folder of all that belongs to that commit."""
        return self.target.parent.parent

    @property
    def workshop(self) -> Path:
        """Says where that commit's builds get their own Python, and their copies of other places."""
        return self.scratch or self.home

    @property
    def _sites(self) -> list[Path]:
        return [site for site in (self.built_site, self.site) if site]

    @functools.cached_property
    def namesakes(self) -> Mapping[str, list[Path]]:
        """Gives the commit's own files, by their names."""
        listing, found = self.home / COMMITTED, collections.defaultdict(list)
        for name in os.fsdecode(listing.read_bytes()).split("\0") if listing.exists() else ():
            found[os.path.basename(name)].append(self.target / name)
        return found

    def is_fresh(self, file: Path) -> bool:
        """Says whether a build or a run of this comparison has written it."""
        return os.path.exists(file) and file.stat().st_ctime > self.since

    def is_shared(self, file: Path) -> bool:
        return str(file).startswith(self._shared())

    def origin(self, path: Path) -> Path:
        """Gives today's path for one of that commit's."""
        for place, copy in self.outside.items():
            if path.is_relative_to(copy):
                return place / path.relative_to(copy)
        if not path.is_relative_to(self.target):
            return path
        name = str(path.relative_to(self.target))
        return self.source / next((now for now, then in self.moved.items() if then == name), name)

    def holds(self, path: Path) -> bool:
        """Says whether the path is part of a commit.

        Installed packages are not part of a commit, even where they sit inside the checkout."""
        real = path.parent.resolve() / path.name
        return real.is_relative_to(self.source) and not self.in_environment(real)

    def path(self, path: Path) -> Path:
        if not self.holds(path):
            plain = Path(os.path.normpath(path))
            places = filter(plain.is_relative_to, self.outside)
            return next((self.outside[place] / plain.relative_to(place) for place in places), path)
        name = os.path.relpath(path.parent.resolve() / path.name, self.source)
        if name in self.moved or (self.target / name).exists():
            return self.target / self.moved.get(name, name)
        for now, then in self.moved.items():  # a folder goes where its files went
            if now.startswith(f"{name}/") and f"/{then}".endswith(inner := now.removeprefix(name)):
                return self.target / f"/{then}".removesuffix(inner).lstrip("/")
        return self.target / name

    def folder(self, folder: Path) -> Path:
        """Gives that commit's folder to run in. A new test may be in a new folder."""
        moved = self.path(folder)
        moved.mkdir(parents=True, exist_ok=True)
        return moved

    def text(self, text: str, cwd: Path | None = None) -> str:
        """Moves the paths in a text to that commit.

        With `cwd`, relative paths from there to places outside the repository are followed too."""
        copies = {str(place): str(copy) for place, copy in self.outside.items()}
        if cwd and self.holds(cwd):
            copies |= {os.path.relpath(place, cwd): str(copy) for place, copy in self.outside.items()}
        copies[str(self.source)] = str(self.target)
        names = "|".join(map(re.escape, sorted(copies, key=len, reverse=True)))

        def moved(found: re.Match[str]) -> str:
            flag, folder, rest = found.groups("")
            return found[0] if self.in_environment(Path(folder + rest)) else flag + copies[folder] + rest

        return re.sub(
            rf"(?<![\w./-])(-[\w-]*|file://)?({names})(/[^{PATH_ENDS}]*)?(?![^{PATH_ENDS}])", moved, text
        )

    def word(self, word: str, cwd: Path) -> str:
        """Moves a word of a command line that runs in `cwd`. It follows a file that has moved."""
        flag = found[0] if (found := FOLDER_FLAG.match(word)) else ""
        name = word.removeprefix(flag)
        if not name or not os.path.exists(cwd / name):
            return self.text(word, cwd)
        moved = self.path(Path(os.path.normpath(cwd / name)))
        return word if os.path.normpath(self.path(cwd) / name) == str(moved) else f"{flag}{moved}"

    def module_file(self, file: str) -> str:
        if self.site and file in self.replaced:
            return str(self.site / file.rpartition("-packages/")[2])
        return str(self.path(Path(file))) if file else ""

    def installed_program(self, program: Path) -> Path | None:
        """Gives that commit's counterpart of a program that is installed today."""
        if not self.prefix or self.holds(program):
            return None
        script = self.prefix / "bin" / program.name
        return script if script.exists() or str(program) in self.replaced else None

    def import_path(self) -> list[str]:
        """Says where that commit's Python packages are, however this checkout's are found."""
        folders = [Path(os.path.realpath(folder)) for folder in sys.path]
        for name, file in loaded_modules().items():
            if "." not in name:
                folder = Path(file).resolve().parent
                folders.append(folder.parent if Path(file).stem == "__init__" else folder)
        own = [self.path(folder) for folder in dict.fromkeys(folders) if self.holds(folder)]
        every = [*self._sites, *own, self.target, self.target / "src"]
        return list(dict.fromkeys(map(str, every)))

    def environment(
        self, given: Mapping[str, str], python: bool = False, lent: Mapping[str, str] | None = None
    ) -> dict[str, str]:
        """`given`, and whatever else makes a process find that commit's programs, libraries and modules.

        `lent`: test modules that are to be today's, and their files."""
        env = {name: self.text(value) for name, value in given.items()}
        first = {"PATH": "bin", "LD_LIBRARY_PATH": "lib", "LIBRARY_PATH": "lib", "CPATH": "include"}
        for name in SEARCH_PATHS:
            usual = given.get(name, os.environ.get(name, "")).split(os.pathsep)
            own = [self.prefix / first[name]] if self.prefix and name in first else []
            own += [self.path(Path(each)) for each in usual if os.path.isabs(each) and self.holds(Path(each))]
            if own:
                env[name] = _joined(*own, *usual)
        if python:
            usual = given.get("PYTHONPATH", os.environ.get("PYTHONPATH", "")).split(os.pathsep)
            startup = os.path.dirname(sitecustomize.__file__)
            env["PYTHONPATH"] = _joined(startup, *self.import_path(), *map(self.text, usual))
            env[sitecustomize.RULES] = self._import_rules(lent or {})
        return env

    def _todays_packages(self) -> set[str]:
        inits = {file.rpartition("-packages/")[2] for file in self.replaced if file.endswith("/__init__.py")}
        names = {os.path.dirname(file).replace("/", ".") for file in inits}
        names |= {
            name for name, file in loaded_modules().items() if "." not in name and self.holds(Path(file))
        }
        return {name for name in names if name.rpartition(".")[0] not in names} - {"__main__", "__mp_main__"}

    def _import_rules(self, lent: Mapping[str, str]) -> str:
        pinned = dict.fromkeys(sorted(self._todays_packages()), "")
        for site in reversed(self._sites):
            pinned |= _packages_in(site)
        names = [
            (module_name(self.source / now), module_name(self.target / then))
            for now, then in self.moved.items()
            if now.endswith(".py") and then.endswith(".py")
        ]
        rules = {
            "pinned": pinned | {PLUGIN.name: str(PLUGIN.parent)},
            "renamed": {now: then for now, then in names if now != then},
            "checkout": f"{self.source}/",
            "replaced": frozenset(self.replaced),
            "shared": self._shared(),
            "lent": dict(lent),
            "sites": list(map(str, self._sites)),
        }
        file = self.home / f"imports-{digest({**rules, 'replaced': self.replaced})[:16]}"
        write_atomically(file, marshal.dumps(rules, 2))  # a version that every Python reads
        return str(file)

    def _shared(self) -> tuple[str, ...]:
        """Folders that may lie in the checkout, and yet are no part of it."""
        named = (sys.prefix, sys.base_prefix, PLUGIN, self.home, self.workshop)
        folders = {Path(each).resolve() for each in named}
        return tuple(f"{folder}/" for folder in sorted(folders) if not self.source.is_relative_to(folder))

    def check_libraries(self, program: str, cwd: Path, env: Mapping[str, str]) -> None:
        """Refuses a library from the checkout.

        A program that was built apart may still be linked to what was built in the checkout."""
        if not shutil.which("ldd"):
            return
        listing = run_tool(["ldd", program], cwd, {**os.environ, **env}).text(0)
        for library in re.findall(r"^\s*(?:\S+ => )?(/.*) \(0x", listing, re.MULTILINE):
            real = Path(library).resolve()
            if self.path(real) != real and not self.is_shared(real):
                raise BuildError(
                    f"{os.path.basename(program)} would load {library} from the checkout, so both commits "
                    "would run the same code. Build that library too, with build= or --pascal-install."
                )

    def in_environment(self, path: Path) -> bool:
        inner = [folder for folder in (path, *path.parents) if not self.source.is_relative_to(folder)]
        return any(
            folder.name == "site-packages"
            or os.path.exists(folder / "pyvenv.cfg")
            or os.path.exists(folder / "conda-meta")
            for folder in inner
        )
