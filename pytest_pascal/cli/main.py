"""The entry point: one subcommand for each module."""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import sys
from collections.abc import Sequence

from pytest_pascal.availability import why_unsupported
from pytest_pascal.errors import PascalError, RunError
from pytest_pascal.logs import for_log


def _parse(words: list[str]) -> argparse.Namespace:
    if reason := why_unsupported():
        raise PascalError(reason)
    # The commands import modules that only Linux has.
    from pytest_pascal.cli import bisect, commits, doctor, flags, run, suggest, view

    parser = argparse.ArgumentParser(
        prog="pytest-pascal", description="Parallel scalability, outside pytest."
    )
    parser.add_argument("--version", action="version", version=importlib.metadata.version("pytest-pascal"))
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (run, view, suggest, commits, bisect, flags, doctor):
        module.add_commands(commands.add_parser)
    return parser.parse_args(run.normalised(words) if words[:1] == ["run"] else words)


def main(argv: Sequence[str] | None = None) -> int:
    """Exits with 1 for a failed run or a regression, and 2 for anything that kept it from finding out."""
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        arguments = _parse(words)
        status = int(arguments.command(arguments))
        sys.stdout.flush()
    except PascalError as error:
        print(for_log(f"pytest-pascal: error: {error}"), file=sys.stderr)
        return 1 if isinstance(error, RunError) else 2
    except KeyboardInterrupt:
        print("pytest-pascal: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as in `pytest-pascal show FILE | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return status
