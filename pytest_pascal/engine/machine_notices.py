"""What a reader must know about the machine that a sweep met."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import geometric_mean, median

from pytest_pascal import stats
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.fitness import was_never_even
from pytest_pascal.analysis.ratios import BETWEEN_COUNTS
from pytest_pascal.model import Cell
from pytest_pascal.settings.measuring import DEFAULT_MARGIN

FAR = 2  # times the latency of CPUs that share a cache. Those that do not are about five times as far apart.


def on_the_machine(estimates: Estimates) -> Iterator[str]:
    sweep = estimates.sweep
    if sweep.why_in_sequence:
        yield f"Runs were made one after another, which is noisier than by turns: {sweep.why_in_sequence}."
    cells = [
        cell for cell in estimates.cells if estimates.has_ratio(cell) and not estimates.is_baseline(cell)
    ]
    for cell in [cell for cell in cells if was_never_even(estimates, cell)][:1]:
        yield (
            f"The CPUs never were equally fast and free for a whole round at {sweep.describe(cell)}, "
            "so the efficiency may be too low."
        )
    if count := max((estimates.efficiency_ratio(cell).left_out for cell in cells), default=0):
        rounds = "1 round" if count == 1 else f"{count} rounds"
        yield f"The efficiency leaves out {rounds} that other processes or uneven CPUs held up."
    yield from [text for cell in cells if (text := _on_latency(estimates, cell))][-1:]


def _on_latency(estimates: Estimates, cell: Cell) -> str | None:
    """Notes where the efficiency followed the latency between CPUs.

    A host moves virtual CPUs closer together or further apart, which a program that shares data feels."""
    own, base = (estimates.with_whole_rounds(each) for each in (cell, estimates.baseline(cell)))
    ideal = estimates.ideal(cell)
    rounds = [
        (latency, max(base[number].value, stats.SHORTEST) / max(own[number].value, stats.SHORTEST) / ideal)
        for number in estimates.efficiency_ratio(cell).rounds
        if (latency := own[number].run.latency)
    ]
    if not rounds or max(rounds)[0] < FAR * min(rounds)[0]:
        return None
    between = geometric_mean((min(rounds)[0], max(rounds)[0]))
    (near, when_near), (far, when_far) = (
        zip(*(each for each in rounds if (each[0] > between) == is_far), strict=True)
        for is_far in (False, True)
    )
    change = stats.compare(when_far, when_near, BETWEEN_COUNTS)
    high, low = geometric_mean(when_near), geometric_mean(when_far)
    if change.high >= 1 or high - low < DEFAULT_MARGIN:
        return None
    return (
        f"At {estimates.sweep.describe(cell)}, the efficiency was {high:.2f} while the latency between "
        f"the CPUs was {median(near) * 1e9:.0f} ns, and {low:.2f} while it was {median(far) * 1e9:.0f} ns."
    )
