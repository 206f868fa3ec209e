"""What the machine code round a sampled instruction does. Only x86-64 is read.

A timer interrupts a thread once its slow instruction has finished, so what took the time is usually
the instruction before the sampled one, or another of the same straight stretch of code."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pytest_pascal.profiler.stack_samples import REGISTERS
from pytest_pascal.trace.objects import ObjectFile

REACH = 64  # bytes on either side: a dozen instructions, by which decoding has fallen into step
LONGEST_INSTRUCTION = 15
ADDRESSES = 1 << 64
ONLY_READS = re.compile(r"cmp$|test|push|call|jmp|i?div|i?mul|bt$|f(?!i?st)|v?ldmxcsr")  # its first operand
NO_ACCESS = re.compile("lea|nop|prefetch")
BRANCH = re.compile(r"(notrack |bnd )?(j|call|ret|syscall|loop|ud2)")
# All that a loop needs to watch a variable, or to try for a lock.
POLLING = re.compile(r"(lock )?(mov|cmp|test|j|nop|set|xchg|bt|cdqe|.fence|v?u?comis)")


class Access(NamedTuple):
    """An instruction's memory operand, whose registers have the same values as in the sample."""

    after: int  # the address that follows the instruction
    writes: bool
    base: int | None  # position among REGISTERS
    scaled: int | None
    scale: int
    displacement: int
    relative: bool  # to the sampled instruction

    def address(self, registers: Sequence[int], sampled: int) -> int:
        base, index = (0 if number is None else registers[number] for number in (self.base, self.scaled))
        return (base + index * self.scale + self.displacement + sampled * self.relative) % ADDRESSES


class Surroundings(NamedTuple):
    after_atomic: bool = False
    at_memory: bool = False  # the sampled instruction uses it, and so may be the one that faulted
    polls: bool = False  # a loop that does nothing but look at memory
    at_system_call: bool = False  # interrupted in one, whose number is still in its register
    after_system_call: int | None = None
    accesses: tuple[Access, ...] = ()  # nearest first


@functools.cache
def _x86() -> Any:
    from capstone import x86

    return x86


@functools.cache
def _decoder() -> Any:
    import capstone  # slow to import, and needed only for sampled stacks

    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    decoder.detail = True
    return decoder


@functools.cache
def _whole(register: int) -> str:
    """Gives the register that this one is a part of."""
    name: str = _decoder().reg_name(register)
    if found := re.fullmatch(r"(r\d+)[bwd]?", name):
        return found[1]
    if found := re.fullmatch(r"[re]?([abcd])[xlh]", name):
        return f"r{found[1]}x"
    return f"r{found[1]}" if (found := re.fullmatch(r"[re]?([sd]i|[sb]p)l?", name)) else name


def _written(instruction: Any) -> set[str]:
    return set(map(_whole, instruction.regs_access()[1]))


def _memory(instruction: Any) -> Iterator[tuple[int, Any]]:
    if not NO_ACCESS.match(instruction.mnemonic):
        yield from (
            (n, own.mem) for n, own in enumerate(instruction.operands) if own.type == _x86().X86_OP_MEM
        )


def _addressing(operand: Any) -> set[str]:
    return {_whole(register) for register in (operand.base, operand.index) if register} - {"rip"}


def _is_atomic(instruction: Any) -> bool:
    name: str = instruction.mnemonic
    return name.startswith("lock") or (name == "xchg" and any(_memory(instruction)))


def _target(instruction: Any) -> int | None:
    jumps = instruction.mnemonic.startswith("j") and instruction.operands[0].type == _x86().X86_OP_IMM
    return int(instruction.operands[0].imm) if jumps else None


