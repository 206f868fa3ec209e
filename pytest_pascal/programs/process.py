"""Child processes, each under the supervisor that leaves no descendant alive (native/supervisor/)."""

from __future__ import annotations

import contextlib
import os
import select
import shlex
import signal
import socket
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pytest_pascal.clock import now
from pytest_pascal.errors import BuildError, PascalError, RunError
from pytest_pascal.logs import for_log
from pytest_pascal.private.view import Confinement
from pytest_pascal.private.ways import confined_to
from pytest_pascal.programs import native

KEPT_OUTPUT = 1 << 16
POLL_SECONDS = 0.1  # a look takes a CPU from the program for a quarter of a millisecond
BUILD_TIMEOUT = 3600.0


@dataclass(frozen=True)
class Launch:
    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: Path | None = None
    cpus: Sequence[int] = ()
    preload: str = ""
    echo: bool = False  # pass the program's output on as it comes
    spawn: Callable[..., Any] = subprocess.Popen  # programs/servers.py has a cheaper way
    kept_output: int = KEPT_OUTPUT  # bytes from each end of a stream
    traces: str = ""  # their folder. With one, the memory of all its processes is sampled
    descriptors: Sequence[int] = ()  # that its supervisor inherits
    stdin: Path | None = None

    def by_turns(self, has_launcher: bool) -> Launch:
        """Has it take turns. An MPI launcher is never stopped, since it would pass the signals on."""
        return replace(self, env={**self.env, "PASCAL_TURNS": "launcher" if has_launcher else "all"})

    def confined(self, confinement: Confinement) -> Launch:
        """Gives the same launch in a private view. A compiled program is started from where it is."""
        redirect = confinement.redirect
        env = {
            name: value if name.startswith("PASCAL_") or os.pathsep in value else redirect(value)
            for name, value in self.env.items()
        }
        return replace(
            self,
            argv=[word if _is_compiled(word) else redirect(word) for word in self.argv],
            env={**env, **confinement.env},
            cwd=self.cwd and Path(redirect(os.path.realpath(self.cwd))),
            descriptors=confinement.descriptors,
        )


def _is_compiled(word: str) -> bool:
    if not (word.startswith("/") and os.path.isfile(word)):
        return False
    with contextlib.suppress(OSError), open(word, "rb") as file:
        return file.read(4) == b"\x7fELF"
    return False


@dataclass
class Exit:
    start: int = 0  # monotonic nanoseconds
    stop: int = 0
    status: int = -signal.SIGKILL  # negative for a signal
    start_error: str = ""
    cpu: float = 0.0
    tree_cpu: float = 0.0  # with that of descendants for which it did not wait
    peak_bytes: int = 0  # of the largest process
    memory: int = 0  # the peak of all together, without their traces; 0 if it was not sampled
    timed_out: bool = False
    stopped: bool = False  # ended on purpose
    ran_out_of_turn: bool = False  # since its supervisor heard nothing from here
    heads: list[bytearray] = field(default_factory=lambda: [bytearray(), bytearray()])
    tails: list[bytearray] = field(default_factory=lambda: [bytearray(), bytearray()])
    cut: list[bool] = field(default_factory=lambda: [False, False])  # something is missing between them

    @property
    def ok(self) -> bool:
        return self.stopped or (self.status == 0 and not self.timed_out)

    def keep(self, stream: int, data: bytes, most: int = KEPT_OUTPUT) -> None:
        room = most - len(self.heads[stream])
        self.heads[stream] += data[:room]
        self.tails[stream] += data[room:]
        self.cut[stream] |= len(self.tails[stream]) > most
        del self.tails[stream][:-most]

    def text(self, stream: int) -> str:
        return (self.heads[stream] + self.tails[stream]).decode(errors="replace")

    def is_binary(self, stream: int) -> bool:
        return b"\0" in self.heads[stream]

    def what_happened(self) -> str:
        if self.start_error:
            return f"could not be started ({self.start_error})"
        if self.timed_out:
            return "timed out"
        if self.status >= 0:
            return f"exited with status {self.status}"
        with contextlib.suppress(ValueError):
            return f"crashed with {signal.Signals(-self.status).name} ({signal.strsignal(-self.status)})"
        return f"crashed with signal {-self.status}"

    def output(self, lines: int = 30) -> str:
        parts = []
        for name, stream in (("stderr", 1), ("stdout", 0)):
            text = [line[:500] for line in self.text(stream).strip().splitlines()]
            text = ["(binary data)"] if self.is_binary(stream) else text
            if len(text) > 2 * lines:
                text = [*text[:lines], "[...]", *text[-lines:]]
            if text:
                parts.append("\n".join([f"--- {name} ---", *text]))
        return "\n".join(parts)


