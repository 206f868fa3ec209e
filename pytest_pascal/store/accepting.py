"""Which regressions are intended."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_pascal.git import GitError, Repository

# On any line: squashing commits moves their trailers into the middle of the message.
TRAILER = re.compile(r"^Pascal-Accept:[ \t]*(\S.*?)\s*$", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class Acceptance:
    text: str
    source: str  # in words
    whole_names: bool  # else any part of a test's id will do

    def covers(self, test: str) -> bool:
        return self.text in (_names(test) if self.whole_names else test)


def _names(test: str) -> set[str]:
    """Returns what names the test, its class or its file, with or without what stands before that."""
    path, _, rest = test.partition("::")
    case = re.sub(r"#\d+$", "", rest)  # a test's further sweeps are numbered
    *classes, function = case.partition("[")[0].split("::")
    files = [path.split("/", depth)[-1] for depth in range(path.count("/") + 1)]
    names = {file.removesuffix(".py") for file in files}
    parameters = case[len(case.partition("[")[0]) :]
    for file in files:
        for last in (function, function + parameters, function + parameters + rest[len(case) :]):
            parts = [file, *classes, last]
            bounds = itertools.combinations(range(len(parts) + 1), 2)
            names.update("::".join(parts[start:stop]) for start, stop in bounds)
    return names


def by_flag(flag: str, texts: Iterable[str]) -> list[Acceptance]:
    return [Acceptance(text, f"{flag}={text}", whole_names=False) for text in texts]


def by_trailer(folder: Path, old: str, new: str = "HEAD") -> list[Acceptance]:
    """Reads acceptances from commit trailers.

    Whoever opens a pull request writes these, so they must name what they accept.

    They are those of the commits that `new` has and `old` lacks. A record's commit may be unknown here: then
    there are none."""
    with contextlib.suppress(GitError):
        return [
            Acceptance(text, f"the trailer 'Pascal-Accept: {text}' of commit {commit[:10]}", whole_names=True)
            for commit, message in (
                Repository.around(folder).messages(old, new) if old and new else {}
            ).items()
            for text in TRAILER.findall(message)
        ]
    return []


def accepted_by(test: str, acceptances: Iterable[Acceptance]) -> str:
    return next((each.source for each in acceptances if each.covers(test)), "")


def unused_warnings(trailers: Iterable[Acceptance], tests: Sequence[str]) -> list[str]:
    return [
        f"warning: {trailer.source} accepts nothing, since no test that ran has that whole name or file. "
        "Write it as test_solver, test_solver[large] or tests/test_solver.py."
        for trailer in trailers
        if not any(map(trailer.covers, tests))
    ]
