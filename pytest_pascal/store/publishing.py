"""What of a sweep may outlive its test."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from pytest_pascal.masking import masker
from pytest_pascal.model import Sweep

# Outcomes, checks and the like must stay readable even where a password is "program".
KEYWORD = re.compile(r"[a-z_]{1,30}")
VERBATIM = ("inputs", "details")  # fields in which a lone word is the user's


def _masked(value: Any, mask: Callable[[str], str], verbatim: bool = False) -> Any:
    if isinstance(value, str):
        return value if not verbatim and KEYWORD.fullmatch(value) else mask(value)
    if isinstance(value, Struct):
        fields = value.__struct_fields__
        return replace(value, **{at: _masked(getattr(value, at), mask, at in VERBATIM) for at in fields})
    if isinstance(value, dict):
        return {_masked(key, mask): _masked(item, mask) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_masked(item, mask, verbatim) for item in value)
    return value


def publishable(sweep: Sweep) -> Sweep:
    """Returns it without its programs' outputs, and with the secrets masked in all its texts."""
    result: Sweep = _masked(sweep.without_outputs(), masker())
    return result


def with_labels(stored: Sweep, labels: Sequence[str]) -> Sweep:
    """Gives masked inputs the labels that they have in a running test, so that the two can be paired."""
    mask = masker()
    unmasked = {mask(label): label for label in labels}
    return replace(stored, inputs=[unmasked.get(label, label) for label in stored.inputs])