class Child:
    def __init__(self, launch: Launch) -> None:
        self.exit = Exit()
        self.echo, self.kept_output = launch.echo, launch.kept_output
        self._unfinished = [b"", b""]  # the last line of each stream, until it is echoed
        self.channel, theirs = socket.socketpair()
        pipes = [os.pipe(), os.pipe()]
        self.streams = {read: stream for stream, (read, _) in enumerate(pipes)}
        self.open_streams = set(self.streams)
        cpus = ",".join(map(str, launch.cpus))
        stdin = subprocess.DEVNULL
        try:
            stdin = os.open(launch.stdin, os.O_RDONLY) if launch.stdin else stdin
            self.process = launch.spawn(
                [native.SUPERVISOR, str(theirs.fileno()), cpus, launch.preload, launch.traces, *launch.argv],
                env=launch.env,
                cwd=launch.cwd,
                stdin=stdin,
                stdout=pipes[0][1],
                stderr=pipes[1][1],
                pass_fds=[theirs.fileno(), *launch.descriptors],
                start_new_session=True,
            )
        except OSError as error:
            self._close()
            if launch.stdin and stdin == subprocess.DEVNULL:
                raise RunError(f"cannot read {launch.stdin}, which stdin names: {error.strerror}") from None
            if not os.access(native.SUPERVISOR, os.X_OK):
                raise PascalError(native.STALE) from None
            raise RunError(f"cannot start {launch.argv[0]} in {launch.cwd}: {error.strerror}") from None
        finally:
            theirs.close()
            if stdin != subprocess.DEVNULL:
                os.close(stdin)
            for _, write in pipes:
                os.close(write)

    def read(self, descriptor: int) -> bool:
        data = os.read(descriptor, KEPT_OUTPUT)
        self.exit.keep(self.streams[descriptor], data, self.kept_output)
        if self.echo:
            self._echo(self.streams[descriptor], data)
        if not data:
            self.open_streams.discard(descriptor)
        return bool(data)

    def take_pause(self) -> bool:
        """Reads its supervisor's word that a turn is over. Gives False if a report comes instead."""
        with contextlib.suppress(ConnectionError):
            return self.channel.recv(1, socket.MSG_PEEK) == b"\n" and bool(self.channel.recv(1))
        return False

    def _echo(self, stream: int, data: bytes) -> None:
        """Passes on whole lines only, since a log's command or a secret may arrive in two parts."""
        *lines, rest = (self._unfinished[stream] + data).split(b"\n")
        if rest and (not data or len(rest) > KEPT_OUTPUT):
            lines, rest = [*lines, rest], b""
        self._unfinished[stream] = rest
        text = for_log(b"\n".join([*lines, b""]).decode(errors="replace"))
        with contextlib.suppress(OSError):
            os.write(1 + stream, text.encode())

    def end(self) -> None:
        with contextlib.suppress(OSError):
            self.channel.shutdown(socket.SHUT_WR)

    def collect(self) -> None:
        try:
            while self.take_pause():
                pass
            report = []
            with contextlib.suppress(ConnectionError):  # Someone has killed it.
                report = self.channel.recv(512).split()
            self.process.wait()
            for descriptor in self.streams:
                os.set_blocking(descriptor, False)
                with contextlib.suppress(BlockingIOError):
                    while self.read(descriptor):
                        pass
        finally:
            self._close()
        if report:
            self.exit.start, self.exit.stop, status, errno, *usage, out_of_turn = map(int, report)
            (cpu, peak, tree_cpu, memory), self.exit.ran_out_of_turn = usage, bool(out_of_turn)
            self.exit.status = os.waitstatus_to_exitcode(status)
            self.exit.start_error = os.strerror(errno) if errno else ""
            self.exit.cpu, self.exit.peak_bytes = cpu / 1e9, peak * 1024
            self.exit.tree_cpu, self.exit.memory = tree_cpu / 1e9, memory

    def _close(self) -> None:
        self.channel.close()
        for descriptor in self.streams:
            os.close(descriptor)


def run_together(
    launches: Sequence[Launch],
    timeout: float,
    finished: Callable[[], bool] | None = None,
    bells: Sequence[int] = (),
) -> list[Exit]:
    """Runs programs side by side. `finished` ends them early when it is true. It is asked now and then,
    and whenever one of the descriptors in `bells` can be read."""
    children: list[Child] = []
    try:
        for launch in launches:
            children.append(Child(launch))
        _attend(children, timeout, finished, bells)
    finally:
        for child in children:
            child.end()
        for child in children:
            child.collect()
    return [child.exit for child in children]


def _attend(
    children: list[Child], timeout: float, finished: Callable[[], bool] | None, bells: Sequence[int]
) -> None:
    deadline = now() + timeout
    running = {child.channel.fileno(): child for child in children}
    readers = {descriptor: child for child in children for descriptor in child.streams}
    poller = select.poll()
    for descriptor in (*running, *readers, *bells):
        poller.register(descriptor, select.POLLIN)
    while running:
        left = deadline - now()
        if left <= 0 or (finished and finished()):
            for child in running.values():
                child.exit.timed_out, child.exit.stopped = left <= 0, left > 0
            return
        for descriptor, _ in poller.poll(1000 * min(left, POLL_SECONDS if finished else 60)):
            if descriptor in bells:
                os.read(descriptor, select.PIPE_BUF)
            elif running.pop(descriptor, None) or not readers[descriptor].read(descriptor):
                poller.unregister(descriptor)


def run_tool(argv: Sequence[str], cwd: Path | None = None, env: Mapping[str, str] | None = None) -> Exit:
    return run_together([Launch(argv, os.environ if env is None else env, cwd)], BUILD_TIMEOUT)[0]


def run_build(
    argv: Sequence[str],
    what: str,
    cwd: Path | None,
    env: Mapping[str, str] | None = None,
    only_into: Sequence[Path] = (),
) -> Exit:
    """Runs a build. With `only_into`, what it writes outside those folders is thrown away or refused."""
    launch = Launch(argv, os.environ if env is None else env, cwd)
    with contextlib.ExitStack() as stack:
        if only_into:
            launch = launch.confined(stack.enter_context(confined_to(only_into, cwd or Path.cwd())))
        (result,) = run_together([launch], BUILD_TIMEOUT)
    if not result.ok:
        raise BuildError(
            f"cannot build {what}: {argv[0]} {result.what_happened()}\n$ {shlex.join(argv)}\n"
            f"{result.output()}"
        )
    return result
