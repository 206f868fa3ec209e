"""Regions, and the ids by which users name them."""

from __future__ import annotations

import re

from msgspec import Struct

PROGRAM = "program"
MARKED = "marked"  # from the first mark to the last
LOOP, SETUP = "loop", "setup"  # the main loop, and all that comes before it
BUILT_IN = (PROGRAM, MARKED, LOOP, SETUP)


class Region(Struct, frozen=True):
    """Keyed by its dotted path of marks. An OpenMP region adds `@` and its place; a gap is `p1`, `p2`."""

    file: str = ""
    start_line: int = 0
    stop_line: int = 0  # set for marks alone

    @property
    def place(self) -> str:
        return f"{self.file}:{self.start_line}" if self.start_line else self.file


def natural_order(text: str) -> list[tuple[int, str]]:
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"(\d{1,18})", text)]


def region_ids(keys: list[str]) -> dict[str, str]:
    """Gives the numeric dotted ids.

    OpenMP regions count in source order, from 1 or clear of the marks' ids."""
    paths = {key: key.partition("@") for key in keys}
    marks = [
        int(part)
        for path, _, _ in paths.values()
        for part in path.split(".")
        if re.fullmatch(r"\d{1,19}", part)
    ]
    first = (max(marks) // 1000 + 1) * 1000 + 1 if marks else 1
    places = sorted({place for _, _, place in paths.values() if place}, key=natural_order)
    numbers = {place: str(first + position) for position, place in enumerate(places)}
    ids = {key: ".".join(filter(None, (path, numbers.get(place)))) for key, (path, _, place) in paths.items()}
    return dict(sorted(ids.items(), key=lambda item: (item[1].startswith("p"), natural_order(item[1]))))


def keys_for(region: str, keys: list[str]) -> list[str]:
    """Finds a region's keys.

    A plain id means that region wherever it was opened; a dotted one, in that place alone."""
    if region in BUILT_IN:
        return [region] if region in keys else []
    ids = region_ids([key for key in keys if key not in BUILT_IN])
    return [key for key, dotted in ids.items() if region in (dotted, dotted.rpartition(".")[2])]
