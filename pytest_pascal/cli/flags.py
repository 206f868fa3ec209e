"""`pytest-pascal flags`: what an outside build needs."""

from __future__ import annotations

import argparse
import shlex

from pytest_pascal.cli.shared import AddParser
from pytest_pascal.folders import user_cache
from pytest_pascal.programs import native
from pytest_pascal.programs.compiled import fortran_module


def add_commands(add_parser: AddParser) -> None:
    parser = add_parser("flags", help="print compiler and linker flags for a marked program")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--fortran", action="store_true", help="also build pascalops.mod with FC, and add its folder"
    )
    choice.add_argument("--cmake-dir", action="store_true", help="print the folder for -DPascal_DIR= instead")
    parser.set_defaults(command=flags)


def flags(arguments: argparse.Namespace) -> int:
    native.runtime()  # says so if it is missing or stale
    words = [*([f"-I{fortran_module(user_cache())}"] if arguments.fortran else []), *native.outside_flags()]
    # Quotes survive Make and eval but not a bare $(...), so they are used only where a blank needs them.
    print(
        native.CMAKE
        if arguments.cmake_dir
        else " ".join(shlex.quote(word) if " " in word else word for word in words)
    )
    return 0
