"""Slurm, through PSI/J."""

from __future__ import annotations

import contextlib
import datetime
import functools
import os
import re
import shutil
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pytest_pascal.cluster.node import Folder
from pytest_pascal.cluster.scheduler import Resources, SchedulerError, Status
from pytest_pascal.errors import import_extra
from pytest_pascal.programs.process import run_tool
from pytest_pascal.settings.cluster import ClusterSettings

POLL_SECONDS = 2
# Limits on one job or node never clear. Those on a user, an account or a group do, as other jobs end.
HOPELESS = re.compile(
    r"Partition(Down|Inactive|NodeLimit|TimeLimit|Config|MinNodes|MaxNodes)|Invalid|BadConstraints|held"
    r"|(QOS|Assoc)Max\w+Per(Job|Node)|QOSMin|(QOS|Account)NotAllowed|MaxMemPerLimit|DependencyNeverSatisfied"
)
NODES_DOWN = re.compile(r"DOWN|NodeDown|ReqNodeNotAvail")  # also said of nodes that are merely taken


def _ask(*command: str) -> str:
    if not shutil.which(command[0]):
        raise SchedulerError(
            f"{command[0]} was not found, so Slurm cannot be used (sbatch, "
            "squeue and sinfo must be on PATH). Is this a login node?"
        )
    answer = run_tool(command)
    if not answer.ok:
        raise SchedulerError(f"{command[0]} {answer.what_happened()}: {answer.text(1).strip()}")
    return answer.text(0)


def _executor(psij: Any, folder: Path, words: dict[str, str]) -> Any:
    from psij.executors.batch.slurm import SlurmExecutorConfig, SlurmJobExecutor

    class Executor(SlurmJobExecutor):  # type: ignore[misc]
        """PSI/J's own parser stops at a reason with blanks in it, which is how Slurm reports dead nodes."""

        name = _NAME_ = "slurm"

        def get_status_command(self, native_ids: Collection[str]) -> list[str]:
            return ["squeue", "--me", "--noheader", "--states=all", "--format=%i|%t|%T (%r)"]

        def parse_status_output(self, exit_code: int, out: str) -> dict[str, Any]:
            if exit_code:  # PSI/J tries again; a job missing from the answer would count as ended
                raise RuntimeError(out)
            rows = [line.split("|", 2) for line in out.splitlines() if line.count("|") > 1]
            words.update({job_id: text for job_id, _, text in rows})
            return {
                job_id: psij.JobStatus(self._STATE_MAP.get(state, psij.JobState.ACTIVE))
                for job_id, state, _ in rows
            }

    config = SlurmExecutorConfig(
        work_directory=folder,
        queue_polling_interval=POLL_SECONDS,
        initial_queue_polling_delay=1,
        queue_polling_error_threshold=30,
    )
    return Executor(config=config)


