"""Takes from a record the figures that it holds ready for history, so that hundreds open in a moment.

Whatever is missing, stale or odd is left to `read_any`, which alone checks and migrates records."""

from __future__ import annotations

import contextlib
import importlib.metadata
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from pytest_pascal.errors import FileError
from pytest_pascal.files import digest, write_atomically
from pytest_pascal.model import RECORD_FORMAT, RECORD_VERSION, Hardware, Record
from pytest_pascal.store.codec import encode
from pytest_pascal.store.reading import contents_of, damage, read_any
from pytest_pascal.store.trend import Entry, RunFigures, Trend, checksum, entry_of

UNREADABLE = (ValueError, OverflowError, RecursionError, msgspec.MsgspecError)


class Outline(Struct, frozen=True):
    record: Record  # without its sweeps
    entries: Sequence[Entry]
    damage: Sequence[str] = ()


class _Sweep(Struct):
    name: str
    trend: Trend
    rate: str = "1"
    hardware: Hardware = Hardware()
    runs: Sequence[RunFigures] = ()


class _Heading(Record, frozen=True):
    format: str = ""
    version: int = 0
    sweeps: Sequence[msgspec.Raw] = ()  # type: ignore[assignment]


class _Record(_Heading, frozen=True):
    sweeps: Sequence[_Sweep] = ()  # type: ignore[assignment]


def outline_of(record: Record, intervals: bool = True) -> Outline:
    entries = [entry_of(sweep, intervals) for sweep in record.sweeps]
    return Outline(replace(record, sweeps=()), entries, damage(record.sweeps))


def _without_sweeps(found: _Heading) -> Record | None:
    known = found.format == RECORD_FORMAT and 1 <= found.version <= RECORD_VERSION
    return Record(**msgspec.structs.asdict(replace(found, sweeps=()))) if known else None


def _contents(path: Path) -> bytes:
    """Gives nothing for a pipe, which `read_any` must be the first to read."""
    return contents_of(path) if path.is_file() else b""


def read_heading(path: Path) -> Record:
    """Reads a record's name and commit."""
    with contextlib.suppress(*UNREADABLE):
        if record := _without_sweeps(msgspec.json.decode(_contents(path), type=_Heading)):
            return record
    return replace(read_any(path), sweeps=())


def _as_saved(data: bytes) -> Outline | None:
    try:
        found = msgspec.json.decode(data, type=_Record)
        fresh = all(checksum(sweep.runs) == sweep.trend.checksum for sweep in found.sweeps)
    except UNREADABLE:
        return None
    if not fresh or not (record := _without_sweeps(found)):
        return None
    entries = [Entry(sweep.name, sweep.rate, sweep.hardware, sweep.trend.points) for sweep in found.sweeps]
    return Outline(record, entries)


@cache
def _release() -> str:
    return importlib.metadata.version("pytest-pascal")


def read_outline(path: Path, cache_folder: Path | None = None) -> Outline:
    """Reads a record's outline.

    The first release saved no trends. Those are worked out once, and kept in `cache_folder`."""
    data = _contents(path)
    if outline := _as_saved(data):
        return outline
    kept = (
        cache_folder / "outlines" / f"{digest(data, _release())[:32]}.json" if cache_folder and data else None
    )
    with contextlib.suppress(OSError, msgspec.MsgspecError):
        if kept:
            return msgspec.json.decode(kept.read_bytes(), type=Outline)
    outline = outline_of(read_any(path), intervals=False)
    with contextlib.suppress(FileError):
        if kept and outline.record.created and not outline.damage:  # else it holds the file's name
            write_atomically(kept, encode(outline))
    return outline
