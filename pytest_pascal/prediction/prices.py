"""What each operation costs on the target, at any count. docs/prediction.md credits the built-in figures."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from pytest_pascal.errors import FileError
from pytest_pascal.model.target import Price, Target

NANO, MICRO = 1e-9, 1e-6
LARGEST_FILE = 1 << 20  # bytes; a profile has a few thousand
# A true price lies within such a factor of its figure.
AMONG_SERVERS, ON_ONE_MACHINE = 2.2, 1.5

BUILT_IN = Target(
    "a two-socket server",
    {
        Price.REGION: {2: 1 * MICRO, 128: 7 * MICRO},
        Price.BARRIER: {2: 1 * MICRO, 128: 7 * MICRO},
        Price.THREAD_BARRIER: {2: 5 * MICRO, 8: 15 * MICRO, 32: 60 * MICRO, 128: 240 * MICRO},
        Price.THREAD_START: {2: 30 * MICRO},
        Price.PROCESS_START: {2: 1000 * MICRO},
        Price.CACHE_LINE: {2: 50 * NANO, 8: 50 * NANO, 32: 110 * NANO, 128: 150 * NANO},
        Price.CONTENDED: {2: 10 * NANO, 8: 38 * NANO, 32: 75 * NANO, 128: 113 * NANO},
        Price.TASK: {2: 0.3 * MICRO, 8: 0.6 * MICRO, 32: 1.3 * MICRO, 128: 1.8 * MICRO},
        Price.MESSAGE: {2: 1 * MICRO},
        Price.BYTE: {2: 0.2 * NANO},
        Price.COLLECTIVE: {2: 1 * MICRO, 128: 7 * MICRO},
    },
)


class Quote(NamedTuple):
    seconds: float
    spread: float  # the factor by which it may be off, either way


def _at(by_count: Mapping[int, float], workers: float) -> float:
    counts = sorted(by_count)
    return float(np.interp(math.log(workers), np.log(counts), [by_count[count] for count in counts]))


def quote(target: Target | None, price: Price, workers: float) -> Quote:
    """Gives one price. Beyond the counts that a profile has measured, it grows as the built-in one does."""
    usual, own = BUILT_IN.seconds[price], target.seconds.get(price) if target else None
    if not own:
        return Quote(_at(usual, workers), AMONG_SERVERS)
    if workers <= max(own):
        return Quote(_at(own, workers), ON_ONE_MACHINE)
    return Quote(own[max(own)] * _at(usual, workers) / _at(usual, max(own)), AMONG_SERVERS)


def read_target(name: str, *folders: Path) -> Target:
    """Reads a profile, whose path starts at the first of `folders` that has it."""
    paths = [folder / Path(name).expanduser() for folder in folders]
    remedy = "Make one with `pytest-pascal doctor --save FILE`, on the machine to predict for."
    if not (path := next((path for path in paths if path.is_file()), None)):
        tried = " or ".join(map(str, dict.fromkeys(paths)))
        raise FileError(f"target names a machine profile, but there is no file {tried}. {remedy}")
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise ValueError(f"it is larger than {LARGEST_FILE >> 20} MB")
        # The standard library's reader takes JSON in each encoding that editors and shells write.
        target = msgspec.convert(json.loads(path.read_bytes()), Target, str_keys=True)
    except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
        raise FileError(f"{path} is not a machine profile: {error}. {remedy}") from None
    if not any(target.seconds.values()):
        raise FileError(f"{path} is not a machine profile: it holds no costs. {remedy}")
    return target
