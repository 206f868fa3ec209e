"""Today's rules beside the first release's, on tests that are drawn from the same pools of real runs.

A pool is recorded once and kept beside the public programs, so that new rules meet the same runs."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import median

from msgspec.structs import replace

from benchmarks import gate
from benchmarks.field.catalogue import CATALOGUE
from benchmarks.field.install import default_cache
from benchmarks.harness import header, row, sources
from benchmarks.pools import engines
from benchmarks.pools.recording import record, record_public
from pytest_pascal import stats
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.checks.evidence import TIME, conditions
from pytest_pascal.model import RunKind, Sweep
from pytest_pascal.store import codec

TRIALS = 25  # from each pool
PUBLIC_ROUNDS, GATE_ROUNDS = 18, 20
MIRRORED_ROUNDS = 1_000_000  # beyond the number of any round that was recorded
THRESHOLDS = ((-0.1, 15), (0, 15), (0.1, 15), (0.2, 15), (0.1, 60))  # from the truth, and the budget
BESIDE_BURSTS = ("fasttree", "rebound", "kmeans", "gromacs")  # those with short rounds
CHANGES = [change for change in gate.CHANGES if change != "FALSE_SHARING"]  # that one is sized by timing
ENGINES = {"now": engines.now, "first release": engines.released}
OUTCOMES = ("pass", "fail", "inconclusive")

Tallies = dict[tuple[str, str], Counter[str]]


def kept_pool(name: str, busy: bool, make: Callable[[Path], object]) -> Sweep:
    file = default_cache() / "pools" / f"{name}-{gate.STATES[busy]}"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        with gate.machine(busy):
            make(file)
    return codec.decode(file.read_bytes(), Sweep)


def public_pool(name: str, busy: bool = False) -> Sweep:
    return kept_pool(name, busy, functools.partial(record_public, name, PUBLIC_ROUNDS))


def gate_pool(change: str, kind: str, busy: bool) -> Sweep:
    new, old = (sources("gate.c", *gate.KINDS[kind], *own) for own in ([f"-D{change}"], []))
    return kept_pool(
        f"{change}-{kind}",
        busy,
        lambda file: file.write_bytes(codec.encode(record(new, old, GATE_ROUNDS, inputs=[1]))),
    )


def mirrored(pool: Sweep) -> Sweep:
    """Each round also with the commits exchanged. Two samples of one program differ by chance, and a test
    that draws more rounds than the pool has would rightly find that difference."""
    assert pool.reference

    def both(own: Sweep, other: Sweep) -> Sweep:
        copies = (replace(run, round=run.round + MIRRORED_ROUNDS) for run in other.runs)
        return replace(own, runs=[*own.runs, *copies])

    return replace(both(pool, pool.reference), reference=both(pool.reference, pool))


def truth(pool: Sweep) -> float:
    return Estimates(pool, deciding=True).efficiency_estimate(pool.cells[-1]).value


def _draw(tallies: Tallies, case: str, pool: Sweep, trials: int, settings: Mapping[str, object]) -> None:
    for name, engine in ENGINES.items():
        tallies[case, name].update(engine(pool, trials, settings))


def _show(title: str, tallies: Tallies) -> None:
    header([title, "Rules", "Tests", *map(str.capitalize, OUTCOMES), "Seconds"])
    for (case, name), tally in tallies.items():
        shares = (f"{tally[outcome] / tally['tests']:.1%}" for outcome in OUTCOMES)
        row(case, name, tally["tests"], *shares, f"{tally['seconds'] / tally['tests']:.1f}")


def _reading(names: Sequence[str]) -> None:
    """The time from the end of a run to the start of the next holds all of its analysis, and the next
    one's imports if it is in Python."""
    ratios: dict[RunKind, dict[str, float]] = defaultdict(dict)
    for name in names:
        runs, own = sorted(public_pool(name).runs, key=lambda run: run.started), defaultdict(list)
        for run, following in itertools.pairwise(runs):
            own[run.kind].append((following.started - run.started) / run.wall - 1)
        for kind, values in own.items():
            ratios[kind][name] = median(values)
    header(["Kind of run", "Time until the next, over its own: median", "Most"])
    for kind, found in ratios.items():
        worst = max(found, key=found.__getitem__)
        row(kind.name.lower(), f"{median(found.values()):.2f}", f"{found[worst]:.2f} ({worst})")


def _steadying(names: Sequence[str]) -> None:
    """A gauge that this processor's noise does not slow leaves the spread as it was."""
    header(["Program", "Follows the gauge to the power", "Spread of its times as taken", "Steadied"])
    for name in names:
        evidence = Estimates(pool := public_pool(name), deciding=True)
        times = evidence.values(TIME, pool.cells[0])  # of the runs that were not disturbed
        runs = [run for run in evidence.runs(pool.cells[0]) if run.round in times]
        steadied = [math.log(times[run.round]) for run in runs]
        factors = [math.log(evidence.steadying.factor(conditions(run))) for run in runs]
        taken = [time - factor for time, factor in zip(steadied, factors, strict=True)]
        spreads = (f"{stats.deviation(each):.1%}" for each in (taken, steadied))
        row(name, f"{evidence.steadying.sensitivity.value:.2f}", *spreads)


def _thresholds(names: Sequence[str], trials: int) -> None:
    tallies: Tallies = defaultdict(Counter)
    for name, (distance, budget) in itertools.product(names, THRESHOLDS):
        pool, case = public_pool(name), f"{distance:+} from the truth, budget {budget}"
        settings = {"min_efficiency": truth(pool) + distance, "budget": budget}
        _draw(tallies, case, pool, trials, settings)
        if name in BESIDE_BURSTS and distance < 0:
            _draw(tallies, f"{case}, beside bursts", public_pool(name, busy=True), trials, settings)
    _show("Threshold", tallies)
    _steadying(names)
    _reading(names)


def _changes(changes: Sequence[str], trials: int) -> None:
    tallies: Tallies = defaultdict(Counter)
    for change, busy, kind in itertools.product(changes, gate.STATES, gate.KINDS):
        case, pool = f"{change}, {gate.STATES[busy]}", gate_pool(change, kind, busy)
        _draw(tallies, case, pool, trials, {"budget": gate.BUDGET})
        if change == "NONE":
            _draw(tallies, f"{case}, mirrored", mirrored(pool), trials, {"budget": gate.BUDGET})
    _show("Change", tallies)


def main(effort: float, only: str) -> None:
    """`only`: parts of the names of programs or changes, with commas between."""
    trials = max(round(TRIALS * effort), 1)
    for names, compare in ((CATALOGUE, _thresholds), (CHANGES, _changes)):
        if chosen := [name for name in names if any(part in name for part in only.split(","))]:
            compare(chosen, trials)
