"""What the tests of one pytest process share: folders, and what they are compared with."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from pytest_pascal import clock
from pytest_pascal.cluster.backend import backend_for
from pytest_pascal.commits.counterparts import Reference, TestPlace, reference_at, tested_at
from pytest_pascal.commits.export import BISECTING, Announce, Export, Snapshot
from pytest_pascal.engine.job import Job
from pytest_pascal.errors import FileError
from pytest_pascal.files import bounded_name, can_write, check_file, check_folder
from pytest_pascal.folders import cache_folder, own_folder
from pytest_pascal.masking import masked
from pytest_pascal.model import Record, Sweep
from pytest_pascal.plugin.options import LATEST, Options
from pytest_pascal.programs.program import Kernel
from pytest_pascal.settings.inputs import input_label
from pytest_pascal.settings.measuring import THRESHOLDS, Settings
from pytest_pascal.store.accepting import Acceptance, accepted_by, by_flag, by_trailer
from pytest_pascal.store.publishing import with_labels
from pytest_pascal.store.records import Store, label


def _moved_to(export: Export, job: Job, installing: Announce | None) -> Job:
    kernel, root = tested_at(export, job.kernel, job.reference, installing)
    return replace(job, kernel=kernel, root=root, cache=export.cache)


class Workspace:
    def __init__(self, root: Path, options: Options, cpus: frozenset[int], began: float) -> None:
        """`began`: when pytest started, in epoch seconds."""
        self.root, self.options, self.cpus = root, options, cpus
        self.runner = backend_for(options.cluster)
        self.in_progress: list[Sweep] = []  # of a test that has not been reported yet
        self.json_used = ""
        self.deadline, self.tests_left = began + options.total_budget, 1
        self._exports: dict[str, Export] = {}
        self._snapshot: Snapshot | None = None
        self._shared = options.cluster.scheduler != "local"

    def close(self) -> None:
        for export in filter(None, (*self._exports.values(), self._snapshot)):
            export.close()

    @functools.cached_property
    def cache(self) -> Path:
        return cache_folder(self.root)

    def usual_folder(self, name: str) -> Path:
        return self.root / ".pascal" / name

    def _writable_folder(self, name: str) -> Path:
        """Gives a folder to write in. A project may be mounted read-only."""
        usual = self.usual_folder(name)
        return usual if can_write(usual) else self.cache / "projects" / bounded_name(str(self.root)) / name

    @functools.cached_property
    def store(self) -> Store:
        folder, usual = self.options.store or self._writable_folder("store"), self.usual_folder("store")
        return Store(folder, self.root, also=None if self.options.store or folder == usual else usual)

    def check(self) -> None:
        """Finds what would spoil the run at its end, before any time is spent."""
        for path in filter(None, (self.options.html, self.options.markdown)):
            check_file(path)
        if self.options.save:
            check_folder(self.store.folder)
        if self.options.against:
            self.export(self.options.against)
        wanted = self.options.compare
        # An empty store is reported at the end instead, with the counts.
        if wanted and not self.stored and not self.options.first_run and (known := self.store.history(10)):
            why = self.store.nothing_for(wanted, known)
            raise FileError(f"{why}. If this is the first run, add --pascal-first-run.")

    def json_folder(self) -> Path:
        folder = self.options.json or self._writable_folder("json")
        try:
            if folder.parent == self.root / ".pascal":
                own_folder(self.root)
            check_folder(folder)
        except FileError as error:
            raise FileError(f"{error} --pascal-json=DIR names the place.") from None
        self.json_used = str(folder)
        return folder

    def export(self, reference: str) -> Export:
        if reference not in self._exports:
            self._exports[reference] = Export(self.root, reference, self._shared, self.options.install)
        return self._exports[reference]

    @functools.cached_property
    def stored(self) -> Record | None:
        return (
            self.store.find(None if self.options.compare == LATEST else self.options.compare)
            if self.options.compare
            else None
        )

    def job(
        self,
        name: str,
        kernel: Kernel,
        settings: Settings,
        test: TestPlace | None,
        announce: Announce,
        compared: bool,
    ) -> Job:
        options = self.options
        job = Job(name, kernel, settings, self.root, self.cache, self.cpus)
        job = replace(job, deadline=self.deadline, tests_left=self.tests_left)
        # Where nothing will be measured, nothing is built.
        installing = None if options.cluster.dry_run or clock.now() > self.deadline else announce
        export = self.export(options.against) if options.against and compared else None
        if export:
            job = replace(job, reference=reference_at(export, kernel, test, installing))
        elif compared:
            job = replace(job, reference=self._stored_reference(name, settings))
        if commit := os.environ.get(BISECTING):  # today's test, on that commit's kernel
            settings = replace(settings, predict=settings.predicted_counts)
            settings = replace(settings, **dict.fromkeys(THRESHOLDS))  # type: ignore[arg-type]
            return replace(_moved_to(self.export(commit), job, installing), settings=settings, explain=False)
        if export and (outdated := export.outdated_for(kernel)):
            self._snapshot = self._snapshot or Snapshot(self.root, self._shared, options.install)
            note = (
                f"The checkout was built apart too, since what is installed may not be its code: {outdated}."
            )
            job = replace(_moved_to(self._snapshot, job, installing), notes=(note,))
        job = replace(job, accepted_by=self._accepted_by(name, job.reference))
        shown = options.html or options.save or options.verbose
        return replace(job, replay=bool(options.save), explain=True if shown else None)

    def trailers(self, stored_commit: str) -> list[Acceptance]:
        """Returns those since the other commit, or else since that of a record."""
        against = self.options.against
        return by_trailer(self.root, self.export(against).commit.hash if against else stored_commit)

    def _accepted_by(self, name: str, reference: Reference | None) -> str:
        trailers = self.trailers(reference.commit if reference else "")
        return accepted_by(name, [*by_flag("--pascal-accept", self.options.accept), *trailers])

    def _stored_reference(self, name: str, settings: Settings) -> Reference | None:
        records: Iterable[Record] = [self.stored] if self.stored else []
        if self.stored and self.options.compare == LATEST:  # the latest may be of a few tests only
            records = itertools.chain(records, self.store.sound(skip_damaged=True))
        names, labels = (name, masked(name)), [input_label(value) for value in settings.inputs]
        for record in records:
            for sweep in record.sweeps:
                if sweep.name in names and sweep.runs:
                    stored = with_labels(structs.replace(sweep, reference=None), labels)
                    return Reference(label(record), sweep=stored, commit=record.commit)
        return None
