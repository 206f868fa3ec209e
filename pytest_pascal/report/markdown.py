"""A summary for pull requests: first what changed, then each test behind a fold."""

from __future__ import annotations

import html
import re
from collections.abc import Sequence

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.diagnosis.diagnose import diagnose
from pytest_pascal.diagnosis.extra_runs import is_in_question
from pytest_pascal.logs import printable
from pytest_pascal.model import Sweep
from pytest_pascal.report import summary
from pytest_pascal.report.culprit import culprit

MOST_BYTES = 60_000  # GitHub refuses a comment of more than 65,536 characters
MOST_ROWS = 60
MOST_LEADING = 8  # tests at the top: more than that is no longer a few lines
LONGEST_TEXT = 600  # of a name or a message
ELSEWHERE = "in the HTML report and the job's log"


def _clipped(text: str) -> str:
    text = printable(text)
    return text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}..."


def escaped(text: str) -> str:
    """Escapes the text, also so that it mentions nobody and is no list or heading."""
    marked = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[-+#/=]", r"\\\g<0>", _clipped(text))
    return re.sub(r"(?<!\w)([@#!])(?=\w)", r"\1&#8203;", html.escape(marked, quote=False))


def _block(text: str) -> list[str]:
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return [f"{fence}sh", printable(text), fence, ""]


def _table(columns: list[str], rows: list[list[str]]) -> list[str]:
    lines = [columns, *rows[:MOST_ROWS]]
    header, *body = ("| " + " | ".join(map(escaped, line)) + " |" for line in lines)
    more = ["", f"{len(rows) - MOST_ROWS} more rows are {ELSEWHERE}."] if len(rows) > MOST_ROWS else []
    return [header, "|" + "---|" * len(columns), *body, *more, ""] if rows else []


def _folded(title: str, lines: list[str]) -> str:
    title = re.sub(r"(?<!\w)@", "@&#8203;", html.escape(_clipped(title)))
    return "\n".join([f"<details><summary>{title}</summary>", "", *lines, "</details>", ""])


def _news(sweep: Sweep) -> list[str]:
    """Says what happened to one test, and why. Nothing for one that passes as before."""
    verdicts = summary.telling(sweep)
    messages = [verdict.message for verdict in verdicts] or sweep.warnings
    if not messages or summary.is_expected(sweep):
        return []
    status = summary.status(sweep) if verdicts else "warning"
    more = f" (and {len(messages) - 1} more)" if len(messages) > 1 else ""
    lines = [f"- **{status}** {escaped(sweep.name)}: {escaped(messages[0])}{more}"]
    if status in ("fail", summary.ACCEPTED) and (found := culprit(sweep)):
        lines += [f"  - {escaped(text)}" for text in found.lines]
    return lines


def _accepted_besides(sweep: Sweep) -> list[str]:
    """Tells of an accepted regression in a test whose own status is another."""
    verdicts = summary.accepted(sweep) if summary.status(sweep) != summary.ACCEPTED else []
    return [f"- **accepted** {escaped(sweep.name)}: {escaped(verdict.message)}" for verdict in verdicts[:1]]


def _section(sweep: Sweep) -> str:
    estimates = Estimates(sweep)
    lines = [escaped(summary.heading(estimates)), "", *_table(*summary.cell_table(estimates))]
    if sweep.reference:
        compared = _table(*summary.comparison_table(sweep.reference, sweep))
        lines += [f"Against {escaped(sweep.reference_name)}:", "", *compared] if compared else []
    for verdict in summary.telling(sweep)[:MOST_LEADING]:
        lines.append(f"- **{summary.status(sweep)}**: {escaped(verdict.message)}")
        lines += [f"  - {escaped(text)}" for text in verdict.details[:MOST_ROWS] if text.strip()]
    found = summary.finding_lines(diagnose(estimates)) if is_in_question(sweep) else []
    lines += [f"{'  ' * text.startswith(' ')}- {escaped(text.strip())}" for text in found]
    lines += [f"- **warning**: {escaped(text)}" for text in sweep.warnings]
    lines += [
        *(f"- {escaped(text)}" for text in (*summary.curve_lines(estimates), *summary.remarks(estimates))),
        "",
    ]
    if sweep.repeat and sweep.outcome != "pass":
        lines += ["To repeat it:", "", *_block(sweep.repeat)]
    return _folded(f"{sweep.name}: {summary.status(sweep)}", lines)


def _lead(sweeps: list[Sweep], closing: Sequence[str], problems: Sequence[str]) -> list[str]:
    lines = [f"## Scalability: {'the gate failed; ' * bool(problems)}{summary.headline(sweeps)}", ""]
    lines += [f"- **error**: {escaped(problem)}" for problem in problems[:MOST_LEADING]]
    news = list(filter(None, ([*_news(sweep), *_accepted_besides(sweep)] for sweep in sweeps)))
    lines += [line for own in news[:MOST_LEADING] for line in own]
    if len(news) > MOST_LEADING:
        lines.append(f"- {len(news) - MOST_LEADING} more tests need a look: see the table.")
    elif not news and not problems and sweeps and all(map(summary.comparisons, sweeps)):
        lines.append("No test scales worse than before.")
    lines.append("")
    for line in closing[:MOST_LEADING]:  # the counts, and under them the tests that are new or missing
        lines += [f"- {escaped(line.strip())}"] if line.startswith(" ") else [escaped(line), ""]
    lines += [f"- and {len(closing) - MOST_LEADING} more"] if len(closing) > MOST_LEADING else []
    return [*lines, ""]


def markdown(sweeps: list[Sweep], closing: Sequence[str], problems: Sequence[str] = ()) -> str:
    sweeps = summary.worst_first(sweeps)
    parts = [re.sub(r"\n{3,}", "\n\n", "\n".join(_lead(sweeps, closing, problems)))]
    rows = [[sweep.name, summary.status(sweep), summary.brief(Estimates(sweep))] for sweep in sweeps]
    overview = [_folded("All tests", _table(["test", "verdict", "figures"], rows))] if sweeps else []
    room, omitted = MOST_BYTES - len(parts[0].encode()), False
    for part in (*overview, *map(_section, sweeps)):
        if (size := len(part.encode()) + 1) <= room:
            parts.append(part)
            room -= size
        else:
            omitted = True
    return "\n".join([*parts, *[f"What does not fit into a comment is {ELSEWHERE}.\n"] * omitted])
