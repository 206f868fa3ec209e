"""Estimates against full runs, beside the published estimator and the noise floor."""

from __future__ import annotations

from collections import defaultdict
from statistics import fmean, median

from benchmarks.harness import header, measure, row, sources
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.model import RunKind

SCALE = 1.7  # makes every full run last a second or more
SHAPES = (
    *(
        "ramp_static",
        "ramp_guided",
        "periodic_chunked",
        "hot_spot_dynamic",
        "heavy_tail_dynamic",
        "two_loops",
    ),
    *("entered_often", "hand_split", "mandelbrot", "warm_up", "checkpoint", "growing", "shrinking", "lu"),
)


def _one_shape(shape: str, effort: float, found: dict[str, list[float]]) -> None:
    def sweep(*flags: str, **settings: object) -> Estimates:
        return Estimates(
            measure(sources("shapes.c", *flags), inputs=[f"{shape} {SCALE * effort} __nt__"], **settings)
        )

    cut = sweep(rate=0.2, verify="all", repetitions=5)
    automatic = sweep(rate="auto", repetitions=5)
    second = sweep(rate=1, repetitions=3)
    published = sweep("-DPUBLISHED", rate=0.2, estimator="median", repetitions=3)
    own: dict[str, list[float]] = defaultdict(list)
    truth = {}
    for cell in cut.cells:
        first = cut.seconds(cell, kind=RunKind.FULL) or cut.seconds(cell)
        truth[cell] = full = median([*first.values(), *second.seconds(cell).values()])
        floor = abs(second.time(cell) / median(first.values()) - 1)
        own["floor"].append(floor)
        for name, estimates in (("0.2", cut), ("auto", automatic), ("published", published)):
            time, efficiency = estimates.time(cell), estimates.efficiency(cell)
            own[name].append(abs(time / full - 1))
            own[f"{name} beyond"].append(max(own[name][-1] - floor, 0))
            figures = [(time, full)]
            if cell.workers > 1:
                figures.append((efficiency, truth[cut.baseline(cell)] / full / cell.workers))
                own[f"{name} efficiency"].append(abs(efficiency - figures[-1][1]))
            if name != "published":
                own["covered"] += [figure.low <= true <= figure.high for figure, true in figures]
                own["width"] += [(figure.high - figure.low) / 2 / figure for figure, _ in figures]
    saved = [1 - each.spent() / (5 * sum(truth.values())) for each in (cut, automatic)]
    saved[0] += sum(run.wall for run in cut.sweep.runs if run.kind is RunKind.FULL) / (
        5 * sum(truth.values())
    )
    errors = [f"{max(own[name]):.1%}" for name in ("floor", "0.2", "published")]
    row(
        shape,
        f"{min(truth.values()):.2f}",
        *errors,
        f"{own['0.2 efficiency'][0]:.3f}",
        f"{saved[0]:.0%}",
        f"{max(own['auto']):.1%}",
        f"{saved[1]:.0%}",
    )
    for name, values in (own | {"saved": saved[:1], "auto saved": saved[1:]}).items():
        found[name] += values


def main(effort: float, only: str) -> None:
    header(
        [
            "Kernel",
            "Shortest full run, s",
            "Noise floor",
            "Error at 0.2",
            "Published at 0.2",
            "Efficiency off by",
            "Saved",
            "Error at auto",
            "Saved",
        ]
    )
    found: dict[str, list[float]] = defaultdict(list)
    for shape in (shape for shape in SHAPES if only in shape):
        _one_shape(shape, effort, found)
    header(["Over all cells", "Mean", "Worst"])
    names = {
        "floor": "noise floor",
        "0.2 beyond": "rate 0.2, error beyond the floor",
        "published beyond": "published, error beyond the floor",
    }
    names |= {
        "0.2": "rate 0.2, error",
        "auto": "rate auto, error",
        "0.2 efficiency": "rate 0.2, efficiency off by",
        "width": "half-width of the intervals",
    }
    for key, name in names.items():
        row(name, f"{fmean(found[key]):.2%}", f"{max(found[key]):.2%}")
    for key, name in (("saved", "rate 0.2, time saved"), ("auto saved", "rate auto, time saved")):
        row(name, f"{fmean(found[key]):.1%}", f"{min(found[key]):.1%}")
    row("intervals that cover the full runs", f"{sum(found['covered'])} of {len(found['covered'])}", "")
