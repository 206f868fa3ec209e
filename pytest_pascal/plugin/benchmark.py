"""Each cell as a row of pytest-benchmark. It has no public way to add outside timings, so this file
alone touches its internals, and tests/test_pytest_benchmark.py holds the contract."""

from __future__ import annotations

import os
import re
from types import SimpleNamespace

import pytest

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.model import Sweep
from pytest_pascal.stats import SHORTEST

TIMER = "pytest-pascal"  # tells our rows from its own
TABLE_FLAGS = re.compile(r"--benchmark-(columns|compare|group-by|histogram|name|sort|time-unit|verbose)")


def hide_rows(config: pytest.Config) -> None:
    """Takes our rows out of its tables, where they would bury the verdicts, unless a flag is about those
    tables. Its JSON and saves have been written by now."""
    session = getattr(config, "_benchmarksession", None)
    given = [*config.invocation_params.args, *config.getini("addopts"), os.environ.get("PYTEST_ADDOPTS", "")]
    if session is None or not session.groups or TABLE_FLAGS.search(" ".join(map(str, given))):
        return
    groups = (
        (name, [row for row in rows if row.get("options", {}).get("timer") != TIMER])
        for name, rows in session.groups
    )
    session.groups = [(name, rows) for name, rows in groups if rows]


def add_rows(config: pytest.Config, sweep: Sweep, params: dict[str, object]) -> None:
    """`params`: the test's own, which rows can be grouped by."""
    session = getattr(config, "_benchmarksession", None)
    disabled = config.getoption("benchmark_disable", False) and not config.getoption(
        "benchmark_enable", False
    )
    if session is None or disabled:  # not session.disabled, which xdist sets too
        return
    from pytest_benchmark.stats import Metadata

    estimates = Estimates(sweep)
    for cell in filter(estimates.seconds, estimates.cells):
        tag, estimated = sweep.tag(cell), estimates.is_estimated(cell)
        extra: dict[str, object] = {"estimated": estimated, "rate": sweep.rate}
        if estimates.has_ratio(cell):
            extra |= {
                "efficiency": float(estimates.efficiency(cell)),
                "speedup": float(estimates.speedup(cell)),
            }
        fixture = SimpleNamespace(
            name=f"{sweep.name.rpartition('::')[2]}[{tag}]",
            fullname=f"{sweep.name}[{tag}]",
            group=sweep.name + " (estimated)" * estimated,
            param=tag,
            params={"threads": cell.threads, "ranks": cell.ranks, "input": sweep.inputs[cell.input]} | params,
            extra_info=extra,
            cprofile_stats=None,
            has_error=False,
        )
        row = Metadata(fixture, iterations=1, options={"timer": TIMER})
        for seconds in estimates.seconds(cell).values():
            row.update(max(seconds, SHORTEST))
        session.benchmarks.append(row)
