"""Whether a test with a rate leaves a program's folder as one plain run does."""

from __future__ import annotations

import shutil
import stat
import tempfile
from pathlib import Path

from benchmarks.field.plain import COUNTS, plain_run
from benchmarks.field.product import FAULTS, call_product
from benchmarks.field.program import Program, prepare

# The harness and pytest write these, and not the program.
OURS = {".pascal", ".pytest_cache", "__pycache__", "seconds", "pytest.ini", "test_program.py"}
OURS |= {"request.json", "answers.json", "junit.xml"}
LIMIT = 300  # seconds for the test


def _contents(folder: Path) -> dict[str, tuple[int, bytes]]:
    paths = (path for path in folder.rglob("*") if OURS.isdisjoint(path.relative_to(folder).parts))
    return {
        str(path.relative_to(folder)): (
            path.lstat().st_mode,
            path.read_bytes() if stat.S_ISREG(path.lstat().st_mode) else b"",
        )
        for path in paths
    }


def differences(program: Program, cache: Path, rate: str) -> tuple[str, list[str]]:
    """Gives a line on the test, and the names that differ. A file that two plain runs write differently, as
    one with times in it, need only have as many lines."""
    with tempfile.TemporaryDirectory(prefix=f"field-{program.name}-") as scratch:
        (inputs := Path(scratch, "inputs")).mkdir()
        (folder := Path(scratch, "folder")).mkdir()
        workload = prepare(program, program.short, cache, folder)
        shutil.copytree(folder, inputs, dirs_exist_ok=True)
        plain = []
        for _ in range(2):
            plain_run(workload, COUNTS[-1], 0)
            plain.append(_contents(folder))
            shutil.rmtree(folder)
            shutil.copytree(inputs, folder)
        call = call_product(workload, rate, LIMIT, repetitions=1, budget=0)
        found, written = _contents(folder), plain[0].keys() - _contents(inputs).keys()

    def agrees(name: str) -> bool:
        if name not in found or name not in plain[0]:
            return False
        (mode, content), (own_mode, own) = plain[0][name], found[name]
        if plain[0][name] == plain[1].get(name):
            return (mode, content) == (own_mode, own)
        return mode == own_mode and (b"\0" in content or content.count(b"\n") == own.count(b"\n"))

    wrong = sorted(name for name in found.keys() | plain[0].keys() if not agrees(name))
    saving = max(call.answers.get("savings", [0]))
    line = f"{call.outcome}, {len(written)} new files, {saving:.0%} of a run saved"
    return line, [*wrong, *([call.message] if call.outcome in FAULTS else [])]
