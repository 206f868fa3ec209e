"""`pytest-pascal compare` and `history`."""

from __future__ import annotations

import argparse

from msgspec.structs import replace

from pytest_pascal.cli.shared import (
    AddParser,
    add_store_options,
    record_of,
    screen,
    settings_of,
    store_of,
    warn_of_skipped,
)
from pytest_pascal.engine.judge import compare_stored
from pytest_pascal.errors import FileError
from pytest_pascal.report.history import find_series
from pytest_pascal.report.summary import Tally
from pytest_pascal.store.accepting import accepted_by, by_flag, by_trailer, unused_warnings
from pytest_pascal.store.reading import damage
from pytest_pascal.store.records import label


def add_commands(add_parser: AddParser) -> None:
    parser = add_parser("compare", help="judge B against A; exits with 1 on a regression")
    for name in ("old", "new"):
        parser.add_argument(
            name, metavar="A" if name == "old" else "B", help="a file, a record's name, or a commit"
        )
    add_store_options(parser)
    parser.add_argument(
        "--accept",
        "--pascal-accept",
        action="append",
        default=[],
        metavar="TEXT",
        help="regressions in tests with this in their id pass",
    )
    parser.set_defaults(command=compare)

    parser = add_parser("history", help="each test's figures over the stored records, with change points")
    parser.add_argument(
        "-k", dest="test", default="", metavar="TEXT", help="only tests with this in their id"
    )
    parser.add_argument(
        "--all", action="store_true", help="list every record, not only the last and the changes"
    )
    add_store_options(parser)
    parser.set_defaults(command=history)


def compare(arguments: argparse.Namespace) -> int:
    store, settings = store_of(arguments), settings_of(arguments)
    old, new = record_of(arguments.old, store), record_of(arguments.new, store)
    warn_of_skipped(store)
    earlier = {sweep.name: sweep for sweep in old.sweeps if sweep.runs}
    if len(earlier) == len(new.sweeps) == 1 and (old.sweeps[0].foreign or new.sweeps[0].foreign):
        earlier = {new.sweeps[0].name: old.sweeps[0]}  # PaScal JSON names no test
    trailers = by_trailer(store.project, old.commit, new.commit)
    accepted = [*by_flag("--accept", filter(str.strip, arguments.accept)), *trailers]
    sweeps = []
    for sweep in new.sweeps:
        if damage([sweep]):
            continue
        if sweep.name in earlier:
            sweeps.append(
                compare_stored(
                    earlier[sweep.name], sweep, settings, label(old), accepted_by(sweep.name, accepted)
                )
            )
        else:
            sweeps.append(replace(sweep, verdicts=(), reference_name=""))
    tally = Tally.of(label(old), sweeps, list(earlier))
    with screen() as shown:
        for sweep in filter(lambda sweep: sweep.verdicts, sweeps):
            shown.comparison(earlier[sweep.name], sweep)
        shown.lines(unused_warnings(trailers, [sweep.name for sweep in new.sweeps]))
        shown.lines(tally.lines())
    if not tally.compared:
        raise FileError(
            "nothing was compared: the two have no test with a parallel count and an input in common"
        )
    return int(any(sweep.outcome == "fail" for sweep in sweeps))


def history(arguments: argparse.Namespace) -> int:
    store = store_of(arguments)
    records = store.outlines()
    warn_of_skipped(store)
    series = find_series(records, settings_of(arguments), arguments.test)
    if not series:
        what = (
            f"no test with {arguments.test!r} in its id"
            if records
            else "no record: make some with pytest --pascal-save"
        )
        raise FileError(f"the store {store.folder} has {what}")
    with screen() as shown:
        shown.history(series, arguments.all)
    return 0
