"""A job's runs, appended as they finish, so that a job cut off at any moment loses none of them."""

from __future__ import annotations

from pathlib import Path

import msgspec
from msgspec.structs import replace

from pytest_pascal.engine.run_log import RunLog
from pytest_pascal.model import Commit, Sweep
from pytest_pascal.model.runs import AnyRun
from pytest_pascal.store.codec import decode, encode


class Entry(msgspec.Struct):
    commit: Commit = msgspec.field(name="side")
    header: Sweep | None = msgspec.field(name="sweep", default=None)  # only where it has changed
    runs: list[AnyRun] = []


class FileJournal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._headers: dict[Commit, Sweep] = {}

    def keep(self, commit: Commit, header: Sweep, run: AnyRun) -> None:
        entry = Entry(commit, None if self._headers.get(commit) == header else header, [run])
        self._headers[commit] = header
        with self._path.open("ab") as file:  # closing it is what makes it visible over NFS
            file.write(b"\n" + encode(entry))


def read_journal(path: Path) -> list[Sweep]:
    """Reads each commit's sweep. Runs are as they were made, whether or not they still count."""
    headers: dict[Commit, Sweep] = {}
    runs: dict[Commit, list[AnyRun]] = {}
    for line in path.read_bytes().splitlines() if path.exists() else []:
        try:
            entry = decode(line, Entry)
        except (msgspec.DecodeError, ValueError):
            continue  # the job was ended in the middle of this line
        if header := entry.header:
            known = headers.get(entry.commit)
            if not known or (known.seed, known.fingerprint) != (header.seed, header.fingerprint):
                runs[entry.commit] = []  # it was started afresh
            headers[entry.commit] = header
        runs.get(entry.commit, []).extend(entry.runs)
    return [replace(headers[commit], runs=runs[commit]) for commit in sorted(headers)]


def unfinished_sweep(path: Path) -> Sweep | None:
    return next((RunLog(sweep).sweep() for sweep in read_journal(path)), None)
