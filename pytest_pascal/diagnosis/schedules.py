"""Advice on an uneven loop's schedule. It is played through first, with the cost of handing out chunks."""

from __future__ import annotations

import heapq
import re
from dataclasses import dataclass

import numpy as np

from pytest_pascal.analysis.ledger import pooled_breakdown
from pytest_pascal.diagnosis.constructs import region_around
from pytest_pascal.diagnosis.directives import LOOP, WORK_SHARING, Directive
from pytest_pascal.diagnosis.facts import Case
from pytest_pascal.diagnosis.source import Source, split
from pytest_pascal.model import Cell, ReplayRun, RunKind, largest
from pytest_pascal.model.replay import Operation
from pytest_pascal.model.target import Price
from pytest_pascal.prediction.charges import DEAREST
from pytest_pascal.prediction.prices import quote
from pytest_pascal.shorten.kinds import method_of
from pytest_pascal.trace.accounting import IMBALANCE
from pytest_pascal.trace.arrays import TINY, Floats

HAND_OUTS_IN_A_CHUNK = 200  # A chunk lasts as long as this many, so that they cost half a per cent.
CHUNKS_FOR_A_THREAD = 16  # With more, the last chunk is no longer what threads wait for.
LARGE_TEAM = 32
NO_SHARE = 0.01  # of the largest: what a thread without iterations spends on entering the loop
WORTH_IT = 0.03  # of efficiency, at some count
BY_HAND = "Split the work by its cost, or in smaller pieces that workers take as they come free"
C_LOOP = re.compile(
    r"for\s*\([^;=]*=\s*([^;]+);\s*\w+\s*(?:<=?|!=)\s*([^;]+);\s*(?:\w+\s*\+\+|\+\+\s*\w+)\s*\)"
)
FORTRAN_LOOP = re.compile(
    r"\bdo\s+(?:\d+\s+)?\w+\s*=\s*([^,]+),\s*((?:[^,(]|\([^)]*\))+?)\s*$", re.IGNORECASE
)


@dataclass(frozen=True)
class LoopCosts:
    parts: Floats  # seconds of equal parts of its range, over all its entries
    entries: float
    iterations: int = 0  # where they are known

    def seconds(self, chunks: int, threads: int, hand_out: float) -> float:
        """Plays it through with so many chunks, each of which goes to the thread that is free first."""
        done = np.concatenate(([0.0], np.cumsum(self.parts)))
        costs = np.diff(np.interp(np.linspace(0, len(self.parts), chunks + 1), np.arange(len(done)), done))
        clocks = [0.0] * threads
        for cost in costs.tolist():
            heapq.heapreplace(clocks, clocks[0] + cost + hand_out * self.entries)
        return max(*clocks, chunks * hand_out * self.entries)


def _is_within(case: Case, place: str, location: str) -> bool:
    region = region_around(case, location)
    return bool(region[0]) and split(place)[0] == split(location)[0] and region_around(case, place) == region


def _from_marks(case: Case, location: str) -> LoopCosts | None:
    for run in case.estimates.runs(case.estimates.baseline(case.cell))[:1]:
        for loop in run.loops:
            if method_of(loop).independent and _is_within(case, loop.location, location):
                return LoopCosts(
                    np.array(loop.cost) * loop.length / len(loop.cost) * loop.entries,
                    loop.entries,
                    loop.length,
                )
    return None


def _from_replays(case: Case, location: str, is_split_evenly: bool) -> LoopCosts | None:
    """Takes the threads' shares in the widest replay. Under a plain static split they follow the range."""
    runs = [
        run for run in case.estimates.sweep.replay_runs if run.cell.input == case.cell.input and run.replay
    ]
    for run in sorted(runs, key=lambda run: -run.cell.workers):
        for shares in (own for place, own in run.shares.items() if _is_within(case, place, location)):
            parts = np.trim_zeros(np.where(np.array(shares) < NO_SHARE * max(shares), 0, shares), "b")
            is_all = is_split_evenly and len(parts) < len(shares)  # The loop has no more iterations.
            parts = parts if is_split_evenly else np.array([float(sum(shares))])
            return LoopCosts(parts, _entries(case, run, location), len(parts) if is_all else 0)
    return None


def _entries(case: Case, run: ReplayRun, location: str) -> float:
    meetings = (Operation.REGION, Operation.BARRIER)
    burdens = (run.replay.burdens if run.replay else None) or ()
    counts = (
        each.count
        for each in burdens
        if each.operation in meetings and _is_within(case, each.location, location)
    )
    return max(counts, default=1.0)


def _constant(source: Source, text: str) -> str:
    """Gives a name's value, if the file sets it to one number and never again."""
    code, name = "\n".join(source.uncommented), re.escape(text)
    values = re.findall(rf"(?:#\s*define\s+{name}\s|\b{name}\s*[-+*/]?=(?!=))\s*([^,;}}\n]*)", code)
    return values[0].strip() if len(values) == 1 and values[0].strip().isdecimal() else text


