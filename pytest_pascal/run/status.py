"""Whether a run ended in a way that counts as success."""

from __future__ import annotations

import signal
from dataclasses import replace
from pathlib import Path

from pytest_pascal.programs.process import Exit
from pytest_pascal.programs.program import Program
from pytest_pascal.trace import tracefile

RELAYED_SIGNALS = range(129, 128 + signal.NSIG)  # how a shell tells of a child's death
SUFFIX = ".status"


def around_rank(program: Program) -> list[str]:
    """Words to put before a rank's command. A launcher ends all ranks once one exits with anything but 0,
    and gives the same status for a crash. So a rank leaves an accepted status in the trace's folder."""
    accepted = [str(code) for code in program.exit_codes if code and code not in RELAYED_SIGNALS]
    if not accepted:
        return []
    script = f'"$@"; s=$?; case $s in {"|".join(accepted)}) : >"$PASCAL_TRACE/$s{SUFFIX}";; *) exit $s;; esac'
    return ["sh", "-c", script, "sh"]


def failure(result: Exit, program: Program, folder: str) -> str | None:
    """Says what went wrong, if anything did."""
    if result.stopped or program.exit_codes == (0,):
        return None if result.ok else result.what_happened()
    if result.timed_out or result.start_error or result.status < 0 or (program.mpi and result.status):
        return result.what_happened()
    if program.mpi:
        statuses = [int(path.stem) for path in Path(folder).glob(f"*{SUFFIX}")]
        result = replace(result, status=max(statuses, default=0))
    if result.status in RELAYED_SIGNALS and _any_process(tracefile.SHELL, folder):
        return replace(result, status=128 - result.status).what_happened()
    if result.status in program.exit_codes:
        return None
    if not result.status and _any_process(tracefile.ENDED_EARLY, folder):  # then the 0 is the runtime's
        return None
    return f"{result.what_happened()}, which is not among exit_codes,"


def _any_process(flag: int, folder: str) -> bool:
    return any(process.header.flags & flag for process in tracefile.read_folder(folder))
