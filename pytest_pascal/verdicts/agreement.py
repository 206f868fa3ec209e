"""Whether two results are the same but for rounding, and if not, where they first differ."""

from __future__ import annotations

import cmath
import dataclasses
import itertools
import numbers
import re
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

# Digits within a word, as in a hash, are no number. One with a decimal point may have a unit after it.
NUMBER = re.compile(r"((?<![\w.])[-+]?(?:(?:\d+\.\d*|\.\d+)(?:[eEdD][-+]?\d+)?|\d+(?:[eE][-+]\d+)?(?!\w)))")
# An element that should be zero holds the rounding errors of the largest, up to about this many.
ROUNDINGS = 1000
INTEGER = re.compile(r"[-+]?\d+\.?")  # a full stop may follow it
LONGEST_LINE = 200  # characters that a message shows


class Difference(NamedTuple):
    place: str
    baseline: str
    other: str


class Tolerance(NamedTuple):
    """Relative differences that are allowed. A pair counts as integers only if both are."""

    floats: float
    integers: float


def _shown(value: object) -> str:
    short = reprlib.Repr()
    short.maxstring = short.maxother = LONGEST_LINE
    return short.repr(value.item() if isinstance(value, np.generic) else value)


def _close(first: Any, second: Any, tolerance: float) -> bool:
    if first == second or (first != first and second != second):
        return True
    try:
        return tolerance > 0 and cmath.isclose(first, second, rel_tol=tolerance)
    except OverflowError:  # integers beyond any float
        return False


def _same_line(first: str, second: str, tolerance: Tolerance) -> bool:
    """Blanks do not count, since they pad numbers."""
    ours, theirs = NUMBER.split(first), NUMBER.split(second)
    if [text.split() for text in ours[::2]] != [text.split() for text in theirs[::2]]:
        return False
    pairs = zip(ours[1::2], theirs[1::2], strict=True)
    return all(a == b or _same_number(a, b, tolerance) for a, b in pairs)


def _same_number(first: str, second: str, tolerance: Tolerance) -> bool:
    if INTEGER.fullmatch(first) and INTEGER.fullmatch(second):
        ours, theirs = Decimal(first), Decimal(second)  # two long integers can differ and still be one float
        return abs(ours - theirs) <= Decimal(tolerance.integers) * max(abs(ours), abs(theirs))
    first, second = (text.lower().replace("d", "e") for text in (first, second))
    return _close(float(first), float(second), tolerance.floats)


def _in_text(first: str, second: str, tolerance: Tolerance, place: str) -> Difference | None:
    lines = list(itertools.zip_longest(first.rstrip().splitlines(), second.rstrip().splitlines()))
    for number, pair in enumerate(lines, 1):
        if pair[0] != pair[1] and (None in pair or not _same_line(pair[0], pair[1], tolerance)):
            ours, theirs = ("nothing" if line is None else _shown(line.strip()) for line in pair)
            return Difference(f"line {number} of {place}" if len(lines) > 1 else place, ours, theirs)
    return None


def _in_arrays(first: Any, second: Any, tolerance: Tolerance, place: str) -> Difference | None:
    if first.shape != second.shape:
        return Difference(f"the shape of {place}", str(first.shape), str(second.shape))
    if not {first.dtype.kind, second.dtype.kind} <= set("biufc"):
        return _in_items(first.tolist(), second.tolist(), tolerance, place, listed=bool(first.ndim))
    same = first == second
    allowed = tolerance.integers if {first.dtype.kind, second.dtype.kind} <= set("biu") else tolerance.floats
    if allowed or first.dtype.kind in "fc":
        floor = 0.0
        if first.dtype.kind in "fc":
            largest = float(np.abs(first[np.isfinite(first)]).max(initial=0))
            floor = largest * min(allowed, ROUNDINGS * float(np.finfo(first.dtype).eps))
        same = np.isclose(second, first, rtol=allowed, atol=floor, equal_nan=True)
    if same.all():
        return None
    index = np.unravel_index(np.argmin(same), same.shape)
    count = f" (and {(~same).sum() - 1} more of {same.size} elements)" if (~same).sum() > 1 else ""
    position = f"[{', '.join(map(str, index))}]" if index else ""
    return Difference(place + position + count, _shown(first[index]), _shown(second[index]))


def _first(parts: Iterable[tuple[object, object, str]], tolerance: Tolerance) -> Difference | None:
    return next(
        filter(None, (difference(ours, theirs, tolerance, place) for ours, theirs, place in parts)), None
    )


def _in_items(
    first: Any, second: Any, tolerance: Tolerance, place: str, listed: bool = True
) -> Difference | None:
    if not listed:
        return difference(first, second, tolerance, place)
    if len(first) != len(second):
        return Difference(f"the length of {place}", str(len(first)), str(len(second)))
    pairs = enumerate(zip(first, second, strict=True))
    return _first(((ours, theirs, f"{place}[{index}]") for index, (ours, theirs) in pairs), tolerance)


def _in_mappings(
    first: Mapping[Any, Any], second: Mapping[Any, Any], tolerance: Tolerance, place: str
) -> Difference | None:
    if first.keys() != second.keys():
        return Difference(f"the keys of {place}", _shown(list(first)), _shown(list(second)))
    return _first(((first[key], second[key], f"{place}[{_shown(key)}]") for key in first), tolerance)


def _in_columns(first: Any, second: Any, tolerance: Tolerance, place: str) -> Difference | None:
    """Splits a table into columns.

    As one array, a data frame's integers would be floats if any of its columns is."""
    columns = zip(first.items(), second.items(), strict=True)
    integers = (
        (ours, theirs, f"{place}[{_shown(name)}]")
        for (name, ours), (_, theirs) in columns
        if ours.dtype.kind in "iu"
    )
    return _first(integers, tolerance)


def _parts(value: Any) -> Mapping[str, Any] | None:
    """Of an object whose own equality would be exact, or would be identity."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {
            field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.compare
        }
    if hasattr(value, "tocsr"):  # SciPy's sparse arrays
        rows = value.tocsr(copy=True)
        rows.sum_duplicates()
        return {"shape": rows.shape, "indptr": rows.indptr, "indices": rows.indices, "data": rows.data}
    has_equality = any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1])
    return None if has_equality else getattr(value, "__dict__", None)


def difference(first: Any, second: Any, tolerance: Tolerance, place: str) -> Difference | None:
    """`place` names the two in words."""
    pair = first, second

    def both(kind: Any) -> bool:
        return all(isinstance(each, kind) for each in pair)

    if both(str):
        return _in_text(first, second, tolerance, place)
    if both(numbers.Number):
        allowed = tolerance.integers if both(numbers.Integral) else tolerance.floats
        return None if _close(first, second, allowed) else Difference(place, *map(_shown, pair))
    if both(Mapping):
        return _in_mappings(first, second, tolerance, place)
    if all(hasattr(each, "__array__") for each in pair):
        found = _in_arrays(np.asarray(first), np.asarray(second), tolerance, place)
        if found or not all(hasattr(each, "select_dtypes") for each in pair):
            return found
        return _in_columns(first, second, tolerance, place)
    if both(Sequence) and not any(isinstance(each, (str, bytes, bytearray)) for each in pair):
        return _in_items(first, second, tolerance, place)
    if (ours := _parts(first)) and (theirs := _parts(second)) and ours.keys() == theirs.keys():
        return _first(((ours[name], theirs[name], f"{place}.{name}") for name in ours), tolerance)
    same = first == second
    return None if isinstance(same, (bool, np.bool_)) and same else Difference(place, *map(_shown, pair))
