"""`pytest-pascal run`: a sweep without pytest, with the PaScal Analyzer's flags."""

from __future__ import annotations

import argparse
import os
import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path

from pytest_pascal.cli.shared import AddParser, screen
from pytest_pascal.cluster.backend import backend_for
from pytest_pascal.engine.conduct import conduct
from pytest_pascal.engine.job import Job
from pytest_pascal.engine.names import measure_each
from pytest_pascal.errors import DryRun, SettingError
from pytest_pascal.files import bounded_name, check_file
from pytest_pascal.folders import cache_folder, user_cache
from pytest_pascal.logs import for_log
from pytest_pascal.masking import masked
from pytest_pascal.model import Sweep
from pytest_pascal.model.verdict import worst
from pytest_pascal.prediction.prices import read_target
from pytest_pascal.programs.command import Command
from pytest_pascal.report.progress import ProgressLine
from pytest_pascal.settings.cluster import CLUSTER_SPECS, resolve_cluster
from pytest_pascal.settings.measuring import SPECS, parse_seconds, resolve, split_inputs
from pytest_pascal.store.pascal_writer import write_pascal
from pytest_pascal.store.publishing import publishable
from pytest_pascal.store.records import new_record, write_record

UNSUPPORTED = {
    ("-f", "--freq", "--frqs"): "CPU frequency sweeps",
    ("--govr",): "setting the CPU governor",
    ("--ipmi",): "IPMI power readings",
    ("--fgpe", "--fgps", "--fgpr", "--prcs", "--perf"): "hardware counters",
    ("--rpls",): "sampling RAPL during a run",
    ("--dhpt", "--dcrs"): "switching cores or hyperthreads off",
}
ANALYZER_NAMES = {"threads": ("-c", "--cors"), "repetitions": ("-r", "--rpts")}
OWN_FORMS = ("inputs", "instrument", "oversubscribe")  # settings whose flags are written out below
INSTRUMENTS = {"aut": "auto", "man": "manual"}
LISTS = ("-c", "--cors", "--threads", "--ranks", "--exit-codes", "-i", "--ipts", "--inputs")


def add_commands(add_parser: AddParser) -> None:
    parser = add_parser("run", help="measure a program at several counts and inputs", allow_abbrev=False)
    parser.set_defaults(command=run)
    add = parser.add_argument
    add(
        "program",
        nargs="+",
        metavar="PROGRAM",
        help="the program, perhaps with arguments that every run gets",
    )
    for name, spec in SPECS.items():
        if name not in OWN_FORMS:
            about = f"{spec['about']}: {spec['expects']}".replace("%", "%%")
            add(*ANALYZER_NAMES.get(name, ()), f"--{name.replace('_', '-')}", dest=name, help=about)
    add("--stdin", type=Path, metavar="FILE", help="what each run reads as its standard input")
    add("--strict", action="store_true", help="exit with 1 also where a threshold is left undecided")
    add(
        "-i",
        "--ipts",
        "--inputs",
        help="inputs, split at commas; each is a whole argument string, and __nt__ is the thread count",
    )
    add(
        "-t",
        "--inst",
        "--instrument",
        type=str.lower,
        choices=[*INSTRUMENTS, "auto", "manual", "none"],
        default="aut",
        help="what is recorded",
    )
    add("-g", "--gapr", action="store_true", help="also report the gaps between regions")
    add("-o", "--outp", type=Path, metavar="FILE", help="write PaScal JSON")
    add(
        "--record",
        type=Path,
        metavar="FILE",
        help="write a record, which also holds intervals and the diagnosis",
    )
    add(
        "-v",
        "--verb",
        nargs="?",
        const="INFO",
        default="",
        metavar="LEVEL",
        help="show each run; DEBUG adds the program's output",
    )
    add("--idtm", default="0", metavar="SECONDS", help="idle time before each run")
    add("--dout", action="store_true", help="discard the program's output, as is done anyway below -v DEBUG")
    add(
        "--rple",
        type=str.lower,
        choices=["sysfs"],
        help="say so if energy cannot be read; it is recorded wherever it can",
    )
    add(
        "--mpi",
        nargs="?",
        const="",
        metavar="LAUNCHER",
        help="an MPI program; the launcher is found unless given",
    )
    add("-a", "--ragl", metavar="LEVEL", help="accepted: a region always gets one row for each run")
    add("--ragt", type=str.lower, choices=["acc"], help="accepted: a region's entries are always added up")
    add("--oversubscribe", action="store_true", help=SPECS["oversubscribe"]["about"])
    for name, spec in CLUSTER_SPECS.items():
        add(
            f"--{name.replace('_', '-')}",
            f"--pascal-{name.replace('_', '-')}",
            action="append" if name == "setup" else "store",
            help=spec["about"],
        )
    add(
        "--dry-run",
        "--pascal-dry-run",
        action="store_true",
        help="print the plan and its likely cost, and run nothing",
    )
    add(
        "--resume",
        "--pascal-resume",
        action="store_true",
        help="keep the finished runs of interrupted cluster jobs",
    )


