"""The files that one program's runs see, and what each run has done to them."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_pascal.analysis.whole_runs import is_whole
from pytest_pascal.errors import FileError, MakeAgain, RunError
from pytest_pascal.files import digest
from pytest_pascal.model import Commit, Plan, RunSpec
from pytest_pascal.private.file_use import FileUse, file_use, listed
from pytest_pascal.private.publishing import move
from pytest_pascal.private.scratch import Scratch
from pytest_pascal.private.start import Start
from pytest_pascal.private.tree import Change
from pytest_pascal.private.view import Adapted, Outcome, RealFiles, Unsuitable, View
from pytest_pascal.private.ways import PrivateRuns, likely_places
from pytest_pascal.programs.process import Exit
from pytest_pascal.programs.program import Program
from pytest_pascal.programs.servers import Server
from pytest_pascal.run.executor import Measurement

MOST_WORDS = 200  # of the inputs, that are looked at as paths


class Written(NamedTuple):
    use: FileUse
    changes: dict[str, Change]


def _words(program: Program, inputs: Sequence[object]) -> list[str]:
    """Gives what may name the files that it uses."""
    if program.python:
        given = [str(value) for value in inputs if isinstance(value, (str, Path))]
    else:
        given = [word for value in inputs[:MOST_WORDS] for word in program.arguments(value, 1)]
    return [*program.argv[1:], *program.env.values(), *given][:MOST_WORDS]


class RunFiles:
    def __init__(
        self,
        program: Program,
        plan: Plan,
        inputs: Sequence[object],
        room: Path,
        start: Start,
        on_other_nodes: bool,
    ) -> None:
        self._program, self._plan, self._room = program, plan, room
        places = likely_places(program.cwd, _words(program, inputs))
        self._private = PrivateRuns(room, places, start, on_other_nodes)
        self._kept: Scratch | None = None

    @property
    def serves_forks(self) -> bool:
        return self._private.way.serves_forks

    def close(self) -> None:
        self._private.close()
        if self._kept:
            self._kept.close()
            self._kept = None

    @contextlib.contextmanager
    def adapting(self, spec: RunSpec, traces: Path) -> Iterator[None]:
        """Turns to another way where the run in the block shows that this one does not suit the program."""
        servers = self._program.servers
        if servers:
            servers.wake()
        self._private.let_through([traces, *self._program.own_folders()])
        try:
            yield
        except Adapted:
            if servers and not self.serves_forks:
                servers.close()
            raise
        except Unsuitable as why:
            if servers:
                servers.close()
            if not spec.kind.traits.essential:
                raise RunError(f"{self._program.name} cannot be run in private: {why}") from None
            self._private.give_up(why)
            raise MakeAgain(why) from None

    def server_view(self, traces: str) -> View:
        return self._private.view(traces)

    def view(self, spec: RunSpec, traces: str, server: Server | None) -> contextlib.closing[View]:
        if not spec.real:
            return contextlib.closing(self._private.view(traces, server.view if server else None))
        if spec.commit is Commit.TESTED:
            return contextlib.closing(RealFiles())
        own_tree = [Path(self._plan.root), self._program.cwd]
        return contextlib.closing(self._private.view_of_own_tree(traces, own_tree))

    def written(self, spec: RunSpec, view: View, traces: str, result: Exit) -> Written:
        servers = self._program.servers if spec.surveys or spec.lists_files else None
        use = file_use([*(servers.listed_ahead if servers else ()), *listed(traces)])
        failed = not result.stopped and result.status not in self._program.exit_codes
        complaint = f"{result.what_happened()}\n{result.text(1)}{result.text(0)}" if failed else ""
        changes = view.changes(Outcome(use, (result.stop - result.start) / 1e9, complaint))
        return Written(use, changes)

    def completed(
        self, measurement: Measurement, spec: RunSpec, view: View, written: Written, result: Exit
    ) -> Measurement:
        """Adds what the run did to the files."""
        whole = is_whole(measurement.run) and not result.stopped
        return dataclasses.replace(
            measurement,
            notes=[*measurement.notes, *filter(None, [self._private.note])],
            files=written.use,
            whole=whole,
            changes=written.changes,
            lost=frozenset(path for path in written.changes if not view.place(path)),
            may_have_changed_more=not (view.sees_everything or measurement.run.threads_seen),
            kept=self._keep(view, written.changes) if whole and spec.keeps_files and not spec.real else {},
        )

    def _keep(self, view: View, changes: dict[str, Change]) -> dict[str, str]:
        """Takes the finished files out of the view, before its folder serves another run."""
        places = {path: view.place(path) for path, change in changes.items() if change is not Change.REMOVED}
        files = {
            path: place for path, place in places.items() if os.path.isfile(place) or os.path.islink(place)
        }
        if not files:
            return {}
        view.close()
        self._kept = self._kept or Scratch(self._room)
        folder = self._kept.new_folder()
        kept = {path: str(folder / digest(path)[:32]) for path in files}
        try:
            for path, place in files.items():
                move(place, kept[path])
        except OSError as error:
            raise FileError(
                f"cannot keep a run's files in {self._room}: {error.strerror}. Make room."
            ) from None
        return kept
