"""The one ledger of a cell's lost time. Findings, the split of the loss and the POP factors all read it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median

from msgspec.structs import replace

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.model import Cell, Loss, RunKind, TimeBreakdown
from pytest_pascal.stats import SHORTEST
from pytest_pascal.trace.accounting import (
    COLLECTIVE,
    IMBALANCE,
    LATE_RECEIVER,
    LATE_SENDER,
    LOCK,
    OVERHEAD,
    SERIAL,
)

SYNCHRONISATION, INFLATION = "synchronisation", "inflation"
HANDING_OVER = (OVERHEAD, LOCK, LATE_RECEIVER)
FOR_A_RANK = (LATE_SENDER, LATE_RECEIVER, COLLECTIVE)
REPLAYED = (SERIAL, IMBALANCE, *HANDING_OVER)
BASELINE_WAITS = "the baseline's own waits"


def breakdowns_of(estimates: Estimates, cell: Cell, kind: RunKind = RunKind.TIMED) -> list[TimeBreakdown]:
    runs = estimates.traced_runs(cell) if kind is RunKind.TIMED else estimates.runs(cell, kind)
    # Where the hooks cost timed runs too much. A count that had none was profiled on too few CPUs.
    if kind is RunKind.TIMED and estimates.runs(cell) and not any(run.breakdown for run in runs):
        runs = estimates.runs(cell, RunKind.PROFILE)
    return sorted((run.breakdown for run in runs if run.breakdown), key=lambda each: each.seconds)


def pooled_breakdown(estimates: Estimates, cell: Cell, kind: RunKind = RunKind.TIMED) -> TimeBreakdown | None:
    """Gives the run of middling length, with each loss replaced by its median over all runs."""
    if not (breakdowns := breakdowns_of(estimates, cell, kind)):
        return None
    typical = breakdowns[(len(breakdowns) - 1) // 2]
    shares: dict[tuple[str, ...], list[float]] = defaultdict(lambda: [0.0] * len(breakdowns))
    examples: dict[tuple[str, ...], Loss] = {}
    for number, breakdown in enumerate(breakdowns):
        for loss in breakdown.losses:
            key = (loss.cause, loss.location, loss.other if loss.cause == SERIAL else "")
            shares[key][number] += loss.share
            if breakdown is typical or key not in examples:
                examples[key] = max(examples.get(key, loss), loss, key=lambda each: each.share)
    losses = [
        replace(examples[key], share=median(values)) for key, values in shares.items() if median(values) > 0
    ]
    shown = next((breakdown for breakdown in breakdowns if breakdown.timeline), typical)
    losses.sort(key=lambda loss: -loss.share)
    return replace(typical, losses=losses, timeline=shown.timeline, worst=shown.worst)


def waits_for_others(estimates: Estimates, cell: Cell) -> float:
    """Gives the most of all workers' time that they can have waited for threads which other processes held
    up."""
    return median(run.contended_share for run in estimates.runs(cell)) * (cell.workers - 1) / cell.workers


def own_part(waits: float, excused: float, known: float = 0.0) -> float:
    """Gives the fraction of measured waits that is the code's.

    None of them is, unless they exceed the share that is `excused` by more than the share that is `known`
    already."""
    return 1 - excused if waits - excused > known else 0.0


def with_replayed_waits(
    measured: TimeBreakdown, replayed: TimeBreakdown | None, excused: float
) -> TimeBreakdown:
    """Takes the waits of threads that shared CPUs from the replay.

    A replay does not see what it costs to hand over a lock, work or a message. So of those waits, the
    measured ones count as far as they are the code's own. Without a replay the others stay: what looks uneven
    may prove serial, and no neighbour causes that."""
    losses = [loss for loss in measured.losses if loss.cause not in REPLAYED]
    known = (
        replayed.losses if replayed else [loss for loss in measured.losses if loss.cause not in HANDING_OVER]
    )
    for cause in REPLAYED:
        seen, found = ([loss for loss in each if loss.cause == cause] for each in (measured.losses, known))
        own = own_part(sum(loss.share for loss in seen), excused, sum(loss.share for loss in found))
        if cause in HANDING_OVER and own:
            found = [replace(loss, share=loss.share * own) for loss in seen]
        losses += found
    return replace(measured, losses=sorted(losses, key=lambda loss: -loss.share))


def busy_share(estimates: Estimates, cell: Cell) -> float:
    shares = [sum(each.busy) / (each.seconds * cell.workers) for each in breakdowns_of(estimates, cell)]
    return median(shares) if shares else 1.0


def useful_share(estimates: Estimates, cell: Cell) -> float:
    """Gives the baseline's work, as a share of the cell's workers x time."""
    return estimates.efficiency(cell) * busy_share(estimates, estimates.baseline(cell))


def inflation(estimates: Estimates, cell: Cell) -> float:
    """Gives the share of all workers' time by which their work exceeds the baseline's."""
    return busy_share(estimates, cell) - useful_share(estimates, cell)


def _idle_share(estimates: Estimates, cell: Cell) -> float:
    """Gives the workers' idle share.

    Where the work got cheaper, idleness costs no more than was lost in all."""
    return max(1 - max(busy_share(estimates, cell), useful_share(estimates, cell)), 0.0)


def within_the_loss(estimates: Estimates, cell: Cell, breakdown: TimeBreakdown) -> TimeBreakdown:
    """Scales a breakdown down where its losses add up to more than the efficiency lacks."""
    total = sum(loss.share for loss in breakdown.losses)
    if not estimates.has_ratio(cell) or total <= (idle := _idle_share(estimates, cell)):
        return breakdown
    return replace(
        breakdown, losses=[replace(loss, share=loss.share * idle / total) for loss in breakdown.losses]
    )


def _uneven_share(breakdown: TimeBreakdown, workers: int) -> float:
    """Says what would be lost if the busiest worker never waited, and the others waited only for it."""
    return (max(breakdown.busy, default=0.0) - sum(breakdown.busy) / workers) / breakdown.seconds


def split_losses(
    estimates: Estimates, cell: Cell, breakdown: TimeBreakdown, losses: Sequence[Loss]
) -> dict[str, float]:
    """Adds up to 1 - efficiency. Inflation is negative only where the efficiency is above 1. A rank's wait
    is no communication where one rank has all the work, or as far as the ranks' work is uneven."""
    parts = dict.fromkeys((SERIAL, IMBALANCE, SYNCHRONISATION, OVERHEAD), 0.0)
    for loss in losses:
        parts[loss.cause if loss.cause in parts else SYNCHRONISATION] += loss.share
    serial = sum(loss.share * loss.serial for loss in losses)
    for_ranks = sum(loss.share for loss in losses if loss.cause in FOR_A_RANK) - serial
    uneven = _uneven_share(breakdown, cell.workers) - serial - parts[SERIAL] - parts[IMBALANCE]
    for cause, share in ((SERIAL, serial), (IMBALANCE, max(min(uneven, for_ranks), 0.0))):
        parts[cause] += share
        parts[SYNCHRONISATION] -= share
    parts[OVERHEAD] += max(_idle_share(estimates, cell) - sum(parts.values()), 0)  # too small to have a line
    parts[INFLATION] = 1 - useful_share(estimates, cell) - sum(parts.values())
    if estimates.baseline(cell).workers > 1:  # efficiency is relative to it, so these count as a gain
        parts[BASELINE_WAITS] = 1 - estimates.efficiency(cell) - sum(parts.values())
    return parts


def pop_factors(losses: Mapping[str, float]) -> dict[str, float]:
    """Gives the POP Centre of Excellence's factors, with serialisation apart as TALP has it.

    Each is what is left after its loss, of what was left before. Their product is the efficiency."""
    groups: dict[str, tuple[str, ...]] = {
        "serialisation": (SERIAL,),
        "load balance": (IMBALANCE,),
        "communication efficiency": (SYNCHRONISATION, OVERHEAD),
        "computation scaling": (INFLATION,),
    }
    groups |= {BASELINE_WAITS: (BASELINE_WAITS,)} if BASELINE_WAITS in losses else {}
    factors, left = {}, 1.0
    for name, parts in groups.items():
        before, left = left, left - sum(losses[part] for part in parts)
        factors[name] = left / max(before, SHORTEST)
    return factors
