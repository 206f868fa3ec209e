"""Compares the stack samples at the baseline and at a cell, and finds the lines whose time grew, and why.

A single run meets the machine at one speed, so a profile gives proportions alone. Each is scaled to the
work that the timed runs showed, and the lines' growth then adds up to the ledger's inflation."""

from __future__ import annotations

import enum
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.ledger import busy_share, useful_share
from pytest_pascal.model import Cell, RunKind
from pytest_pascal.model.profile import Cost, Profile, Sign
from pytest_pascal.trace.accounting import ALONE


class Cause(enum.Enum):
    SHARED_WRITE = "shared-write"
    LIBRARY_LOCK = "library-lock"
    PAGE_FAULTS = "page-faults"
    MEMORY_BANDWIDTH = "memory-bandwidth"
    DATA_TRANSFER = "data-transfer"
    OVERSUBSCRIPTION = "oversubscription"
    REPEATED_WORK = "repeated-work"
    SPINNING = "spinning"
    SERIAL = "serial-section"  # the line runs while all other workers are idle
    UNTOLD = "work-inflation"


CAUSE_OF = {
    Sign.NONE: Cause.UNTOLD,
    **dict.fromkeys((Sign.ATOMIC, Sign.SHARED_WRITE, Sign.FALSE_SHARING), Cause.SHARED_WRITE),
    Sign.LOCK: Cause.LIBRARY_LOCK,
    **dict.fromkeys((Sign.FAULTS, Sign.MAPPING), Cause.PAGE_FAULTS),
    Sign.TRANSFER: Cause.DATA_TRANSFER,
    Sign.SPINNING: Cause.SPINNING,
}
BETWEEN_THREADS = (Cause.SHARED_WRITE, Cause.LIBRARY_LOCK, Cause.SPINNING)  # one thread never meets these
TELLING = 0.3  # of a line's growth: a sign is seen at the slow instruction, and those near it slow down too
MOST_OF_IT = 0.5
LIKE_THE_WORKERS = 1.25  # work that each repeats grows with their number, within this factor of noise
STARTS_WORKERS = re.compile(
    r"(pthread|thrd)_(create|join)|std::thread::|(__libc_)?fork$|multiprocessing\.\w+\.(Pool|start)$"
    r"|concurrent\.futures\.process\."
)
USUALLY_SAMPLED = 0.9  # of the working time; the rest goes on taking the samples
MUCH_STARTING = 0.03  # of the samples; starting each worker once takes less
NEARLY_AS_STEEP = 0.9  # a caller also holds a little that is not repeated


@dataclass(frozen=True)
class Growth:
    cause: Cause
    share: float  # of all workers' time
    location: str = ""
    related: tuple[str, ...] = ()
    callee: str = ""
    sign: Sign = Sign.NONE
    factor: float | None = None  # the line's time over that at the baseline, where it took any there
    seen: float = 0.0  # the part of `share` whose samples bear the cause's sign; noisy times cannot swell it


def profiles(estimates: Estimates, cell: Cell) -> list[Profile]:
    return [run.profile for run in estimates.runs(cell, RunKind.PROFILE) if run.profile]


def _with_unsampled(estimates: Estimates, cell: Cell) -> list[Profile]:
    """Adds what was not sampled.

    No sample sees a worker being made or torn down. Where many are, that time goes to the line that starts
    them, or else it would pass for growth of every line."""
    found = []
    for run in estimates.runs(cell, RunKind.PROFILE):
        if profile := run.profile:
            starts = [cost for cost in profile.costs if STARTS_WORKERS.match(cost.callee)]
            sampled, starting = (sum(cost.seconds for cost in costs) for costs in (profile.costs, starts))
            unsampled = USUALLY_SAMPLED * sum(run.breakdown.busy) - sampled if run.breakdown else 0
            if unsampled > 0 and starting > MUCH_STARTING * sampled:
                profile = replace(profile, costs=[*profile.costs, replace(starts[0], seconds=unsampled)])
            found.append(profile)
    return found


