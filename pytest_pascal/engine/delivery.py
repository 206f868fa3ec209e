"""Brings what the tested commit's whole runs write to the real files, once all measuring is over.

The program does that itself, in one last whole run, so links, owners and special files end up exactly as
after a plain run. Files that only another input or count writes come from that cell's private whole run."""

from __future__ import annotations

import collections
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from pytest_pascal.analysis.whole_runs import is_whole
from pytest_pascal.engine.real_runs import has_changed
from pytest_pascal.errors import FileError
from pytest_pascal.model import Cell, RunSpec, Sweep
from pytest_pascal.private.publishing import Stamp, publish, stamp_of
from pytest_pascal.private.scratch import remove
from pytest_pascal.private.start import Start
from pytest_pascal.private.tree import Change
from pytest_pascal.run.executor import Measurement


class _Kept(NamedTuple):
    cell: Cell
    copy: str
    stamp: Stamp  # of the real file, when the copy was made


def _rank(cell: Cell) -> tuple[int, int]:
    """Ranks a cell's files.

    The last input at the most threads has the last word, and is the cheapest of its input to run."""
    return cell.input, cell.workers


class Delivery:
    def __init__(self, plan: Sweep, start: Start, room: Path) -> None:
        self._cells, self._start, self._room = set(plan.cells), start, room
        self._whole: dict[Cell, Measurement] = {}  # the first whole run of each
        self._runs: collections.Counter[tuple[Cell, bool]] = collections.Counter()  # whole ones, and others
        self._changed: dict[Cell, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        self._kept: dict[str, _Kept] = {}
        self._resumed = {run.cell.input for run in plan.runs if is_whole(run)}  # Their changes are unknown.
        self.cached: set[int] = set()  # inputs whose files are as the whole run of an earlier test left them
        self.delivered: set[str] = set()  # now, or by that test

    def keeps_files_of(self, spec: RunSpec) -> bool:
        return spec.kind.traits.essential and spec.cell in self._cells and spec.cell not in self._whole

    def take(self, spec: RunSpec, measurement: Measurement) -> None:
        if spec.real or not spec.kind.traits.essential or spec.cell not in self._cells:
            return
        self._runs[spec.cell, measurement.whole] += 1
        self._changed[spec.cell].update(measurement.changes.keys())
        if measurement.whole and spec.cell not in self._whole:
            self._whole[spec.cell] = measurement
        for path, copy in measurement.kept.items():
            if has_changed(path, measurement.run):  # Someone has saved it meanwhile.
                continue
            rivals = [_Kept(spec.cell, copy, stamp_of(path)), *filter(None, [self._kept.get(path)])]
            self._kept[path], *beaten = sorted(rivals, key=lambda kept: _rank(kept.cell), reverse=True)
            for kept in beaten:
                remove(kept.copy)

    @property
    def lacks_a_whole_run(self) -> bool:
        return bool({cell.input for cell in self._cells} - self._known_inputs)

    def cells_to_run_whole(self) -> list[Cell]:
        """Lists those whose files no whole run of this test stands in for."""
        changed = set[str]().union(*(run.changes for run in self._whole.values()))
        known = self.delivered.union(changed, *(run.files.written for run in self._whole.values()))
        cut = (cell for cell in self._cells if cell.input in self._known_inputs)
        wanted = {cell for cell in cut if self._own_files(cell) - known}  # as where a name holds the count
        # A later input has the last word over what an earlier one is about to overwrite.
        inputs = self._resumed | (self.cached if changed & self.delivered else set())
        wanted |= {self._widest(index) for index in inputs}
        return sorted(wanted - self._whole.keys())

    def deliver(self, run_on_real_files: Callable[[Cell], bool]) -> bool:
        """Gives False where `run_on_real_files` has found no time to."""
        writers = [cell for cell, run in self._whole.items() if run.changes or run.may_have_changed_more]
        if not writers:
            return True
        *others, last = {cell.input: cell for cell in sorted(writers, key=_rank)}.values()
        own = {
            path: kept
            for path, kept in self._kept.items()
            if kept.cell in (*others, last) or path in self._own_files(kept.cell)
        }
        real = [*(cell for cell in others if self._has_lost_files(cell)), last]
        changes = dict.fromkeys(own, Change.WRITTEN)
        for cell in real:
            changes |= self._whole[cell].changes
        read = [run.files.read for run in self._whole.values() if run.run.threads_seen]
        try:
            with self._start.changing(self._room):
                self._start.keep(changes, frozenset().union(*read) if read else None)
                real = [] if self._start.has_had_a_real_run else real  # as in another batch job
                if not all(map(run_on_real_files, real)):
                    return False
                self._start.note_a_real_run()
                for path, kept in own.items():
                    if not any(path in self._whole[cell].changes for cell in real):
                        publish(kept.copy, path, kept.stamp)
        except OSError as error:
            raise FileError(f"cannot write {error.filename}: {error.strerror}. Make room there.") from None
        self.delivered.update(changes)
        return True

    @property
    def _known_inputs(self) -> set[int]:
        return self.cached | {cell.input for cell in self._whole}

    def _widest(self, index: int) -> Cell:
        return max((cell for cell in self._cells if cell.input == index), key=_rank)

    def _has_lost_files(self, cell: Cell) -> bool:
        """Says whether the private run's files are gone.

        A guard removes what a run leaves in a temporary folder, so only a real run can bring that."""
        return bool(self._whole[cell].lost - self._kept.keys())

    def _own_files(self, cell: Cell) -> set[str]:
        """Lists the files that only this cell writes.

        A name that each run makes up anew is no result that a test could look for."""
        alike = self._runs[cell, True] or self._runs[cell, False]
        lasting = {path for path, runs in self._changed[cell].items() if runs >= min(2, alike)}
        return lasting - self._changed[self._widest(cell.input)].keys()
