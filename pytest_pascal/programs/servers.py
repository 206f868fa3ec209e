"""Starts a Python kernel's runs as forks of warm processes (python_child/server.py), where that is sound."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import re
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pytest_pascal.clock import now
from pytest_pascal.errors import MakeAgain, RunError, RunTimeout
from pytest_pascal.private.file_use import EVERYTHING, file_use, listed
from pytest_pascal.private.view import View
from pytest_pascal.programs.process import Child, Launch
from pytest_pascal.programs.python_child.inputs import CUTS
from pytest_pascal.programs.python_child.server import SERVE, Depth, Prepare, Start, receive, send

# What a fork reads anew. Any other variable may have been read at import, and so needs a server of its own.
OF_ONE_RUN = (
    *(*CUTS, "PASCAL_TRACE", "PASCAL_ROUND", "PASCAL_FEWEST_BLOCKS", "PASCAL_QUEUEING"),
    *("PASCAL_PROGRESS", "PASCAL_PROGRESS_LIMIT", "PASCAL_PROGRESS_WAIT", "PASCAL_PROGRESS_LATER"),
    *("PASCAL_FILES", "PASCAL_WHOLE_OUTPUT", "PASCAL_THINNING"),
)
BINDINGS = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")  # fix the CPUs at import
# Forks share one layout of memory and one hash seed, either of which can favour a count or a commit. So a
# server is replaced as soon as its runs have paid for its start.
FEWEST_RUNS = 2
RUNS_PER_START = 2.0  # seconds of runs, for each second of starting
MOST_SERVERS = 32  # as for ten inputs with a set-up, at three counts
SPARE_MEMORY = 0.25  # of the machine's, below which no server waits for a later run
START_PATIENCE = 4  # times the longest start so far, which is not held against a run's time limit
EXIT_SECONDS = 2.0  # for the exit handlers of the kernel's modules
REPEATED = {
    Depth.NOTHING: "The kernel's modules were imported",
    Depth.IMPORTS: "The kernel was set up and warmed up",
}

Coming = Callable[[], Sequence[Launch]]
NewView = Callable[[str], View]  # for the folder of its traces


@dataclass(frozen=True)
class _Supervisor:
    """The server's child. It has ended all that it watched by the time that it reports."""

    pid: int
    server: Server
    begun: float

    def wait(self) -> None:
        self.server.runs += 1
        self.server.run_seconds += now() - self.begun


