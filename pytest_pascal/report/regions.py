"""Regions as a reader knows them: by what they are and where, and not by their ids."""

from __future__ import annotations

from pytest_pascal.model import LOOP, MARKED, PROGRAM, SETUP, Sweep
from pytest_pascal.reported.printed import UNNAMED

WHOLE = "whole program"
BUILT_IN_NAMES = {PROGRAM: WHOLE, MARKED: "first mark to last", SETUP: "set-up", LOOP: "main loop"}
NO_PLACE = ("", "binary", "gapregion")  # the last two stand in for a file in PaScal JSON


def region_name(sweep: Sweep, key: str) -> str:
    if key not in sweep.regions:
        return BUILT_IN_NAMES.get(key, key)
    place = sweep.regions[key].place
    if sweep.regions[key].is_reported:
        return place if place == UNNAMED else f"reported time of {place}"
    at = "" if sweep.regions[key].file in NO_PLACE else f" at {place}"
    if "@" in key:
        return f"parallel region{at}"
    if key.startswith("p"):
        return f"gap {key}"
    return f"region {key}{at}" if sweep.foreign else f"mark {key.rpartition('.')[2]}{at}"


def judged_name(sweep: Sweep) -> str:
    keys = sweep.keys(sweep.judged_region)
    return region_name(sweep, keys[0]) if len(keys) == 1 else f"region {sweep.judged_region}"
