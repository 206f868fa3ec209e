"""The store: one record file for each saved run, never changed once written."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from pytest_pascal.errors import FileError
from pytest_pascal.files import bounded_name, write_atomically
from pytest_pascal.git import GitError, Repository
from pytest_pascal.masking import masked
from pytest_pascal.model import Record, Sweep
from pytest_pascal.store.codec import encode
from pytest_pascal.store.outline import Outline, read_heading, read_outline
from pytest_pascal.store.publishing import publishable
from pytest_pascal.store.reading import DAMAGED, MAX_BYTES, damage, read_any, read_back, stand_in
from pytest_pascal.store.trend import with_trend
from pytest_pascal.verdicts.comparison import REGRESSION

SEARCHED = 50  # records, for one that holds a given test


def write_record(path: Path, record: Record) -> None:
    """Writes only what `read_any` takes."""
    data = encode(replace(record, sweeps=[_storable(sweep) for sweep in record.sweeps])) + b"\n"
    if len(data) > MAX_BYTES:
        raise FileError(
            f"cannot write {path}: it would exceed {MAX_BYTES >> 20} MB. Save fewer tests at once."
        )
    write_atomically(path, data)


def _storable(sweep: Sweep) -> Sweep:
    try:
        return with_trend(read_back(publishable(sweep)))
    except (ValueError, TypeError, ArithmeticError) as error:
        why = f"pytest-pascal could not store this test: {error}"
        return with_trend(publishable(stand_in(sweep.name, "run", why)))


def new_record(sweeps: list[Sweep], name: str, folder: Path) -> Record:
    record = Record(created=time.time(), name=name, sweeps=sweeps)
    with contextlib.suppress(GitError):
        repository = Repository.around(folder)
        head = repository.commit("HEAD")
        subject, dirty = masked(head.subject), repository.is_dirty()
        return replace(record, commit=head.hash, commit_time=head.time, subject=subject, dirty=dirty)
    return record


def _is_sound(record: Record) -> bool:
    """Says whether a record can be a baseline.

    A regression must not become the baseline just by being run again, nor a run that broke off."""
    verdicts = [verdict for sweep in record.sweeps for verdict in sweep.verdicts if verdict.check != DAMAGED]
    return not any(
        each.outcome == "error" or (each.check, each.outcome) == (REGRESSION, "fail") for each in verdicts
    )


def label(record: Record) -> str:
    commit = record.commit[:10] + "+" * record.dirty
    if record.name and commit:
        return f"{record.name} ({commit})"
    return record.name or commit or time.strftime("%Y-%m-%d %H:%M", time.localtime(record.created))


@dataclass
class Store:
    folder: Path
    project: Path  # where git is asked what a reference means
    skipped: list[str] = field(default_factory=list)  # why files or tests were passed over
    also: Path | None = None  # a further folder to read
    cache: Path | None = None  # see read_outline

    def save(self, record: Record) -> Path:
        stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime(record.created)) + f"{record.created % 1:.6f}"[1:]
        parts = [stamp, record.commit[:12], record.name and bounded_name(record.name), os.urandom(3).hex()]
        path = self.folder / ("_".join(filter(None, parts)) + ".json")
        write_record(path, record)
        return path

    def _paths(self) -> list[Path]:
        paths = [path for folder in filter(None, (self.folder, self.also)) for path in folder.glob("*.json")]
        return sorted(paths, key=lambda path: path.name, reverse=True)

    def open(self, path: Path) -> Record:
        record = read_any(path)
        self.skipped += damage(record.sweeps)
        return record

    def _read(self, most: int | None, skip_damaged: bool) -> Iterator[Record]:
        for path in self._paths()[:most]:
            try:
                yield self.open(path)
            except FileError as error:
                if not skip_damaged:
                    raise
                self.skipped.append(str(error))

    def sound(self, skip_damaged: bool = False) -> Iterator[Record]:
        """Lists the sound records, newest first."""
        return filter(_is_sound, self._read(SEARCHED if skip_damaged else None, skip_damaged))

    def find(self, reference: str | None) -> Record | None:
        """Gives the newest record with this name, or else of this commit; for None, the newest sound one."""
        if reference is None:
            return next(self.sound(), None)
        commit = reference.lower() if len(reference) >= 7 else "?"
        with contextlib.suppress(GitError):
            commit = Repository.around(self.project).commit(reference).hash
        of_commit: list[tuple[Record, Path]] = []
        for path in self._paths():
            try:
                record = read_heading(path)
            except FileError as error:
                if bounded_name(reference) in path.name or (f"_{commit[:12]}" in path.name and not of_commit):
                    raise
                self.skipped.append(str(error))
                continue
            if record.name == reference:
                return self.open(path)
            if record.commit.startswith(commit) and (
                not of_commit or (of_commit[0][0].dirty and not record.dirty)
            ):
                of_commit = [(record, path)]
        return self.open(of_commit[0][1]) if of_commit else None

    def nothing_for(self, reference: str, known: list[Record]) -> str:
        listed = f"The latest are: {', '.join(dict.fromkeys(map(label, known)))}" if known else "It is empty"
        return f"the store {self.folder} has no record named {reference!r} or of that commit. {listed}"

    def history(self, most: int | None = None) -> list[Record]:
        """Lists the records, oldest commit first."""
        records = list(self._read(most, skip_damaged=True))
        return [records[position] for position in history_order(records, self.project)]

    def outlines(self, most: int | None = None) -> list[Outline]:
        """Lists what `history` does, at a small part of its time and memory."""
        found = []
        for path in self._paths()[:most]:
            try:
                found.append(read_outline(path, self.cache))
                self.skipped += found[-1].damage
            except FileError as error:
                self.skipped.append(str(error))
        order = history_order([each.record for each in found], self.project)
        return [found[position] for position in order]


def history_order(records: Sequence[Record], project: Path) -> list[int]:
    """Gives their positions, oldest commit first."""
    places: dict[str, int] = {}
    if len({record.commit for record in records}) > 1:
        with contextlib.suppress(GitError):
            places = Repository.around(project).positions()
    known = all(record.commit in places for record in records)
    keys = [
        (places[record.commit] if known else record.commit_time or record.created, record.created)
        for record in records
    ]
    return sorted(range(len(records)), key=keys.__getitem__)
