"""One call of the product: pytest, in a process of its own, on a test as a user would write it."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree

from benchmarks.field import process
from benchmarks.field.plain import COUNTS
from benchmarks.field.program import Call, MpiCommand, Workload

Outcome = Literal["pass", "fail", "inconclusive", "error", "crash", "timeout"]
FAULTS = ("error", "crash", "timeout")


@dataclass(frozen=True)
class ProductCall:
    outcome: Outcome
    seconds: float  # of the whole pytest process
    message: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)
    answers: Mapping[str, Any] = field(default_factory=dict)  # as user_side.py wrote them
    output: str = ""  # the end of what pytest printed


def classify(done: process.Finished, answers: Mapping[str, Any], junit: Path) -> tuple[Outcome, str]:
    """The outcome and its message."""
    if done.timed_out:
        return "timeout", f"stopped after {done.seconds:.0f} s, at the stage {answers.get('stage', 'start')}"
    if done.status not in (0, 1) or not junit.exists():
        last_line = done.output.strip().rpartition("\n")[2]
        faults = [line for line in done.output.splitlines() if line.startswith("INTERNALERROR")]
        return "crash", f"pytest ended with status {done.status}: {faults[-1] if faults else last_line}"
    report = ElementTree.parse(junit)
    if (error := report.find(".//error")) is not None:
        return "error", error.get("message", "")
    if (failure := report.find(".//failure")) is not None:
        return answers.get("raised", "error"), failure.get("message", "").removeprefix("Failed: ")
    if (skip := report.find(".//skipped")) is not None:
        return "inconclusive", skip.get("message", "")
    return "pass", ""


def _commit(folder: Path, command: str | None, is_edited: bool) -> None:
    """Puts what starts the program into a repository. An edit adds a comment, so both commits do the same."""
    starter = folder / ("start.sh" if command else "field_kernel.py")
    if command:
        starter.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        starter.chmod(0o755)
    (folder / ".gitignore").write_text("*\n")
    git = ["git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
    for words in (
        ["init"],
        ["add", "--force", starter.name, "*.py"],
        ["commit", "--allow-empty", "-m."],
    ):
        subprocess.run([*git, *words], cwd=folder, check=True, capture_output=True)
    if is_edited:
        starter.write_text(starter.read_text() + "# A comment.\n")


def call_product(
    workload: Workload,
    rate: str,
    limit: float,
    bound_at: int | None = None,
    against: str = "",
    **settings: object,
) -> ProductCall:
    """Runs the test with `settings`. With `bound_at`, it also asks for findings and that count's bound.

    `against` is "unchanged" or "compared", for a comparison with a commit that is the same or is not."""
    folder, run = workload.folder, workload.program.run
    command, *arguments = [None] if isinstance(run, Call) else run.words
    settings["inputs"] = [arguments if command else workload.size]
    settings["ranks" if isinstance(run, MpiCommand) else "threads"] = COUNTS
    started = "./start.sh" if command and against else command
    request = {"command": started, "counts": COUNTS, "settings": settings, "bound_at": bound_at}
    (folder / "request.json").write_text(json.dumps(request))
    (folder / "pytest.ini").write_text("[pytest]\n")
    shutil.copy(Path(__file__).with_name("user_side.py"), folder / "test_program.py")
    junit, answers_file = folder / "junit.xml", folder / "answers.json"
    junit.unlink(missing_ok=True)
    answers_file.write_text("{}")

    # Other plugins that happen to be installed would add to the time to a verdict.
    env = {**workload.installed.env, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    pytest = [sys.executable, "-m", "pytest", "-p", "pascal", "test_program.py"]
    if against:
        _commit(folder, command, against == "compared")
        pytest.append("--pascal-against=HEAD")
    done = process.run([*pytest, f"--pascal-rate={rate}", f"--junitxml={junit}"], folder, limit, env)
    answers = json.loads(answers_file.read_text())
    outcome, message = classify(done, answers, junit)
    return ProductCall(outcome, done.seconds, message, {"rate": rate, **settings}, answers, done.output)
