"""Keeps a fault of the plugin to the test that it is in."""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from pytest_pascal.errors import PascalError
from pytest_pascal.model import Sweep
from pytest_pascal.plugin.options import Options
from pytest_pascal.report.html import write_html
from pytest_pascal.report.markdown import markdown
from pytest_pascal.report.terminal import Screen
from pytest_pascal.store.codec import decode, encode
from pytest_pascal.store.reading import read_back, stand_in
from pytest_pascal.store.trend import with_trend

Made = TypeVar("Made")


def fault_text(error: Exception) -> str:
    """Gives a headline, and then the traceback for a bug report."""
    headline = f"{type(error).__name__}: {error}".splitlines()[0][:300]
    trace = "".join(traceback.format_exception(error, limit=-6))[-4000:].rstrip()
    return f"pytest-pascal itself failed ({headline})\n{trace}".encode(errors="replace").decode()


def in_place_of(name: str, error: Exception) -> Sweep:
    return stand_in(name, "run", fault_text(error))


def carried(sweep: Sweep) -> Sweep:
    """Gives it as it arrives where the reports are written."""
    return decode(encode(sweep), Sweep)


def rehearse(sweep: Sweep, options: Options) -> None:
    """Does with one sweep all that the end of the run will, while its test can still fail."""
    sweep = carried(sweep)
    Screen(colour=False).sweep(sweep, explain=options.verbose)
    Screen(colour=False).brief(sweep)
    if options.save:
        with_trend(read_back(sweep))
    if options.markdown:
        markdown([sweep], [])
    if options.html:
        try:
            write_html(Path(os.devnull), [sweep], [], [])
        except PascalError:  # a missing extra is no fault of this test
            return


def despite_faults(make: Callable[[list[Sweep]], Made], sweeps: list[Sweep], problems: list[str]) -> Made:
    """Where `make` fails, finds the sweeps that it fails on, and tries again with stand-ins for them."""
    try:
        return make(sweeps)
    except PascalError:
        raise
    except Exception:
        make([])  # else the fault is in none of them
    sound = []
    for sweep in sweeps:
        try:
            make([sweep])
            sound.append(sweep)
        except Exception as error:
            sound.append(in_place_of(sweep.name, error))
            problems.append(f"{sweep.name}: {fault_text(error)}")
    return make(sound)
