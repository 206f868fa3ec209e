"""Lets several runs go one at a time, for some milliseconds each, so that all meet the same machine.

Each run's supervisor times its turns, and stops and resumes its processes (native/supervisor/). This side
only says whose turn it is, so a delay here is in no run's time."""

from __future__ import annotations

import contextlib
import os
import select
import statistics
import struct
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_pascal.clock import now
from pytest_pascal.errors import MakeAgain
from pytest_pascal.programs.process import Child, Exit, Launch
from pytest_pascal.run.energy import Meter
from pytest_pascal.run.executor import NoTurns
from pytest_pascal.run.gauge import Gauge, Reading
from pytest_pascal.run.machine import available_bytes

COMMAND = struct.Struct("qq")  # the turn's nanoseconds, and a CPU to move to; see supervise.c
STILL_HERE = COMMAND.pack(0, -1)
REMIND_SECONDS = 0.5  # A supervisor that hears nothing for four times as long lets its program go.
# A CPU keeps its speed for a second or so, and a neighbour's burst lasts tenths of one. Shorter turns follow
# that better, and longer ones lose less to refilling the caches.
TURNS_IN_A_RUN, SHORTEST_TURN, LONGEST_TURN = 8, 0.02, 0.08
REPLAY_TURN = 0.1  # Each pause wakes every one of its many threads.
# Waiting for even CPUs about doubles a round on a shared machine. Beyond this, they are unlikely to come.
PATIENCE, LEAST_PATIENCE = 2.0, 0.5  # times the round's own length, and seconds
MOST_ROUNDS_IN_VAIN = 2  # After these, the machine is taken to be always busy, until a round shows otherwise.
BETWEEN_READINGS = 0.002  # seconds
MOST_MEMORY = 0.75  # of what is available, for the runs of a round together


@dataclass(frozen=True)
class Lane:
    """One run, ready to start. It has several launches if it is made of copies."""

    launches: Sequence[Launch]
    timeout: float
    finished: Callable[[], bool] | None = None  # It is ended once this is true.
    bells: Sequence[int] = ()  # descriptors that can be read when that may have changed
    likely_seconds: float = 0.0
    likely_bytes: int = 0
    is_replay: bool = False
    has_launcher: bool = False


class Ran(NamedTuple):
    exits: Sequence[Exit]
    energy: float | None = None
    by_turns: bool = False
    share: float = 1.0  # of the round's length
    partners_cpu: float = 0.0  # seconds that the other runs of the round have used
    uneven: float | None = None
    latency: float | None = None
    crowding: float | None = None


@dataclass
class _Contestant:
    lane: Lane
    children: list[Child]
    weight: float  # how long it is likely to take
    cpus: list[int]
    unfinished: list[Child] = field(default_factory=list)
    seconds: float = 0.0
    uneven_seconds: float = 0.0
    energy: float | None = 0.0

    def end(self, timed_out: bool) -> None:
        for child in self.unfinished:
            child.exit.timed_out, child.exit.stopped = timed_out, not timed_out
            child.end()


def _typical(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value]
    return statistics.median(known) if known else None


def _tell(child: Child, command: bytes) -> None:
    with contextlib.suppress(OSError):  # It has just ended.
        child.channel.sendall(command)