class Slurm:
    def __init__(self, settings: ClusterSettings, folder: Path) -> None:
        self._settings, self._folder = settings, folder
        self._psij: Any = import_extra("psij", "cluster", "measuring on a cluster")
        self._allocation = os.environ.get("SLURM_JOB_ID")
        self._words: dict[str, str] = {}
        self._jobs: dict[str, Any] = {}
        self._executor: Any = None
        self._nodes: dict[str, int] = {}
        self._live = (-1, 0)

    def node_cpus(self) -> int:
        """Counts the CPUs of the partition's smallest node."""
        if self._allocation:
            return min(map(int, re.findall(r"(?:^|,)(\d+)", os.environ.get("SLURM_JOB_CPUS_PER_NODE", "1"))))
        return min(cpus for cpus, _ in self._sizes)

    def cpus_per_core(self) -> int:
        """Gives the CPUs of a core, or 1 within an allocation, whose size is given."""
        return 1 if self._allocation else max(1, *(cpus // max(cores, 1) for cpus, cores in self._sizes))

    @functools.cached_property
    def _sizes(self) -> list[tuple[int, int]]:
        """Gives the CPUs and cores of each kind of node in the partition."""
        listing = _ask("sinfo", "--noheader", "--exact", "--format=%P|%c|%X|%Y")
        partitions = [line.split("|") for line in listing.splitlines()]
        wanted = (self._settings.partition or "").split(",")
        sizes = [
            (int(cpus.rstrip("+")), int(sockets.rstrip("+")) * int(cores.rstrip("+")))
            for name, cpus, sockets, cores in partitions
            if name.rstrip("*") in wanted or (wanted == [""] and name.endswith("*"))
        ]
        if not sizes:
            asked = [f"--partition={self._settings.partition}"] if self._settings.partition else []
            refusal = run_tool(["sbatch", "--test-only", *asked, "--wrap=true"]).text(1).strip()
            known = ", ".join(dict.fromkeys(name.rstrip("*") for name, *_ in partitions))
            raise SchedulerError(
                f"Slurm has no partition {self._settings.partition or 'by default'}; "
                f"choose one of: {known}\n{refusal}"
            )
        return sizes

    def _connected(self) -> Any:
        if self._executor is None:
            local = self._allocation is not None
            self._executor = (
                self._psij.JobExecutor.get_instance("local")
                if local
                else _executor(self._psij, self._folder, self._words)
            )
        return self._executor

    def _specification(self, name: str, folder: Folder, resources: Resources) -> Any:
        psij, settings = self._psij, self._settings
        script = (["-l"] if settings.setup else []) + [str(folder.script)]  # `module` needs a login shell
        if self._allocation:  # a step of it, which starts the ranks' steps beside itself
            step = [
                "--overlap",
                "--nodes=1",
                "--ntasks=1",
                f"--cpus-per-task={self.node_cpus()}",
                "--mpi=none",
            ]
            nodes = f"SLURM_JOB_NUM_NODES={os.environ.get('SLURM_JOB_NUM_NODES', '1')}"
            return psij.JobSpec(
                executable="srun", arguments=[*step, "env", nodes, "bash", *script], name=name
            )
        return psij.JobSpec(
            executable="bash",
            arguments=script,
            name=name,
            resources=psij.ResourceSpecV1(
                node_count=resources.nodes,
                processes_per_node=1,
                cpu_cores_per_process=resources.cpus,
                exclusive_node_use=settings.exclusive,
            ),
            attributes=psij.JobAttributes(
                duration=datetime.timedelta(minutes=settings.time_limit),
                queue_name=settings.partition,
                account=settings.account,
                custom_attributes={"slurm.job-name": name},  # PSI/J drops the name given above
            ),
        )

    def submit(self, name: str, folder: Folder, resources: Resources) -> str:
        if not shutil.which("srun" if self._allocation else "sbatch"):
            _ask("sbatch")
        job = self._psij.Job(self._specification(name, folder, resources))
        try:
            self._connected().submit(job)
        except self._psij.SubmitException as error:
            raise SchedulerError(f"Slurm refused the job: {str(error).strip()}") from None
        self._jobs[str(job.native_id)], self._nodes[str(job.native_id)] = job, resources.nodes
        return str(job.native_id)

    def find(self, name: str, job_id: str) -> bool:
        """Ids are reused, so the name must match too."""
        if (
            self._allocation
            or f"{job_id} {name}" not in _ask("squeue", "--me", "--noheader", "--format=%i %j").splitlines()
        ):
            return False
        self._jobs[job_id] = self._psij.Job()
        self._connected().attach(self._jobs[job_id], job_id)
        return True

    def status(self, job_id: str) -> Status:
        status, states = self._jobs[job_id].status, self._psij.JobState
        words = self._words.get(job_id) or status.message or ""
        if status.final or words.startswith("COMPLETED"):
            return Status("ended", words)
        if status.state == states.ACTIVE and not words.startswith(("PENDING", "REQUEUE")):
            return Status("running", words)
        needed = self._nodes.get(job_id, 1)
        dead = NODES_DOWN.search(words) and self._live_nodes(int(time.monotonic()) // 10) < needed
        return Status("stuck" if dead or HOPELESS.search(words) else "queued", words)

    def _live_nodes(self, period: int) -> int:
        """Lists the live nodes, once in each period."""
        if self._live[0] != period:
            partition = [f"--partition={self._settings.partition}"] if self._settings.partition else []
            lines = _ask("sinfo", "--noheader", "--Node", "--format=%N %t", *partition).splitlines()
            self._live = (
                period,
                len({line for line in lines if not re.search(r" (down|drain|drng|fail|inval)|\*$", line)}),
            )
        return self._live[1]

    def cancel(self, job_id: str) -> None:
        with contextlib.suppress(self._psij.SubmitException):
            self._connected().cancel(self._jobs[job_id])