def _scaled(found: Sequence[Profile], total: float) -> list[Cost]:
    """Gives `seconds` as shares that add up to `total`."""
    costs = [cost for profile in found for cost in profile.costs]
    scale = total / (sum(cost.seconds for cost in costs) or 1)
    return [
        replace(
            cost,
            seconds=cost.seconds * scale,
            idleness=cost.idleness * scale,
            faults=cost.faults / len(found),
        )
        for cost in costs
    ]


def place_of(cost: Cost) -> str:
    return cost.stack[-1] if cost.stack else cost.callee


def _summed(costs: Iterable[Cost], keys: Callable[[Cost], Iterable[str]]) -> dict[str, float]:
    sums: dict[str, float] = defaultdict(float)
    for cost in costs:
        for key in keys(cost):
            sums[key] += cost.seconds
    return sums


def _heaviest(costs: Iterable[Cost], key: Callable[[Cost], str]) -> str:
    sums = _summed(costs, lambda cost: [key(cost)])
    return max(sums, key=sums.__getitem__, default="")


@dataclass(frozen=True)
class _Line:
    """The costs whose innermost line this is."""

    place: str
    own: list[Cost]
    base: list[Cost]

    def grown(self, cause: Cause | None = None) -> float:
        own, base = (
            sum(cost.seconds for cost in costs if cause in (None, CAUSE_OF[cost.sign]))
            for costs in (self.own, self.base)
        )
        return own - base

    def cause(self, workers: float, idle: int) -> Cause:
        """`workers`: as a multiple of the baseline's. `idle`: how many are, while one works alone."""
        told = max((cause for cause in CAUSE_OF.values() if cause is not Cause.UNTOLD), key=self.grown)
        own, base = (sum(cost.faults for cost in costs) for costs in (self.own, self.base))
        # A sample bears all faults since the one before, so a slow munmap only seems to take more of them.
        faulting = _heaviest(self.own, lambda cost: cost.sign.value) != Sign.MAPPING.value
        own_copies = told is Cause.PAGE_FAULTS and faulting and base > 0 and _is_like(own / base, workers)
        if self.grown(told) >= TELLING * self.grown() and not own_copies:
            return told
        alone = sum(cost.idleness for cost in self.own) >= ALONE * idle * sum(
            cost.seconds for cost in self.own
        )
        return Cause.SERIAL if alone else Cause.UNTOLD


def _is_like(factor: float, workers: float) -> bool:
    return workers / LIKE_THE_WORKERS <= factor <= workers * LIKE_THE_WORKERS


def _described(cause: Cause, share: float, lines: list[_Line]) -> Growth:
    top = max(lines, key=_Line.grown)
    costs = [cost for line in lines for cost in line.own if CAUSE_OF[cost.sign] is cause]
    writer = _heaviest(costs, lambda cost: cost.writer) if cause is Cause.SHARED_WRITE else ""
    costs = [cost for cost in costs if (cost.writer == writer if writer else cost in top.own)] or top.own
    second = [line.place for line in lines if line is not top and line.grown() > MOST_OF_IT * top.grown()]
    caller = (
        _heaviest(costs, lambda cost: "".join(cost.stack[-2:-1]))
        if top.place == (writer or top.place)
        else ""
    )
    before = sum(cost.seconds for cost in top.base)
    location = writer or top.place
    return Growth(
        cause,
        share,
        location,
        related=tuple(place for place in (top.place, *second[:1], caller) if place not in ("", location))[:1],
        callee=_heaviest(costs, lambda cost: cost.callee if cost.stack else ""),
        sign=Sign(_heaviest(costs, lambda cost: cost.sign.value)),
        factor=1 + top.grown() / before if before else None,
        seen=min(sum(line.grown(cause) for line in lines), share),
    )


