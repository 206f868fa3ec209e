"""Where a line of today's source was at another commit."""

from __future__ import annotations

import difflib
import glob
import os
from pathlib import Path

from pytest_pascal.settings.measuring import PLACE


def region_at(region: str | None, folder: Path, root: Path, other_root: Path) -> str | None:
    """Moves a region that is given as FILE:LINE. The file starts at `folder`, or ends a path under `root`."""
    if not (place := PLACE.fullmatch(region or "")):
        return region
    name, line = place[1], int(place[2])
    file = next(filter(Path.is_file, (folder / name, root / name)), None)
    found = (path for path in root.rglob(glob.escape(Path(name).name)) if path.match(glob.escape(name)))
    file = file or next((path for path in found if not path.is_relative_to(other_root)), None)
    if not file or not (earlier := other_root / os.path.relpath(file, root)).is_file():
        return region
    now, then = (path.read_bytes().splitlines() for path in (file, earlier))
    for _, first, last, other_first, other_last in difflib.SequenceMatcher(None, now, then).get_opcodes():
        if first < line <= last:
            return f"{name}:{min(other_first + line - first, max(other_last, other_first + 1))}"
    return region
