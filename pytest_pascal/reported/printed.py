"""Finds the times in what a program has printed."""

from __future__ import annotations

import re
from dataclasses import dataclass
from decimal import Decimal

from pytest_pascal.errors import RunError
from pytest_pascal.settings.inputs import quoted
from pytest_pascal.settings.measuring import seconds_group

UNNAMED = "reported time"
MOST_NAMES = 1000
UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "": 1.0}
TIME = re.compile(
    r"\+?([\d.,]*\d\.?(?:[ed][-+]?\d{1,3})?)\s*(?:([nuµμm]?s)(?:ec(?:ond)?s?)?)?[,;.)\]]?", re.IGNORECASE
)
IN_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
COLOUR = re.compile(r"\x1b\[[\d;]*m")


@dataclass(frozen=True)
class Report:
    """One time that a program gave."""

    seconds: float
    rounding: float  # the most by which printing has changed it
    repeats: int = 1  # It is the mean of this many, which were timed together.

    def __add__(self, other: Report) -> Report:
        return Report(self.seconds + other.seconds, self.rounding + other.rounding)


def _time(text: str) -> Report:
    if not (found := TIME.fullmatch(text.strip())):
        raise ValueError("is not a number of seconds. Put only the number in the group")
    digits = found[1].lower().replace("d", "e")
    if IN_THOUSANDS.fullmatch(digits):
        if digits.count(",") == 1 and "." not in digits:
            raise ValueError("may have a decimal comma or a comma between thousands. Run it with LC_ALL=C")
        digits = digits.replace(",", "")
    try:
        number, unit = Decimal(digits.replace(",", ".")), UNITS[(found[2] or "").lower()]
    except ArithmeticError:
        raise ValueError("is not a number of seconds. Put only the number in the group") from None
    if not 0 <= float(number) * unit < 1e9:
        raise ValueError("is too large for a number of seconds")
    return Report(float(number) * unit, float(Decimal(5).scaleb(int(number.as_tuple().exponent) - 1)) * unit)


def printed_times(pattern: str, text: str) -> dict[str, Report]:
    """Gives the times by name, in the order in which they were printed. Those of one name are added up."""
    expression, found = re.compile(pattern, re.MULTILINE), dict[str, Report]()
    for match in expression.finditer(COLOUR.sub("", text).replace("\r\n", "\n")):
        is_named = "name" in expression.groupindex
        name = " ".join((match["name"] or "").split()) if is_named else UNNAMED
        printed = match[seconds_group(expression)] or ""
        try:
            report = _time(printed)
        except ValueError as why:
            raise RunError(f"reported_time found {quoted(printed)}, which {why}") from None
        found[name or UNNAMED] = found[name] + report if name in found else report
        if len(found) > MOST_NAMES:
            raise RunError(f"reported_time found over {MOST_NAMES} names. Narrow its group `name`")
    return found
