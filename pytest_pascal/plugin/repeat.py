"""The command that runs one test again as this run did."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator

import pytest

# These say where results go, or concern the run as a whole.
LEFT_OUT = frozenset(
    ("json", "html", "markdown", "code_quality", "save", "only", "skip", "total_budget", "resume")
)


def _flags(config: pytest.Config, against: str | None) -> Iterator[str]:
    given = {
        name.removeprefix("pascal_"): value
        for name, value in vars(config.option).items()
        if name.startswith("pascal_") and value
    }
    for name, value in (given | ({"against": against} if against else {})).items():
        flag = f"--pascal-{name.replace('_', '-')}"
        for each in () if name in LEFT_OUT else value if isinstance(value, list) else [value]:
            yield flag if each is True or "\0" in str(each) else f"{flag}={each}"  # NUL: options.LATEST
    for pair in config.getoption("override_ini") or ():
        yield from ("-o", pair) * pair.startswith("pascal_")
    if ini := config.getoption("inifilename"):
        yield from ("-c", ini)


def repeat_command(item: pytest.Item, against: str | None) -> str:
    """To be run where this run was started. `against` is a hash, since a name such as HEAD^1 means
    another commit in another checkout."""
    name = item.nodeid.partition("::")[2]
    if item.get_closest_marker("xdist_group"):
        name = re.sub(r"@[^@\]]*$", "", name)  # --dist loadgroup adds the group
    path = os.path.relpath(item.path, item.config.invocation_params.dir)
    return shlex.join(["pytest", f"{path}::{name}", *_flags(item.config, against)])
