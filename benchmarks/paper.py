"""The experiment of Maia and Xavier-de-Souza, as far as this machine's cores allow."""

from __future__ import annotations

from statistics import fmean

from benchmarks.harness import EXAMPLES, header, measure, row, sources
from pytest_pascal.analysis.estimates import Estimates

ORDERS = (256, 512, 1024, 2048)
RATES = (0.1, 0.2, 0.37, 0.5)


def main(effort: float, only: str) -> None:
    kernel, orders = sources(EXAMPLES / "kernels/matmul.c"), ORDERS if effort >= 1 else ORDERS[:3]
    columns: dict[float, dict[tuple[int, int], tuple[float, float]]] = {rate: {} for rate in RATES}
    floors = {}
    for order in orders:
        settings = {"inputs": [order], "repetitions": 3 if order > 1024 else 9, "estimator": "median"}
        full = Estimates(measure(kernel, rate=1, **settings))
        for rate in RATES:
            cut = Estimates(measure(kernel, rate=rate, **settings))
            for cell in cut.cells:
                spent = fmean(run.observed[cut.judged[0]] for run in cut.runs(cell))
                columns[rate][order, cell.threads] = (
                    abs(cut.time(cell) / full.time(cell) - 1),
                    1 - spent / full.time(cell),
                )
        floors |= {
            (order, cell.threads): max(full.seconds(cell).values()) / min(full.seconds(cell).values()) - 1
            for cell in full.cells
        }
    header(
        ["Order", "Threads", "Range of the full runs", *(f"Rate {rate:.0%}: error, saved" for rate in RATES)]
    )
    for key, floor in floors.items():
        row(
            *key,
            f"{floor:.0%}",
            *(f"{columns[rate][key][0]:.1%}, {columns[rate][key][1]:.0%}" for rate in RATES),
        )
    means = [[fmean(values) for values in zip(*column.values(), strict=True)] for column in columns.values()]
    row("mean", "", f"{fmean(floors.values()):.0%}", *(f"{error:.1%}, {saved:.0%}" for error, saved in means))
