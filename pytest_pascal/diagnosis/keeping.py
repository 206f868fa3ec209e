"""Copies into a sweep the source files that findings may point into, so that a record can show them."""

from __future__ import annotations

import contextlib
import filecmp
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from pytest_pascal.diagnosis.source import FORTRAN, Sources, split
from pytest_pascal.model import Sweep

LARGEST_SOURCE = 400_000  # characters; a larger file would swell the record, so only parts of it are kept
LARGEST_READ = 100 << 20  # bytes
NEAR, LONGEST_LINE = 30, 500  # lines on each side of one that was seen, and their characters
MOST_EDITED = 30  # more than that point nowhere
SUFFIXES = (*FORTRAN, ".c", ".h", ".cc", ".cpp", ".cxx", ".hh", ".hpp", ".cu", ".py", ".pyx")


def _places(sweep: Sweep) -> Iterator[str]:
    for run in sweep.profile_runs:
        yield from run.python_lines.values()
        yield from (place for hotspot in run.hotspots for place in hotspot.stack)
        if run.profile:
            yield from run.profile.callers.values()
            yield from (place for cost in run.profile.costs for place in (*cost.stack[-2:], cost.writer))
    for replay in filter(None, (run.replay for run in sweep.replay_runs)):
        yield from (burden.location for burden in replay.burdens or ())
    for breakdown in filter(None, (run.breakdown for run in sweep.runs)):
        yield breakdown.place
        yield from (loss.location for loss in breakdown.readings)
        yield from (place for loss in breakdown.losses for place in (loss.location, loss.other, loss.mark))


def _lines_seen(sweep: Sweep) -> dict[str, set[int]]:
    seen: dict[str, set[int]] = defaultdict(set)
    for file, line in map(split, set(_places(sweep))):
        seen[file].add(line)
    return seen


def _excerpts(text: str, lines: set[int]) -> str:
    """Empties all but the lines near these."""
    near = {number for line in lines for number in range(line - NEAR, line + NEAR + 1)}
    return "\n".join(
        line[:LONGEST_LINE] if number in near else "" for number, line in enumerate(text.split("\n"), 1)
    ).rstrip()


def sources_of(sweep: Sweep) -> Sources:
    """Gives the sources, with what is known of the lines that were compiled."""
    tables = {
        file: set(own)
        for run in sweep.profile_runs
        if run.profile
        for file, own in run.profile.compiled.items()
    }
    return Sources(sweep.sources, _lines_seen(sweep), tables)


def _with_files(sweep: Sweep, also: Iterable[str]) -> Sweep:
    lines, sources = _lines_seen(sweep), dict(sweep.sources)
    cut = {
        file for file, text in sources.items() if text.count("\n\n\n") > NEAR
    }  # More lines may be known now.
    for file in {file for file, own in lines.items() if any(own)}.union(also) - (sources.keys() - cut):
        path = Path(sweep.root, file)
        with contextlib.suppress(OSError):
            if path.is_file() and path.stat().st_size <= LARGEST_READ:
                text = path.read_text(encoding="utf-8", errors="replace")
                sources[file] = text if len(text) <= LARGEST_SOURCE else _excerpts(text, lines[file])
    return replace(sweep, sources=sources)


def with_sources(sweep: Sweep, both: bool) -> Sweep:
    """`both`: the reference's tree is at hand too."""
    if not both or not sweep.reference:
        return _with_files(sweep, ())
    sweep = _with_files(sweep, edited_files(sweep.reference, sweep) if sweep.outcome == "fail" else ())
    assert sweep.reference
    return replace(sweep, reference=_with_files(sweep.reference, sweep.sources))


def edited_files(old: Sweep, new: Sweep) -> list[str]:
    """Gives the source files that differ between two commits whose trees are both at hand."""
    edited = []
    for folder, _, names in os.walk(old.root):
        for path in (Path(folder, name) for name in names if Path(name).suffix.lower() in SUFFIXES):
            file = path.relative_to(old.root)
            with contextlib.suppress(OSError):
                if not filecmp.cmp(path, Path(new.root, file), shallow=False):
                    edited.append(str(file))
    return edited if len(edited) <= MOST_EDITED else []