class _Round:
    def __init__(self, lanes: Sequence[Lane], gauge: Gauge | None, meter: Meter, is_hopeful: bool) -> None:
        self._lanes, self._gauge, self._meter = lanes, gauge, meter
        self._contestants: list[_Contestant] = []
        self._readings: list[Reading] = []
        length = sum(lane.likely_seconds for lane in lanes)
        self._patience = LEAST_PATIENCE + (PATIENCE * length if is_hopeful else 0.0)
        self._memory = available_bytes()
        self._reminded = now()

    def play(self, seconds: float) -> list[Ran]:
        if sum(lane.likely_bytes * len(lane.launches) for lane in self._lanes) > MOST_MEMORY * self._memory:
            raise NoTurns("the runs of a round would not fit in memory together")
        begun = now()
        try:
            self._enter()
            while waiting := [each for each in self._contestants if each.unfinished]:
                self._give_a_turn(min(waiting, key=lambda each: each.seconds / each.weight), begun + seconds)
        finally:
            children = [child for each in self._contestants for child in each.children]
            for child in children:
                child.end()
            for child in children:
                child.collect()
        if any(child.exit.ran_out_of_turn for child in children):  # as after Ctrl-Z
            raise MakeAgain("pytest was suspended or held up, and the runs went on out of turn")
        return [self._result(each, now() - begun) for each in self._contestants]

    @property
    def met_even_cpus(self) -> bool:
        return 2 * sum(reading.is_even for reading in self._readings) >= len(self._readings)

    def _enter(self) -> None:
        is_known = all(lane.likely_seconds for lane in self._lanes)
        for lane in self._lanes:
            cpus = sorted({cpu for launch in lane.launches for cpu in launch.cpus})
            weight = lane.likely_seconds if is_known else SHORTEST_TURN * TURNS_IN_A_RUN
            self._contestants.append(entered := _Contestant(lane, [], weight, cpus))
            for launch in lane.launches:
                entered.children.append(Child(launch.by_turns(lane.has_launcher)))
            entered.unfinished = list(entered.children)

    def _give_a_turn(self, contestant: _Contestant, deadline: float) -> None:
        lane = contestant.lane
        reading = self._await_even_cpus(deadline)
        cpu = self._better_cpu(contestant, reading)
        length = min(max(contestant.weight / TURNS_IN_A_RUN, SHORTEST_TURN), LONGEST_TURN)
        command = COMMAND.pack(round(1e9 * (REPLAY_TURN if lane.is_replay else length)), cpu)
        self._meter.start()
        begun = now()
        for child in contestant.unfinished:
            _tell(child, command)
        self._attend(contestant)
        seconds, joules = now() - begun, self._meter.stop()
        contestant.seconds += seconds
        contestant.energy = (
            None if joules is None or contestant.energy is None else contestant.energy + joules
        )
        contestant.uneven_seconds += seconds * reading.unevenness(contestant.cpus) if reading else 0.0
        is_late = contestant.seconds > lane.timeout or now() > deadline
        if contestant.unfinished and (is_late or (lane.finished and lane.finished())):
            contestant.end(timed_out=is_late)
            self._attend(contestant)
        if available_bytes() < (1 - MOST_MEMORY) * self._memory:
            raise NoTurns("the runs of a round did not fit in memory together")

    def _attend(self, contestant: _Contestant) -> None:
        """Waits until each of its supervisors has paused its program, or has a report."""
        running = {child.channel.fileno(): child for child in contestant.unfinished}
        readers = {descriptor: child for child in contestant.unfinished for descriptor in child.open_streams}
        poller, lane = select.poll(), contestant.lane
        for descriptor in (*running, *readers, *lane.bells):
            poller.register(descriptor, select.POLLIN)
        while running:
            self._remind()
            for descriptor, _ in poller.poll(1000 * REMIND_SECONDS):
                if descriptor in lane.bells:
                    os.read(descriptor, select.PIPE_BUF)
                    if lane.finished and lane.finished():
                        contestant.end(timed_out=False)
                elif descriptor in readers:
                    if not readers[descriptor].read(descriptor):
                        poller.unregister(descriptor)
                elif not (child := running[descriptor]).take_pause():
                    contestant.unfinished.remove(running.pop(descriptor))
                    poller.unregister(descriptor)
                elif not (child.exit.stopped or child.exit.timed_out):
                    del running[descriptor]
                    poller.unregister(descriptor)

    def _remind(self) -> None:
        if now() > self._reminded + REMIND_SECONDS:
            self._reminded = now()
            for child in (child for each in self._contestants for child in each.unfinished):
                _tell(child, STILL_HERE)

    def _await_even_cpus(self, deadline: float) -> Reading | None:
        if not self._gauge:
            return None
        while not (reading := self._gauge.read()).is_even and self._patience > 0:
            begun = now()
            time.sleep(BETWEEN_READINGS)
            self._remind()
            self._patience = self._patience - (now() - begun) if begun < deadline else 0
        self._readings.append(reading)
        return reading

    @staticmethod
    def _better_cpu(contestant: _Contestant, reading: Reading | None) -> int:
        """Picks a CPU for a lone thread.

        A baseline on a slow CPU would flatter the program. Gives -1 where the run stays."""
        if (
            len(contestant.cpus) > 1
            or not reading
            or not reading.loops
            or not reading.unevenness(contestant.cpus)
        ):
            return -1
        contestant.cpus = [min(reading.loops, key=reading.loops.__getitem__)]
        return contestant.cpus[0]

    def _result(self, contestant: _Contestant, seconds: float) -> Ran:
        others = (each for each in self._contestants if each is not contestant)
        return Ran(
            exits=[child.exit for child in contestant.children],
            energy=contestant.energy,
            by_turns=True,
            share=contestant.seconds / seconds,
            partners_cpu=sum(child.exit.tree_cpu for each in others for child in each.children),
            uneven=contestant.uneven_seconds / contestant.seconds if self._gauge else None,
            latency=_typical(reading.latency for reading in self._readings),
            crowding=_typical(reading.crowding for reading in self._readings),
        )


class Conductor:
    """Plays the rounds of one test."""

    def __init__(self, online: int, meter: Meter) -> None:
        """`online`: how many CPUs the whole machine has."""
        self._online, self._meter = online, meter
        self._rounds_in_vain = 0

    def play(self, lanes: Sequence[Lane], evenly: bool, seconds: float) -> list[Ran]:
        """Plays one round.

        Runs that are unfinished after `seconds` time out. `evenly`: each turn waits for even CPUs."""
        if not os.path.exists("/proc/thread-self/children"):
            raise NoTurns("this kernel does not list the children of a process")
        if not evenly:
            return _Round(lanes, None, self._meter, is_hopeful=False).play(seconds)
        cpus = sorted({cpu for lane in lanes for launch in lane.launches for cpu in launch.cpus})
        with contextlib.closing(Gauge(cpus, self._online)) as gauge:
            played = _Round(lanes, gauge, self._meter, self._rounds_in_vain < MOST_ROUNDS_IN_VAIN)
            results = played.play(seconds)
        self._rounds_in_vain = 0 if played.met_even_cpus else self._rounds_in_vain + 1
        return results
