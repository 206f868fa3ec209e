"""How often the verdict is right on the yardstick's commands, at default settings, beside pytest-benchmark.

It takes the programs that are plain command lines. Their work is changed through the size of their input."""

from __future__ import annotations

import argparse
import dataclasses
import math
import shlex
import shutil
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean, median, stdev

from benchmarks.field import process
from benchmarks.field import program as field
from benchmarks.field.catalogue import CATALOGUE
from benchmarks.field.install import DebianSource, default_cache
from benchmarks.field.plain import LIMIT, POOL_SIZES, physical_cores
from benchmarks.gate import STATES, machine, met, their_failures
from benchmarks.harness import WORK, built, header, measure, row, sources
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.programs.command import Command
from pytest_pascal.report.summary import changes
from pytest_pascal.verdicts.implied import time_changes

PROGRAMS = [name for name, program in CATALOGUE.items() if type(program.run) is field.Command]
PARTS = ("same", "more", "threshold", "ratio")
TRUE_ROUNDS, DISTANCE, MOST_BIAS = 20, 0.1, 0.02
FOOTPRINTS = ((256, 768), (768, 2048), (2048, 16384))  # kilobytes, on both sides of usual cache sizes


@dataclasses.dataclass(frozen=True)
class Target:
    name: str
    right: str  # the outcome
    least_right: float
    most_wrong: float = 1.0


SAME = Target("the same work", "pass", 0.95, 1 / 200)
MORE = Target("15% more work", "fail", 0.95)
SLIGHTLY_MORE = Target("6% more work, tolerance 3%", "fail", 0.9)
BELOW = Target("a threshold 0.1 below", "pass", 0.85, 0.01)
ABOVE = Target("a threshold 0.1 above", "fail", 0.85, 0.01)


@dataclasses.dataclass(frozen=True)
class Build:
    """A program with its input in a folder of its own."""

    kernel: Command
    arguments: Sequence[str]

    @classmethod
    def of(cls, program: field.Program, size: int, cache: Path) -> Build:
        assert isinstance(program.run, field.Command)
        folder = Path(tempfile.mkdtemp(prefix=program.name, dir=WORK))
        env = field.prepare(program, size, cache, folder).installed.env
        command, *arguments = program.run.words
        path = shutil.which(command, path=env.get("PATH")) or command
        return cls(Command((path,), folder, env=env), arguments)

    @property
    def line(self) -> str:
        return shlex.join([*self.kernel.argv, *self.arguments]).replace("__nt__", "2")

    def plain_seconds(self) -> float:
        cpus, env = ",".join(map(str, physical_cores()[:2])), dict.fromkeys(POOL_SIZES, "2")
        words = ["taskset", "--cpu-list", cpus, *shlex.split(self.line)]
        return process.check(words, self.kernel.cwd, LIMIT, {**self.kernel.env, **env}).seconds


def another_build(program: field.Program) -> Build:
    """Compiles it with another layout where there are sources. A packaged one only gets another stack."""
    cache = default_cache()
    if isinstance(package := program.package, DebianSource):
        aligned = dataclasses.replace(package, build=f"{package.build} -falign-functions=64 -falign-loops=32")
        program, cache = dataclasses.replace(program, package=aligned), cache / "aligned"
    build = Build.of(program, program.short, cache)
    kernel = dataclasses.replace(build.kernel, env={**build.kernel.env, "PADDING": "x" * 1234})
    return Build(kernel, build.arguments)


def in_sequence(new: Build, old: Build) -> float:
    """Gives the ratio of four plain runs, in an order that cancels a steady drift."""
    first, second, third, fourth = (build.plain_seconds() for build in (new, old, old, new))
    return math.sqrt(first * fourth / (second * third))


def by_turns(new: Build, old: Build, rounds: int) -> float:
    settings = {"inputs": [old.arguments], "repetitions": rounds, "predict": [], "budget": 0}
    sweep = measure(new.kernel, old.kernel, explain=False, **settings)
    assert sweep.reference, sweep.verdicts
    return time_changes(sweep.reference, sweep)[sweep.cells[-1]]


def with_more_work(program: field.Program, old: Build) -> list[Build]:
    """Sizes it for 15% and 6% more time, by the power of the size that the time follows."""
    larger = round(1.5 * program.short)
    ratio = by_turns(Build.of(program, larger, default_cache()), old, rounds=3)
    power = math.log(ratio) / math.log(larger / program.short)
    sizes = (math.ceil(program.short * more ** (1 / power)) for more in (1.15, 1.06))
    return [Build.of(program, size, default_cache()) for size in sizes]


