"""Makes sure that the other commit harms none of the user's files, and reads the same data as today's."""

from __future__ import annotations

import os
from collections.abc import Mapping

from pytest_pascal.engine.runner import Runner
from pytest_pascal.engine.same_data import align_data, relocation_of
from pytest_pascal.errors import RunError
from pytest_pascal.model import Commit


def check_apart(runners: Mapping[Commit, Runner], other_has_failed: bool = False) -> bool:
    """Raises a PascalError where the other commit cannot be compared. Gives True if it has been given data
    that it lacked, and its runs are to be made again."""
    tested, other = runners[Commit.TESTED], runners[Commit.REFERENCE]
    if tested.real_runs and not tested.real_runs.is_known_to_write:
        _check_own_tree(tested)
    # A file that only a later input reads would seem to be read by one side alone.
    is_comparable = other_has_failed or tested.cells_listed == other.cells_listed
    state = len(tested.files_read), len(other.files_read)
    if not is_comparable or (state == other.reads_compared and not other_has_failed):
        return False
    other.reads_compared = state
    is_lent = align_data(
        tested.files_read, other.files_read, other.kernel, tested.kernel, tested.files_written
    )
    if is_lent:
        other.start_over()
        if relocation_of(tested.kernel):  # It runs in a copy too.
            tested.start_over()
    return is_lent


def _check_own_tree(tested: Runner) -> None:
    """Where nothing can confine the other commit, it runs only if today's program keeps to its own tree."""
    own = f"{os.path.realpath(tested.header.root)}/"
    for path in sorted(filter(os.path.isfile, tested.files_written)):
        if not path.startswith(own):
            raise RunError(f"it could change {path}, which this system cannot keep private")
