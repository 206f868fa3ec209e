"""Keeps users' text from steering a terminal or a CI service. Imported by every pytest run: keep it light."""

from __future__ import annotations

import re

from pytest_pascal.masking import masked

CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
# GitHub's runner obeys "::" at a line's start, even after blanks, and "##[" anywhere. Characters outside
# ASCII count as blanks here, since some are, and .NET's comparison of strings may pass over others.
COMMAND = re.compile(r"^[^!-~\n]*(?=:[^ -~\n]*:)|##(?:vso)?(?=\[)", re.MULTILINE)


def printable(text: str) -> str:
    """Returns one line without control characters, which GitLab's section markers need too."""
    return CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def without_commands(text: str) -> str:
    """Puts a backslash into whatever a CI runner would take for a command."""
    return COMMAND.sub(r"\g<0>\\", text)


def for_log(text: str) -> str:
    """Makes a text of many lines fit to print. It keeps its tabs, and loses its colours and secrets."""
    lines = re.split(r"\r?\n", masked(COLOUR.sub("", text)))
    return without_commands("\n".join("\t".join(map(printable, line.split("\t"))) for line in lines))
