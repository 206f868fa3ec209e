"""Makes a Python process import another commit's packages, and checks in the end that it did.

A search path is not enough: editable installs put finders of their own ahead of it. This file may be timed,
and runs in any interpreter that a command starts, so it imports next to nothing, and nothing of the plugin.
"""

from __future__ import annotations

import atexit
import marshal
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from types import ModuleType
    from typing import Any

RULES = "PASCAL_IMPORT_RULES"  # names a file that commits/relocation.py writes
FOREIGN_STATUS = 97  # no program's usual way to succeed
TEST_FOLDERS = frozenset(("test", "tests", "bench", "benches", "benchmark", "benchmarks", "perf"))


def is_test_code(relative_path: str) -> bool:
    *folders, name = relative_path.split("/")
    by_name = name.startswith("test_") or name.endswith("_test.py") or name == "conftest.py"
    return name.endswith(".py") and (by_name or not TEST_FOLDERS.isdisjoint(folders))


def mapped_libraries() -> set[str]:
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        rows = [line.rstrip("\n").split(None, 5) for line in maps if "xp " in line]
    return {row[5] for row in rows if len(row) == 6}


def module_files() -> Iterator[tuple[str, str]]:
    for name, module in list(sys.modules.items()):
        if issubclass(type(module), type(sys)):
            file = object.__getattribute__(module, "__dict__").get(
                "__file__"
            )  # getattr would load a lazy one
            if isinstance(file, str):
                yield name, file


def loaded_files() -> Iterator[str]:
    """Links are followed for packages, and not again for each of their modules."""
    yield from (file if "." in name else os.path.realpath(file) for name, file in module_files())
    yield from mapped_libraries()


class _Alias:
    """Loads a module under the name that it had then."""

    def __init__(self, then: str) -> None:
        self._then = then

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        __import__(self._then)
        sys.modules[module.__name__] = sys.modules[self._then]


class Imports:
    def __init__(self, rules: dict[str, Any]) -> None:
        self.pinned: dict[str, str] = rules[
            "pinned"
        ]  # the project's packages, and the folder of each, if known
        self.renamed: dict[str, str] = rules["renamed"]
        self.checkout: str = rules["checkout"]
        self.replaced: frozenset[str] = rules["replaced"]
        self.shared: tuple[str, ...] = rules["shared"]
        self.lent: dict[str, str] = rules[
            "lent"
        ]  # test modules that are taken from the checkout, and their files

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if file := self.lent.get(name):
            spec = ModuleSpec(name, SourceFileLoader(name, file), origin=file)
            spec.has_location = True
            if os.path.basename(file) == "__init__.py":
                spec.submodule_search_locations = [os.path.dirname(file)]
            return spec
        holds_renamed = any(other.startswith(f"{name}.") for other in self.renamed)
        if not (self.is_pinned(name) or holds_renamed or name in self.renamed):
            return None
        folders = [self.pinned[name]] if self.pinned.get(name) else path
        for finder in (PathFinder, *(other for other in sys.meta_path if other is not self)):
            found: ModuleSpec | None = (
                finder.find_spec(name, folders) if hasattr(finder, "find_spec") else None
            )
            if found and not (found.origin and self.is_foreign(os.path.realpath(found.origin))):
                return found
        if name in self.renamed:
            return ModuleSpec(name, _Alias(self.renamed[name]))  # type: ignore[arg-type]
        if holds_renamed:
            return ModuleSpec(name, None, is_package=True)
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)

    def is_pinned(self, name: str) -> bool:
        return name in self.pinned or ("." in name and self.is_pinned(name.rpartition(".")[0]))

    def is_todays(self, file: str) -> bool:
        in_checkout = file.startswith(self.checkout) and not file.startswith(self.shared)
        return file in self.replaced or (in_checkout and "/site-packages/" not in file)

    def is_foreign(self, file: str) -> bool:
        return self.is_todays(file) and file not in self.lent.values()

    def foreign_file(self) -> str | None:
        return next(filter(self.is_foreign, loaded_files()), None)

    def check(self) -> None:
        if file := self.foreign_file():
            sys.stderr.write(
                f"{file} was loaded, which is today's code and not that of the commit to compare with. "
                "If the commit needs building or installing, say how with --pascal-install.\n"
            )
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(FOREIGN_STATUS)


def _start() -> Imports:
    with open(os.environ[RULES], "rb") as file:
        imports = Imports(rules := marshal.load(file))
    for site in rules["sites"]:
        sys.modules["site"].addsitedir(site)  # The commit's build may have made an editable install.
    sys.meta_path.insert(0, imports)
    atexit.register(imports.check)
    # The system's own file of this name still has its turn.
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    if (spec := PathFinder.find_spec(__name__, others)) and spec.loader:
        module = type(sys)(__name__)
        module.__file__ = spec.origin
        spec.loader.exec_module(module)
    return imports


if __name__ == "sitecustomize" and RULES in os.environ:
    IMPORTS = _start()
