"""Makes sure that the other commit harms none of the user's files, and reads the same data as today's."""

from __future__ import annotations

import os
from collections.abc import Mapping

from pytest_pascal.engine.runner import Runner
from pytest_pascal.errors import RunError
from pytest_pascal.kernels.program import Kernel
from pytest_pascal.model import Commit


def check_apart(runners: Mapping[Commit, Runner], kernel: Kernel) -> None:
    """Raises a PascalError where the other commit, whose kernel this is, cannot be compared."""
    tested = runners[Commit.TESTED]
    if tested.real_runs and not tested.real_runs.is_known_to_write:
        # Nothing can confine it, so it runs only if today's program keeps to its own tree.
        own = f"{os.path.realpath(tested.header.root)}/"
        for path in sorted(filter(os.path.isfile, tested.files_written)):
            if not path.startswith(own):
                raise RunError(f"it could change {path}, which this system cannot keep private")