def normalised(words: list[str]) -> list[str]:
    """Makes the Analyzer's habits fit argparse: lists with blanks after their commas, inputs that start
    with a dash, and optional values that may be followed by the program."""
    result, rest = [], list(words)
    while rest and rest[0] != "--":
        word = rest.pop(0)
        for flags, what in UNSUPPORTED.items():
            if word.partition("=")[0] in flags:
                raise SettingError(f"{word} is unsupported: pytest-pascal does not do {what}. Leave it out.")
        if word in LISTS and rest:
            value = rest.pop(0)
            while rest and (
                rest[0].startswith(",") or (value.endswith(",") and not re.match(r"--?[a-z]", rest[0]))
            ):
                value += " " + rest.pop(0)
            word = {"-c": "--cors", "-i": "--ipts"}.get(word, word) + f"={value}"
        elif word in ("-v", "--verb") and not (
            rest and re.fullmatch(r"(?i)debug|info|warn(ing)?|error|critical|\d+", rest[0])
        ):
            word = "--verb=INFO"
        elif word == "--mpi" and not (
            rest and re.match(r"(\S*/)?(srun|mpirun|mpiexec|orterun|prterun)", rest[0])
        ):
            word = "--mpi="
        result.append(word)
    return result + rest


def _job(arguments: argparse.Namespace) -> Job:
    given = {name: value for name in SPECS if (value := getattr(arguments, name, None)) is not None}
    given |= {
        "instrument": INSTRUMENTS.get(arguments.inst, arguments.inst),
        "oversubscribe": arguments.oversubscribe,
    }
    if arguments.ipts is not None:
        given["inputs"] = split_inputs(arguments.ipts)
    if arguments.mpi is not None and "ranks" not in given:
        raise SettingError("--mpi needs --ranks, such as --ranks 1,2,4")
    argv = arguments.program
    if len(argv) == 1 and not os.path.exists(argv[0]):
        try:
            argv = shlex.split(argv[0])
        except ValueError as error:
            raise SettingError(f"the program {argv[0]!r} cannot be split into words: {error}") from None
    here, on_cluster = Path.cwd(), (arguments.scheduler or "local").lower() != "local"
    stdin = arguments.stdin and here / arguments.stdin
    kernel = Command(tuple(argv), here, launcher=arguments.mpi or None, stdin=stdin)
    settings = resolve(("the command line", given))
    return Job(
        kernel.identity(),
        kernel,
        settings,
        here,
        cache_folder(here)
        if on_cluster or not os.access(user_cache().parent.parent, os.W_OK)
        else user_cache(),
        explain=True,
        target=read_target(settings.target, here) if settings.target else None,
        gaps=arguments.gapr,
        idle=parse_seconds("--idtm", arguments.idtm),
        echo=arguments.verb.upper() == "DEBUG" and not arguments.dout,
    )


def _json_file(asked: Path | None, sweep: Sweep, job: Job) -> Path | None:
    """PaScal JSON holds one sweep, so each reported name gets a file beside the one that was asked for."""
    if not asked or sweep.name == masked(job.name) or not sweep.region:
        return asked
    return asked.with_stem(f"{asked.stem}-{bounded_name(sweep.region)}")


def run(arguments: argparse.Namespace) -> int:
    job = _job(arguments)
    options = {name: value for name in CLUSTER_SPECS if (value := getattr(arguments, name)) is not None}
    runner = backend_for(resolve_cluster(options, arguments.dry_run, arguments.resume))
    for path in filter(None, (arguments.outp, arguments.record)):
        check_file(path)

    def write(text: str) -> None:
        print(text, end="", file=sys.stderr, flush=True)

    kept: list[Sweep] = []

    def keep(sweep: Sweep) -> None:
        progress.close()
        if not sweep.timed_runs or sweep.names:
            return
        sweep = publishable(sweep)
        if arguments.rple and any(run.energy is None for run in sweep.timed_runs):
            sweep = sweep.with_notes("Energy is not available: RAPL's powercap files could not be read.")
        kept.append(sweep)
        written = [path for path in (_json_file(arguments.outp, sweep, job), arguments.record) if path]
        if arguments.outp:
            write_pascal(sweep, written[0])
        if arguments.record:
            write_record(arguments.record, new_record(kept, "", job.root))
        with screen() as shown:
            shown.sweep(sweep, explain=True)
            shown.regions(sweep)
            shown.lines([f"Wrote {path}" for path in written])

    progress = ProgressLine(
        job.name, write, sys.stderr.isatty() and not arguments.verb, every_update=bool(arguments.verb)
    )

    def measure(own: Job) -> tuple[Sweep, None]:
        return conduct(own, runner(own, progress), keep), None

    def job_for(title: str, name: str) -> Job:
        return replace(job, name=title, settings=replace(job.settings, region=name))

    try:
        sweep, _ = measure(job)
        sweeps = [own for own, _ in measure_each(job, sweep, job_for, measure).values()] or [sweep]
    except DryRun as plan:
        print(for_log(str(plan)))
        return 0
    if not sweeps[0].runs:
        raise SettingError(f"nothing was measured, because {sweep.why_left_out}. Add --oversubscribe.")
    outcome = worst(own.outcome for own in sweeps)
    return int(outcome != "pass" and (arguments.strict or outcome != "inconclusive"))