def _accesses(instruction: Any, changed: set[str], sampled: int) -> Iterator[Access]:
    for position, operand in _memory(instruction):
        if operand.segment or not _addressing(operand) <= set(REGISTERS) - changed:
            continue
        writes = _is_atomic(instruction) or (position == 0 and not ONLY_READS.match(instruction.mnemonic))
        after, relative = instruction.address + instruction.size, operand.base == _x86().X86_REG_RIP
        base, index = (
            REGISTERS.index(_whole(register)) if register not in (0, _x86().X86_REG_RIP) else None
            for register in (operand.base, operand.index)
        )
        displacement = operand.disp + (after - sampled) * relative
        yield Access(after, writes, base, index, operand.scale, displacement, relative)


def _only_polls(instruction: Any) -> bool:
    name, operands = instruction.mnemonic, instruction.op_str.split(", ")
    masks = name == "and" and instruction.operands[1].type == _x86().X86_OP_IMM
    stores = name.startswith("mov") and "[" in operands[0] and not re.search(r"\[r[sb]p", operands[0])
    return (bool(POLLING.match(name)) and not stores) or masks or (name == "xor" and len(set(operands)) == 1)


def _polls(code: list[Any], sampled: int) -> bool:
    """Says whether the shortest loop round the sampled instruction keeps reading the same places, and no
    more."""
    loops = [
        (last.address - first, first, last.address)
        for last in code
        if (first := _target(last)) is not None and code[0].address <= first <= sampled <= last.address
    ]
    if not loops:
        return False
    _, first, last = min(loops)
    body = [own for own in code if first <= own.address <= last]
    if any(own.mnemonic == "pause" for own in body):
        return True
    read = [_addressing(operand) for own in body for _, operand in _memory(own)]
    moves = set().union(*read) & set().union(*map(_written, body))
    return bool(read) and not moves and all(map(_only_polls, body))


def _decoded(file: ObjectFile, sampled: int) -> tuple[list[Any], list[Any]]:
    """Gives the instructions before the sampled one, and those from it on.

    The tail of an instruction often reads as another one. So every start is tried, and only those
    instructions count on which all the starts that lead to the sampled one agree."""
    start, code = file.code(sampled - REACH, sampled + REACH)
    earlier, following = code[: sampled - start], list(_decoder().disasm(code[sampled - start :], sampled))
    trials = (
        list(_decoder().disasm_lite(earlier[skipped:], start + skipped))
        for skipped in range(min(LONGEST_INSTRUCTION, len(earlier)))
    )
    in_step = [{at for at, *_ in own} for own in trials if own and sum(own[-1][:2]) == sampled]
    first = min(set.intersection(*in_step or [set()]), default=sampled)
    return list(_decoder().disasm(earlier[first - start :], first)), following


def _system_call_number(before: list[Any]) -> int | None:
    if not before or before[-1].mnemonic != "syscall":
        return None
    setting = next((own for own in reversed(before[:-1]) if "rax" in _written(own)), None)
    found = (
        re.fullmatch(r"mov [er]ax, (0x\w+|\d)", f"{setting.mnemonic} {setting.op_str}") if setting else None
    )
    return int(found[1], 0) if found else None


def surroundings(file: ObjectFile, sampled: int) -> Surroundings:
    before, following = _decoded(file, sampled) if file.machine == "EM_X86_64" else ([], [])
    if not following:
        return Surroundings()
    accesses: list[Access] = []
    changed: set[str] = set()
    targets = set(map(_target, before + following))
    for own in reversed(before):  # as far as the thread cannot have come another way
        joins = own.address + own.size in targets and not (own is before[-1] and _is_atomic(own))
        if joins or BRANCH.match(own.mnemonic):
            break
        changed |= _written(own)
        accesses += _accesses(own, changed, sampled)
    changed = set()
    for own in following:
        if BRANCH.match(own.mnemonic):
            break
        accesses += _accesses(own, changed, sampled)
        changed |= _written(own)
    pauses = any(own.mnemonic == "pause" for own in (*before[-1:], following[0]))
    return Surroundings(
        after_atomic=bool(before) and _is_atomic(before[-1]),
        at_memory=any(_memory(following[0])),
        polls=pauses or _polls(before + following, sampled),
        at_system_call=following[0].mnemonic == "syscall",
        after_system_call=_system_call_number(before),
        accesses=tuple(accesses),
    )
