"""Chooses how a program's runs are made private: the fastest way that the system allows and that suits it."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_pascal.errors import FileError
from pytest_pascal.private.guard import Guards, OwnTreeView, why_no_guard, write_policy
from pytest_pascal.private.overlay import Overlays
from pytest_pascal.private.scratch import Scratch
from pytest_pascal.private.start import Start
from pytest_pascal.private.view import Confinement, RealFiles, Unsuitable, View, Way


class NoPrivateRuns(Exception):
    """No way is left, so only whole runs can be made, on the real files. The message says why."""

    is_known_to_write = False


def likely_places(cwd: Path, words: Sequence[str] = ()) -> list[str]:
    """Lists where a program is likely to go, its working folder first."""
    usual = map(Path, (os.path.expanduser("~"), tempfile.gettempdir(), "/var/tmp"))
    named = [cwd / word.rpartition("=")[2] for word in words if "\0" not in word]
    places = [os.path.realpath(place) for place in (cwd, *usual, *named)]
    return list(dict.fromkeys(place for place in places if os.path.exists(os.path.dirname(place))))


class PrivateRuns:
    def __init__(self, room: Path, places: Sequence[str], start: Start, on_other_nodes: bool) -> None:
        """`room`: a folder for what runs write. `on_other_nodes`: no namespace reaches its processes."""
        self._room, self._places, self._start = room, places, start
        self._reasons = ["its ranks are started by the scheduler"] if on_other_nodes else []
        self._way: Way | None = None
        self._writable: list[str] = []

    @property
    def note(self) -> str:
        if isinstance(self._way, Guards) and self._way.copies:
            return f"Each run was made in a copy of its folder, since {self._reasons[0]}."
        return ""

    @property
    def way(self) -> Way:
        """Gives the best way that is left. Each way that has proved unsuitable has left its reason."""
        while not self._way:
            if len(self._reasons) > 1:
                error = NoPrivateRuns(", and ".join(self._reasons))
                error.is_known_to_write = not why_no_guard()
                raise error
            try:
                if self._reasons:
                    self._way = Guards(self._room, self._places[0], self._writable)
                else:
                    self._way = Overlays(self._room, self._places, self._writable)
            except Unsuitable as why:
                self._reasons.append(str(why) if self._reasons else f"no overlay can be mounted ({why})")
        return self._way

    def let_through(self, folders: Sequence[Path]) -> None:
        """Exempts some folders. These are the plugin's own, and stay real."""
        self._writable[:] = map(os.path.realpath, folders)

    def view(self, traces: str, parent: View | None = None) -> View:
        try:
            return self.way.view(self._start.entries(), traces, parent)
        except OSError as error:
            raise FileError(
                f"cannot prepare a run's private files in {self._room}: {error.strerror}. Make room there."
            ) from None

    def view_of_own_tree(self, traces: str, folders: Sequence[Path]) -> View:
        """Gives the view for a run of the other commit on its own real files."""
        return (
            RealFiles()
            if why_no_guard()
            else OwnTreeView([*self._writable, *map(os.path.realpath, folders)], traces)
        )

    def give_up(self, why: Unsuitable) -> None:
        self.close()
        self._reasons.append(str(why))
        self._way = None

    def close(self) -> None:
        """Frees what it holds. It can be used again."""
        if self._way:
            self._way.close()


@contextlib.contextmanager
def confined_to(folders: Sequence[Path], cwd: Path) -> Iterator[Confinement]:
    """Lets a build change nothing but these folders, wherever the system has the means."""
    writable = list(map(os.path.realpath, folders))
    with contextlib.ExitStack() as stack:
        try:
            overlays = Overlays(Path(tempfile.gettempdir()), likely_places(cwd), writable)
        except Unsuitable:
            scratch = stack.enter_context(contextlib.closing(Scratch(Path(tempfile.gettempdir()))))
            confinement = Confinement({} if why_no_guard() else write_policy(str(scratch.path), writable))
        else:
            stack.callback(overlays.close)
            confinement = stack.enter_context(contextlib.closing(overlays.view({}, ""))).confinement
        yield confinement


def describe_way(room: Path) -> str:
    """Says which way a program in the current folder would get."""
    try:
        Overlays(room, likely_places(Path.cwd()), []).close()
    except Unsuitable as no_overlay:
        if no_guard := why_no_guard():
            return f"not available, so only whole runs are made, on the real files ({no_overlay}; {no_guard})"
        return f"read-only under a seccomp guard, or in a copy of the folder, which is slower ({no_overlay})"
    return "an overlay in a mount namespace, which is the fast way"
