"""Brings what the tested commit's whole runs write to the real files, once all measuring is over.

The program does that itself, in one last whole run, so links, owners and special files end up exactly as
after a plain run. Files that only another input or count writes come from that cell's private whole run."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from pytest_pascal.errors import FileError
from pytest_pascal.measure.executor import Measurement
from pytest_pascal.model import Cell, RunSpec
from pytest_pascal.private.publishing import Stamp, publish, stamp_of
from pytest_pascal.private.scratch import remove
from pytest_pascal.private.start import Start
from pytest_pascal.private.tree import Change


class _Kept(NamedTuple):
    cell: Cell
    copy: str
    stamp: Stamp  # of the real file, when the copy was made


def _rank(cell: Cell) -> tuple[int, int]:
    """The last input at the most threads has the last word, and is the cheapest of its input to run."""
    return cell.input, cell.workers


class Delivery:
    def __init__(self, cells: Iterable[Cell], start: Start, room: Path) -> None:
        self._cells, self._start, self._room = set(cells), start, room
        self._whole: dict[Cell, Measurement] = {}  # the first whole run of each
        self._runs: collections.Counter[Cell] = collections.Counter()
        self._changed: dict[Cell, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        self._kept: dict[str, _Kept] = {}
        self.delivered: set[str] = set()  # now, or by the test that cached the survey

    def keeps_files_of(self, spec: RunSpec) -> bool:
        return spec.kind.traits.essential and spec.cell in self._cells and spec.cell not in self._whole

    def take(self, spec: RunSpec, measurement: Measurement) -> None:
        if spec.real or not spec.kind.traits.essential or spec.cell not in self._cells:
            return
        self._runs[spec.cell] += 1
        self._changed[spec.cell].update(measurement.changes.keys())
        if measurement.whole and spec.cell not in self._whole:
            self._whole[spec.cell] = measurement
        for path, copy in measurement.kept.items():
            rivals = [_Kept(spec.cell, copy, stamp_of(path)), *filter(None, [self._kept.get(path)])]
            self._kept[path], *beaten = sorted(rivals, key=lambda kept: _rank(kept.cell), reverse=True)
            for kept in beaten:
                remove(kept.copy)

    def cells_to_run_whole(self) -> list[Cell]:
        """Lists those that were only cut, and write files of their own, as where a name holds the count."""
        known = self.delivered.union(
            *(run.changes.keys() | run.files.written for run in self._whole.values())
        )
        inputs = {cell.input for cell in self._whole}
        cut = (cell for cell in self._cells - self._whole.keys() if cell.input in inputs or self.delivered)
        return sorted(cell for cell in cut if self._own_files(cell) - known)

    def deliver(self, run_on_real_files: Callable[[Cell], bool]) -> bool:
        """Gives False if files that the program writes are left as they were, since it never ran whole or
        `run_on_real_files` found no time to."""
        inputs = {cell.input for cell in self._whole}
        only_cut = [cell for cell in self._cells if cell.input not in inputs]
        is_complete = bool(self.delivered) or not any(map(self._lasting, only_cut))
        writers = [cell for cell, run in self._whole.items() if run.changes or run.may_have_changed_more]
        if not writers:
            return is_complete
        last = max(writers, key=_rank)
        widest = {cell.input: cell for cell in sorted(writers, key=_rank)}.values()
        own = {
            path: kept
            for path, kept in self._kept.items()
            if kept.cell in widest or path in self._own_files(kept.cell)
        }
        changes = {**dict.fromkeys(own, Change.WRITTEN), **self._whole[last].changes}
        read = [run.files.read for run in self._whole.values() if run.run.threads_seen]
        try:
            with self._start.changing(self._room):
                is_first = not self._start.entries()  # Else another batch job has changed the files.
                self._start.keep(changes, frozenset().union(*read) if read else None)
                if is_first and not run_on_real_files(last):
                    return False
                for path, kept in own.items():
                    if not is_first or (kept.cell != last and path not in self._whole[last].changes):
                        publish(kept.copy, path, kept.stamp)
        except OSError as error:
            raise FileError(f"cannot write {error.filename}: {error.strerror}. Make room there.") from None
        self.delivered.update(changes)
        return is_complete

    def _lasting(self, cell: Cell) -> set[str]:
        """A name that each run makes up anew is no result that a test could look for."""
        return {path for path, runs in self._changed[cell].items() if runs >= min(2, self._runs[cell])}

    def _own_files(self, cell: Cell) -> set[str]:
        widest = max((each for each in self._cells if each.input == cell.input), key=_rank)
        return self._lasting(cell) - self._changed[widest].keys()
