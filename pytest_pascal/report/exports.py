"""The report's tables as numbers, for a spreadsheet. Each column's name has its unit."""

from __future__ import annotations

from collections.abc import Sequence

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.model import Cell, worst
from pytest_pascal.prediction.signs import forecast
from pytest_pascal.report import summary
from pytest_pascal.report.charts import interval, rounded
from pytest_pascal.report.regions import judged_name
from pytest_pascal.verdicts.memory import peak_memory, peak_so_far

Row = dict[str, object]


def _figure(name: str, value: float | None, unit: str = "") -> Row:
    low, high = interval(value)
    unit = f" ({unit})" if unit else ""
    return {f"{name}{unit}": rounded(value), f"{name} low{unit}": low, f"{name} high{unit}": high}


def _cell(estimates: Estimates, cell: Cell) -> Row:
    sweep, timed, ratio = estimates.sweep, bool(estimates.seconds(cell)), estimates.has_ratio(cell)
    outcomes = [verdict.outcome for verdict in sweep.verdicts if verdict.cell == cell]
    bound = estimates.structural_efficiency(cell) if estimates.replays(cell) else None
    predicted = forecast(estimates, cell).at(cell.workers) if bound and not timed else None
    estimated = timed and estimates.is_estimated(cell)
    return {
        "input": sweep.inputs[cell.input],
        "ranks": cell.ranks if sweep.counted else None,
        "threads": cell.threads if sweep.counted else None,
        "estimated": estimated,
        **_figure("time", estimates.time(cell) if timed else None, "s"),
        **_figure("speedup", estimates.speedup(cell) if ratio else None),
        **_figure("efficiency", estimates.efficiency(cell) if ratio else None),
        **_figure("upper bound", bound),
        **_figure("predicted efficiency", predicted.efficiency if predicted else None),
        **_figure("memory", peak_memory(estimates, cell), "bytes"),
        "memory of the timed runs (bytes)": rounded(peak_so_far(estimates, cell)),
        "estimation error": rounded(estimates.error(cell)) if estimated else None,
        "share saved": rounded(estimates.saving(cell)) if estimated else None,
        "energy (J)": rounded(estimates.energy(cell)),
        "runs": len(estimates.runs(cell)),
        "verdict": worst(outcomes) if outcomes else "",
    }


def _table(rows: list[Row]) -> list[list[object]]:
    return [list(rows[0]), *(list(row.values()) for row in rows)] if rows else []


def cells(test: str, sides: dict[str, Estimates]) -> list[list[object]]:
    """`sides`: by commit."""
    return _table(
        [
            {"test": test, "region": judged_name(side.sweep), "commit": commit, **_cell(side, cell)}
            for commit, side in sides.items()
            for cell in summary.shown_cells(side)
        ]
    )


def overview(every: Sequence[Estimates]) -> list[list[object]]:
    rows: list[Row] = []
    for estimates in every:
        sweep, cell = estimates.sweep, summary.worst_cell(estimates)
        rows.append(
            {
                "test": sweep.name,
                "region": judged_name(sweep),
                "verdict": summary.status(sweep),
                **_figure("lowest efficiency", estimates.efficiency(cell) if cell else None),
                "estimated": estimates.basis(cell) == "estimated" if cell else None,
                "at": sweep.describe(cell) if cell else "",
                "why": summary.why(estimates),
            }
        )
    return _table(rows)
