"""The finding that memory grows with the workers."""

from __future__ import annotations

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.diagnosis.facts import Fact, Finding
from pytest_pascal.model import largest
from pytest_pascal.settings.measuring import DEFAULT_PREDICT
from pytest_pascal.verdicts.memory import like_for_like, shown_size

MEMORY_GROWTH = "memory-growth"
LEAST_FOR_A_WORKER = 32e6  # bytes: above a stack, an allocator's arena or the MPI library in one more rank
LEAST_GROWTH = 0.2  # of the baseline's peak


def memory_findings(estimates: Estimates) -> list[Finding]:
    """Finds memory that grows with the workers.

    It costs no efficiency, but limits how many workers fit on a node. Under weak scaling it is meant."""
    sweep, cell = estimates.sweep, largest(estimates.cells)
    if not cell or sweep.scaling == "weak" or estimates.is_baseline(cell):
        return []
    base = estimates.baseline(cell)
    if not (peaks := like_for_like((estimates, base), (estimates, cell))) or cell.workers <= base.workers:
        return []
    few, many = peaks
    each, worker = (
        (many - few) / (cell.workers - base.workers),
        "rank" if cell.ranks > base.ranks else "thread",
    )
    if each < LEAST_FOR_A_WORKER or many < (1 + LEAST_GROWTH) * few:
        return []
    more = max(*DEFAULT_PREDICT, 2 * cell.workers)
    measured = Fact(
        f"peak memory is {shown_size(few)} with {base.workers} "
        f"and {shown_size(many)} with {cell.workers} {worker}s"
    )
    text = (
        f"{measured.text}: each {worker} adds {shown_size(each)}, "
        f"so {more} would take about {shown_size(many + each * (more - cell.workers))}"
    )
    advice = (
        f"Share the data that each {worker} copies, or give each only its own part. max_memory sets a limit."
    )
    return [Finding(text, MEMORY_GROWTH, 0.0, "", advice, because=(measured,))]
