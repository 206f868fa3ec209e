"""Runs a program under the hooks as each kind of run does, without the engine."""

import os
import subprocess
import tempfile
from pathlib import Path

from pytest_pascal.programs import native
from pytest_pascal.run.environment import SLEEP_WHEN_IDLE

REPLAY = {"PASCAL_STALLS": "1", "PASCAL_CPUS": "3"}
MODES = {
    "timed": {"PASCAL_QUEUEING": "1"},
    "survey": {"PASCAL_PROGRESS": "survey", "PASCAL_FILES": "rwc"},
    "replay": REPLAY,
    "replay of a spinner": REPLAY | {"PASCAL_SPINS": "1"},
    "profile": {"PASCAL_LOOKS": "1"},
}
ROSTER_BYTES = 1 << 26  # more than native/runtime/roster.h needs


def run_alone(program: Path, *arguments: str, **variables: str) -> str:
    """Returns what it prints. It must succeed, and print nothing to stderr."""
    env = os.environ | SLEEP_WHEN_IDLE | {"OMP_NUM_THREADS": "3"} | variables
    done = subprocess.run(
        [program, *arguments], env=env, cwd=program.parent, capture_output=True, text=True, timeout=40
    )
    assert (done.returncode, done.stderr) == (0, ""), (done.returncode, done.stderr, variables)
    return done.stdout


def run_hooked(mode: str, program: Path, *arguments: str, **variables: str) -> tuple[str, Path]:
    """Returns what it prints, and the folder of its traces."""
    folder = Path(tempfile.mkdtemp(dir=program.parent))
    with (folder / "roster").open("wb") as roster:
        roster.truncate(ROSTER_BYTES)
    hooks = {"LD_PRELOAD": str(native.HOOKS), "PASCAL_TRACE": str(folder), "PASCAL_RECORD_CALLS": "1"}
    return run_alone(program, *arguments, **hooks, **MODES[mode], **variables), folder
