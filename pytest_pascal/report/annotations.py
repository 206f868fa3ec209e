"""Verdicts beside the lines of a pull request: GitHub's workflow commands, and GitLab's Code Quality."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from pytest_pascal.files import digest
from pytest_pascal.logs import printable, without_commands
from pytest_pascal.model import Sweep
from pytest_pascal.report import summary
from pytest_pascal.report.culprit import culprit

# A test that passes is annotated only for a regression that was accepted.
SEVERITIES = {"error": "major", "fail": "major", "pass": "minor", "inconclusive": "info"}


@dataclass(frozen=True)
class Annotation:
    test: str
    check: str
    severity: str  # in Code Quality's words
    path: str  # from the repository's top
    line: int
    text: str


def annotate(sweeps: Sequence[Sweep], root: Path, top: Path) -> Iterator[Annotation]:
    """`root` is pytest's, and `top` the repository's."""
    for sweep in summary.worst_first(list(sweeps)):
        if sweep.outcome != "pass" and not summary.is_expected(sweep):
            yield _annotation(sweep, root, top)
        if accepted := summary.accepted(sweep):
            yield _annotation(replace(sweep, verdicts=accepted), root, top)


def _annotation(sweep: Sweep, root: Path, top: Path) -> Annotation:
    """Places it at the blamed line, or else in the test's file."""
    verdict = summary.telling(sweep)[0]
    found = culprit(sweep) if sweep.outcome == "fail" or verdict.accepted else None
    file, line = (found.file, found.line) if found else ("", 0)
    if not file or not (root / file).resolve().is_relative_to(top):
        file, line = sweep.name.partition("::")[0], 1
    message = f"inconclusive: {verdict.message}" if sweep.outcome == "inconclusive" else verdict.message
    lines = [message, *(found.lines if found else ())]
    if sweep.repeat:
        lines.append(f"To repeat it: {sweep.repeat}")
    path = os.path.relpath((root / file).resolve(), top)
    text = "\n".join(map(printable, lines))
    return Annotation(printable(sweep.name), verdict.check, SEVERITIES[sweep.outcome], path, line, text)


def _encoded(text: str, special: str) -> str:
    return "".join(f"%{ord(each):02X}" if each in special else each for each in text)


def workflow_command(note: Annotation) -> str:
    file, title = (_encoded(text, "%\r\n:,") for text in (note.path, note.test))
    text = _encoded(note.text, "%\r\n")
    level = "error" if note.severity == "major" else "warning"
    return "::" + without_commands(f"{level} file={file},line={note.line},title={title}::{text}")


def code_quality(notes: Sequence[Annotation]) -> str:
    issues = [
        {
            "description": f"{note.test}: {note.text}",
            "check_name": f"pytest-pascal/{note.check}",
            "fingerprint": digest(note.test, note.check, note.severity)[:32],
            "severity": note.severity,
            "location": {"path": note.path, "lines": {"begin": note.line}},
        }
        for note in notes
    ]
    return json.dumps(issues, indent=1) + "\n"
