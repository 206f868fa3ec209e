"""Failures beside the lines of a pull request: GitHub's workflow commands, and GitLab's Code Quality."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_pascal.files import digest
from pytest_pascal.model import Sweep
from pytest_pascal.report import summary
from pytest_pascal.report.culprit import culprit


@dataclass(frozen=True)
class Annotation:
    test: str
    check: str
    failed: bool  # else it is inconclusive
    path: str  # from the repository's top
    line: int
    text: str


def annotate(sweeps: Sequence[Sweep], root: Path, top: Path) -> Iterator[Annotation]:
    """At the blamed line, or else in the test's file. `root` is pytest's, and `top` the repository's."""
    for sweep in summary.worst_first(list(sweeps)):
        if not (verdicts := summary.telling(sweep)) or sweep.outcome == "pass" or summary.is_expected(sweep):
            continue
        found = culprit(sweep) if sweep.outcome == "fail" else None
        file, line = (found.file, found.line) if found else ("", 0)
        if not file or not (root / file).resolve().is_relative_to(top):
            file, line = sweep.name.partition("::")[0], 1
        failed = sweep.outcome != "inconclusive"
        lines = [f"{'inconclusive: ' * (not failed)}{verdicts[0].message}", *(found.lines if found else ())]
        lines += [f"To repeat it: {sweep.repeat}"] * bool(sweep.repeat)
        path = os.path.relpath((root / file).resolve(), top)
        text = "\n".join(map(summary.printable, lines))
        yield Annotation(summary.printable(sweep.name), verdicts[0].check, failed, path, line, text)


def _encoded(text: str, special: str) -> str:
    return "".join(f"%{ord(each):02X}" if each in special else each for each in text)


def workflow_command(note: Annotation) -> str:
    file, title = (_encoded(text, "%\r\n:,") for text in (note.path, note.test))
    text = _encoded(note.text, "%\r\n")
    return f"::{'error' if note.failed else 'warning'} file={file},line={note.line},title={title}::{text}"


def code_quality(notes: Sequence[Annotation]) -> str:
    issues = [
        {
            "description": f"{note.test}: {note.text}",
            "check_name": f"pytest-pascal/{note.check}",
            "fingerprint": digest(note.test, note.check, note.failed)[:32],
            "severity": "major" if note.failed else "info",
            "location": {"path": note.path, "lines": {"begin": note.line}},
        }
        for note in notes
    ]
    return json.dumps(issues, indent=1) + "\n"
