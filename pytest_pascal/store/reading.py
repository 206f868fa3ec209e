"""The one place where result files are opened: PaScal JSON and records alike."""

from __future__ import annotations

import gc
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from pytest_pascal.errors import FileError
from pytest_pascal.model import (
    PROGRAM,
    RECORD_FORMAT,
    RECORD_VERSION,
    Loop,
    Record,
    Run,
    Sweep,
    TimeBreakdown,
)
from pytest_pascal.model.runs import ReplayRun
from pytest_pascal.settings.inputs import abridged
from pytest_pascal.store.codec import encode, mended
from pytest_pascal.store.migration import migrated
from pytest_pascal.store.pascal_reader import read_pascal

MAX_BYTES = 512 << 20
MAX_NESTING = 64
LARGEST = 1e19  # no measurement gives more
DAMAGED = "damaged"  # the check of the error that stands in for a test which cannot be read


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    merged = dict(pairs)
    if len(merged) < len(pairs):
        twice = next((key for key, value in pairs if merged[key] != value), None)
        if twice is not None:
            raise ValueError(f"{twice!r:.60} appears twice with different values; renumber or remove one")
    return merged


def _parse(data: bytes) -> Any:
    if not data.strip(b" \t\r\n\0\xef\xbb\xbf\xff\xfe"):
        raise ValueError("it is empty")
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        if encoding != "utf-8" or b"\0" in data or not data.lstrip().startswith(b"{"):
            raise ValueError("it is not JSON text") from None
        text = data.decode("cp1252", errors="replace")  # saved by an editor on Windows
    collecting = gc.isenabled()
    gc.disable()  # millions of small lists would each be scanned again and again
    try:
        return json.loads(text, object_pairs_hook=_unique)
    except json.JSONDecodeError as error:
        # A cut inside a word, such as null, is reported where the word begins.
        unclosed = not any(bracket in text[error.pos :] for bracket in "]}") and error.msg != "Extra data"
        cut = unclosed or error.msg.startswith("Unterminated")
        what = "it is cut off" if cut and text.lstrip()[0] in "{[" else "it is not valid JSON"
        raise ValueError(f"{what} ({error.msg}: line {error.lineno}, column {error.colno})") from None
    except RecursionError:
        raise ValueError(f"it nests far deeper than the limit of {MAX_NESTING} levels") from None
    finally:
        if collecting:
            gc.enable()


def _plain(value: Any, depth: int = 0) -> Any:
    """Checks the nesting and the integers, and mends text that could not be printed. A float that no
    measurement gives becomes null, as NaN does in writing."""
    if depth > MAX_NESTING:
        raise ValueError(f"it nests deeper than the limit of {MAX_NESTING} levels")
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, dict):
        return {_plain(key): _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item, depth + 1) for item in value]
    if isinstance(value, int) and abs(value) >= 2**63:
        raise ValueError(f"it holds the number {value!s:.30}")
    return None if isinstance(value, float) and not abs(value) < LARGEST else value


def _is_sound_loop(loop: Loop) -> bool:
    has_points = len(loop.index) == len(loop.cost) > 0 and list(loop.index) == sorted(set(loop.index))
    return has_points and min(loop.length, loop.ran, loop.declared + 1) > 0 <= min(*loop.cost, loop.variance)


def _is_sound_breakdown(breakdown: TimeBreakdown) -> bool:
    threads, timeline = len(breakdown.threads), breakdown.timeline
    if breakdown.seconds <= 0 or not threads == len(breakdown.busy) == len(breakdown.alone):
        return False
    return not timeline or (
        len(timeline.thread) == len(timeline.start) == len(timeline.stop) == len(timeline.label)
        and all(0 <= label < len(timeline.labels) for label in timeline.label)
        and all(0 <= thread < threads for thread in timeline.thread)
    )


def _is_sound_run(run: Run) -> bool:
    is_given_up = not run.times and not run.kind.traits.essential  # Version 1 stored those too.
    bounds = run.bounds.values() if isinstance(run, ReplayRun) else ()
    return (
        (PROGRAM in run.times or is_given_up)
        and all(0 <= seconds < LARGEST for seconds in (*run.times.values(), run.wall))
        and (not run.observed or run.observed.keys() == run.times.keys())
        and all(0 < value <= ceiling + 1e-9 for value, ceiling in bounds)
        and all(map(_is_sound_loop, run.loops))
        and (not run.breakdown or _is_sound_breakdown(run.breakdown))
    )


