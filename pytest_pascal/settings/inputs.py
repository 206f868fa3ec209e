"""An input, as a program's arguments and as text."""

from __future__ import annotations

import dataclasses
import hashlib
import numbers
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pytest_pascal.errors import SettingError

SHORT_ROW = 20
LONGEST_LABEL = 200
DEEPEST = 8  # levels of containers in which arrays are looked for


def input_arguments(value: object, threads: int) -> list[str]:
    if value is None:
        return []
    if isinstance(value, str):
        try:
            words = shlex.split(value)
        except ValueError as error:
            raise SettingError(f"input {quoted(value)} cannot be split into words: {error}") from None
    elif isinstance(value, (numbers.Number, os.PathLike)):
        words = [str(value)]
    elif isinstance(value, Iterable) and not isinstance(value, (Mapping, bytes)):
        words = [str(word) for word in value]
    else:
        raise SettingError(
            f"a program's input is a number, a string or a list of arguments; got {quoted(value)}"
        )
    if any("\0" in word for word in words):
        raise SettingError(f"input {quoted(value)} holds a NUL character, which no program can be given")
    return [word.replace("__nt__", str(threads)) for word in words]


def input_text(value: object) -> str:
    if value is None:
        return ""
    is_row = getattr(value, "ndim", 0) == 1 and getattr(value, "size", 0) <= SHORT_ROW  # of a NumPy table
    if isinstance(value, Iterable) and (is_row or isinstance(value, (list, tuple))):
        return shlex.join(map(str, value))
    return str(value)


def input_label(value: object) -> str:
    """Says what names an input wherever it is shown or stored, and pairs it with another record's."""
    text = input_text(value)
    # An array's own text leaves its middle out, so that two different ones can read the same.
    return abridged(text, list(_array_contents(value)) if "..." in text else [])


def quoted(value: object) -> str:
    """Quotes an input for a message."""
    text, label = repr(value), input_label(value)
    return text if len(text) <= LONGEST_LABEL else label


def abridged(text: str, unshown: list[bytes] | None = None) -> str:
    """Keeps both ends of a long text, and a hash. Stored labels depend on the form: never change it."""
    if len(text) <= LONGEST_LABEL and not unshown:
        return text
    mark = hashlib.sha256(b"".join([text.strip().encode(errors="replace"), *(unshown or [])])).hexdigest()
    text = " ".join(text.split())
    return f"{text if len(text) <= 64 else f'{text[:40]}...{text[-20:]}'} #{mark[:10]}"


def _array_contents(value: Any, depth: int = 0) -> Iterator[bytes]:
    if depth > DEEPEST or isinstance(value, (str, numbers.Number, type)):
        return
    if hasattr(value, "__array__"):
        yield _array_bytes(value)
    elif isinstance(value, (Mapping, list, tuple)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _array_contents(item, depth + 1)
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from _array_contents(getattr(value, field.name, None), depth + 1)


def _array_bytes(value: Any) -> bytes:
    import numpy as np  # every pytest run imports this module

    try:
        array = np.asarray(value)
    except Exception:  # on a GPU, say: its text is all that there is
        return b""
    data = repr(array.tolist()).encode(errors="replace") if array.dtype.hasobject else array.tobytes()
    return f"{array.dtype.str}{array.shape}".encode() + hashlib.sha256(data).digest()
