"""Each cell as a row of pytest-benchmark. It has no public way to add outside timings, so this file
alone touches its internals, and tests/test_pytest_benchmark.py holds the contract."""

from __future__ import annotations

from types import SimpleNamespace

import pytest

from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.model import Sweep
from pytest_pascal.stats import SHORTEST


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
        row = Metadata(fixture, iterations=1, options={"timer": "pytest-pascal"})
        for seconds in estimates.seconds(cell).values():
            row.update(max(seconds, SHORTEST))
        session.benchmarks.append(row)
