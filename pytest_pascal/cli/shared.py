"""What the subcommands have in common."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from pytest_pascal.report.terminal import Screen
from pytest_pascal.settings.measuring import SPECS, Settings, resolve
from pytest_pascal.store.records import Store

AddParser = Callable[..., argparse.ArgumentParser]

TOLERANCES = ("tolerance", "time_tolerance", "memory_tolerance")


@contextlib.contextmanager
def screen() -> Iterator[Screen]:
    shown = Screen(sys.stdout.isatty() and "NO_COLOR" not in os.environ)
    yield shown
    print(shown.text().encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))


def add_store_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--store", "--pascal-store", type=Path, metavar="DIR", help="default: the nearest .pascal/store"
    )
    for name in TOLERANCES:
        parser.add_argument(_flag(name), help=SPECS[name]["about"])


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def store_of(arguments: argparse.Namespace) -> Store:
    here = Path.cwd()
    nearest = (folder / ".pascal" / "store" for folder in (here, *here.parents))
    return Store(arguments.store or next(filter(Path.is_dir, nearest), here / ".pascal" / "store"), here)


def settings_of(arguments: argparse.Namespace) -> Settings:
    return resolve(*((_flag(name), {name: getattr(arguments, name)}) for name in TOLERANCES))


def tolerance_of(arguments: argparse.Namespace) -> float:
    return settings_of(arguments).tolerance
