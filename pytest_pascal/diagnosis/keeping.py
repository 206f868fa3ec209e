"""Copies into a sweep the source files that findings may point into, so that a record can show them."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

from pytest_pascal.analysis.accounting import SERIAL
from pytest_pascal.diagnosis.source import Source, split
from pytest_pascal.record import Sweep

LARGEST_SOURCE = 400_000
MOST_NEIGHBOURS = 40


def keep_sources(sweep: Sweep, root: Path) -> None:
    accounts = [run.account for run in sweep.runs if run.account]
    places = {
        place for account in accounts for loss in account.losses for place in (loss.location, loss.other)
    }
    places |= {account.place for account in accounts} | {
        place for run in sweep.runs for place in run.python_lines.values()
    }
    serial = [
        loss for account in accounts for loss in account.losses if loss.cause == SERIAL and loss.share > 0.02
    ]
    places |= {loss.mark.rpartition("-")[0] for loss in serial}
    for file in {file for file, line in map(split, places) if line} - sweep.sources.keys():
        if text := _read(root / file):
            sweep.sources[file] = text
            sweep.sources |= _callers_beside(file, text, root) if serial else {}


def _read(path: Path) -> str | None:
    with contextlib.suppress(OSError):
        if path.is_file() and path.stat().st_size <= LARGEST_SOURCE:
            return path.read_text(encoding="utf-8", errors="replace")
    return None


def _callers_beside(file: str, text: str, root: Path) -> dict[str, str]:
    """Files in the same folder that call this one's functions: serial work may lie between those calls."""
    if file.endswith(".py") or not (
        names := [own.name for own in Source(file, text).functions if own.name != "main"]
    ):
        return {}
    if re.search(r"\bmain\s*\(|^\s*program\b", text, re.MULTILINE | re.IGNORECASE):
        return {}
    called = re.compile(rf"\b({'|'.join(names)})\s*\(", re.IGNORECASE)
    others = sorted((root / file).parent.glob(f"*{Path(file).suffix}"))[:MOST_NEIGHBOURS]
    texts = {str(Path(file).with_name(path.name)): _read(path) or "" for path in others}
    return {name: other for name, other in texts.items() if called.search(other)}
