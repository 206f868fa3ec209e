"""What the subcommands have in common."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from pytest_pascal.errors import FileError
from pytest_pascal.folders import user_cache
from pytest_pascal.logs import for_log, printable
from pytest_pascal.masking import masked
from pytest_pascal.model import Record
from pytest_pascal.report.terminal import Screen
from pytest_pascal.settings.measuring import SPECS, Settings, resolve
from pytest_pascal.store.records import Store

AddParser = Callable[..., argparse.ArgumentParser]

TOLERANCES = ("tolerance", "time_tolerance", "memory_tolerance")


@contextlib.contextmanager
def screen() -> Iterator[Screen]:
    shown = Screen(sys.stdout.isatty() and "NO_COLOR" not in os.environ)
    yield shown
    print(masked(shown.text()).encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))


def add_store(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--store", "--pascal-store", type=Path, metavar="DIR", help="default: the nearest .pascal/store"
    )


def add_store_options(parser: argparse.ArgumentParser) -> None:
    add_store(parser)
    for name in TOLERANCES:
        parser.add_argument(_flag(name), help=SPECS[name]["about"])


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def store_of(arguments: argparse.Namespace) -> Store:
    here = Path.cwd()
    nearest = (folder / ".pascal" / "store" for folder in (here, *here.parents))
    folder = arguments.store or next(filter(Path.is_dir, nearest), here / ".pascal" / "store")
    return Store(folder, here, cache=user_cache())


def record_of(reference: str | None, store: Store) -> Record:
    """Finds a record by its file, its name or its commit. For None, it takes the latest."""
    if reference is None:
        if records := store.history(1):
            return records[0]
        raise FileError(f"the store {store.folder} has no record: make one with pytest --pascal-save")
    if Path(reference).is_file() or reference.endswith(".json"):
        return store.open(Path(reference))
    if record := store.find(reference):
        return record
    raise FileError(store.nothing_for(reference, store.history(10)))


def warn_of_skipped(store: Store) -> None:
    for why in dict.fromkeys(store.skipped):
        print(f"pytest-pascal: warning: {for_log(printable(why))}", file=sys.stderr)


def settings_of(arguments: argparse.Namespace) -> Settings:
    return resolve(*((_flag(name), {name: getattr(arguments, name)}) for name in TOLERANCES))
