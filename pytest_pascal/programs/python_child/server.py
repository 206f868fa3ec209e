"""A process that has imported a kernel and warmed it up, and forks one process for each run.

Each fork gets the run's environment, CPUs and trace folder, and a supervisor of its own, so that it is
watched and ended like any other program. programs/servers.py is the other end.
"""

from __future__ import annotations

import contextlib
import enum
import fcntl
import os
import pickle
import signal
import socket
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from pytest_pascal.programs.native import runtime
from pytest_pascal.programs.python_child import counterpart, forking, pools
from pytest_pascal.programs.python_child.call import Loaded
from pytest_pascal.programs.python_child.seeds import Seeds

SERVE = "PASCAL_SERVE"
ADOPTED = "PASCAL_ADOPTED"  # tells the supervisor of a child that it already has: "pid start-ns"
VIEW = "PASCAL_VIEW"  # as in private/view.py, which is too heavy to import here
LENGTH_BYTES = 8
MOST_DESCRIPTORS = 16


class Depth(enum.IntEnum):
    """How much is done ahead of the runs."""

    NOTHING = 0
    IMPORTS = 1
    WARM_UP = 2


class Prepare(NamedTuple):
    """Answered with the depth that is possible. If that is less, also with why, and the server is spent."""

    input_file: str
    depth: Depth
    env: Mapping[str, str]


class Start(NamedTuple):
    """Answered with the supervisor's pid."""

    input_file: str
    supervisor: Sequence[str]
    env: Mapping[str, str]
    own_cpus: set[int]  # the supervisor's, as if pytest had started it
    numbers: Sequence[int]  # that the descriptors sent with this are to have; the first two are 1 and 2


def send(channel: socket.socket, message: object, descriptors: Sequence[int] = ()) -> None:
    data = pickle.dumps(message)
    socket.send_fds(channel, [len(data).to_bytes(LENGTH_BYTES, "little")], descriptors)
    channel.sendall(data)


def receive(channel: socket.socket) -> tuple[Any, list[int]]:
    length, descriptors, _, _ = socket.recv_fds(channel, LENGTH_BYTES, MOST_DESCRIPTORS)
    data, size = b"", int.from_bytes(length, "little")
    while len(data) < size and (more := channel.recv(size - len(data))):
        data += more
    if not size or len(data) < size:
        raise EOFError
    return pickle.loads(data), descriptors


def take_channel() -> socket.socket:
    """Takes the channel to the plugin. It arrives as stdin. What imports print belongs to no run."""
    del os.environ[SERVE]
    channel = socket.socket(fileno=os.dup(0))
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(nothing, descriptor)
    os.close(nothing)
    return channel


class Server:
    def __init__(self, loaded: Loaded, channel: socket.socket) -> None:
        self._loaded, self._channel = loaded, channel
        self._env: Mapping[str, str] = {}  # of the latest request
        self._warm: set[str] = set()  # input files
        self._held: list[object] = []  # set-up's result, of which each fork has its own copy
        self._seeds = Seeds()
        self._uses_openmp = False
        self._pages: list[tuple[int, int, int]] = []
        self._supervisors: list[int] = []

    def serve(self) -> None:
        with contextlib.suppress(EOFError):
            while True:
                request, descriptors = receive(self._channel)
                if isinstance(request, Prepare):
                    send(self._channel, self._prepare(request))
                else:
                    send(self._channel, self._start(request, descriptors))

    def _follow(self, env: Mapping[str, str]) -> None:
        """Follows a run's environment.

        Only what differs from run to run changes, so that what the kernel's modules have set stays."""
        for name in self._env.keys() - env.keys():
            os.environ.pop(name, None)
        os.environ.update(env.items() - self._env.items() if self._env else {})
        self._env = env
        runtime().follow_environment()

    def _obstacle(self) -> str:
        while self._supervisors:
            os.waitpid(self._supervisors.pop(), 0)
        forking.flush()
        return forking.obstacle({self._channel.fileno()})

    def _prepare(self, request: Prepare) -> tuple[Depth, str]:
        self._follow(request.env)
        loaded, source = self._loaded, self._loaded.input(request.input_file)
        if obstacle := self._obstacle():
            return Depth.NOTHING, obstacle
        if request.depth is Depth.WARM_UP and (loaded.warmups or loaded.setup):

            def warm_up(value: object) -> None:
                pools.size_pools(loaded.threads)
                before = forking.thread_count()
                loaded.warm_up(value)
                self._uses_openmp |= forking.thread_count() > before

            try:
                value = loaded.prepare(source, lambda value: forking.in_a_thread(lambda: warm_up(value)))
            except BaseException:  # A run will meet the failure again, and show it.
                return Depth.IMPORTS, ""
            self._held, self._seeds = [value] if loaded.setup else [], Seeds()
            pools.end_openmp()
            if obstacle := self._obstacle():
                return Depth.IMPORTS, obstacle
            self._warm.add(request.input_file)
        self._pages = forking.resident_pages()
        return request.depth, ""

    def _start(self, request: Start, descriptors: list[int]) -> int:
        self._supervisors = [pid for pid in self._supervisors if not os.waitpid(pid, os.WNOHANG)[0]]
        if not (supervisor := os.fork()):
            try:
                self._become_supervisor(request, descriptors)
            finally:
                os._exit(127)
        for descriptor in descriptors:
            os.close(descriptor)
        self._supervisors.append(supervisor)
        return supervisor

    def _become_supervisor(self, request: Start, descriptors: list[int]) -> NoReturn:
        self._channel.close()
        os.setsid()
        os.dup2(descriptors[0], 1)
        os.dup2(descriptors[1], 2)
        env = dict(request.env)
        if view := env.pop(VIEW, ""):
            passed = dict(zip(request.numbers, descriptors, strict=True))
            forking.join([passed[int(number)] for number in view.split()])
        self._follow(env)
        start = time.monotonic_ns()
        if not (run := os.fork()):  # which opens a trace in the run's folder
            for descriptor in descriptors:
                os.close(descriptor)
            os.kill(os.getpid(), signal.SIGSTOP)  # until its supervisor is there
            forking.live_and_exit(lambda: self._run(request.input_file))
        os.waitpid(run, os.WUNTRACED)
        os.sched_setaffinity(0, request.own_cpus)
        apart = [fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, max(request.numbers) + 1) for each in descriptors]
        for descriptor, number in zip(apart, request.numbers, strict=True):
            os.dup2(descriptor, number)
        os.execve(request.supervisor[0], list(request.supervisor), {**env, ADOPTED: f"{run} {start}"})

    def _run(self, input_file: str) -> None:
        loaded, source = self._loaded, self._loaded.input(input_file)
        forking.take_pages(self._pages)
        self._seeds.restore()
        with counterpart.telling_new_code(loaded.parcel):
            if input_file not in self._warm:
                loaded.run(source)
                return
            value = self._held[0] if self._held else source.fresh()
            loaded.ready()
            if self._uses_openmp:
                pools.start_openmp()
            loaded.timed(value)
