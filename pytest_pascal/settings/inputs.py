"""An input, as a program's arguments and as text."""

from __future__ import annotations

import numbers
import os
import shlex
from collections.abc import Iterable, Mapping

from pytest_pascal.errors import SettingError

SHORT_ROW = 20


def input_arguments(value: object, threads: int) -> list[str]:
    if value is None:
        return []
    if isinstance(value, str):
        try:
            words = shlex.split(value)
        except ValueError as error:
            raise SettingError(f"input {value!r} cannot be split into words: {error}") from None
    elif isinstance(value, (numbers.Number, os.PathLike)):
        words = [str(value)]
    elif isinstance(value, Iterable) and not isinstance(value, (Mapping, bytes)):
        words = [str(word) for word in value]
    else:
        raise SettingError(f"a program's input is a number, a string or a list of arguments; got {value!r}")
    if any("\0" in word for word in words):
        raise SettingError(f"input {value!r} holds a NUL character, which no program can be given")
    return [word.replace("__nt__", str(threads)) for word in words]


def input_label(value: object) -> str:
    if value is None:
        return ""
    is_row = getattr(value, "ndim", 0) == 1 and getattr(value, "size", 0) <= SHORT_ROW  # of a NumPy table
    if isinstance(value, Iterable) and (is_row or isinstance(value, (list, tuple))):
        return shlex.join(map(str, value))
    return str(value)
