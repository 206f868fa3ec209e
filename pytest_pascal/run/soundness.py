"""Checks that a run ended well and had the threads that were asked for, and words the error if not."""

from __future__ import annotations

import shlex
import signal
from collections.abc import Sequence

from pytest_pascal.errors import AbsentKernelError, RunCrash, RunError, RunTimeout, WrongCount
from pytest_pascal.model import Plan, RunSpec
from pytest_pascal.programs.process import Exit, Launch
from pytest_pascal.programs.program import Program
from pytest_pascal.programs.python_child.at_commit.sitecustomize import RULES
from pytest_pascal.programs.python_child.counterpart import ABSENT_STATUS
from pytest_pascal.run import status, thread_check
from pytest_pascal.run.machine import Machine
from pytest_pascal.trace.tracefile import Process

LONGEST_COMMAND = 4000  # characters that an error shows
FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP)
RELAYED = 128  # a shell or a launcher adds this to the signal that ended its child
LACK_OF_MEANS = (
    *("Resource temporarily unavailable", "Cannot allocate memory", "Too many open files"),
    *("bad_alloc", "MemoryError", "can't start new thread", "No space left on device"),
)
LONGEST_QUOTE = 200  # characters of the program's last words


class Soundness:
    def __init__(self, program: Program, plan: Plan, machine: Machine) -> None:
        self._program, self._plan, self._machine = program, plan, machine

    def check_status(self, spec: RunSpec, launch: Launch, result: Exit, folder: str) -> None:
        if self._program.python and result.status == ABSENT_STATUS and RULES in launch.env:
            raise AbsentKernelError(result.text(1).strip().rpartition("\n")[2])
        if failure := status.failure(result, self._program, folder):
            after = f" after {spec.timeout:.3g} s ({spec.timeout_reason})" * result.timed_out
            command = "" if self._program.python else f"\n$ {_command_text(launch.argv)}"
            message = self.message(spec, failure + after, f"{command}\n{result.output()}")
            if spec.kind.traits.one_cpu and not result.timed_out:
                raise _failure_of_a_replay(message, result, self._program)
            if result.timed_out:
                raise RunTimeout(message)
            is_a_fault = -result.status in FAULTS and -result.status != signal.SIGABRT  # It asked for that.
            raise RunCrash(message) if is_a_fault else RunError(message)

    def check_processes(
        self, spec: RunSpec, launch: Launch, result: Exit, processes: list[Process]
    ) -> list[str]:
        """Gives the notes on a run that is sound."""
        if fault := next(filter(None, (process.fault() for process in processes)), None):
            raise RunError(self.message(spec, "misused a mark", f": {fault}"))
        cell = spec.copies_of or spec.cell
        crowded = cell.workers > self._machine.usable * self._machine.nodes
        checked = thread_check.check_run(processes, cell, self._program, launch.env, crowded)
        if checked.error:
            raise WrongCount(
                self.message(spec, "has a set-up error", f": {checked.error}\n{result.output()}")
            )
        if spec.kind.traits.one_cpu:
            blind = any(process.header.lacks_schedstat for process in processes)
            why = (
                checked.shortfall
                or "the kernel does not say how long threads wait for a CPU (schedstat)" * blind
            )
            if why:
                raise RunError(self.message(spec, "cannot be replayed", f": {why}"))
        return [checked.note] if checked.note else []

    def message(self, spec: RunSpec, what: str, rest: str) -> str:
        where = self._plan.describe(spec.copies_of or spec.cell)
        return f"{self._program.name} {what} at {where}{rest}".rstrip()


def _failure_of_a_replay(message: str, result: Exit, program: Program) -> RunError:
    """Classes a replay's failure.

    A crash fails the test. A program that declines the count, or lacks the means for it, gets no bound."""
    said, (headline, _, rest) = result.text(1).strip(), message.partition("\n")
    raised = program.python and "Traceback (most recent call last)" in said
    number = result.status % RELAYED if program.mpi or result.status > RELAYED else -result.status
    named = program.mpi is None or result.status > RELAYED or f"signal {number}" in said + result.text(0)
    crashed = (raised or (number in FAULTS and named)) and not any(words in said for words in LACK_OF_MEANS)
    if said and not program.mpi:
        headline += f": {said.splitlines()[-1][:LONGEST_QUOTE]}"
    return (RunCrash if crashed else RunError)(f"{headline}\n{rest}")


def _command_text(argv: Sequence[str]) -> str:
    text = shlex.join(argv)
    return text if len(text) <= LONGEST_COMMAND else f"{text[: LONGEST_COMMAND // 2]} [...] {text[-100:]}"
