"""Test parallel scalability on every commit."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from pytest_pascal.errors import PascalError

if TYPE_CHECKING:
    from pytest_pascal.marks import region, sample, steps, truncated
    from pytest_pascal.result import Result, load

__all__ = ["PascalError", "Result", "load", "region", "sample", "steps", "truncated"]


def __getattr__(name: str) -> object:
    # pytest imports this package in every run, and most runs must not pay for NumPy.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "result" if name in ("Result", "load") else "marks"
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
