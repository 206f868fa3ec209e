"""Gathers sweeps from the test reports, and hands them on when the run ends. Imported by every pytest
run, so what it needs for that is imported only then."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

from pytest_pascal.errors import PascalError
from pytest_pascal.logs import for_log
from pytest_pascal.masking import masked
from pytest_pascal.plugin.options import Options
from pytest_pascal.plugin.outcomes import CARRIED, MEASURING, PARAMS
from pytest_pascal.plugin.termination import Termination

if TYPE_CHECKING:
    from pytest_pascal.model import Sweep
    from pytest_pascal.plugin.closing import Closing
    from pytest_pascal.plugin.workspace import Workspace


class Reporter:
    def __init__(
        self,
        config: pytest.Config,
        options: Options,
        workspace: Callable[[], Workspace],
        termination: Termination,
    ) -> None:
        self._config, self._options, self._workspace = config, options, workspace
        self._termination = termination
        self._sweeps: list[Sweep] = []
        self._json_folders: dict[str, None] = {}
        self._problems: list[str] = []
        self._failures: dict[str, str] = {}  # by test
        self._deselected: set[str] = set()
        self._closing: Closing | None = None
        self._active = options.has_output and not (options.skip or config.getoption("collectonly"))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        if self._active:
            try:
                self._workspace().check()
            except PascalError as error:
                raise pytest.UsageError(for_log(str(error))) from None

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        if self._options.comparing:
            self._deselected.update(masked(item.nodeid) for item in items)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if MEASURING in vars(report):
            self._json_folders[vars(report).pop(MEASURING)] = None
            if report.failed:
                crash = getattr(getattr(report.longrepr, "reprcrash", None), "message", str(report.longrepr))
                self._failures.setdefault(masked(report.nodeid), crash.partition("\n")[0])
            self._termination.watch()  # xdist's controller collects nothing, and learns of them only here
        if carried := vars(report).pop(CARRIED, None):
            from pytest_pascal.model import Sweep
            from pytest_pascal.plugin import benchmark, faults
            from pytest_pascal.store.codec import decode

            for sweep in decode(carried, list[Sweep]):
                self._sweeps.append(sweep)
                try:
                    benchmark.add_rows(self._config, sweep, vars(report).get(PARAMS, {}))
                except Exception as error:
                    self._problems.append(f"{sweep.name}: {faults.fault_text(error)}")

    def _folders(self) -> list[str]:
        """Lists the folders of results. An interrupted test has not told its own."""
        return [
            folder for folder in dict.fromkeys([*self._json_folders, self._workspace().json_used]) if folder
        ]

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._sweeps and not self._active:
            return
        from pytest_pascal.plugin.benchmark import hide_rows
        from pytest_pascal.plugin.closing import Closing
        from pytest_pascal.store.publishing import publishable

        hide_rows(self._config)
        known = {sweep.name for sweep in self._sweeps}
        interrupted = map(publishable, self._workspace().in_progress)  # by Ctrl-C or SIGTERM
        self._sweeps += [sweep for sweep in interrupted if sweep.name not in known]
        self._closing = Closing(
            self._config,
            self._workspace(),
            self._sweeps,
            self._folders(),
            self._problems,
            self._failures,
            self._deselected,
        )
        colour = getattr(self._config.pluginmanager.get_plugin("terminalreporter"), "hasmarkup", False)
        if not self._closing.finish(colour) and session.exitstatus in (
            pytest.ExitCode.OK,
            pytest.ExitCode.NO_TESTS_COLLECTED,
        ):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._closing:
            terminalreporter.write_sep("=", "scalability")
            terminalreporter.write_line(self._closing.text(terminalreporter.hasmarkup))
