"""What a cluster experiment needs of a batch system."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, Protocol

from pytest_pascal.cluster.node import Folder
from pytest_pascal.errors import PascalError


class SchedulerError(PascalError):
    pass


@dataclass(frozen=True)
class Resources:
    nodes: int
    cpus: int  # on each node


@dataclass(frozen=True)
class Status:
    state: Literal["queued", "stuck", "running", "ended"]  # stuck: it cannot start as things are
    words: str = ""  # the scheduler's own


class Scheduler(Protocol):
    def node_cpus(self) -> int: ...

    def cpus_per_core(self) -> int:
        """Gives the CPUs of a core, which are several where they are hardware threads."""

    def submit(self, name: str, folder: Folder, resources: Resources) -> str:
        """Runs the folder's script, and gives the job's id."""

    def find(self, name: str, job_id: str) -> bool:
        """Says whether a job that an earlier run submitted is still there.

        If so, it is followed from now on."""

    def status(self, job_id: str) -> Status: ...

    def cancel(self, job_id: str) -> None: ...