class Server:
    def __init__(self, launch: Launch, parent: Path, new_view: NewView) -> None:
        self.folder = tempfile.mkdtemp(dir=parent)  # for traces that nobody reads
        self.view = new_view(self.folder)
        self._own = {"PASCAL_TRACE": self.folder, "PASCAL_FILES": EVERYTHING}
        self.users = 0
        self._is_for_replays = "PASCAL_STALLS" in launch.env  # No layout of memory moves a bound.
        self.inputs: set[str] = set()
        self.runs, self.start_seconds, self.run_seconds = 0, 0.0, 0.0
        self._channel, theirs = socket.socketpair()

        def spawn(argv: Sequence[str], **options: Any) -> Any:
            return subprocess.Popen(argv, **{**options, "stdin": theirs})

        with theirs:
            env = {**launch.env, **self._own, SERVE: "1"}
            own = Launch(launch.argv, env, launch.cwd, launch.cpus, launch.preload, spawn=spawn)
            self._child = Child(own.confined(self.view.confinement))

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Keeps the server alive.

        A run is about to be forked from it, while the other runs of its round are prepared."""
        self.users += 1
        try:
            yield
        finally:
            self.users -= 1

    @property
    def is_due(self) -> bool:
        return (
            not self.users
            and not self._is_for_replays
            and self.runs >= FEWEST_RUNS
            and self.run_seconds >= RUNS_PER_START * self.start_seconds
        )

    def prepare(self, launch: Launch, depth: Depth, timeout: float) -> tuple[Depth, str]:
        """Imports, sets up and warms up.

        A failure is left for a run to meet again, and to report in the usual way."""
        begun = now()
        self._channel.settimeout(timeout if timeout < float("inf") else None)
        try:
            send(self._channel, Prepare(launch.argv[-1], depth, {**launch.env, **self._own}))
            reached: tuple[Depth, str] = receive(self._channel)[0]
        except (EOFError, ConnectionError):
            return Depth.NOTHING, ""
        self._channel.settimeout(None)
        self.inputs.add(launch.argv[-1])
        self.start_seconds += now() - begun
        return reached

    def forking(self, launch: Launch) -> Launch:
        """Gives the same launch, made cheap."""
        return replace(launch, spawn=functools.partial(self._spawn, launch))

    def _spawn(self, launch: Launch, argv: Sequence[str], **options: Any) -> _Supervisor:
        """Starts a run, in place of `subprocess.Popen`."""
        passed = list(options["pass_fds"])
        start = Start(
            launch.argv[-1],
            list(map(str, argv)),
            dict(options["env"]),
            os.sched_getaffinity(0),
            [1, 2, *passed],
        )
        try:
            send(self._channel, start, [options["stdout"], options["stderr"], *passed])
            return _Supervisor(receive(self._channel)[0], self, now())
        except (EOFError, ConnectionError):
            raise RunError("the process that holds the kernel's imports has died. Is memory short?") from None

    def close(self, patience: float = EXIT_SECONDS) -> None:
        with contextlib.suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)
            self._channel.settimeout(patience)
            self._channel.recv(1)
        self._channel.close()
        self._child.end()
        self._child.collect()
        self.view.close()
        shutil.rmtree(self.folder, ignore_errors=True)


def _memory_is_short() -> bool:
    sizes = dict(re.findall(r"(\w+): +(\d+)", Path("/proc/meminfo").read_text()))
    return int(sizes.get("MemAvailable", sizes["MemTotal"])) < SPARE_MEMORY * int(sizes["MemTotal"])


_resting: dict[Servers, Callable[[], None]] = {}


@atexit.register
def close_resting() -> None:
    while _resting:
        servers, release = _resting.popitem()
        servers.close()
        release()


class Servers:
    def __init__(self, folder: Callable[[], Path], has_setup: bool) -> None:
        self.folder, self._is_by_input = folder, has_setup
        self._depth = Depth.WARM_UP
        self._servers: dict[object, Server] = {}  # the least recently used first
        self._longest_start = 0.0
        self.notes: list[str] = []
        self.listed_ahead: dict[bytes, None] = {}  # the files of imports and set-up, which no run repeats

    def rest(self, release: Callable[[], None]) -> None:
        """Keeps the servers for later.

        The test may yet ask for more runs. They are closed when it ends, or another kernel starts, and
        `release` then gives up what they ran in."""
        _resting[self] = release

    def wake(self) -> None:
        _resting.pop(self, None)

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()

    def _key(self, launch: Launch) -> object:
        """Says which runs can share a server.

        What a set-up or a warm-up's files leave belongs to the input, which is the last argument."""
        env = {name: value for name, value in launch.env.items() if name not in OF_ONE_RUN}
        cpus = tuple(launch.cpus) if any(name in env for name in BINDINGS) else len(launch.cpus)
        argv = launch.argv if self._is_by_input else launch.argv[:-1]
        return frozenset(env.items()), cpus, launch.preload, tuple(argv)

    def server_for(self, launch: Launch, timeout: float, coming: Coming, new_view: NewView) -> Server | None:
        """Gives a warm server.

        If it has to be started, the servers of runs that are `coming` import at the same time, on the CPUs
        that are idle."""
        while self._depth is not Depth.NOTHING:
            server = self._servers.pop(self._key(launch), None)
            if server and server.is_due:
                server.close()
                server = None
            for key in [key for key, other in self._servers.items() if not other.users]:
                if len(self._servers) >= MOST_SERVERS or _memory_is_short():
                    self._servers.pop(key).close()
            ahead = [] if server else self._start_ahead(launch, coming, new_view)
            server = server or Server(launch, self.folder(), new_view)
            reached = (
                self._depth if launch.argv[-1] in server.inputs else self._prepare(server, launch, timeout)
            )
            if reached is self._depth:
                self._servers[self._key(launch)] = server
                self._await_imports(ahead, timeout, server.start_seconds)
                return server
            self._depth = reached  # for every count alike
            server.close()
            was_in_use = any(other.users for other in self._servers.values())
            self.close()
            if was_in_use:
                raise MakeAgain("the kernel turned out to need more of its start in every run")
        return None

    def _start_ahead(self, launch: Launch, coming: Coming, new_view: NewView) -> list[tuple[Launch, Server]]:
        close_resting()
        ahead = []
        for other in coming() if not _memory_is_short() else ():
            key = self._key(other)
            if (
                key != self._key(launch)
                and key not in self._servers
                and len(self._servers) < MOST_SERVERS - 1
            ):
                self._servers[key] = server = Server(other, self.folder(), new_view)
                ahead.append((other, server))
        return ahead

    def _await_imports(self, ahead: list[tuple[Launch, Server]], timeout: float, seconds: float) -> None:
        """Waits for the servers that were started ahead.

        Nothing may be running beside a run. `seconds`: what their start would have cost by itself."""
        for launch, server in ahead:
            try:
                reached, _ = server.prepare(launch, Depth.IMPORTS, timeout + START_PATIENCE * seconds)
            except TimeoutError:
                reached = Depth.NOTHING
            server.inputs.clear()
            server.start_seconds = seconds
            if reached is Depth.NOTHING:  # its own run will find out why
                self._servers = {key: other for key, other in self._servers.items() if other is not server}
                server.close(patience=0)

    def _prepare(self, server: Server, launch: Launch, timeout: float) -> Depth:
        timeout += START_PATIENCE * self._longest_start
        try:
            reached, obstacle = server.prepare(launch, self._depth, timeout)
        except BaseException as error:
            server.close(patience=0)
            if isinstance(error, TimeoutError):
                raise RunTimeout(
                    f"the kernel's imports, set-up and warm-up timed out after {timeout:.3g} s"
                ) from None
            raise
        self._longest_start = max(self._longest_start, server.start_seconds)
        self.listed_ahead |= dict.fromkeys(entries := listed(server.folder))
        self._is_by_input |= bool(file_use(entries).written - {os.devnull})
        if obstacle:
            self.notes = [f"{REPEATED[reached]} in every run, untimed, because that leaves {obstacle}."]
        return reached
