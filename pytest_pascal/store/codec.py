"""Sweeps as JSON and back. JSON has no NaN or infinity, so a figure that is one is written as null, and
left out when it is read."""

from __future__ import annotations

import json
import numbers
import os
from typing import Any, TypeVar

import msgspec

Decoded = TypeVar("Decoded")

FIGURES_LEFT_OUT = "Some figures of its runs were not finite numbers, and were left out."
# Parts of a stored run: those that it is nothing without, and those of which any may be missing.
ESSENTIAL = ("started", "wall", "times", "observed", "loops")
OPTIONAL = ("intruders", "peak_bytes", "threads_seen", "hotspots")
RENAMED_KINDS = {"witness": "timed", "disturbed": "pilot"}  # of the first release
KEYED = ("structure", "shares", "offsets")


def _builtin(value: Any) -> object:
    """Converts a value for storing. msgspec refuses even subclasses of float."""
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars
        plain = value.tolist()
        if type(plain) is not type(value):
            return plain
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    raise TypeError(f"a {type(value).__qualname__} cannot be stored")


def _printable(value: Any) -> Any:
    if isinstance(value, dict):
        return {_printable(key): _printable(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(_printable, value))
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value, enc_hook=_builtin)
    except UnicodeEncodeError:  # a file name that is not UTF-8
        return msgspec.json.encode(_printable(msgspec.to_builtins(value, enc_hook=_builtin, str_keys=True)))


def decode(data: str | bytes, kind: type[Decoded]) -> Decoded:
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.ValidationError:
        return mended(json.loads(data), kind)


def mended(document: Any, kind: type[Decoded]) -> Decoded:
    """Raises msgspec.ValidationError where it has faults besides nulls and old names among its runs."""
    try:
        return msgspec.convert(document, kind, str_keys=True)
    except msgspec.ValidationError:
        _mend(document)
    return msgspec.convert(document, kind, str_keys=True)


def _has_null(value: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return value is None or any(map(_has_null, items))


def _without_nulls(run: Any) -> Any:
    if not isinstance(run, dict):
        return run
    kept = {name: part for name, part in run.items() if not (name in OPTIONAL and _has_null(part))}
    for name in KEYED:
        if isinstance(run.get(name), dict):
            kept[name] = {key: value for key, value in run[name].items() if not _has_null(value)}
    if isinstance(account := run.get("account"), dict):
        account = {name: part for name, part in account.items() if name != "timeline" or not _has_null(part)}
        if _has_null(account):
            kept["account"] = None
        elif run["account"].get("timeline"):
            kept["account"] = account
    return kept


def _mend(document: Any) -> None:
    """Finds the sweeps in a record, a journal's entry or a job's ending."""
    for item in document if isinstance(document, list) else ():
        _mend(item)
    if not isinstance(document, dict):
        return
    if isinstance(runs := document.get("runs"), list):
        for run in runs:
            if isinstance(run, dict) and isinstance(run.get("role"), str):
                run["role"] = RENAMED_KINDS.get(run["role"], run["role"])
        document["runs"] = [
            _without_nulls(run)
            for run in runs
            if not isinstance(run, dict) or not any(_has_null(run.get(name, 0)) for name in ESSENTIAL)
        ]
        if document["runs"] != runs and isinstance(document.setdefault("warnings", []), list):
            document["warnings"].append(FIGURES_LEFT_OUT)
    for name in ("sweeps", "sweep", "earlier"):
        _mend(document.get(name))
