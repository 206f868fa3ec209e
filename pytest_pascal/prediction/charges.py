"""The time that a burden adds to a run, as in the burdened span of Cilkview."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from pytest_pascal.model.replay import Burden, Operation
from pytest_pascal.model.target import Price, Target
from pytest_pascal.prediction.prices import quote

CHEAPEST, LIKELY, DEAREST = -1, 0, 1
IN_SEQUENCE = {
    Operation.REGION: Price.REGION,
    Operation.BARRIER: Price.BARRIER,
    Operation.THREAD_BARRIER: Price.THREAD_BARRIER,
    Operation.THREAD_START: Price.THREAD_START,
    Operation.PROCESS_START: Price.PROCESS_START,
    Operation.MESSAGE: Price.MESSAGE,
    Operation.COLLECTIVE: Price.COLLECTIVE,
}
LINES_OF_A_LOCK = 2  # pass from one holder to the next: its own, and that of what it guards
WORDS = {
    Operation.REGION: "parallel regions",
    Operation.BARRIER: "barriers",
    Operation.REDUCTION: "reductions",
    Operation.THREAD_BARRIER: "barriers",
    Operation.THREAD_START: "thread starts",
    Operation.PROCESS_START: "process starts",
    Operation.MESSAGE: "messages",
    Operation.COLLECTIVE: "collective calls",
    Operation.LOCK: "uses of one lock",
    Operation.CHUNK: "chunks handed out",
    Operation.TASK: "tasks handed out",
    Operation.ATOMIC: "writes to one shared variable",
}


def rounded_count(count: float) -> str:
    return f"{float(f'{count:.3g}'):,.0f}"


class Charge(NamedTuple):
    burden: Burden
    seconds: float

    @property
    def what(self) -> str:
        burden = self.burden
        place = f" at {burden.location}" if burden.location else ""
        return f"{rounded_count(burden.count)} {WORDS[burden.operation]}{place}"


@dataclass(frozen=True)
class Tariff:
    """Charges for burdens beside `work` seconds of all workers together."""

    target: Target | None
    work: float
    level: int = LIKELY

    def charges(self, burdens: Iterable[Burden]) -> list[Charge]:
        """Lists the charges, largest first."""
        found = [Charge(burden, self.seconds(burden)) for burden in burdens]
        return sorted(found, key=lambda charge: -charge.seconds)

    def seconds(self, burden: Burden) -> float:
        if burden.operation is Operation.REDUCTION:  # Each thread adds its part to one variable.
            return burden.count * burden.workers * self._price(Price.CACHE_LINE, burden)
        if burden.operation not in IN_SEQUENCE:
            return self._of_a_queue(burden)
        hops = math.log2(burden.workers) if burden.operation is Operation.COLLECTIVE else 1.0
        moving = hops * burden.bytes * self._price(Price.BYTE, burden)
        return burden.count * self._price(IN_SEQUENCE[burden.operation], burden) + moving

    def _price(self, price: Price, burden: Burden) -> float:
        seconds, spread = quote(self.target, price, burden.workers)
        return float(seconds * spread**self.level)

    def _of_a_queue(self, burden: Burden) -> float:
        """Charges for something that serves one worker at a time.

        While it keeps up, each worker pays for its own uses. Once it does not, all wait for it."""
        serving, held = burden.count * self._one_use(burden), burden.held * self.work
        return max(serving / burden.workers, held + serving - max(held, self.work / burden.workers))

    def _one_use(self, burden: Burden) -> float:
        """Gives the cost of a use. With little work in between, a core makes several in a burst."""
        if burden.operation is Operation.TASK:
            return self._price(Price.TASK, burden)
        passing = self._price(Price.CACHE_LINE, burden)
        if burden.operation is Operation.ATOMIC:
            return passing
        passing *= LINES_OF_A_LOCK if burden.operation is Operation.LOCK else 1
        in_a_burst, between = min(self._price(Price.CONTENDED, burden), passing), self.work / burden.count
        return in_a_burst + (passing - in_a_burst) * (between / (between + passing)) ** 2
