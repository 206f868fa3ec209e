"""One program's measurement: calls of the product, with plain rounds before and between them."""

from __future__ import annotations

import functools
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from benchmarks.field.plain import COUNTS, PlainRun, plain_round, plain_run
from benchmarks.field.process import FieldError
from benchmarks.field.product import ProductCall, call_product
from benchmarks.field.program import Program, Workload, prepare

MARGIN = 0.1  # from the true efficiency to each threshold
BOUND_AT = 32
CALLS = ("below", "above", "bound", "overhead")
SURVEYED_CALLS = ("fresh", "cached")  # a threshold and a bound in one test, without and with a cached survey
COMPARISONS = ("compared", "unchanged")
TIMED_CALLS = (*SURVEYED_CALLS, *COMPARISONS)  # These have the default budget.
LOW_BOUND = 0.02  # that any program meets at that count


@dataclass(frozen=True)
class Plan:
    cache: Path
    long: bool = False
    scale: float = 1.0  # of the sizes
    rounds: int = 8
    rate: str = "0.2"
    calls: tuple[str, ...] = CALLS
    budget: float | None = None  # the product's setting
    limit: float | None = None  # seconds for one call of the product
    repetitions: int | None = None  # the product's setting, in every call


@dataclass
class Measurement:
    name: str
    runtime: str
    size: int
    version: str = ""
    has_lines: bool = False
    plain: list[PlainRun] = field(default_factory=list)
    calls: dict[str, ProductCall] = field(default_factory=dict)
    problem: str = ""  # why the program could not be measured, through no fault of the product

    def seconds(self, threads: int) -> list[float]:
        return [run.seconds for run in self.plain if run.threads == threads]

    @property
    def times(self) -> list[float]:
        """The true time at each count."""
        return [median(self.seconds(threads)) for threads in COUNTS]

    @property
    def efficiency(self) -> float:
        """The median over rounds, since runs next to each other share the machine's speed."""
        pairs = zip(self.seconds(COUNTS[0]), self.seconds(COUNTS[-1]), strict=True)
        return median(serial / parallel for serial, parallel in pairs) / COUNTS[-1]

    @property
    def round_wall(self) -> float:
        """Seconds to run the program once at each count."""
        return sum(median(run.wall for run in self.plain if run.threads == threads) for threads in COUNTS)


def _call(kind: str, workload: Workload, so_far: Measurement, plan: Plan) -> ProductCall:
    limit = plan.limit or 60 + 30 * so_far.round_wall
    usual = "auto" if kind in TIMED_CALLS else max(10, round(3 * so_far.round_wall))
    budget = usual if plan.budget is None else plan.budget
    call = functools.partial(call_product, workload, limit=limit, budget=budget)
    if kind == "bound":
        return call(plan.rate, bound_at=BOUND_AT, repetitions=plan.repetitions or 2)
    if kind == "overhead":  # whole runs, so that no error of an estimate is in it
        return call("1", repetitions=plan.repetitions or 3)
    threshold = max(round(so_far.efficiency + (MARGIN if kind == "above" else -MARGIN), 3), 0.01)
    if kind in ("fresh", *COMPARISONS):
        shutil.rmtree(workload.folder / ".pascal", ignore_errors=True)
    if kind in COMPARISONS:
        return call(plan.rate, against=kind)
    if kind in SURVEYED_CALLS:
        return call(plan.rate, min_efficiency=threshold, min_structural_efficiency={BOUND_AT: LOW_BOUND})
    return call(plan.rate, min_efficiency=threshold, repetitions=plan.repetitions or "auto")


def _interleave(workload: Workload, measurement: Measurement, plan: Plan) -> None:
    """Half of the rounds come first, to set the thresholds. The rest are dealt out behind the calls."""
    plain_run(workload, COUNTS[-1], 0)  # not counted: it brings the program's files into memory
    first = (plan.rounds + 1) // 2
    for number in range(first):
        measurement.plain += plain_round(workload, number)
    later = range(first, plan.rounds)
    for index, kind in enumerate(plan.calls):
        measurement.calls[kind] = _call(kind, workload, measurement, plan)
        start, stop = (len(later) * edge // len(plan.calls) for edge in (index, index + 1))
        for number in later[start:stop]:
            measurement.plain += plain_round(workload, number)


def measure(program: Program, plan: Plan) -> Measurement:
    size = max(round(plan.scale * (program.long if plan.long and program.long else program.short)), 1)
    measurement = Measurement(program.name, program.runtime, size)
    with tempfile.TemporaryDirectory(prefix=f"field-{program.name}-", ignore_cleanup_errors=True) as folder:
        try:
            workload = prepare(program, size, plan.cache, Path(folder))
            measurement.version = workload.installed.version
            measurement.has_lines = bool(program.binary) and workload.installed.has_lines(program.binary)
            _interleave(workload, measurement, plan)
        except FieldError as error:
            measurement.problem = str(error)
    return measurement