def _length(source: Source, directive: Directive) -> str:
    """Gives the loop's number of iterations, or else an expression for it. It is empty for any other form."""
    following = source.uncommented[directive.line + 1 : directive.line + 4]
    if not (
        found := next(
            filter(None, (C_LOOP.search(line) or FORTRAN_LOOP.search(line) for line in following)), None
        )
    ):
        return ""
    first, last = (_constant(source, text.strip()) for text in found.groups())
    if first.isdecimal():
        return last if re.fullmatch(r"[\w.%]+(->\w+)*(\(\))?", last) else f"({last})"
    return f"({last} - ({first}))"


def _gain(
    case: Case, location: str, cell: Cell, costs: LoopCosts, chunks: int, share: float | None
) -> float | None:
    """Gives the efficiency that the chunks add at a cell. `share` is what the loop loses there, if known."""
    estimates, replayed = case.estimates, pooled_breakdown(case.estimates, cell, RunKind.REPLAY)
    if not replayed or not (bound := estimates.structural_efficiency(cell)):
        return None
    own = (
        loss
        for loss in replayed.losses
        if loss.cause == IMBALANCE and _is_within(case, loss.location, location)
    )
    lost = (sum(loss.share for loss in own) if share is None else share) * replayed.seconds
    price = quote(estimates.sweep.target, Price.CACHE_LINE, cell.threads)
    after = costs.seconds(chunks, cell.threads, price.seconds * price.spread**DEAREST)
    saved = (costs.parts.sum() / cell.threads + lost - after) / replayed.seconds
    now = min(estimates.efficiency(cell), bound) if estimates.has_ratio(cell) else bound
    return float(min(now / max(1 - saved, TINY), 1.0) - now)


def _counts_to_check(case: Case) -> list[Cell]:
    """Gives the largest count that was timed, and the large one that is judged or else replayed."""
    estimates = case.estimates
    timed = largest(cell for cell in estimates.cells if cell.input == case.cell.input)
    replayed = {run.cell for run in estimates.sweep.replay_runs if run.cell.input == case.cell.input}
    large = min(
        replayed,
        key=lambda cell: (cell != case.cell or cell == timed, abs(cell.threads - LARGE_TEAM)),
        default=None,
    )
    return [cell for cell in dict.fromkeys((timed, large)) if cell and cell.threads > 1]


def schedule_advice(case: Case, location: str, share: float, only_with_chunks: bool = False) -> str:
    """Gives a clause, only if it gains at some count and loses at none.

    With `only_with_chunks`, a loop without a chunk size gets no advice: its iterations are too few."""
    source, line = case.sources.at(location)
    if not source or not (loops := source.directives(LOOP, line, line)):
        return "" if only_with_chunks else BY_HAND
    now = loops[0].schedule or "the default schedule(static)"
    kind = "".join(now.partition("(")[2].rpartition(":")[2].lower().split()).removesuffix(")")
    if only_with_chunks and ("," not in kind or kind.endswith(",1")):
        return ""
    too_few = f"It uses {now}. No chunk size helps: its iterations are too few or one is too long. Split them"
    if kind in ("dynamic", "dynamic,1"):
        return too_few
    is_alone = len(source.directives(WORK_SHARING, *region_around(case, location))) == 1
    if not (
        costs := _from_marks(case, location) or _from_replays(case, location, kind == "static" and is_alone)
    ):
        return ""
    length = str(costs.iterations) if costs.iterations else _length(source, loops[0])
    hand_out = quote(case.estimates.sweep.target, Price.CACHE_LINE, LARGE_TEAM).seconds
    affordable = costs.parts.sum() / costs.entries / (HAND_OUTS_IN_A_CHUNK * hand_out)
    chunks = int(max(min(affordable, CHUNKS_FOR_A_THREAD * max(LARGE_TEAM, case.cell.threads)), 1))
    if length.isdecimal():
        size = max(int(length) // chunks, 1)
        chunks, clause = -(-int(length) // size), f"schedule(dynamic, {size})"
    else:
        clause = f"schedule(dynamic, 1 + {length or 'ITERATIONS'} / {chunks})"
    gains = {
        cell.threads: gain
        for cell in _counts_to_check(case)
        if (gain := _gain(case, location, cell, costs, chunks, share if cell == case.cell else None))
        is not None
    }
    if not gains or max(gains.values()) < WORTH_IT or min(gains.values()) < -WORTH_IT / 3:
        is_brief = affordable < CHUNKS_FOR_A_THREAD * case.cell.threads
        return (
            ""
            if not gains
            else "Each pass is too brief for chunks to pay. Split its range by cost"
            if is_brief
            else too_few
        )
    predicted = " and ".join(f"{max(gain, 0):.2f} at {threads} threads" for threads, gain in gains.items())
    return f"It uses {now}. With the cost of handing out chunks, {clause} is predicted to gain {predicted}."
