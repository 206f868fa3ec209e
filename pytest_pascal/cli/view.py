"""`pytest-pascal show` and `report`."""

from __future__ import annotations

import argparse
import json
from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.cli.shared import AddParser, screen
from pytest_pascal.errors import FileError, suggestion
from pytest_pascal.files import check_file
from pytest_pascal.folders import user_cache
from pytest_pascal.logs import for_log, printable
from pytest_pascal.model import Record, Sweep
from pytest_pascal.report import diagrams
from pytest_pascal.report.html import write_html
from pytest_pascal.store.outline import Outline, read_heading, read_outline
from pytest_pascal.store.publishing import publishable
from pytest_pascal.store.reading import damage, read_any
from pytest_pascal.store.records import history_order, label


def add_commands(add_parser: AddParser) -> None:
    parser = add_parser("show", help="print the tables and heat maps of PaScal JSON or a record")
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("--json", action="store_true", help="print the diagrams' values as JSON")
    parser.add_argument("--test", default="", help="only a record's tests with this in their id")
    parser.add_argument("--facts", action="store_true", help="show the facts that each finding rests on")
    parser.set_defaults(command=show)

    parser = add_parser("report", help="write one self-contained HTML page")
    parser.add_argument(
        "files", nargs="+", type=Path, metavar="FILE", help="PaScal JSON, records, or folders of them"
    )
    parser.add_argument("-o", "--output", type=Path, default=Path("pascal-report.html"), metavar="OUT.html")
    parser.set_defaults(command=report)


def _as_json(sweep: Sweep) -> str:
    estimates = Estimates(sweep)
    counts = diagrams.counts(estimates)
    document = {
        "threads": [ranks * threads if sweep.counted else None for ranks, threads in counts],
        **({"ranks": [ranks for ranks, _ in counts]} if sweep.mpi else {}),
        "inputs": sweep.inputs,
        "regions": {
            dotted: diagrams.diagrams(estimates, keys)
            for dotted, keys in diagrams.region_keys(estimates).items()
        },
        "notes": sweep.notes,
        "warnings": sweep.warnings,
    }
    # JSON's own escape keeps "##[" from being a command in GitHub's log.
    return json.dumps(document, allow_nan=False).replace("#", "\\u0023")


def show(arguments: argparse.Namespace) -> int:
    every = [publishable(sweep) for sweep in read_any(arguments.file).sweeps]
    sweeps = [sweep for sweep in every if sweep.name == arguments.test] or [
        s for s in every if arguments.test in s.name
    ]
    if not sweeps or (arguments.json and len(sweeps) > 1):
        hint = suggestion(arguments.test, [sweep.name for sweep in every])
        raise FileError(f"{arguments.file} holds {len(sweeps)} matching tests: name one with --test. {hint}")
    if len(faults := damage(sweeps)) == len(sweeps):
        raise FileError(printable(faults[0]))
    if arguments.json:
        print(_as_json(sweeps[0]))
        return 0
    with screen() as shown:
        for sweep in sweeps:
            shown.sweep(
                sweep,
                explain=True,
                table=not sweep.foreign or any(run.energy is not None for run in sweep.runs),
            )
            if arguments.facts:
                shown.facts(sweep)
            shown.heat_maps(sweep)
    return 0


def _latest(paths: list[Path], outlines: list[Outline]) -> list[tuple[Sweep, Record]]:
    """Gives each test at each rate as the last record has it, beside the one before.

    Of a long history, only the records with a test's last two results are opened."""
    found: dict[tuple[str, str], list[tuple[Sweep, Record]]] = {}
    seen: Counter[tuple[str, str]] = Counter()
    for path, outline in reversed(list(zip(paths, outlines, strict=True))):
        tests = [(entry.name, entry.rate) for entry in outline.entries]
        seen.update(tests)
        if outline is outlines[-1] or any(seen[test] <= 2 for test in tests):
            for sweep in read_any(path).sweeps:
                found.setdefault((sweep.name, sweep.rate), []).append((sweep, outline.record))
    latest = []
    for (sweep, record), *earlier in found.values():
        if earlier and not sweep.reference:
            before, when = earlier[0]
            sweep = replace(sweep, reference=replace(before, reference=None), reference_name=label(when))
        latest.append((sweep, record))
    return latest


def report(arguments: argparse.Namespace) -> int:
    paths = [
        path
        for given in arguments.files
        for path in (sorted(given.glob("*.json")) if given.is_dir() else [given])
    ]
    if not paths:
        raise FileError(f"there is no .json file in {arguments.files[0]}")
    if arguments.output.resolve() in map(Path.resolve, paths):
        raise FileError(f"{arguments.output} is one of the files to read: choose another name for the report")
    check_file(arguments.output)
    headings = [read_heading(path) for path in paths]
    stored = [paths[at] for at in history_order(headings, Path.cwd()) if headings[at].created]
    outlines = [read_outline(path, user_cache()) for path in stored]
    shown = _latest(stored, outlines)
    for path, heading in zip(paths, headings, strict=True):
        shown += [] if heading.created else [(sweep, heading) for sweep in read_any(path).sweeps]
    sweeps = [publishable(sweep) for sweep, _ in shown]
    write_html(arguments.output, sweeps, outlines, [], [record for _, record in shown])
    print(for_log(f"Wrote {arguments.output}"))
    return 0
