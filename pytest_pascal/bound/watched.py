"""What the watcher saw of a run on one CPU, and whether that tells the run's story."""

from __future__ import annotations

from dataclasses import dataclass

from pytest_pascal.bound.roster import Roster, Turns, read_roster, read_spin, read_turns
from pytest_pascal.programs.process import Exit
from pytest_pascal.trace.events import NANOSECOND
from pytest_pascal.trace.symbols import Symbols

MOST_UNSURE = 0.2  # of the work; most of that is spinning, which counts as work and so raises the bound
LEAST_SEEN, UNSEEN_SECONDS = 0.5, 0.1  # of the CPU time; ending a large process takes some that is not seen


def spins_too_finely(roster: Roster, most: float = MOST_UNSURE) -> bool:
    return roster.unsure > most * roster.worked


class Withheld(Exception):
    """No bound can be given. The message says why."""


@dataclass(frozen=True)
class Watched:
    roster: Roster
    turns: Turns
    cpu: float  # seconds of the whole run, as the kernel counts them
    spins_at: str


def read_watched(folder: str, result: Exit, symbols: Symbols) -> Watched:
    """Raises Withheld unless the turns tell the run's story."""
    calls = read_spin(folder)
    places = symbols.resolve(set(calls))
    frames = [frame for call in calls for frame in places[call]]
    lines = [f"{shown}:{line}" for file, line in frames if line and (shown := symbols.sources.shown(file))]
    spins_at = next(filter(None, [*lines, *(file for file, _ in frames)]), "a place without line information")
    roster = read_roster(folder)
    turns = read_turns(folder, result.start)
    watched = Watched(roster, turns, result.cpu, spins_at if roster.spins else "")
    _check(watched)
    return watched


def _check(watched: Watched) -> None:
    roster = watched.roster
    if roster.spins and spins_too_finely(roster):
        raise Withheld(
            f"its threads spin at {watched.spins_at}, between pieces of work too short to tell from the "
            "spinning. Wait with a barrier, a lock or a condition variable there, or use a larger input"
        )
    if not roster.threads or not len(watched.turns.ran):
        raise Withheld("the kernel does not say when its threads run (/proc/PID/task/TID/schedstat)")
    seen = (roster.worked + roster.wasted) * NANOSECOND
    if seen + UNSEEN_SECONDS < LEAST_SEEN * watched.cpu:
        raise Withheld(
            f"{1 - seen / watched.cpu:.0%} of its CPU time was in threads or processes that the hooks "
            "do not reach, such as those of a static binary"
        )
