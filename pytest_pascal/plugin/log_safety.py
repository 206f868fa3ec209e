"""Keeps what pytest prints of a test from leaking a secret or steering a CI service. Imported by every
pytest run: keep it light."""

from __future__ import annotations

import dataclasses
from typing import Any

import pytest

from pytest_pascal.logs import for_log, printable, without_commands


def _cleaned(part: Any) -> Any:
    """Masks the secrets in a failure.

    A failure is a text, or a tree of dataclasses with texts as its leaves."""
    if isinstance(part, str):
        return for_log(part)
    if type(part) in (list, tuple):
        return type(part)(map(_cleaned, part))
    if dataclasses.is_dataclass(part):
        vars(part).update({name: _cleaned(item) for name, item in vars(part).items() if name != "style"})
    return part


def clean_report(report: pytest.TestReport) -> None:
    """Masks the secrets in a report. The terminal and JUnit XML are both written from it."""
    report.longrepr, report.sections = _cleaned(report.longrepr), _cleaned(report.sections)


class IdEscaper:
    """Escapes test ids as they are printed. The ids themselves must stay, since they select tests."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._escaped: dict[str, str] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self, nodeid: str, location: tuple[str, int | None, str]) -> None:
        if without_commands(printable(nodeid)) == nodeid:
            return
        if not self._escaped and self._config.pluginmanager.has_plugin("terminalreporter"):
            self._intercept(self._config.get_terminal_writer())
        path, _, name = nodeid.partition("::")
        for text in (path, name, location[2]):
            self._escaped[text] = without_commands(printable(text))

    def _intercept(self, writer: Any) -> None:
        write = writer.write

        def write_escaped(text: str, **options: bool) -> None:
            for raw, escaped in self._escaped.items():
                text = text.replace(raw, escaped)
            write(text, **options)

        writer.write = write_escaped