def _check_sweep(sweep: Sweep) -> None:
    cells = {
        *sweep.cells,
        *sweep.left_out,
        *(run.cell for run in sweep.runs),
        *(v.cell for v in sweep.verdicts if v.cell),
    }
    fitting = all(0 <= cell.input < len(sweep.inputs) and min(cell.ranks, cell.threads) > 0 for cell in cells)
    if not fitting or not all(map(_is_sound_run, sweep.runs)):
        raise ValueError("its runs contradict themselves")
    if sweep.reference:
        _check_sweep(sweep.reference)


def _sweep(document: Any, version: int = RECORD_VERSION) -> Sweep:
    document = side = _plain(document)
    while isinstance(side, dict):  # the first release stored long inputs whole
        if isinstance(side.get("inputs"), list):
            side["inputs"] = [abridged(text) if isinstance(text, str) else text for text in side["inputs"]]
        side = side.get("earlier")
    try:
        sweep = mended(document, Sweep)
        _check_sweep(sweep)
        return migrated(sweep, document, version) if version < RECORD_VERSION else sweep
    except msgspec.ValidationError as error:  # not a ValueError in every msgspec
        raise ValueError(error) from None


def read_back(sweep: Sweep) -> Sweep:
    """Says what a record that holds it gives. Raises where that would be damaged."""
    return _sweep(json.loads(encode(sweep)))


def stand_in(name: str, check: str, text: str) -> Sweep:
    """For a test whose figures are lost: its name, and an error that says why."""
    message, *details = text.splitlines()
    verdict = {"check": check, "outcome": "error", "message": message, "details": details}
    return _sweep({"name": name, "inputs": [], "cells": [], "verdicts": [verdict]})


def damage(sweeps: Iterable[Sweep]) -> list[str]:
    """Gives a note for each that could not be read."""
    return [verdict.message for sweep in sweeps for verdict in sweep.verdicts if verdict.check == DAMAGED]


def _sweeps(documents: list[Any], version: int, path: Path) -> list[Sweep]:
    sweeps, faults = [], []
    for number, document in enumerate(documents, 1):
        try:
            sweeps.append(_sweep(document, version))
        except ValueError as error:
            name = document.get("name") if isinstance(document, dict) else None
            name = name if isinstance(name, str) else f"number {number}"
            faults.append(f"the test {name!r:.300} is damaged: {error}")
            sweeps.append(stand_in(name, DAMAGED, f"in {path}, {faults[-1]}"))
    if faults and len(faults) == len(sweeps):
        raise ValueError(faults[0])
    return sweeps


def _record(document: dict[str, Any], path: Path) -> Record:
    version = document.get("version")
    if type(version) is int and version > RECORD_VERSION:
        raise ValueError(
            f"it is a record of version {version}, from a newer pytest-pascal; this one reads up to version "
            f"{RECORD_VERSION}. Upgrade pytest-pascal"
        )
    if type(version) is not int or version < 1 or not isinstance(document.get("sweeps"), list):
        raise ValueError("it is damaged: its version or its sweeps are missing")
    try:
        record = msgspec.convert(_plain(document | {"sweeps": []}), Record, str_keys=True)
    except msgspec.ValidationError as error:
        raise ValueError(f"it is damaged: {error}") from None
    return replace(record, sweeps=_sweeps(document["sweeps"], version, path))


def contents_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            if path.stat().st_size <= MAX_BYTES and len(data := file.read(MAX_BYTES + 1)) <= MAX_BYTES:
                return data
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from None
    raise FileError(_plain(f"cannot read {path}: it is larger than the limit of {MAX_BYTES >> 20} MB."))


def read_any(path: Path) -> Record:
    """Opens any result file.

    PaScal JSON reads as a record of one sweep. A damaged test among others gets a stand-in."""
    try:
        document = _parse(contents_of(path))
        if (
            isinstance(document, list)
            and document
            and isinstance(document[0], dict)
            and "executions" in document[0]
        ):
            raise ValueError("it is in the PaScal Viewer's list format of 2019, which is not supported")
        if not isinstance(document, dict):
            raise ValueError('it is not PaScal JSON, which is an object with "config" and "data"')
        if document.get("format") == RECORD_FORMAT:
            return _record(document, path)
        sweep = read_pascal(document | {"config": _plain(document.get("config"))}, _plain(path.name))
        return Record(name=sweep.name, sweeps=[sweep])
    except ValueError as error:
        raise FileError(_plain(f"cannot read {path}: {error}.")) from None
