"""One self-contained page. Jinja2 writes the text, escaped; charts travel as JSON and are drawn by Plotly."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.diagnosis.diagnose import Diagnosis, diagnose
from pytest_pascal.diagnosis.facts import Finding
from pytest_pascal.errors import import_extra
from pytest_pascal.files import write_atomically
from pytest_pascal.model import MARKED, PROGRAM, Record, RunKind, Sweep, largest
from pytest_pascal.report import charts, diagrams, heat_maps, summary
from pytest_pascal.report.charts import Chart
from pytest_pascal.report.history import Series, find_series
from pytest_pascal.settings.measuring import Settings
from pytest_pascal.store.codec import encode

PAGE = Path(__file__).parent / "page"
CONTEXT_LINES = 4


@dataclass
class Branch:
    """One region in the tree."""

    name: str
    place: str
    depth: int
    share: float | None
    charts: list[Chart]
    judged: bool  # shown first, since the table above it is of this one


@dataclass
class TestView:
    sweep: Sweep
    heading: str
    table: tuple[list[str], list[list[str]]]
    remarks: list[str]
    regions: list[Branch]
    diagnosis: Diagnosis
    lowest: str
    sections: dict[str, list[Chart]] = field(default_factory=dict)

    def places(self, finding: Finding) -> list[str]:
        return [place for place in dict.fromkeys((finding.location, *finding.related)) if self.excerpt(place)]

    def excerpt(self, location: str) -> list[tuple[int, str, bool]]:
        source, line = self.diagnosis.sources.at(location)
        span = (
            range(max(line - CONTEXT_LINES, 1), min(line + CONTEXT_LINES + 1, len(source.text)))
            if source
            else ()
        )
        return [(number, source.text[number][:300], number == line) for number in span if source]


def _tree(estimates: Estimates) -> list[Branch]:
    """Shares are of the program's time at the most cores and the last input."""
    sweep = estimates.sweep
    cell = largest(estimates.cells)
    if cell is None:
        return []
    regions = diagrams.region_keys(estimates)
    if estimates.judged == (MARKED,):
        regions = {PROGRAM: (PROGRAM,), MARKED: (MARKED,)} | regions
    shown = estimates.judged if estimates.judged in regions.values() else (PROGRAM,)
    whole, branches = estimates.time(cell, (PROGRAM,)), []
    for dotted, keys in regions.items():
        share = estimates.time(cell, keys) / whole if whole and estimates.seconds(cell, keys) else None
        name = {PROGRAM: "Whole program", MARKED: "First mark to last"}.get(
            dotted
        ) or f"{'Gap' if dotted.startswith('p') else 'Region'} {dotted}"
        place = sweep.regions[keys[0]].place if keys[0] in sweep.regions else ""
        depth = 0 if dotted == PROGRAM else 1 + dotted.count(".")
        branches.append(
            Branch(
                name,
                "" if place in ("binary", "gapregion") else place,
                depth,
                share,
                heat_maps.region_maps(estimates, keys),
                keys == shown,
            )
        )
    return branches


def _view(estimates: Estimates, series: list[Series]) -> TestView:
    sweep = estimates.sweep
    ratios = [
        estimates.efficiency(cell)
        for cell in estimates.cells
        if estimates.has_ratio(cell) and not estimates.is_baseline(cell)
    ]
    view = TestView(
        sweep, summary.heading(estimates), summary.cell_table(estimates), summary.remarks(estimates),
        _tree(estimates), diagnose(estimates), f"{min(ratios):.2f}" if ratios else "",
    )  # fmt: skip
    verified = any(run.kind is RunKind.FULL for run in sweep.runs)
    before = Estimates(sweep.reference) if sweep.reference else None
    view.sections = {
        "speedup": list(filter(None, [charts.speedups(estimates)])),
        "estimates": [
            *([*heat_maps.verification(estimates), heat_maps.full_efficiency(estimates)] if verified else []),
            *charts.iteration_costs(estimates),
        ],
        "diagnosis": charts.diagnosis_charts(view.diagnosis),
        "commits": _side_by_side(before, estimates) if before and before.cells and estimates.cells else [],
        "history": [
            charts.history(each) for each in series if each.test == sweep.name and len(each.values) > 1
        ],
    }
    return view


def _side_by_side(before: Estimates, now: Estimates) -> list[Chart]:
    sides = ((before, f"at {now.sweep.reference_name}"), (now, "now"))
    times = [
        heat_maps.heat_of(side, f"Time {when}", diagrams.HOW_TO_READ["time"], "time", side.time)
        for side, when in sides
    ]
    return [*(heat_maps.efficiency_map(side, f"Efficiency {when}") for side, when in sides), *times]


def _rates(every: list[Estimates]) -> dict[str, list[list[Chart]]]:
    """For each program that was measured at several rates: a row of maps for each figure."""
    programs: dict[tuple[str, ...], dict[str, Estimates]] = defaultdict(dict)
    for estimates in every:
        if estimates.cells:
            programs[(estimates.sweep.program, *estimates.sweep.inputs)][estimates.sweep.rate] = estimates
    rows = {}
    for (program, *_), by_rate in programs.items():
        if len(by_rate) > 1:
            columns = [
                heat_maps.verification(by_rate[rate], f" at rate {rate}", by_rate.get("1"))
                for rate in sorted(by_rate)
            ]
            rows[program] = [list(row) for row in zip(*columns, strict=False)]
    return rows


def _inline(script: str) -> str:
    return script.replace("</script", "<\\/script").replace("<!--", "<\\!--")


def write_html(path: Path, sweeps: list[Sweep], records: list[Record], closing: list[str]) -> None:
    jinja2, plotly = (
        import_extra(module, "html", "the HTML report") for module in ("jinja2", "plotly.offline")
    )
    every = [Estimates(sweep) for sweep in summary.worst_first(sweeps)]
    series = find_series(records, Settings().tolerance) if len(records) > 1 else []
    data: list[Any] = []

    def embed(value: object) -> int:
        data.append(value)
        return len(data) - 1

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(PAGE), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    page = environment.get_template("page.html").render(
        views=[_view(estimates, series) for estimates in every],
        rates=_rates(every),
        closing=closing,
        summary=summary,
        embed=embed,
        embedded=lambda: encode(data).decode().replace("<", "\\u003c"),
        style=(PAGE / "page.css").read_text(),
        scripts=[
            _inline(plotly.get_plotlyjs()),
            *((PAGE / name).read_text() for name in ("charts.js", "page.js")),
        ],
    )
    write_atomically(path, page)
