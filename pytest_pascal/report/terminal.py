"""Tables and heat maps for a terminal. Everything passes through rich's Text, so names stay text."""

from __future__ import annotations

import io
from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.matching import differences
from pytest_pascal.diagnosis.diagnose import diagnose
from pytest_pascal.diagnosis.extra_runs import is_in_question
from pytest_pascal.logs import printable, without_commands
from pytest_pascal.model import PROGRAM, Sweep, Verdict, largest
from pytest_pascal.report import diagrams, summary
from pytest_pascal.report.history import Series, change_text, leading, shown_value
from pytest_pascal.store.records import label
from pytest_pascal.verdicts.comparison import REGRESSION

STYLES = {"pass": "green", "fail": "bold red", "error": "bold red", "inconclusive": "yellow"}
LONGEST_INPUT = 40
LAST_RECORDS = 12  # of a history, besides those at its changes
WIDE = 10_000  # a table is never squeezed: the terminal wraps or scrolls it


class Screen:
    def __init__(self, colour: bool) -> None:
        self._file = io.StringIO()
        self._console = Console(
            file=self._file,
            width=WIDE,
            force_terminal=colour,
            color_system="256" if colour else None,
            highlight=False,
        )

    def text(self) -> str:
        return without_commands("\n".join(line.rstrip() for line in self._file.getvalue().splitlines()))

    def line(self, text: str = "", style: str = "") -> None:
        self._console.print(Text(printable(text), style), soft_wrap=True)

    def lines(self, texts: Sequence[str], indent: str = "") -> None:
        for text in texts:
            self.line(indent + text)

    def table(self, columns: list[str], rows: list[list[Text]]) -> None:
        table = Table(box=None, padding=(0, 1), header_style="bold")
        for column in columns:
            table.add_column(
                Text(_short(column)),
                justify="left" if column in ("input", "verdict", "record", "subject", "place") else "right",
            )
        for row in rows:
            table.add_row(*row)
        self._console.print(table)

    def sweep(self, sweep: Sweep, explain: bool = False, table: bool = True) -> None:
        estimates = Estimates(sweep)
        status = summary.status(sweep) if sweep.outcome == "pass" else sweep.outcome
        judged = f": {status}" if sweep.verdicts else ""
        self._console.print(
            Text.assemble((printable(sweep.name), "bold"), (judged, STYLES[sweep.outcome])), soft_wrap=True
        )
        self.line(f" {summary.heading(estimates)}", "dim")
        columns, rows = summary.cell_table(estimates)
        if rows and table:
            self.table(columns, [[Text(_short(text), STYLES.get(text, "")) for text in row] for row in rows])
        self.lines(summary.remarks(estimates), " ")
        self.lines(summary.curve_lines(estimates), " ")
        for warning in sweep.warnings:
            self.line(f" warning: {warning}", "yellow")
        compared = [each for each in sweep.verdicts if (each.check, each.outcome) == (REGRESSION, "pass")]
        self._verdicts(
            [*(said := summary.worth_saying(sweep)), *(each for each in compared if each not in said)],
            explain,
        )
        if not explain and sweep.outcome == "inconclusive" and is_in_question(sweep):
            self.lines(summary.finding_lines(diagnose(estimates)), " ")
        if explain:
            diagnosis = diagnose(estimates)
            lines = [*summary.loss_lines(diagnosis), *summary.finding_lines(diagnosis)]
            if diagnosis.cell and lines:
                self.lines([f"At {sweep.describe(diagnosis.cell)}:", *(f" {line}" for line in lines)], " ")
        self.line()

    def brief(self, sweep: Sweep) -> None:
        """Prints one line, and any reason to distrust it."""
        status = summary.status(sweep)
        figures = printable(summary.brief(Estimates(sweep)))
        self._console.print(
            Text.assemble(
                (printable(sweep.name), "bold"),
                (f": {status}", STYLES.get(status, "")),
                f", {figures}" if figures else "",
            ),
            soft_wrap=True,
        )
        for warning in sweep.warnings:
            self.line(f" warning: {warning}", "yellow")

    def _verdicts(self, verdicts: list[Verdict], details: bool) -> None:
        for verdict in verdicts:
            self.line(f" {verdict.outcome}: {verdict.message}", STYLES[verdict.outcome])
            self.lines(verdict.details if details or verdict.accepted else [], "   ")

    def comparison(self, old: Sweep, new: Sweep) -> None:
        self.line(f"{new.name}: {new.outcome}", "bold")
        columns, rows = summary.comparison_table(old, new)
        if rows:
            self.table(columns, [[Text(_short(text), STYLES.get(text, "")) for text in row] for row in rows])
        self.lines([*dict.fromkeys([*old.warnings, *new.warnings]), *differences(old, new)], " ")
        self._verdicts(
            [verdict for verdict in new.verdicts if verdict.outcome != "pass" or verdict.accepted],
            details=True,
        )
        self.line()

    def facts(self, sweep: Sweep) -> None:
        for finding in diagnose(Estimates(sweep)).findings:
            self.lines([f"{finding.rule} rests on:", *finding.explain(1).splitlines(), ""], " ")

    def regions(self, sweep: Sweep) -> None:
        """Prints each region at the most threads and the last input."""
        estimates = Estimates(sweep)
        cell = largest(estimates.cells)
        rows = []
        for key, dotted in estimates.ids.items():
            if cell and estimates.seconds(cell, (key,)):
                efficiency = (
                    f"{estimates.efficiency(cell, (key,)):.2f}" if estimates.has_ratio(cell, (key,)) else ""
                )
                rows.append(
                    [
                        dotted,
                        sweep.regions[key].place,
                        summary.duration(estimates.time(cell, (key,))),
                        efficiency,
                    ]
                )
        if cell and rows:
            self.line(f" Regions at {sweep.describe(cell)}:")
            self.table(
                ["region", "place", "time", "efficiency"],
                [[Text(printable(text)) for text in row] for row in rows],
            )
            self.line()

    def heat_maps(self, sweep: Sweep) -> None:
        estimates = Estimates(sweep)
        counts = [
            diagrams.count_label(estimates, *count) if sweep.counted else "-"
            for count in diagrams.counts(estimates)
        ]
        for dotted, keys in diagrams.region_keys(estimates).items() if counts else []:
            matrices = diagrams.diagrams(estimates, keys)
            title = "Program" if dotted == PROGRAM else f"Region {dotted} {sweep.regions[keys[0]].place}"
            for name in ("time", *diagrams.telling(estimates)):
                self.line(f"{title}: {name}", "bold")
                self.lines([diagrams.HOW_TO_READ[name]] if dotted == PROGRAM else [], " ")
                rows = [
                    [Text(count), *(_heat(name, value) for value in row)]
                    for count, row in zip(counts, matrices[name], strict=True)
                ]
                self.table(["ranks" if sweep.mpi else "cores", *(text or "-" for text in sweep.inputs)], rows)
                self.line()

    def history(self, every: list[Series], all_records: bool = False) -> None:
        for test in dict.fromkeys(series.test for series in every):
            own = leading([series for series in every if series.test == test])
            for where in dict.fromkeys(series.where for series in own):
                self.line(f"{test} at {where}", "bold")
                self._history_at([series for series in own if series.where == where], all_records)
                self.line()

    def _history_at(self, own: list[Series], all_records: bool) -> None:
        longest_first = sorted(own, key=lambda series: -len(series.records))
        records = list({id(record): record for each in longest_first for record in each.records}.values())
        at_changes = {
            id(record)
            for series in own
            for change in series.changes
            for record in series.records[change.position - 1 : change.position + 1]
        }
        first = 0 if all_records else len(records) - LAST_RECORDS
        shown = [record for at, record in enumerate(records) if at >= first or id(record) in at_changes]
        values = [dict(zip(map(id, series.records), series.values, strict=True)) for series in own]
        rows = [
            [
                label(record),
                *(
                    shown_value(series.metric, known[id(record)]) if id(record) in known else ""
                    for series, known in zip(own, values, strict=True)
                ),
                record.subject,
            ]
            for record in shown
        ]
        columns = ["record", *(series.metric for series in own), "subject"]
        self.table(columns, [[Text(_short(text)) for text in row] for row in rows])
        if len(shown) < len(records):
            self.line(f" {len(shown)} of {len(records)} records; --all lists the others", "dim")
        if elsewhere := max(series.elsewhere for series in own):
            self.line(f" the times of {elsewhere} record(s) are left out, being of another CPU model")
        for series in own:
            for change in series.changes:
                self.line(f" change point at {change_text(series, change)}", "yellow")
        if not any(series.changes for series in own):
            self.line(" no lasting change found" if len(records) > 1 else " one record shows no change")


def _short(text: str) -> str:
    text = printable(text)
    return (
        text
        if len(text) <= LONGEST_INPUT
        else f"{text[: LONGEST_INPUT // 2 - 2]}...{text[-LONGEST_INPUT // 2 + 1 :]}"
    )


def _heat(name: str, value: float | None) -> Text:
    """Gives the blue for good and orange for bad, which colour-blind readers can tell apart."""
    if value is None:
        return Text("-")
    if name == "time":
        return Text(summary.duration(value))
    goodness = max(-1.0, min(1.0, 2 * value - 1 if name == "efficiency" else 2 * value))
    full = (67, 147, 195) if goodness > 0 else (230, 130, 40)
    red, green, blue = (round(247 + (channel - 247) * abs(goodness)) for channel in full)
    return Text(
        f"{value:.2f}" if name == "efficiency" else f"{round(value, 2) + 0:+.2f}",
        f"black on rgb({red},{green},{blue})",
    )
