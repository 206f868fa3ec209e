"""Carries a job out in batch jobs, and follows them until they end."""

from __future__ import annotations

import contextlib
import dataclasses
import shlex
import shutil
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from pytest_pascal import clock
from pytest_pascal.analysis.needs import is_unmet
from pytest_pascal.cluster import parts
from pytest_pascal.cluster.journal import unfinished_sweep
from pytest_pascal.cluster.node import Folder
from pytest_pascal.cluster.resume import resume_key
from pytest_pascal.cluster.scheduler import Scheduler, SchedulerError, Status
from pytest_pascal.cluster.slots import Slots
from pytest_pascal.engine.job import Job, Progress, Wanted
from pytest_pascal.errors import DryRun
from pytest_pascal.files import bounded_name, check_folder, digest, locked, write_atomically
from pytest_pascal.model import Need, Sweep
from pytest_pascal.private.scratch import remove
from pytest_pascal.private.start import Start
from pytest_pascal.programs.command import Command
from pytest_pascal.settings.cluster import ClusterSettings
from pytest_pascal.settings.inputs import input_label

POLL_SECONDS = 0.2
STUCK_SECONDS = 15.0
LATE_FILE_SECONDS = 3.0  # a network file system may show the job's last file late
SHOWN_AS = {"waiting": "queued", "stuck": "queued", "ended": "running"}
RESUME = "Finished runs are kept: run again with --pascal-resume (--resume for pytest-pascal run)."


@dataclass
class Part:
    job: Job
    folder: Folder
    name: str
    needs: list[Need] = field(default_factory=list)
    fresh_key: str | None = None  # set until what an earlier run left in the folder has been cleared
    job_id: str | None = None
    left_over: bool = False  # the job being followed is an earlier run's
    state: Literal["waiting", "queued", "stuck", "running", "ended", "done"] = "waiting"
    slot: int | None = None
    since: float = 0.0
    sweep: Sweep | None = None


