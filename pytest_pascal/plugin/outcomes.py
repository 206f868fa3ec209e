"""From sweeps and errors to pytest's outcomes. Imported by every pytest run: keep it light."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NoReturn

import pytest

from pytest_pascal.errors import DryRun, PascalError, TooFewCoresError
from pytest_pascal.settings.measuring import MAX_INPUTS, THRESHOLDS, resolve

if TYPE_CHECKING:
    from pytest_pascal.model import Sweep

CARRIED = "pascal_sweeps"  # on a report, as JSON: under xdist only builtin types cross
PARAMS = "pascal_params"


class Missed(pytest.fail.Exception, AssertionError):  # type: ignore[misc, name-defined]
    """Lets `xfail(raises=AssertionError)` expect poor scaling, and not a build error or a crash."""

    __module__ = "builtins"

    def __init__(self, message: str) -> None:
        pytest.fail.Exception.__init__(self, message, pytrace=False)


Missed.__name__ = Missed.__qualname__ = "Failed"


def inconclusive(reason: str, strict: bool) -> NoReturn:
    if strict:
        raise pytest.fail.Exception(f"inconclusive: {reason}", pytrace=False)
    raise pytest.skip.Exception(f"inconclusive: {reason}", _use_item_location=True)


@contextlib.contextmanager
def as_outcome(strict: bool) -> Iterator[None]:
    """Our errors explain themselves, so they are shown without a traceback."""
    try:
        yield
    except (PascalError, DryRun) as error:
        caught = error
    else:
        return
    if isinstance(caught, DryRun):
        raise pytest.skip.Exception("dry run: no job was submitted", _use_item_location=True)
    if isinstance(caught, TooFewCoresError):
        inconclusive(f"too few cores: {caught}", strict)
    raise pytest.fail.Exception(str(caught), pytrace=False) from None


def marker_settings(item: pytest.Item) -> dict[str, object]:
    """The test's own marker wins over its class's and its module's."""
    values: dict[str, object] = {}
    for marker in reversed(list(item.iter_markers("pascal"))):
        if marker.args:
            raise PascalError(
                f"the pascal marker takes keywords only, such as threads=[1, 2]; got {marker.args[0]!r}"
            )
        for name, value in marker.kwargs.items():
            if isinstance(value, Iterator):  # a generator would be used up by the first reading
                marker.kwargs[name] = list(itertools.islice(value, MAX_INPUTS + 1))  # type: ignore[index]
        values |= marker.kwargs
    return values


@dataclass
class TestLog:
    """What one test has measured."""

    __test__ = False
    sweeps: list[Sweep] = field(default_factory=list)

    def conclude(self, item: pytest.Item, strict: bool) -> None:
        """Doubt is raised only now, so that it hides no failure later in the test."""
        unused = None if self.sweeps else resolve(("the pascal marker", marker_settings(item)))
        if unused and any(getattr(unused, name) is not None for name in THRESHOLDS):
            raise PascalError(
                "the pascal marker sets a threshold, but the test measured nothing: call pascal.run(kernel)"
            )
        doubts = [
            verdict.message
            for sweep in self.sweeps
            for verdict in sweep.verdicts
            if verdict.outcome == "inconclusive"
        ]
        if doubts:
            inconclusive(doubts[0] + f" (and {len(doubts) - 1} more)" * (len(doubts) > 1), strict)

    def attach(self, item: pytest.Item, report: pytest.TestReport) -> None:
        if not self.sweeps:
            return
        from pytest_pascal.model import Verdict
        from pytest_pascal.store.records import encode

        last = self.sweeps[-1]
        if report.when == "call" and hasattr(report, "wasxfail") and report.skipped:
            last.note("The test is marked as expected to fail.")
        elif (
            report.when == "call" and report.failed and all(sweep.outcome == "pass" for sweep in self.sweeps)
        ):
            crash = getattr(getattr(report.longrepr, "reprcrash", None), "message", str(report.longrepr))
            last.verdicts.append(Verdict("test", "fail", "the test failed: " + crash.partition("\n")[0]))
        elif report.when == "teardown":
            setattr(report, CARRIED, encode(self.sweeps).decode())
            given = getattr(getattr(item, "callspec", None), "params", {})
            plain = {
                name: value if type(value) in (int, float, bool) else str(value)
                for name, value in given.items()
            }
            setattr(report, PARAMS, plain)


LOG = pytest.StashKey[TestLog]()
