"""The plugin's entry point. Every pytest run loads it, so the engine is imported only where it is used."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Generator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from typing import TYPE_CHECKING, Any

import pytest

from pytest_pascal import clock
from pytest_pascal.availability import require_runtime, why_unsupported
from pytest_pascal.errors import PascalError
from pytest_pascal.logs import for_log
from pytest_pascal.plugin.log_safety import IdEscaper, clean_report
from pytest_pascal.plugin.options import Options, add_options, read_options
from pytest_pascal.plugin.outcomes import LOG, TestLog, as_outcome, convert_caught
from pytest_pascal.plugin.repeat import mask_shell_lines, repeat_command
from pytest_pascal.plugin.reporting import Reporter
from pytest_pascal.plugin.termination import Termination

if TYPE_CHECKING:
    from pytest_pascal.plugin.exclusive import Turns
    from pytest_pascal.plugin.fixture import Pascal
    from pytest_pascal.plugin.workspace import Workspace

# Taken before any conftest.py is imported: an OpenMP library may pin the process as it loads.
STARTING_CPUS = frozenset(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else frozenset()
OPTIONS = pytest.StashKey[Options]()
WORKSPACE: pytest.StashKey[Workspace] = pytest.StashKey()
TURNS: pytest.StashKey[Turns] = pytest.StashKey()
BEGAN = pytest.StashKey[float]()
LATER_TESTS = pytest.StashKey[int]()  # scalability tests, from this one on
TERMINATION = pytest.StashKey[Termination]()


class _PlainImports:
    """pytest would recompile all our modules to rewrite their asserts, which takes seconds in each CI job."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("pytest_pascal.") else None


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


def pytest_configure(config: pytest.Config) -> None:
    sys.meta_path.insert(0, _PlainImports)
    config.add_cleanup(lambda: sys.meta_path.remove(_PlainImports))
    config.addinivalue_line("markers", "pascal(**settings): a scalability test; see pytest-pascal's settings")
    mask_shell_lines(config)
    try:
        config.stash[OPTIONS] = options = read_options(config)
    except PascalError as error:
        raise pytest.UsageError(for_log(str(error))) from None
    if options.cluster.dry_run and hasattr(config.option, "dist"):
        config.option.dist = "no"  # xdist's workers could not print the plans
    config.stash[BEGAN] = clock.now() - getattr(config, "workerinput", {}).get("pascal_elapsed", 0)
    config.stash[TERMINATION] = termination = Termination()
    config.pluginmanager.register(termination, "pascal-termination")
    config.add_cleanup(termination.close)  # before our others, so that it runs after them
    if not hasattr(config, "workerinput") and not why_unsupported():
        reporter = Reporter(config, options, lambda: _workspace(config), termination)
        config.pluginmanager.register(reporter, "pascal-reporter")
        config.pluginmanager.register(IdEscaper(config), "pascal-id-escaper")


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    node.workerinput["pascal_cpus"] = sorted(STARTING_CPUS)
    node.workerinput["pascal_elapsed"] = clock.now() - node.config.stash[BEGAN]
    if not why_unsupported():
        node.config.add_cleanup(_turns(node.workerinput["testrunuid"]).remove)


def _turns(run_id: str) -> Turns:
    from pytest_pascal.plugin.exclusive import Turns

    return Turns(run_id)


def _workspace(config: pytest.Config) -> Workspace:
    if WORKSPACE not in config.stash:
        from pytest_pascal.plugin.workspace import Workspace

        cpus = frozenset(getattr(config, "workerinput", {}).get("pascal_cpus", STARTING_CPUS))
        config.stash[WORKSPACE] = workspace = Workspace(
            config.rootpath, config.stash[OPTIONS], cpus, config.stash[BEGAN]
        )
        config.add_cleanup(workspace.close)
    return config.stash[WORKSPACE]


def _is_scalability_test(item: pytest.Item) -> bool:
    return "pascal" in getattr(item, "fixturenames", ()) or item.get_closest_marker("pascal") is not None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    options = config.stash[OPTIONS]
    if options.skip or options.only:
        config.hook.pytest_deselected(
            items=[item for item in items if _is_scalability_test(item) != options.only]
        )
        items[:] = [item for item in items if _is_scalability_test(item) == options.only]
    if reason := why_unsupported():
        for item in filter(_is_scalability_test, items):
            item.add_marker(pytest.mark.skip(reason=reason))
        return
    for count, item in enumerate(filter(_is_scalability_test, reversed(items)), 1):
        item.stash[LATER_TESTS] = count
    elsewhere = options.cluster.scheduler != "local" and "SLURM_JOB_ID" not in os.environ
    if any(map(_is_scalability_test, items)):
        config.stash[TERMINATION].watch()
        if hasattr(config, "workerinput") and not elsewhere:
            config.stash[TURNS] = _turns(config.workerinput["testrunuid"])


@pytest.hookimpl(wrapper=True, tryfirst=True)  # outside pytest-timeout, whose clock must not count the wait
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    if TURNS not in item.config.stash:
        return (yield)
    with item.config.stash[TURNS].take(alone=_is_scalability_test(item)):
        return (yield)


@pytest.fixture
def pascal(request: pytest.FixtureRequest) -> Pascal:
    """Builds and measures parallel kernels: `build`, `command`, `run` and `search`."""
    if reason := why_unsupported():  # a test may ask for the fixture as it runs
        pytest.skip(reason)
    require_runtime()
    from pytest_pascal.plugin.fixture import Pascal

    config = request.config
    if hasattr(config, "workerinput") and not _is_scalability_test(request.node):
        pytest.fail(
            "under xdist, name the pascal fixture or marker on the test, so that other workers are held back",
            pytrace=False,
        )
    request.node.stash[LOG] = log = TestLog()
    _workspace(config).tests_left = request.node.stash.get(LATER_TESTS, 1)
    return Pascal(request.node, _workspace(config), log)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, None, None]:
    with as_outcome(item.config.stash[OPTIONS].strict):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    if LOG not in item.stash and not _is_scalability_test(item):
        return (yield)
    strict = item.config.stash[OPTIONS].strict
    with as_outcome(strict):
        yield
        item.stash.get(LOG, TestLog()).conclude(item, strict)


def _repeat(item: pytest.Item) -> str:
    against = item.config.stash[OPTIONS].against
    with contextlib.suppress(PascalError):  # the test has failed with that error already
        against = against and _workspace(item.config).export(against).commit.hash[:12]
    return repeat_command(item, against)


def _add_to_failure(report: pytest.TestReport, line: str) -> None:
    """Not as a section of the report, which --show-capture would hide."""
    if isinstance(report.longrepr, str):
        report.longrepr += f"\n\n{line}"
    elif add := getattr(report.longrepr, "addsection", None):
        add("pytest-pascal", line)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    if LOG in item.stash:
        convert_caught(item, call, item.config.stash[OPTIONS].strict)
    report = yield
    is_ours = LOG in item.stash or _is_scalability_test(item)
    if LOG in item.stash:
        from msgspec.structs import replace

        command = _repeat(item)
        item.stash[LOG].sweeps[:] = [replace(sweep, repeat=command) for sweep in item.stash[LOG].sweeps]
        item.stash[LOG].attach(item, report, item.config.stash[OPTIONS])
        if report.failed and report.when == "call":
            _add_to_failure(report, f"To repeat it: {command}")
        if report.when == "teardown":
            del item.stash[LOG]
    if is_ours:
        clean_report(report)
    return report