def _repeated(own: list[Cost], base: list[Cost], untold: Growth, workers: float) -> Growth | None:
    """Gives the outermost call or line that takes each worker about as long as it took one alone."""
    now, before = (_summed(costs, lambda cost: set(cost.stack) or {cost.callee}) for costs in (own, base))
    grown = [line for line in now if now[line] - before[line] >= MOST_OF_IT * untold.share]
    factors = {line: now[line] / before[line] for line in grown if before[line] and line}
    if not factors or not _is_like(steepest := max(factors.values()), workers):
        return None
    steep = [line for line, factor in factors.items() if factor >= NEARLY_AS_STEEP * steepest]
    line = min(
        steep, key=lambda line: min((cost.stack.index(line) for cost in own if line in cost.stack), default=0)
    )
    inner = (untold.location,) * (untold.location != line)
    return Growth(Cause.REPEATED_WORK, untold.share, line, inner, factor=factors[line])


def _uncontended(own: list[Cost], total: float) -> list[Cost]:
    """Stands in for a profile of the baseline: contention gives way first, and then all lines alike."""
    contended = sum(cost.seconds for cost in own if CAUSE_OF[cost.sign] in BETWEEN_THREADS)
    rest = sum(cost.seconds for cost in own) - contended
    return [
        replace(cost, sign=Sign.NONE, seconds=cost.seconds * max(total - rest, 0) / contended)
        if CAUSE_OF[cost.sign] in BETWEEN_THREADS
        else replace(cost, seconds=cost.seconds * min(total / rest, 1))
        for cost in own
    ]


def find_growth(estimates: Estimates, cell: Cell) -> tuple[list[Growth], Growth | None]:
    """Gives the inflation by cause, largest first; and its untold part as repeated work, if it has that
    shape."""
    busy, useful, workers = busy_share(estimates, cell), useful_share(estimates, cell), estimates.growth(cell)
    own = _scaled(_with_unsampled(estimates, cell), busy)
    base = compared = _scaled(profiles(estimates, estimates.baseline(cell)), useful)
    if busy <= useful or not own:
        return [], None
    base = base or _uncontended(own, useful)
    lines = {place: _Line(place, [], []) for place in map(place_of, own + base)}
    for cost in own:
        lines[place_of(cost)].own.append(cost)
    for cost in base:
        lines[place_of(cost)].base.append(cost)
    by_cause: dict[Cause, list[_Line]] = defaultdict(list)
    for line in lines.values():
        if line.grown() > 0:
            by_cause[line.cause(workers, cell.workers - 1)].append(line)
    grown = Counter({cause: sum(map(_Line.grown, found)) for cause, found in by_cause.items()})
    scale = (busy - useful) / grown.total()
    # Contention slows the lines round it too, and sampling scatters a little growth everywhere.
    first, most = grown.most_common(1)[0]
    contention = max(BETWEEN_THREADS, key=grown.__getitem__)
    if first is Cause.UNTOLD and grown[contention] > MOST_OF_IT * most:
        first = contention
    for cause, share in [pair for pair in grown.most_common() if pair[0] is not first]:
        if share < TELLING * most or (cause is Cause.UNTOLD and first is not Cause.SERIAL):
            grown[first] += grown.pop(cause)
    found = [_described(cause, share * scale, by_cause[cause]) for cause, share in grown.most_common()]
    untold = next((each for each in found if each.cause is Cause.UNTOLD), None)
    strong = estimates.sweep.scaling != "weak"
    return found, _repeated(own, compared, untold, workers) if untold and strong else None


def idleness_by(estimates: Estimates, cell: Cell, chosen: Callable[[Cost], object]) -> tuple[float, str]:
    """Gives the part of the workers' idleness that these costs caused, and their heaviest line."""
    costs = [cost for profile in profiles(estimates, cell) for cost in profile.costs]
    own = list(filter(chosen, costs))
    caused, idleness = (sum(cost.idleness for cost in each) for each in (own, costs))
    return caused / idleness if idleness else 0.0, _heaviest(own, place_of)
