"""The test that a user would write. It is copied beside a program's input, and does what request.json asks.

What it learns goes to answers.json at once, so that a crash or the time limit loses nothing before it.
"""

from __future__ import annotations

import importlib
import json
import time
from pathlib import Path
from typing import Any

import pytest

from pytest_pascal import PascalError, Result

FOLDER = Path(__file__).parent
answers: dict[str, Any] = {}


def answer(**more: object) -> None:
    answers.update(more)
    (FOLDER / "answers.new").write_text(json.dumps(answers))
    (FOLDER / "answers.new").replace(FOLDER / "answers.json")


def diagnose(result: Result, bound_at: int, findings: bool) -> None:
    if findings:
        answer(stage="findings")
        answer(findings=[{"rule": f.rule, "loss": f.loss, "text": str(f)} for f in result.findings])
    answer(stage="bound")
    begun = time.monotonic()
    try:
        answer(bound=float(result.structural_efficiency(bound_at)))
    except PascalError as error:
        answer(no_bound=str(error))
        if not isinstance(error, LookupError):  # a run failed, as opposed to "not measured"
            raise
    finally:
        answer(bound_seconds=time.monotonic() - begun)


def test_program(pascal: Any) -> None:
    request = json.loads((FOLDER / "request.json").read_text())
    counts = request["counts"]
    try:
        command = request["command"]
        kernel = pascal.command([command]) if command else importlib.import_module("field_kernel").kernel
        settings = dict(request["settings"])
        if "warmup" in settings:
            kernel = pascal.function(kernel, warmup=settings.pop("warmup"))
        findings = settings.pop("findings", True)
        answer(stage="run")
        result = pascal.run(kernel, **settings)
        answer(
            times=[float(result.time(count, region="program")) for count in counts],
            intervals=[[each.low, each.high] for each in (result.time(n, region="program") for n in counts)],
            savings=[float(result.saving(count)) for count in counts],
            efficiency=float(result.efficiency(counts[-1])),
            warnings=result.warnings,
        )
        if request["bound_at"]:
            diagnose(result, request["bound_at"], findings)
        answer(stage="report")
    except PascalError:
        answer(raised="error")
        raise
    except pytest.fail.Exception as failure:  # only a missed threshold is also an AssertionError
        answer(raised="fail" if isinstance(failure, AssertionError) else "error")
        raise
    except Exception:
        answer(raised="crash")
        raise
