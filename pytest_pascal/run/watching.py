"""Starts pascal-watch beside a replay run, and ends a run early whose threads spin."""

from __future__ import annotations

import contextlib
import subprocess
from collections.abc import Callable, Iterator, Sequence

from pytest_pascal.bound.roster import read_roster
from pytest_pascal.bound.watched import spins_too_finely
from pytest_pascal.errors import MakeAgain, PascalError, RunError
from pytest_pascal.model import Cell, RunSpec
from pytest_pascal.programs import native
from pytest_pascal.run.machine import Machine

WATCH = native.ROOT / "pascal-watch"
HOPELESS = 0.4  # of the work may be spinning, before the run is not worth finishing
FEWEST_SPINS = 8  # for each thread, before a run is given up: every one of them may spin at its start


class WrongChecks(MakeAgain):
    """The run must be made again: with close checks for spinning from its start, or without them."""


class Watcher:
    """For all the replay runs of one program."""

    def __init__(self, machine: Machine, mpi: bool) -> None:
        self._machine, self._mpi = machine, mpi
        self._spinning: dict[Cell, bool] = {}  # as its latest run showed
        self._withdrawn: set[tuple[Cell, int]] = set()  # runs that were repeated without close checks

    def _checks_closely(self, cell: Cell) -> bool:
        return self._spinning.get(cell, cell.workers > 1 and any(self._spinning.values()))

    def follows(self, spec: RunSpec) -> bool:
        return spec.kind.traits.one_cpu and not self._mpi

    def environment(self, spec: RunSpec) -> dict[str, str]:
        if not self.follows(spec):
            return {}
        closely = {"PASCAL_SPINS": "1"} if self._checks_closely(spec.cell) else {}
        return {"PASCAL_CPUS": str(spec.cell.threads), **closely}

    def _gives_up(self, cell: Cell, folder: str) -> bool:
        roster = read_roster(folder)
        if not self._checks_closely(cell):
            return roster.spins > 0
        return roster.spins > FEWEST_SPINS * roster.threads and spins_too_finely(roster, HOPELESS)

    @contextlib.contextmanager
    def watching(
        self, spec: RunSpec, folder: str, cpus: Sequence[int], done: Callable[[], bool] | None
    ) -> Iterator[Callable[[], bool] | None]:
        """Gives the test of whether to end the run early, which includes `done`."""
        if not self.follows(spec):
            yield done
            return
        others = [cpu for cpu in self._machine.cpus if cpu != cpus[0] and self._machine.usable > 1]
        argv = [str(WATCH), folder, str(others[-1] if others else cpus[0]), str(cpus[0])]
        try:
            process = subprocess.Popen(
                argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
            )
        except FileNotFoundError:
            raise PascalError(native.STALE) from None
        with process:  # closes its input, which ends it
            if process.stdout and process.stdout.read(1):
                yield lambda: self._gives_up(spec.cell, folder) or bool(done and done())
        if process.returncode:
            raise RunError(f"its threads could not be followed: pascal-watch cannot write to {folder}")
        self._settle(spec.cell, spec.round, spun=read_roster(folder).spins > 0)

    def _settle(self, cell: Cell, number: int, spun: bool) -> None:
        """Notes whether the threads spun.

        A thread that its hypervisor holds up has the same registers twice, too. So close checks last only
        while they find spinning. A run is withdrawn from them once at most."""
        closely = self._checks_closely(cell)
        self._spinning[cell] = spun
        if spun and not closely:
            raise WrongChecks("its threads spin, which needs closer checks")
        if closely and not spun and (cell, number) not in self._withdrawn:
            self._withdrawn.add((cell, number))
            raise WrongChecks("its threads did not spin under close checks")
