"""Regions, and the ids by which users name them."""

from __future__ import annotations

import re
from pathlib import PurePath

from msgspec import Struct

from pytest_pascal.settings.measuring import PLACE

PROGRAM = "program"
MARKED = "marked"  # from the first mark to the last
LOOP, SETUP = "loop", "setup"  # the main loop, and all that comes before it
BUILT_IN = (PROGRAM, MARKED, LOOP, SETUP)
NEAR_LINES = 2  # Compilers give a region the line of its directive, or of the loop under it.


class Region(Struct, frozen=True):
    """Keyed by its dotted path of marks. An OpenMP region adds `@` and its place; a gap is `p1`, `p2`."""

    file: str = ""
    start_line: int = 0
    stop_line: int = 0  # set for marks alone
    is_reported: bool = False  # The program prints its time, and `file` is its name.

    @property
    def place(self) -> str:
        return f"{self.file}:{self.start_line}" if self.start_line else self.file


def place_key(place: str) -> str:
    return f"@{place}"


def _at_line(region: str, keys: list[str]) -> list[str]:
    """Finds the parallel region at FILE:LINE. Either path may be the end of the other."""
    if not (wanted := PLACE.fullmatch(region)):
        return []
    path, distances = tuple(part for part in PurePath(wanted[1]).parts if part != ".."), {}
    for key in keys:
        if own := PLACE.fullmatch(key.partition("@")[2]):
            parts = PurePath(own[1]).parts
            if parts[-len(path) :] == path or path[-len(parts) :] == parts:
                distances[key] = abs(int(own[2]) - int(wanted[2])), parts != path
    nearest = min(distances.values(), default=(0, False))
    return [key for key, distance in distances.items() if distance == nearest and distance[0] <= NEAR_LINES]


def is_same_region(one: str, other: str) -> bool:
    """Says whether two commits judge the same region. Its line moves as the file is edited."""
    places = PLACE.fullmatch(one), PLACE.fullmatch(other)
    return one == other or bool(
        places[0] and places[1] and PurePath(places[0][1]).name == PurePath(places[1][1]).name
    )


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
    if place_key(region) in keys and not PLACE.fullmatch(region):
        return [place_key(region)]
    if region in BUILT_IN:
        return [region] if region in keys else []
    ids = region_ids([key for key in keys if key not in BUILT_IN])
    return [key for key, dotted in ids.items() if region in (dotted, dotted.rpartition(".")[2])] or _at_line(
        region, keys
    )
