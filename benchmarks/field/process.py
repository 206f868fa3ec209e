"""Starting a process with a hard time limit."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

GRACE = 5  # seconds from SIGTERM to SIGKILL
KEPT_OUTPUT = 8000  # bytes, from the end


class FieldError(Exception):
    """A program could not be installed, or could not run without the plugin. Never the plugin's fault."""


@dataclass(frozen=True)
class Finished:
    status: int
    seconds: float
    timed_out: bool
    output: str


def _signal_group(process: subprocess.Popen[bytes], number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, number)


def run(
    argv: Sequence[str | Path], cwd: Path, limit: float, env: Mapping[str, str] | None = None
) -> Finished:
    """Runs a command in a process group of its own, and ends that group after `limit` seconds."""
    with tempfile.TemporaryFile() as log:
        begun = time.perf_counter()
        try:
            process = subprocess.Popen(
                argv,
                cwd=cwd,
                env={**os.environ, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        except OSError as error:
            raise FieldError(f"{argv[0]} could not be started: {error.strerror}") from None
        # Timers, because wait(timeout=...) polls, and would add up to 50 ms to the time.
        timers = [
            threading.Timer(limit, _signal_group, (process, signal.SIGTERM)),
            threading.Timer(limit + GRACE, _signal_group, (process, signal.SIGKILL)),
        ]
        try:
            for timer in timers:
                timer.start()
            status = process.wait()
            seconds = time.perf_counter() - begun
        finally:
            for timer in timers:
                timer.cancel()
            if process.poll() is None:  # interrupted: Ctrl-C does not reach another session
                _signal_group(process, signal.SIGTERM)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(GRACE)
            _signal_group(process, signal.SIGKILL)
        log.seek(max(os.fstat(log.fileno()).st_size - KEPT_OUTPUT, 0))
        return Finished(status, seconds, seconds >= limit, log.read().decode(errors="replace"))


def check(
    argv: Sequence[str | Path], cwd: Path, limit: float = 1800, env: Mapping[str, str] | None = None
) -> Finished:
    """The same for a command that has to succeed."""
    done = run(argv, cwd, limit, env)
    if done.status or done.timed_out:
        how = f"did not end in {limit:.0f} s" if done.timed_out else f"ended with status {done.status}"
        raise FieldError(f"{' '.join(map(str, argv))} {how}\n{done.output}")
    return done
