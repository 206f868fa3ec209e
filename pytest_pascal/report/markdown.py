"""A summary for pull requests and GitHub's step summary."""

from __future__ import annotations

import html
import re

from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.diagnosis.diagnose import diagnose
from pytest_pascal.diagnosis.extra_runs import is_in_question
from pytest_pascal.model import Sweep
from pytest_pascal.report import summary

MOST_ROWS = 200  # GitHub refuses a summary above 1 MB


def escaped(text: str) -> str:
    marked = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", summary.printable(text))
    return html.escape(marked, quote=False)


def _table(columns: list[str], rows: list[list[str]]) -> list[str]:
    lines = [columns, *rows[:MOST_ROWS]]
    header, *body = ("| " + " | ".join(map(escaped, line)) + " |" for line in lines)
    more = ["", f"{len(rows) - MOST_ROWS} more rows are in the JSON."] if len(rows) > MOST_ROWS else []
    return [header, "|" + "---|" * len(columns), *body, *more, ""]


def _section(sweep: Sweep) -> list[str]:
    estimates = Estimates(sweep)
    columns, rows = summary.cell_table(estimates)
    lines = [f"### {escaped(sweep.name)}", "", escaped(summary.heading(estimates)), ""]
    lines += _table(columns, rows) if rows else []
    for verdict in summary.worth_saying(sweep):
        lines.append(f"- **{verdict.outcome}**: {escaped(verdict.message)}")
        lines += [f"  - {escaped(text)}" for text in verdict.details]
    found = summary.finding_lines(diagnose(estimates)) if is_in_question(sweep) else []
    lines += [f"{'  ' * text.startswith(' ')}- {escaped(text.strip())}" for text in found]
    lines += [f"- **warning**: {escaped(text)}" for text in sweep.warnings]
    return [*lines, *(f"- {escaped(text)}" for text in summary.remarks(estimates)), ""]


def markdown(sweeps: list[Sweep], closing: list[str]) -> str:
    sweeps = summary.worst_first(sweeps)
    overview = [
        [sweep.name, sweep.outcome, next((v.message for v in summary.deciding(sweep)), "no threshold")]
        for sweep in sweeps
    ]
    lines = ["## Scalability", "", *(f"{escaped(line.strip())}\n" for line in closing)]
    lines += (
        _table(["test", "verdict", "why"], overview) if sweeps else ["No scalability test was measured.", ""]
    )
    return "\n".join([*lines, *(line for sweep in sweeps for line in _section(sweep))])
