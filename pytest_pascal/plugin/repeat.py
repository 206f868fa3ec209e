"""The command that runs one test again as this run did."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator

import pytest

from pytest_pascal.masking import MASK, remember_command

# These say where results go, or concern the run as a whole.
LEFT_OUT = frozenset(
    ("json", "html", "markdown", "code_quality", "save", "only", "skip", "total_budget", "resume")
)
# These are lines for a shell, in which the user's own shell may have expanded any secret.
SHELL_LINES = ("install", "setup")


def _overrides(config: pytest.Config) -> Iterator[tuple[str, str]]:
    for pair in config.getoption("override_ini") or ():
        key, _, value = pair.partition("=")
        if key.startswith("pascal_"):
            yield key.removeprefix("pascal_"), value


def mask_shell_lines(config: pytest.Config) -> None:
    """Keeps those of the command line out of the errors that quote them."""
    flags = [("install", config.getoption("pascal_install"))]
    flags += [("setup", line) for line in config.getoption("pascal_setup") or ()]
    for name, line in (*flags, *_overrides(config)):
        if line and name in SHELL_LINES:
            remember_command(name, line)


def _flags(config: pytest.Config, against: str | None) -> Iterator[str]:
    given = {
        name.removeprefix("pascal_"): value
        for name, value in vars(config.option).items()
        if name.startswith("pascal_") and value
    }
    for name, value in (given | ({"against": against} if against else {})).items():
        flag = f"--pascal-{name.replace('_', '-')}"
        for each in () if name in LEFT_OUT else value if isinstance(value, list) else [value]:
            is_bare = each is True or "\0" in str(each)  # NUL: options.LATEST
            yield flag if is_bare else f"{flag}={MASK if name in SHELL_LINES else each}"
    for name, value in _overrides(config):
        yield from ("-o", f"pascal_{name}={MASK if name in SHELL_LINES else value}")
    if ini := config.getoption("inifilename"):
        yield from ("-c", ini)


def repeat_command(item: pytest.Item, against: str | None) -> str:
    """Gives the command that repeats the test, from where this run was started.

    `against` is a hash, since a name such as HEAD^1 means another commit in another checkout."""
    name = item.nodeid.partition("::")[2]
    if item.get_closest_marker("xdist_group"):
        name = re.sub(r"@[^@\]]*$", "", name)  # --dist loadgroup adds the group
    path = os.path.relpath(item.path, item.config.invocation_params.dir)
    return shlex.join(["pytest", f"{path}::{name}", *_flags(item.config, against)])
