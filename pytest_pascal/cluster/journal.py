"""A job's runs, appended as they finish, so that a job cut off at any moment loses none of them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from pytest_pascal.model import Run, Sweep
from pytest_pascal.store.codec import decode, encode


@dataclass
class Entry:
    side: int
    sweep: Sweep | None = None  # without its runs, and only where it has changed
    runs: list[Run] = field(default_factory=list)


class FileJournal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._headers: dict[int, tuple[object, ...]] = {}

    def keep(self, side: int, sweep: Sweep, changed: list[Run]) -> None:
        state = (
            sweep.seed,
            dict(sweep.truncations),
            len(sweep.regions),
            len(sweep.notes),
            len(sweep.warnings),
        )
        header = None if self._headers.get(side) == state else replace(sweep, runs=[], earlier=None)
        self._headers[side] = state
        with self._path.open("ab") as file:  # closing it is what makes it visible over NFS
            file.write(b"\n" + encode(Entry(side, header, changed)))


def read_journal(path: Path) -> list[Sweep]:
    sweeps: dict[int, Sweep] = {}
    runs: dict[int, dict[int, Run]] = {}
    for line in path.read_bytes().splitlines() if path.exists() else []:
        try:
            entry = decode(line, Entry)
        except (msgspec.DecodeError, ValueError):
            continue  # the job was ended in the middle of this line
        if entry.sweep:
            known = sweeps.get(entry.side)
            if not known or (known.seed, known.fingerprint) != (entry.sweep.seed, entry.sweep.fingerprint):
                runs[entry.side] = {}  # it was started afresh
            sweeps[entry.side] = entry.sweep
        if entry.side in runs:
            runs[entry.side] |= {run.serial: run for run in entry.runs}
    for side, sweep in sweeps.items():
        sweep.runs = [
            replace(run, serial=number) for number, (_, run) in enumerate(sorted(runs[side].items()))
        ]
    return [sweeps[side] for side in sorted(sweeps)]
