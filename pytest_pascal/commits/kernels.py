"""Gives any kernel as it is at another commit."""

from __future__ import annotations

from pytest_pascal.commits.command import CommandAtCommit, command_at
from pytest_pascal.commits.compiled import SourcesAtCommit, sources_at
from pytest_pascal.commits.function import FunctionAtCommit, function_at
from pytest_pascal.commits.relocation import Relocation
from pytest_pascal.programs.command import Command
from pytest_pascal.programs.compiled import Sources
from pytest_pascal.programs.function import Function
from pytest_pascal.programs.program import Kernel


def relocated(kernel: Kernel, relocation: Relocation) -> Kernel:
    """Raises BuildError for a kernel that cannot be had there."""
    match kernel:
        case Command():
            return command_at(kernel, relocation)
        case Sources():
            return sources_at(kernel, relocation)
        case Function():
            return function_at(kernel, relocation)
    return kernel


def relocation_of(kernel: Kernel | None) -> Relocation | None:
    return (
        kernel.relocation
        if isinstance(kernel, (CommandAtCommit, SourcesAtCommit, FunctionAtCommit))
        else None
    )
