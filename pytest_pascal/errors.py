"""Errors whose message is the whole story: fronts show them without a traceback."""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class PascalError(Exception):
    """Something kept pytest-pascal from measuring. Never a statement about scaling."""


class SettingError(PascalError, ValueError):
    pass


class BuildError(PascalError):
    pass


class AbsentKernelError(BuildError):
    """There is nothing to build. At another commit, this means that the kernel is new."""


class RunError(PascalError):
    """The program crashed, hung, misused a mark or ran with other counts than asked for."""


class WrongCount(RunError):
    """A run had other threads or ranks than were asked for."""


class RunTimeout(RunError):
    pass


class RunCrash(RunError):
    """A run ended by a fault of the program's own."""


class FileError(PascalError):
    pass


class NotMeasuredError(PascalError, LookupError):
    pass


class TooFewCoresError(NotMeasuredError):
    """The count was asked for, and left out because this machine lacks the cores."""


class MakeAgain(Exception):
    """A run does not count, but has shown how to make it so that it does."""


class DryRun(Exception):
    """Ends a job that was only to be described. The message is the description."""


class OutOfTime(Exception):
    def __str__(self) -> str:
        return "the total budget ended before the planned rounds did"


def suggestion(name: str, known: Iterable[str]) -> str:
    known = list(known)
    nearest = difflib.get_close_matches(name, known, n=1, cutoff=0.5)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(known)}."


def import_extra(module: str, extra: str, feature: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise PascalError(
            f"{feature} needs the {extra!r} extra ({error}): pip install 'pytest-pascal[{extra}]'"
        ) from None
