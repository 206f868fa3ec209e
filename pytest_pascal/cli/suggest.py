"""`pytest-pascal suggest`."""

from __future__ import annotations

import argparse

from pytest_pascal.cli.shared import AddParser, add_store, record_of, screen, store_of, warn_of_skipped
from pytest_pascal.errors import FileError
from pytest_pascal.report.suggestions import suggestion
from pytest_pascal.store.records import label


def add_commands(add_parser: AddParser) -> None:
    parser = add_parser("suggest", help="print thresholds that each test would meet, with room for noise")
    parser.add_argument(
        "record",
        nargs="?",
        metavar="RECORD",
        help="a file, a record's name or a commit (default: the latest)",
    )
    parser.add_argument(
        "-k", dest="test", default="", metavar="TEXT", help="only tests with this in their id"
    )
    add_store(parser)
    parser.set_defaults(command=suggest)


def suggest(arguments: argparse.Namespace) -> int:
    store = store_of(arguments)
    record = record_of(arguments.record, store)
    warn_of_skipped(store)
    sweeps = [sweep for sweep in record.sweeps if arguments.test in sweep.name]
    if not sweeps:
        raise FileError(f"the record {label(record)} has no test with {arguments.test!r} in its id")
    with screen() as shown:
        for position, sweep in enumerate(sweeps):
            shown.lines([*([""] if position else []), *suggestion(sweep)])
    return 0