class ClusterExperiment:
    def __init__(
        self,
        job: Job,
        progress: Progress,
        cluster: ClusterSettings,
        scheduler: Callable[[ClusterSettings, Path], Scheduler],
    ) -> None:
        self.job, self._progress, self._cluster = job, progress, cluster
        folder = job.cache.parent / "jobs" / bounded_name(job.name)
        self._scheduler = scheduler(cluster, folder.parent / "psij")
        self._locks = folder.parent / "locks"
        self._slots = Slots(self._locks, cluster.max_jobs)
        self._start = folder / "start"
        job = dataclasses.replace(job, start=Start(self._start))
        self._parts = [
            Part(part, Folder(folder / str(index)), f"pascal-{digest(folder, index)[:10]}")
            for index, part in enumerate(parts.split(job))
        ]

    def run(self) -> None:
        self._node = self._scheduler.node_cpus(), self._scheduler.cpus_per_core()
        if self._cluster.dry_run:
            raise DryRun(self._describe())
        for part in self._parts:
            self._prepare(part)
        if all(part.fresh_key for part in self._parts):
            remove(self._start)
        self._follow(self._parts)

    @property
    def sweep(self) -> Sweep | None:
        measured = {index: part.sweep for index, part in enumerate(self._parts) if part.sweep}
        return parts.merge(self.job, measured) if measured else None

    def extend(self, wanted: Wanted) -> Sweep:
        asked: list[Need] = []
        while True:
            sweep = self.sweep
            assert sweep
            if not (needs := [need for need in wanted(sweep) if need not in asked and is_unmet(sweep, need)]):
                return sweep
            asked += needs
            for index, part in enumerate(self._parts):
                part.needs = parts.needs_of(index, needs) if len(self._parts) > 1 else needs
            self._follow([part for part in self._parts if part.needs])

    def _describe(self) -> str:
        hours, lines = 0.0, []
        for part in self._parts:
            asked = parts.resources(part.job, self._cluster, *self._node)
            own = asked.nodes * asked.cpus * self._cluster.time_limit / 60
            inputs = ", ".join(filter(None, map(input_label, part.job.settings.inputs)))
            inputs = f"input {inputs}; " if inputs else ""
            lines.append(
                f"  job {part.name}: {inputs}{asked.nodes} node(s) x {asked.cpus} CPUs "
                f"for {self._cluster.time_limit:g} min: {own:.2f} core-hours"
            )
            hours += own
        return "\n".join([f"{self.job.name}: {len(lines)} job(s), {hours:.2f} core-hours requested", *lines])

    def _prepare(self, part: Part) -> None:
        folder, key = part.folder, resume_key(part.job, self._cluster)
        resumable = self._cluster.resume and folder.key.exists() and folder.key.read_text() == key
        if folder.job_id.exists() and self._scheduler.find(part.name, job_id := folder.job_id.read_text()):
            part.job_id, part.left_over = job_id, True
            if not resumable:
                self._scheduler.cancel(job_id)
        if self._cluster.resume and not resumable and folder.journal.exists():
            folder.journal.replace(
                aside := folder.path.with_name(f"{folder.path.name}.{time.time_ns()}.jsonl")
            )
            self._progress.update(
                f"not resumed, since settings or files have changed; the runs are in {aside}", news=True
            )
        part.fresh_key = None if resumable else key

    def _submit(self, part: Part) -> None:
        folder = part.folder
        if part.fresh_key:
            shutil.rmtree(folder.path, ignore_errors=True)
            write_atomically(folder.key, part.fresh_key)
            part.fresh_key = None
        folder.write_order(part.job, part.needs)
        command = shlex.join([sys.executable, "-m", "pytest_pascal.cluster.node", str(folder.path)])
        lines = [
            f"exec >>{shlex.quote(str(folder.log))} 2>&1",
            "set -e",
            *self._cluster.setup,
            f"exec {command}",
        ]
        write_atomically(folder.script, "\n".join(lines) + "\n")
        part.job_id = self._scheduler.submit(
            part.name, folder, parts.resources(part.job, self._cluster, *self._node)
        )
        write_atomically(folder.job_id, part.job_id)

    def _own_build_folder(self) -> contextlib.AbstractContextManager[None]:
        """Locks the build folder.

        Tests that build in one folder take turns, and wait for them here and not in an allocation."""
        kernel = self.job.kernel
        if not isinstance(kernel, Command) or not kernel.build:
            return contextlib.nullcontext()
        check_folder(self._locks)
        return locked(self._locks / digest(kernel.cwd)[:16])

    def _follow(self, pending: list[Part]) -> None:
        for part in pending:
            part.state = "waiting"
        try:
            with self._own_build_folder():
                counts: Counter[str] = Counter()
                while counts["done"] < len(pending):
                    time.sleep(POLL_SECONDS * bool(counts))
                    self._advance(pending)
                    before, counts = counts, Counter(SHOWN_AS.get(part.state, part.state) for part in pending)
                    self._progress.update(self._status(pending, counts), news=counts != before)
        finally:
            for part in pending:
                if part.job_id:
                    self._scheduler.cancel(part.job_id)
                if not part.sweep and not part.fresh_key:
                    part.sweep = unfinished_sweep(part.folder.journal)
            self._slots.keep_only(set())

    def _advance(self, pending: list[Part]) -> None:
        for part in pending:
            if part.job_id:
                self._look_at(part, part.job_id)
        self._slots.keep_only({part.slot for part in pending if part.job_id})
        for part in pending:
            if part.state == "waiting" and not part.job_id:
                part.slot = self._slots.take()
                if part.slot is None:
                    return
                self._submit(part)
                part.state = "queued"

    def _status(self, pending: list[Part], counts: Counter[str]) -> str:
        text = f"jobs: {counts['queued']} queued, {counts['running']} running, {counts['done']} done"
        with contextlib.suppress(OSError, StopIteration):
            text += "; " + next(part for part in pending if part.state == "running").folder.status.read_text()
        return text

    def _look_at(self, part: Part, job_id: str) -> None:
        status = self._scheduler.status(job_id)
        if part.left_over:  # what it measures is kept, but a new job must check that the kernel is the same
            part.state = status.state
            if status.state == "ended":
                part.job_id, part.left_over, part.state = None, False, "waiting"
            return
        if ending := part.folder.read_ending():
            part.job_id, part.state = None, "done"
            if part.needs and part.sweep and (more := ending.sweep):
                part.sweep = replace(
                    part.sweep, runs=more.runs, abandoned=more.abandoned, sources=more.sources
                )
            else:
                part.sweep = ending.sweep
            ending.raise_error()
            return
        if status.state != part.state:
            part.state, part.since = status.state, clock.now()
        waited = clock.now() - part.since
        if status.state == "stuck" and waited > STUCK_SECONDS:
            raise SchedulerError(f"job {job_id} cannot start, and was cancelled. Slurm says: {status.words}")
        if status.state == "ended" and waited > LATE_FILE_SECONDS:
            part.job_id = None
            raise self._lost(part, job_id, status)

    def _lost(self, part: Part, job_id: str, status: Status) -> SchedulerError:
        said = f"Slurm says: {status.words or 'nothing'}"
        if not part.folder.log.exists() and not status.words.startswith(("CANCELLED", "NODE_FAIL")):
            return SchedulerError(
                f"job {job_id} wrote nothing to {part.folder.path}: the node cannot see that folder. "
                f"Work on a file system that the nodes share. {said}"
            )
        log = part.folder.log.read_text(errors="replace").strip()[-3000:] if part.folder.log.exists() else ""
        return SchedulerError(f"job {job_id} ended before it had finished. {said}. {RESUME}\n{log}".rstrip())
