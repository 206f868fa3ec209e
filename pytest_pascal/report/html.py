"""One self-contained page. Jinja2 writes the text, escaped; charts travel as JSON and are drawn by Plotly."""

from __future__ import annotations

import re
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.evidence import Keys
from pytest_pascal.diagnosis.diagnose import Diagnosis, diagnose
from pytest_pascal.diagnosis.facts import Finding
from pytest_pascal.errors import import_extra
from pytest_pascal.files import write_atomically
from pytest_pascal.model import LOOP, MARKED, PROGRAM, SETUP, Record, RunKind, Sweep, largest
from pytest_pascal.report import charts, diagrams, exports, heat_maps, loss_charts, summary
from pytest_pascal.report.charts import Chart
from pytest_pascal.report.history import Series, find_series, leading
from pytest_pascal.report.regions import judged_name, region_name
from pytest_pascal.settings.measuring import Settings
from pytest_pascal.store.codec import encode
from pytest_pascal.store.outline import Outline
from pytest_pascal.store.records import label

PAGE = Path(__file__).parent / "page"
CONTEXT_LINES = 4
LONGEST_LINE = 300
KEPT_TOGETHER = re.compile(r"((?<![\w.-])[\w.-]{1,24}:\d+|\binput [\w.,=-]{1,20}(?<!,)(?![\w.=-]))")
LAST_DATE = 1e11  # epoch seconds; a later one is damage, and would overflow the calendar


@dataclass
class Branch:
    """One region in the tree."""

    key: str  # what links name it by
    name: str
    setting: str  # its value for `region=`
    depth: int
    share: float | None
    charts: list[Chart]
    judged: bool  # shown first, since the table above it is of this one


@dataclass
class TestView:
    key: str  # what links name it by: the test's id, and more only where a report has that twice
    estimates: Estimates
    origin: Record
    regions: list[Branch]
    diagnosis: Diagnosis
    sections: dict[str, list[Chart]]
    cells: list[list[object]]  # for export

    @property
    def sweep(self) -> Sweep:
        return self.estimates.sweep

    @property
    def lowest(self) -> str:
        if not (cell := summary.worst_cell(self.estimates)):
            return ""
        return (
            "~" if self.estimates.basis(cell) == "estimated" else ""
        ) + f"{self.estimates.efficiency(cell):.2f}"

    def link(self, at: str = "") -> str:
        return "#test=" + quote(self.key, safe="/:", errors="replace") + (f"&at={at}" if at else "")

    def places(self, finding: Finding) -> list[str]:
        return [place for place in dict.fromkeys((finding.location, *finding.related)) if self.excerpt(place)]

    def excerpt(self, location: str) -> list[tuple[int, str, bool]]:
        source, line = self.diagnosis.sources.at(location)
        if not source:
            return []
        span = range(max(line - CONTEXT_LINES, 1), min(line + CONTEXT_LINES + 1, len(source.text)))
        return [(number, source.text[number][:LONGEST_LINE], number == line) for number in span]


def _of_region(name: str, own: list[Chart]) -> list[Chart]:
    return [{"region": name} | chart for chart in own]


def _has_values(chart: Chart) -> bool:
    """Says whether it shows anything. A baseline's efficiency alone is 1 by definition."""
    rows = (
        chart["values"][chart["scale"] == "share" :] or chart["values"] if chart["kind"] == "heat" else [[0]]
    )
    return any(value is not None for row in rows for value in row)


def _in_one_piece(text: str) -> Any:
    """Escapes a text, and keeps each line number with its file's name, and each input with its word."""
    markup = import_extra("markupsafe", "html", "the HTML report").Markup
    pieces = KEPT_TOGETHER.split(text)
    return markup("").join(
        markup('<span class="whole">{}</span>').format(each) if odd % 2 else each
        for odd, each in enumerate(pieces)
    )


def _tree(estimates: Estimates) -> list[Branch]:
    """Shares are of the program's time at the most cores and the last input."""
    sweep = estimates.sweep
    cell = largest(estimates.cells)
    if cell is None:
        return []
    built_in = (SETUP, LOOP, *([MARKED] if estimates.judged == (MARKED,) else []))
    regions: dict[str, Keys] = {
        key: (key,) for key in (PROGRAM, *built_in) if estimates.seconds(cell, (key,))
    }
    regions |= diagrams.region_keys(estimates)
    shown = estimates.judged if estimates.judged in regions.values() else (PROGRAM,)
    whole, branches = estimates.time(cell, (PROGRAM,)), []
    for dotted, keys in regions.items():
        share = estimates.time(cell, keys) / whole if whole and estimates.seconds(cell, keys) else None
        name = region_name(sweep, keys[0])
        if keys[0] in sweep.regions and sweep.regions[keys[0]].is_reported:
            if keys != estimates.judged:
                continue  # It has a test of its own.
            share, dotted = None, sweep.judged_region  # Its time may be that of one of many repeats.
        setting = (
            "" if dotted in (PROGRAM, MARKED, SETUP) or sweep.foreign or dotted.startswith("p") else dotted
        )
        depth = 0 if dotted == PROGRAM else 1 + dotted.count(".") * (share is not None)
        maps = _of_region(name, heat_maps.region_maps(estimates, keys))
        branches.append(Branch(keys[0], name, setting, depth, share, maps, keys == shown))
    return branches


