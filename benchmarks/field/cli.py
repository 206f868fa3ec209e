"""`python -m benchmarks field`."""

from __future__ import annotations

import argparse
import json
import platform
import signal
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from benchmarks.field import files, table
from benchmarks.field.catalogue import CATALOGUE
from benchmarks.field.figures import figures
from benchmarks.field.install import default_cache
from benchmarks.field.measure import CALLS, TIMED_CALLS, Measurement, Plan, measure
from benchmarks.field.plain import physical_cores
from benchmarks.field.product import FAULTS
from benchmarks.field.program import Program


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, got {text!r}")
    return int(text)


def _calls(text: str) -> tuple[str, ...]:
    if unknown := set(text.split(",")) - {*CALLS, *TIMED_CALLS}:
        raise argparse.ArgumentTypeError(f"{unknown.pop()!r} is none of {', '.join(CALLS + TIMED_CALLS)}")
    return tuple(dict.fromkeys(text.split(",")))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks field",
        description="Measures pytest-pascal on public programs, against plain runs. Installs them first.",
        epilog="The exit status is 1 if the product crashed, gave an error or ran out of time, and 2 if a "
        "program could not be installed or run by itself.",
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"any of {', '.join(CATALOGUE)} (default: all)")
    add("--long", action="store_true", help="sizes of 20 s or more, for the programs that iterate")
    add("--files", action="store_true", help="only checks that a test leaves the files of a plain run")
    add("--scale", type=float, default=1.0, metavar="X", help="multiplies the sizes, for a slow machine")
    add("--rounds", type=_count, metavar="N", help="plain runs at each count (default: 8; 4 with --long)")
    add("--rate", default=Plan.rate, help="given to --pascal-rate (default: %(default)s)")
    add("--json", type=Path, metavar="FILE", help="keeps the figures, every plain run and every message")
    add("--calls", type=_calls, default=CALLS, help=f"product calls to make (default: {','.join(CALLS)})")
    add("--budget", type=float, metavar="S", help="the product's budget (default: 3 rounds, at least 10 s)")
    add("--repetitions", type=_count, metavar="N", help="fixes the product's rounds, for a quick look")
    add("--limit", type=float, metavar="S", help="hard limit for a product call (default: 60 s + 30 rounds)")
    add("--cache", type=Path, default=default_cache(), metavar="DIR", help="installs (default: %(default)s)")
    return parser


def _chosen(parser: argparse.ArgumentParser, names: Sequence[str], long: bool) -> list[Program]:
    for name in names:
        if name not in CATALOGUE:
            parser.error(f"no program is called {name}. Choose from: {', '.join(CATALOGUE)}")
        if long and not CATALOGUE[name].long:
            parser.error(f"{name} does not iterate, so it has no long size")
    programs = [CATALOGUE[name] for name in dict.fromkeys(names or CATALOGUE)]
    return [program for program in programs if program.long or not long]


def _machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{next(models, platform.machine())}, {len(physical_cores())} cores, {platform.release()}"


def _save(path: Path, plan: Plan, measurements: Sequence[Measurement]) -> None:
    programs = [
        {**asdict(each), "figures": None if each.problem else asdict(figures(each))} for each in measurements
    ]
    document = {"machine": _machine(), "plan": asdict(plan), "programs": programs}
    path.write_text(json.dumps(document, indent=1, default=str))


def _check_files(programs: Sequence[Program], cache: Path, rate: str) -> int:
    status = 0
    for program in programs:
        line, wrong = files.differences(program, cache, rate)
        print(
            f"{program.name:16}{line}; {f'differs in {wrong}' if wrong else 'as after a plain run'}",
            flush=True,
        )
        status |= bool(wrong)
    return status


def main(words: Sequence[str]) -> int:
    parser = _parser()
    given = parser.parse_args(words)
    programs = _chosen(parser, given.names, given.long)
    if given.files:
        return _check_files(programs, given.cache.resolve(), given.rate)
    plan = Plan(
        cache=given.cache.resolve(),
        long=given.long,
        scale=given.scale,
        rounds=given.rounds or (4 if given.long else Plan.rounds),
        rate=given.rate,
        calls=given.calls,
        budget=given.budget,
        limit=given.limit,
        repetitions=given.repetitions,
    )
    measurements: list[Measurement] = []
    if given.json:
        try:
            _save(given.json, plan, measurements)
        except OSError as error:
            parser.error(f"{given.json} cannot be written: {error.strerror}")

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that children are ended
    print(f"{_machine()}; rate {plan.rate}, {plan.rounds} rounds\n\n{table.header()}", flush=True)
    for program in programs:
        measurements.append(measure(program, plan))
        print(table.row(measurements[-1]), flush=True)
        if given.json:
            _save(given.json, plan, measurements)
    print(f"\n{table.summary(measurements)}")
    if any(each.problem for each in measurements):
        return 2
    return int(any(call.outcome in FAULTS for each in measurements for call in each.calls.values()))
