"""Turns one process's raw samples into the user's lines, each with a sign of what held the thread up."""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from pytest_pascal.model.profile import Sign
from pytest_pascal.profiler.instructions import Surroundings, surroundings
from pytest_pascal.profiler.python_samples import PythonStack
from pytest_pascal.profiler.sharing import Shared, Touch, find_sharing
from pytest_pascal.profiler.stack_samples import NO_FRAME, REGISTERS, RawSample
from pytest_pascal.programs.python_child.watcher import PICKLING, TRANSFERRING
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
PICKLER = "/_pickle."
# Nanoseconds: the trap and the clearing of a page on bare hardware, and the same under a hypervisor.
QUICKEST_FAULT, SLOWEST_FAULT = 500, 10_000
MOSTLY_FAULTS = 0.25  # of the time since the sample before
# Instructions of a process. Each takes a millisecond to read, and any other has under 0.7% of the samples.
MOST_DECODED = 150
UNREAD = Surroundings()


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
        self._name = functools.cache(self._name_of)
        self._decoded: dict[Frame, Surroundings] = {}

    def read(self, samples: list[RawSample], python: list[PythonStack]) -> Iterator[Seen]:
        self._decode(samples)
        sharing = find_sharing(list(self._touches(samples)))
        faults, in_kernel = sum(sample.faults for sample in samples), sum(sample.kernel for sample in samples)
        each_fault = min(max(in_kernel / max(faults, 1), QUICKEST_FAULT), SLOWEST_FAULT)
        for number, (sample, interpreted) in enumerate(zip(samples, python, strict=True)):
            lines, callee, pickles = self._native(sample.frames)
            outer = tuple(f"{name}:{line}" for file, line in interpreted.lines if (name := self._shown(file)))
            shared = sharing.get(number)
            sign = self._sign(sample, shared, sample.faults * each_fault > MOSTLY_FAULTS * sample.cpu)
            if sign is not Sign.MAPPING and self._for_the_interpreter(sample.frames):
                sign = Sign.NONE  # its one lock is the GIL, which the trace records
            if pickles or (not callee and self._transfers(sample, interpreted)):
                sign = Sign.TRANSFER
            writer = "".join(self._lines(shared.writer)[-1:]) if shared else ""
            yield Seen(outer + lines, callee if lines else interpreted.callee or callee, sign, writer)

    @staticmethod
    def _transfers(sample: RawSample, interpreted: PythonStack) -> bool:
        """Says whether it sends data.

        Python's frames are seen when the GIL is let go, as it is at a pipe. So the task before a transfer
        seems to be part of it, unless the native frame is checked too."""
        outside = not is_interpreter(sample.frames[-1][0])
        return interpreted.state == PICKLING or (interpreted.state == TRANSFERRING and outside)

    @staticmethod
    def _for_the_interpreter(frames: tuple[Frame, ...]) -> bool:
        callers = (path for path, _ in reversed(frames) if is_interpreter(path) or not _is_plumbing(path))
        return is_interpreter(next(callers, ""))

    def _touches(self, samples: list[RawSample]) -> Iterator[Touch]:
        for number, sample in enumerate(samples):
            around = self._around(sample.frames[-1])
            for access in around.accesses:
                address = access.address(sample.registers, sample.next_instruction)
                code = sample.frames[-1][0], access.after
                atomic = around.after_atomic and code == sample.frames[-1]
                yield Touch(number, sample.tid, address, access.writes, code, atomic)

    def _sign(self, sample: RawSample, shared: Shared | None, often_faults: bool) -> Sign:
        around, library = self._around(sample.frames[-1]), os.path.basename(sample.frames[-1][0])
        call = sample.registers[REGISTERS.index("rax")] if around.at_system_call else around.after_system_call
        if around.polls:
            return Sign.SPINNING
        if call in SYSTEM_CALLS:
            return SYSTEM_CALLS[call]
        if shared and around.after_atomic and LANGUAGE_LIBRARIES.match(library):
            return Sign.LOCK
        if often_faults and around.at_memory and not around.after_atomic:
            return Sign.FAULTS
        if shared and shared.falsely:
            return Sign.FALSE_SHARING
        if shared:
            return Sign.ATOMIC if around.after_atomic else Sign.SHARED_WRITE
        return Sign.NONE

    def _decode(self, samples: list[RawSample]) -> None:
        """The interpreter's own is left unread: there is much of it, and one thread runs it at a time."""
        counts = Counter(sample.frames[-1] for sample in samples)
        hottest = (
            frame for frame, _ in counts.most_common() if frame != NO_FRAME and not is_interpreter(frame[0])
        )
        for path, address in set(itertools.islice(hottest, MOST_DECODED)) - self._decoded.keys():
            self._decoded[path, address] = surroundings(self._symbols.object(path), address)

    def _around(self, frame: Frame) -> Surroundings:
        return self._decoded.get(frame, UNREAD)

    def _lines_of(self, frame: Frame) -> tuple[str, ...]:
        places = [] if frame == NO_FRAME else reversed(self._symbols.resolve({frame})[frame])
        return tuple(f"{name}:{line}" for file, line in places if line and (name := self._shown(file)))

    def _stack(self, frames: tuple[Frame, ...]) -> tuple[tuple[str, ...], str, bool]:
        """Gives the user's lines, the function beneath them, and whether the thread is in Python's
        pickler."""
        lines = [self._lines(frame) for frame in frames]
        pickles = any(PICKLER in path for path, _ in frames)
        last = max((depth for depth, own in enumerate(lines) if own), default=None)
        if last is not None:
            callee = next(filter(None, map(self._name, frames[last + 1 :])), "")
            return tuple(line for own in lines for line in own), callee, pickles
        own = (frame for frame in reversed(frames) if not _is_plumbing(frame[0]))
        return (), self._name(next(own, NO_FRAME)), pickles

    def _name_of(self, frame: Frame) -> str:
        """Names a frame by its function, or else by its file."""
        if frame == NO_FRAME or is_interpreter(frame[0]):
            return ""
        file = Path(frame[0]).name
        return self._symbols.function(frame) or ("" if file.startswith(OURS) else file)


@functools.cache
def _is_plumbing(path: str) -> bool:
    file = Path(path).name
    others = file.startswith((*OURS, *RUNTIMES)) or LANGUAGE_LIBRARIES.match(file)
    return not path or is_interpreter(file) or bool(others)