def _view(key: str, estimates: Estimates, origin: Record, series: list[Series]) -> TestView:
    sweep, diagnosis = estimates.sweep, diagnose(estimates)
    verified = any(estimates.runs(cell, RunKind.FULL) for cell in estimates.cells) and any(
        map(estimates.is_estimated, estimates.cells)
    )
    before = Estimates(sweep.reference) if sweep.reference else None
    past = leading([each for each in series if each.test == sweep.name])
    sections = {
        "scaling": [
            *charts.speedups(estimates, before),
            *loss_charts.lost_time(estimates, diagnosis.cell),
            *charts.memory(estimates, before),
        ],
        "estimates": [
            *([*heat_maps.verification(estimates), heat_maps.full_efficiency(estimates)] if verified else []),
            *charts.iteration_costs(estimates),
        ],
        "diagnosis": loss_charts.of_one_run(estimates, diagnosis),
        "commits": _side_by_side(before, estimates) if before and before.cells and estimates.cells else [],
        "history": [charts.history(each) for each in past if len(each.values) > 1],
    }
    sections["estimates"] = list(filter(_has_values, sections["estimates"]))
    sections = {name: _of_region(judged_name(sweep), own) for name, own in sections.items()}
    sides = {label(origin) if origin.created else "": estimates}
    if before:
        sides[sweep.reference_name + (" (before)" if sweep.reference_name in sides else "")] = before
    cells = exports.cells(sweep.name, sides)
    return TestView(key, estimates, origin, _tree(estimates), diagnosis, sections, cells)


def _side_by_side(before: Estimates, now: Estimates) -> list[Chart]:
    """With one input, the table beside them says it all."""
    if len(now.sweep.inputs) < 2:
        return []
    maps: list[list[Chart]] = []
    for side, when in ((before, f"at {now.sweep.reference_name}"), (now, "now")):
        times = heat_maps.heat_of(side, f"Time {when}", diagrams.HOW_TO_READ["time"], "time", side.time)
        own = [heat_maps.efficiency_map(side, f"Efficiency {when}"), times]
        maps.append(_of_region(judged_name(side.sweep), own))
    return [chart for pair in zip(*maps, strict=True) for chart in pair]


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
                [
                    {"test": own.sweep.name, "region": judged_name(own.sweep)} | chart
                    for chart in heat_maps.verification(own, f" at rate {rate}", by_rate.get("1"))
                ]
                for rate, own in sorted(by_rate.items())
            ]
            rows[program] = [list(row) for row in zip(*columns, strict=False)]
    return rows


def _keys(sweeps: list[Sweep]) -> list[str]:
    names, seen, keys = Counter(sweep.name for sweep in sweeps), Counter[str](), []
    for sweep in sweeps:
        key = sweep.name + (f" at rate {sweep.rate}" if names[sweep.name] > 1 else "")
        seen[key] += 1
        keys.append(key + (f" ({seen[key]})" if seen[key] > 1 else ""))
    return keys


def provenance(record: Record) -> str:
    """Says which code was measured, and when."""
    parts = []
    if record.commit:
        parts.append(f"Commit {record.commit[:10]}" + " with uncommitted changes" * record.dirty)
        parts[-1] += f": {record.subject}" if record.subject else ""
    if 0 < record.created < LAST_DATE:
        parts.append(time.strftime("Measured on %Y-%m-%d at %H:%M UTC", time.gmtime(record.created)))
    return ". ".join(part.rstrip(".") for part in parts) + ("." if parts else "")


def _inline(script: str) -> str:
    return script.replace("</script", "<\\/script").replace("<!--", "<\\!--")


def write_html(
    path: Path,
    sweeps: list[Sweep],
    history: Sequence[Outline],
    closing: list[str],
    origins: Sequence[Record] = (),
) -> None:
    """`origins`: the record that each sweep is of."""
    jinja2, plotly = (
        import_extra(module, "html", "the HTML report") for module in ("jinja2", "plotly.offline")
    )
    origin_of = dict(zip(map(id, sweeps), origins, strict=False))
    sweeps = summary.worst_first(sweeps)
    every = [Estimates(sweep) for sweep in sweeps]
    series = find_series(history, Settings()) if len(history) > 1 else []
    data: list[Any] = []

    def embed(value: object) -> int:
        data.append(value)
        return len(data) - 1

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(PAGE), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["whole"] = _in_one_piece
    page = environment.get_template("page.html").render(
        views=[
            _view(key, estimates, origin_of.get(id(estimates.sweep), Record()), series)
            for key, estimates in zip(_keys(sweeps), every, strict=True)
        ],
        headline=summary.headline(sweeps),
        newest=provenance(max(origins, key=lambda record: record.created, default=Record())),
        provenance=provenance,
        overview=exports.overview(every),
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
