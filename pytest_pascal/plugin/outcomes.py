"""From sweeps and errors to pytest's outcomes. Imported by every pytest run: keep it light."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NoReturn

import pytest

from pytest_pascal.errors import DryRun, OutOfTime, PascalError, TooFewCoresError
from pytest_pascal.masking import masked
from pytest_pascal.plugin.options import Options
from pytest_pascal.settings.inputs import abridged
from pytest_pascal.settings.measuring import MAX_INPUTS, THRESHOLDS, resolve

if TYPE_CHECKING:
    from pytest_pascal.model import Sweep

CARRIED = "pascal_sweeps"  # on a report, as JSON: under xdist only builtin types cross
PARAMS = "pascal_params"
MEASURING = "pascal_json"  # on every report of a test with the fixture: its PaScal JSON's folder, if any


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
    """Turns an error into pytest's outcome.

    Our errors explain themselves, so they are shown without a traceback."""
    try:
        yield
    except (PascalError, DryRun, OutOfTime) as error:
        caught = error
    else:
        return
    if isinstance(caught, DryRun):
        raise pytest.skip.Exception("dry run: nothing was run or submitted", _use_item_location=True)
    if isinstance(caught, OutOfTime):
        inconclusive(str(caught), strict)
    if isinstance(caught, TooFewCoresError):
        inconclusive(f"too few cores: {caught}", strict)
    raise pytest.fail.Exception(str(caught), pytrace=False) from None


def convert_caught(item: pytest.Item, call: pytest.CallInfo[None], strict: bool) -> None:
    """Converts an exception that was caught.

    unittest and subtests catch an exception before any hook around the test sees it."""

    def converted(caught: pytest.ExceptionInfo[BaseException]) -> pytest.ExceptionInfo[BaseException]:
        if isinstance(caught.value, (PascalError, DryRun, OutOfTime)):
            try:
                with as_outcome(strict):
                    raise caught.value
            except (pytest.fail.Exception, pytest.skip.Exception):
                return pytest.ExceptionInfo.from_current()
        return caught

    call.excinfo = call.excinfo and converted(call.excinfo)
    if waiting := getattr(item, "_excinfo", None):  # where pytest keeps a TestCase's for its report
        waiting[:] = map(converted, waiting)


def marker_settings(item: pytest.Item) -> dict[str, object]:
    """Merges the markers. The test's own marker wins over its class's and its module's."""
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
    json_folder: str = ""

    def conclude(self, item: pytest.Item, strict: bool) -> None:
        """Skips a test that is in doubt.

        Doubt is raised only now, so that it hides no failure later in the test."""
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
            inconclusive(doubts[0] + (f" (and {len(doubts) - 1} more)" if len(doubts) > 1 else ""), strict)

    def attach(self, item: pytest.Item, report: pytest.TestReport, options: Options) -> None:
        setattr(report, MEASURING, self.json_folder)
        if not self.sweeps:
            return
        from pytest_pascal.plugin.faults import carried, rehearse
        from pytest_pascal.store.codec import encode
        from pytest_pascal.store.publishing import publishable

        if report.when == "call":
            self._note_outcome(report)
            self._isolate(lambda sweep: rehearse(sweep, options), report)
        elif report.when == "teardown":
            self._isolate(carried, report)
            setattr(report, CARRIED, encode([publishable(sweep) for sweep in self.sweeps]).decode())
            given = getattr(getattr(item, "callspec", None), "params", {})
            setattr(report, PARAMS, {name: _plain(value) for name, value in given.items()})

    def _note_outcome(self, report: pytest.TestReport) -> None:
        from msgspec.structs import replace

        from pytest_pascal.model import Verdict

        last = self.sweeps[-1]
        if hasattr(report, "wasxfail") and report.skipped:
            self.sweeps[-1] = last.with_notes("The test is marked as expected to fail.")
        elif report.failed and all(sweep.outcome == "pass" for sweep in self.sweeps):
            crash = getattr(getattr(report.longrepr, "reprcrash", None), "message", str(report.longrepr))
            failure = Verdict("test", "fail", "the test failed: " + crash.partition("\n")[0])
            self.sweeps[-1] = replace(last, verdicts=[*last.verdicts, failure])

    def _isolate(self, attempt: Callable[[Sweep], object], report: pytest.TestReport) -> None:
        """Contains a fault.

        An exception that left a hook would end the whole run. This fails the test instead."""
        from pytest_pascal.plugin.faults import fault_text, in_place_of

        for position, sweep in enumerate(self.sweeps):
            try:
                attempt(sweep)
            except Exception as error:
                self.sweeps[position] = in_place_of(sweep.name, error)
                if report.failed:
                    report.sections.append(("pytest-pascal", fault_text(error)))
                else:
                    report.outcome, report.longrepr = "failed", fault_text(error)
                    vars(report).pop("wasxfail", None)


def _plain(value: object) -> object:
    if type(value) in (int, float, bool):
        return value
    try:
        return abridged(masked(str(value)).encode(errors="replace").decode())
    except Exception:
        return type(value).__name__


LOG = pytest.StashKey[TestLog]()
