"""Which regressions are intended."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pytest_pascal.store.git import GitError, Repository

# On any line: squashing commits moves their trailers into the middle of the message.
TRAILER = re.compile(r"^Pascal-Accept:[ \t]*(\S.*?)\s*$", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class Acceptance:
    text: str  # part of a test's id
    source: str  # in words


def by_flag(flag: str, texts: Iterable[str]) -> list[Acceptance]:
    return [Acceptance(text, f"{flag}={text}") for text in texts]


def by_trailer(folder: Path, old: str, new: str = "HEAD") -> list[Acceptance]:
    """Of the commits that `new` has and `old` lacks. A record's commit may be unknown here: then none."""
    with contextlib.suppress(GitError):
        return [
            Acceptance(text, f"the trailer 'Pascal-Accept: {text}' of commit {commit[:10]}")
            for commit, message in (
                Repository.around(folder).messages(old, new) if old and new else {}
            ).items()
            for text in TRAILER.findall(message)
        ]
    return []


def accepted_by(test: str, acceptances: Iterable[Acceptance]) -> str:
    return next((each.source for each in acceptances if each.text in test), "")