class Trials:
    def __init__(self, count: int, states: Sequence[bool]) -> None:
        self._count, self._states = count, states
        self._totals: dict[tuple[Target, bool], Counter[str]] = defaultdict(Counter)
        columns = ["Program", "Case", "Machine", "Median figure", "Right", "Wrong", "Of", "Seconds"]
        header([*columns, "pytest-benchmark right"])

    def make(self, name: str, target: Target, new: Build, old: Build | None, **settings: object) -> None:
        for busy in self._states:
            with machine(busy):
                begun = time.monotonic()
                sweeps = [
                    measure(new.kernel, old and old.kernel, False, inputs=[new.arguments], **settings)
                    for _ in range(self._count)
                ]
                seconds = (time.monotonic() - begun) / self._count
                theirs = self._right_by_pytest_benchmark(target, new, old, settings) if old else 0
            gains = [bool(target is SAME and changes(sweep)) for sweep in sweeps]
            outcomes = ["gain" if gain else sweep.outcome for sweep, gain in zip(sweeps, gains, strict=True)]
            right = outcomes.count(target.right)
            wrong = self._count - right - outcomes.count("inconclusive")
            figure = median(
                time_changes(sweep.reference, sweep)[sweep.cells[-1]]
                if sweep.reference
                else Estimates(sweep).efficiency(sweep.cells[-1])
                for sweep in sweeps
            )
            self._totals[target, busy].update(right=right, wrong=wrong, trials=self._count, theirs=theirs)
            counts = right, wrong, self._count, f"{seconds:.1f}", theirs if old else ""
            row(name, target.name, STATES[busy], f"{figure:.3f}", *counts)

    def _right_by_pytest_benchmark(
        self, target: Target, new: Build, old: Build, settings: dict[str, object]
    ) -> int:
        """It gets the same tolerance."""
        percent = 3 if "time_tolerance" in settings else 9
        lines = (
            shlex.join(["env", "--chdir", str(each.kernel.cwd)]) + f" {each.line}" for each in (old, new)
        )
        folder, env = Path(tempfile.mkdtemp(dir=WORK)), {**old.kernel.env, **dict.fromkeys(POOL_SIZES, "2")}
        failed = their_failures(next(lines), next(lines), self._count, folder, env, percent)
        return failed if target.right == "fail" else self._count - failed

    def print_totals(self) -> None:
        header(["Case", "Machine", "Right", "Wrong", "Of", "pytest-benchmark right", "Target"])
        for (target, busy), total in self._totals.items():
            right, wrong, trials = total["right"], total["wrong"], total["trials"]
            is_met = right >= target.least_right * trials and wrong <= target.most_wrong * trials
            theirs = "" if target in (BELOW, ABOVE) else total["theirs"]
            row(target.name, STATES[busy], right, wrong, trials, theirs, met(is_met))


def ratios(pairs: Sequence[tuple[str, Build, Build]], count: int) -> None:
    """The two ways alternate, since what a larger table costs changes with the host's other guests."""
    header(["Change", "By turns", "In sequence", "Standard error of their difference", "Target"])
    for name, new, old in pairs:
        blocks = [(by_turns(new, old, rounds=1), in_sequence(new, old)) for _ in range(count)]
        turns, plain = map(geometric_mean, zip(*blocks, strict=True))
        error = stdev(math.log(one / other) for one, other in blocks) / math.sqrt(count)
        row(name, f"{turns:.3f}", f"{plain:.3f}", f"{error:.1%}", met(abs(turns / plain - 1) <= MOST_BIAS))


def footprint(kilobytes: int) -> Build:
    return Build(Command((built(sources("footprint.c", f"-DKILOBYTES={kilobytes}")),), WORK), [])


def true_efficiency(build: Build, rounds: int) -> float:
    """Gives the median of the rounds on even CPUs."""
    sweep = measure(build.kernel, inputs=[build.arguments], repetitions=rounds, budget=0)
    estimates, (one, two) = Estimates(sweep), sweep.cells
    alone, shared = estimates.seconds(one), estimates.seconds(two)
    return median(alone[number] / shared[number] / 2 for number in estimates.efficiency_ratio(two).rounds)


def main(words: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks verdicts", description=__doc__)
    add = parser.add_argument
    add("--programs", nargs="+", choices=PROGRAMS, default=PROGRAMS)
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--machines", nargs="+", choices=list(STATES.values()), default=list(STATES.values()))
    add("--trials", type=int, default=20, help="of each case, on each program and machine (default: 20)")
    add("--true-rounds", type=int, default=TRUE_ROUNDS, help="for a true efficiency (default: %(default)s)")
    add("--blocks", type=int, default=30, help="of both ways, for a ratio (default: %(default)s)")
    given = parser.parse_args(words)
    trials, pairs = Trials(given.trials, [busy for busy in STATES if STATES[busy] in given.machines]), []
    for name in given.programs:
        program = CATALOGUE[name]
        old = Build.of(program, program.short, default_cache())
        if "same" in given.parts:
            trials.make(name, SAME, another_build(program), old)
        if {"more", "ratio"}.intersection(given.parts):
            more, slightly_more = with_more_work(program, old)
            pairs.append((f"{name}, more work", more, old))
        if "more" in given.parts:
            trials.make(name, MORE, more, old)
            trials.make(name, SLIGHTLY_MORE, slightly_more, old, time_tolerance=0.03)
        if "threshold" in given.parts:
            truth = true_efficiency(old, given.true_rounds)
            trials.make(name, BELOW, old, None, min_efficiency=truth - DISTANCE)
            trials.make(name, ABOVE, old, None, min_efficiency=truth + DISTANCE)
    trials.print_totals()
    if "ratio" in given.parts:
        pairs += [
            (f"a table of {new} kB for {old}", footprint(new), footprint(old)) for old, new in FOOTPRINTS
        ]
        ratios(pairs, max(given.blocks, 2))
