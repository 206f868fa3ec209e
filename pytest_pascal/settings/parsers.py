"""The many ways in which people type values. A parser raises on what it cannot take; `parsed` words that."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import field
from typing import Any

from pytest_pascal.errors import SettingError

Parser = Callable[[Any], Any]


class Ambiguous(ValueError):
    """Its message says how the text can be read, and what to write instead."""


def check_commas(text: str, most: float = math.inf) -> None:
    """Refuses a list whose commas may as well lie within numbers of up to `most`. `100,200,400` is a list
    of three. `10,000` is not clear, nor is `1,500, 2,500`, which has commas of two kinds."""
    body = re.sub(r"^[\[(]|[\])]$", "", text.strip())
    body = re.sub(r""""[^"]*"|'[^']*'|[\[(][^\[\]()]*[\])]""", "x", body)
    grouped = re.findall(r"(?<![\w.,])[1-9]\d{0,2}(?:,\d{3})+(?![\w]|,\d)", body)
    decimal = re.findall(r"(?<![\w.,])\d+,\d+(?![\w.]|,\d)", body) if most == math.inf else []
    doubtful = re.findall(r"(?<![\w.])[1-9]\d{0,2}(?:,\d{3})*?,0\d\d(?:,000)*(?!\d)", body)
    if re.search(r"\d(,\s+|\s*;\s*)\S|\d\s+\d+,\d{3}", body):
        doubtful += [number for number in grouped if float(number.replace(",", "")) <= most]
        doubtful += decimal if len(decimal) > 1 else [number for number in decimal if number[:2] == "0,"]
    if doubtful:
        found = doubtful[0][:40]
        plain = found.replace(",", "" if re.fullmatch(r"[1-9]\d*(,\d{3})+", found) else ".")
        raise Ambiguous(
            f"{found} is ambiguous: write {plain} for one number, or put a blank after every comma "
            "that separates two"
        )


def _number(value: object, is_share: bool = False) -> float:
    if isinstance(value, str):
        text = value.strip()
        text, scale = (text[:-1], 100) if is_share and text.endswith("%") else (text, 1)
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
            either = f"{text.replace(',', '')} or {text.replace(',', '.')}"
            raise Ambiguous(f"{text} is ambiguous: write {either}")
        value = float(text.replace(",", ".")) / scale
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ValueError
    return float(value)


def whole(value: object, most: int, least: int = 1) -> int:
    number = _number(value)
    if not number.is_integer() or not least <= number <= most:
        raise ValueError
    return int(number)


def within(low: float, high: float, low_included: bool = False) -> Callable[[object], float]:
    def parse(value: object) -> float:
        number = _number(value, is_share=high <= 2)
        if not low <= number <= high or (number == low and not low_included):
            raise ValueError
        return number

    return parse


def share(value: object) -> float:
    """Parses a share of something that may more than double."""
    if (number := _number(value, is_share=True)) < 0:
        raise ValueError
    return number


def _word(value: object) -> str | None:
    return value.strip().lower() if isinstance(value, str) else None


def auto_or(parse: Parser) -> Parser:
    return lambda value: "auto" if _word(value) == "auto" else parse(value)


def _choice(*choices: str) -> Parser:
    def parse(value: object) -> str:
        return choices[choices.index(_word(value) or "")]

    return parse


def counts(most: int, least: int = 1) -> Parser:
    def parse(value: object) -> tuple[int, ...]:
        if isinstance(value, str):
            check_commas(value, most)
            value = re.findall(r"[^\s,;]+", re.sub(r"\s*:\s*", ":", value.strip().strip("[]()")))
        found: set[int] = set()
        for piece in value if isinstance(value, Iterable) else [value]:
            first, last = piece.split(":") if isinstance(piece, str) and ":" in piece else (piece, piece)
            span = range(whole(first, most, least), whole(last, most, least) + 1)
            if not span:
                raise ValueError
            found.update(span)
        if not found:
            raise ValueError
        return tuple(sorted(found))

    return parse


def counts_or_none(most: int) -> Parser:
    def parse(value: object) -> tuple[int, ...]:
        if not isinstance(value, str) and isinstance(value, Iterable):
            value = list(value)
        return () if value == [] or _word(value) in ("none", "[]", "()") else counts(most)(value)

    return parse


def size(value: object) -> float:
    """Parses a number of bytes. As in SI, 1 GB is 1000 MB, and 1 GiB is 1024 MiB."""
    scale = 1
    if isinstance(value, str) and (unit := re.search(r"(?:([kmgt])(i?)b?|b|bytes?)\s*$", value.lower())):
        scale = (1024 if unit[2] else 1000) ** (" kmgt".index(unit[1] or " "))
        value = value[: unit.start()]
    if not 1 <= (total := _number(value) * scale) < math.inf:
        raise ValueError
    return total


def switch(value: object) -> bool:
    words = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False}
    return (words | {"0": False})[str(value).strip().lower()]


def setting(default: Any, parse: Parser, expects: str, about: str, flag: bool = True) -> Any:
    return field(default=default, metadata={"parse": parse, "expects": expects, "about": about, "flag": flag})


def choice_setting(default: str | None, about: str, *choices: str) -> Any:
    return setting(default, _choice(*choices), "one of " + ", ".join(choices), about)


def parsed(name: str, spec: Mapping[str, Any], value: object, source: str) -> object:
    try:
        return spec["parse"](value)
    except (ValueError, TypeError, KeyError, OverflowError, SyntaxError, RecursionError, MemoryError) as why:
        shown = repr(value)
        shown = shown if len(shown) < 80 else shown[:77] + "..."
        advice = f". {why}" if isinstance(why, Ambiguous) else ""
        raise SettingError(f"{name} must be {spec['expects']}; got {shown} in {source}{advice}") from None
