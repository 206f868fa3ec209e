"""Turns one process's raw samples into the user's lines, each with a sign of what held the thread up."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from pytest_pascal.kernels.python_child.watcher import TRANSFERRING
from pytest_pascal.model.profile import Sign
from pytest_pascal.trace.instructions import Surroundings, surroundings
from pytest_pascal.trace.python_samples import PythonStack
from pytest_pascal.trace.sharing import Shared, Touch, find_sharing
from pytest_pascal.trace.stack_samples import NO_FRAME, REGISTERS, RawSample
from pytest_pascal.trace.symbols import OURS, Frame, Symbols, is_interpreter

RUNTIMES = ("libgomp", "libomp", "libiomp", "libtbb")
LANGUAGE_LIBRARIES = re.compile(
    r"(libc|libm|libpthread|ld|libstdc\+\+|libc\+\+|libgfortran|libgcc_s)[-.]|lib\w*malloc"
)
SYSTEM_CALLS = {  # by their numbers on x86-64
    202: Sign.LOCK,  # futex
    24: Sign.SPINNING,  # sched_yield
    **dict.fromkeys((9, 10, 11, 12, 25, 28), Sign.MAPPING),  # mmap, mprotect, munmap, brk, mremap, madvise
}
# A fault takes at least this many nanoseconds, for the trap and for clearing the page.
FAULT_NANOSECONDS = 1000
MOSTLY_FAULTS = (
    0.15  # of a sample's time by that reckoning, which is low by up to five times in a virtual machine
)


class Seen(NamedTuple):
    stack: tuple[str, ...]  # the user's lines, outermost first
    callee: str  # the function without lines that the last of them calls
    sign: Sign
    writer: str  # the line that writes the cache line that it fights over


class SampleReader:
    def __init__(self, symbols: Symbols, shown: Callable[[str], str]) -> None:
        """`shown` gives a source file's name in reports, and is empty for one that is missing."""
        self._symbols, self._shown = symbols, shown
        self._lines = functools.cache(self._lines_of)
        self._native = functools.cache(self._stack)
        self._around = functools.cache(self._code)

    def read(self, samples: list[RawSample], python: list[PythonStack]) -> Iterator[Seen]:
        sharing = find_sharing(list(self._touches(samples)))
        for number, (sample, interpreted) in enumerate(zip(samples, python, strict=True)):
            lines, callee = self._native(sample.frames)
            outer = tuple(f"{name}:{line}" for file, line in interpreted.lines if (name := self._shown(file)))
            shared = sharing.get(number)
            sign = Sign.TRANSFER if interpreted.state == TRANSFERRING else self._sign(sample, shared)
            writer = "".join(self._lines(shared.writer)[-1:]) if shared else ""
            yield Seen(outer + lines, callee if lines else interpreted.callee or callee, sign, writer)

    def _touches(self, samples: list[RawSample]) -> Iterator[Touch]:
        for number, sample in enumerate(samples):
            for access in self._around(sample.frames[-1]).accesses:
                address = access.address(sample.registers, sample.next_instruction)
                yield Touch(number, sample.tid, address, access.writes, (sample.frames[-1][0], access.after))

    def _sign(self, sample: RawSample, shared: Shared | None) -> Sign:
        around, library = self._around(sample.frames[-1]), Path(sample.frames[-1][0]).name
        call = sample.registers[REGISTERS.index("rax")] if around.at_system_call else around.after_system_call
        if around.polls:
            return Sign.SPINNING
        if call in SYSTEM_CALLS:
            return SYSTEM_CALLS[call]
        if shared and around.after_atomic:
            return (
                Sign.LOCK
                if LANGUAGE_LIBRARIES.match(library)
                else Sign.FALSE_SHARING
                if shared.falsely
                else Sign.ATOMIC
            )
        if shared:
            return Sign.FALSE_SHARING if shared.falsely else Sign.SHARED_WRITE
        return (
            Sign.FAULTS if sample.faults * FAULT_NANOSECONDS > MOSTLY_FAULTS * sample.cpu > 0 else Sign.NONE
        )

    def _code(self, frame: Frame) -> Surroundings:
        """The interpreter's own is left unread: there is much of it, and one thread runs it at a time."""
        path, address = frame
        unread = frame == NO_FRAME or is_interpreter(path)
        return Surroundings() if unread else surroundings(self._symbols.object(path), address)

    def _lines_of(self, frame: Frame) -> tuple[str, ...]:
        places = [] if frame == NO_FRAME else reversed(self._symbols.resolve({frame})[frame])
        return tuple(f"{name}:{line}" for file, line in places if line and (name := self._shown(file)))

    def _stack(self, frames: tuple[Frame, ...]) -> tuple[tuple[str, ...], str]:
        lines = [self._lines(frame) for frame in frames]
        last = max((depth for depth, own in enumerate(lines) if own), default=None)
        if last is not None:
            callee = next(filter(None, map(self._name, frames[last + 1 :])), "")
            return tuple(line for own in lines for line in own), callee
        known = [frame for frame in reversed(frames) if frame != NO_FRAME and not is_interpreter(frame[0])]
        plumbing = (*OURS, *RUNTIMES)
        own = [
            f
            for f in known
            if not (name := Path(f[0]).name).startswith(plumbing) and not LANGUAGE_LIBRARIES.match(name)
        ]
        return (), self._name(own[0]) if own else ""

    def _name(self, frame: Frame) -> str:
        """Its function's, or else its file's."""
        unnamed = frame == NO_FRAME or is_interpreter(frame[0])
        file = Path(frame[0]).name
        return "" if unnamed else self._symbols.function(frame) or ("" if file.startswith(OURS) else file)
