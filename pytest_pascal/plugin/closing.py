"""The end of a run: the comparison's counts, the record and the reports."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Callable, Set
from pathlib import Path

import pytest
from msgspec.structs import replace

from pytest_pascal.commits.export import BISECTING, Export
from pytest_pascal.errors import FileError, PascalError
from pytest_pascal.files import write_atomically
from pytest_pascal.folders import user_cache
from pytest_pascal.git import GitError, Repository
from pytest_pascal.masking import masked
from pytest_pascal.model import Sweep
from pytest_pascal.plugin.faults import despite_faults, fault_text
from pytest_pascal.plugin.options import LATEST
from pytest_pascal.plugin.workspace import Workspace
from pytest_pascal.programs.process import run_tool
from pytest_pascal.report.annotations import annotate, code_quality, workflow_command
from pytest_pascal.report.html import write_html
from pytest_pascal.report.markdown import markdown
from pytest_pascal.report.summary import Tally, comparisons, worth_saying
from pytest_pascal.report.terminal import Screen
from pytest_pascal.store.accepting import unused_warnings
from pytest_pascal.store.outline import outline_of
from pytest_pascal.store.reading import stand_in
from pytest_pascal.store.records import label, new_record
from pytest_pascal.verdicts.comparison import REGRESSION

HISTORY_SHOWN = 200


def _on_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


class Closing:
    def __init__(
        self,
        config: pytest.Config,
        workspace: Workspace,
        sweeps: list[Sweep],
        json_folders: list[str],
        problems: list[str],
        failures: dict[str, str],
        deselected: Set[str] = frozenset(),
    ) -> None:
        self._config, self._workspace, self._options = config, workspace, workspace.options
        self._sweeps, self._json_folders, self._problems = sweeps, json_folders, problems
        # A test that failed before it measured has no sweep, and a summary without it would look green.
        unmeasured = [
            stand_in(test, "test", f"the test failed: {why}")
            for test, why in failures.items()
            if not any(test.partition("@")[0] == sweep.name.partition("@")[0] for sweep in sweeps)
        ]
        self._reported = [*sweeps, *unmeasured]
        self._deselected = deselected
        self._comparison: list[str] = []
        self._written: list[str] = []
        self._tables = ""
        self._commands: list[str] = []  # for GitHub's runner

    def finish(self, colour: bool) -> bool:
        """Says whether all went well. One step's failure costs none of the others."""
        options = self._options
        steps: list[tuple[object, Callable[[], None]]] = [
            (options.comparing, self._count),
            (options.save, self._save),
            (options.markdown, self._markdown),
            (options.html, self._html),
            (options.code_quality or _on_github(), self._annotate),
        ]
        for step in (step for wanted, step in steps if wanted and not options.cluster.dry_run):
            try:
                step()
            except PascalError as error:
                self._problems.append(str(error))
            except Exception as error:
                self._problems.append(fault_text(error))
        # The short lines come first, so that what needs attention is nearest to the prompt.
        brief = [sweep for sweep in self._sweeps if self._is_brief(sweep)]
        detailed = [sweep for sweep in self._sweeps if not self._is_brief(sweep)]
        parts = ("".join(self._table(sweep, colour) for sweep in sweeps) for sweeps in (brief, detailed))
        self._tables = "\n".join(filter(None, parts))
        return not self._problems

    def _is_brief(self, sweep: Sweep) -> bool:
        """Says whether one line will do.

        A test that was to be compared and was not has notes that say why."""
        uncompared = self._options.comparing and not comparisons(sweep) and not self._options.first_run
        news = uncompared or worth_saying(sweep)
        return sweep.outcome == "pass" and not (self._options.details or news)

    def _table(self, sweep: Sweep, colour: bool) -> str:
        screen = Screen(colour)
        try:
            if self._is_brief(sweep):
                screen.brief(sweep)
            else:
                screen.sweep(sweep, explain=self._options.verbose)
        except Exception as error:
            self._problems.append(f"{sweep.name}: {fault_text(error)}")
        return screen.text() + "\n"

    def text(self, colour: bool) -> str:
        screen, workspace = Screen(colour), self._workspace
        if any(map(self._is_brief, self._sweeps)):
            screen.line("-v shows every test's table and notes, and -vv its diagnosis.", "dim")
        for folder in self._json_folders if any(sweep.runs for sweep in self._sweeps) else []:
            screen.line(f"PaScal JSON: {folder}")
            if not self._options.json and Path(folder) != workspace.usual_folder("json"):
                screen.line(self._moved("json"))
        skipped = [f"warning: {why}" for why in dict.fromkeys(workspace.store.skipped)]
        late = [f"  {sweep.name}" for sweep in self._sweeps if sweep.out_of_time]
        if late:
            screen.line(
                f"The total budget of {self._options.total_budget:g} s left these undecided:", "yellow"
            )
            screen.lines(late)
        screen.lines([*self._written, *skipped, *self._comparison])
        for problem in dict.fromkeys(self._problems):
            for line in masked(f"error: {problem}").splitlines():
                screen.line(line, "bold red")
        return "\n".join([self._tables + screen.text(), *self._commands])

    def _moved(self, name: str) -> str:
        return (
            f"note: {self._workspace.usual_folder(name)} is read-only, so the cache was used instead. "
            f"--pascal-{name}=DIR names another place."
        )

    def _count(self) -> None:
        workspace, against = self._workspace, self._options.against
        if against:
            export = workspace.export(against)
            tally = Tally.of(
                export.label, self._sweeps, [] if BISECTING in os.environ else self._tests_at(export)
            )
        elif record := workspace.stored:
            tally = Tally.of(
                label(record),
                self._sweeps,
                [sweep.name for sweep in record.sweeps if sweep.runs and self._is_selected(sweep)],
            )
        else:
            tally = Tally.of(
                f"the store {workspace.store.folder}, which has no such record", self._sweeps, []
            )
        self._comparison = [*self._unused_trailers(), *tally.lines()]
        verdicts = (verdict for sweep in self._sweeps for verdict in sweep.verdicts)
        accepted = any((verdict.check, verdict.outcome) == (REGRESSION, "pass") for verdict in verdicts)
        if not tally.compared and not accepted and not self._options.first_run:
            hint = " If this is the first run, add --pascal-first-run." if tally.new else ""
            raise PascalError(f"nothing was compared, so this gate proves nothing.{hint}")

    def _is_selected(self, sweep: Sweep) -> bool:
        test = sweep.name.removesuffix(f"[{sweep.region}]") if sweep.reported_time else sweep.name
        return re.sub(r"#\d+$", "", test) not in self._deselected

    def _unused_trailers(self) -> list[str]:
        workspace = self._workspace
        trailers = workspace.trailers(workspace.stored.commit if workspace.stored else "")
        return [masked(line) for line in unused_warnings(trailers, [sweep.name for sweep in self._reported])]

    def _tests_at(self, export: Export) -> list[str]:
        """Gives that commit's scalability tests, under the paths that this run was given."""
        start = self._config.invocation_params.dir
        paths = [
            export.latest.path((start / argument.partition("::")[0]).resolve())
            for argument in self._config.args
        ]
        paths = [path for path in paths if path.exists() and path.is_relative_to(export.latest.target)]
        if not paths:
            return []
        options = [
            "--collect-only",
            "-q",
            "--pascal-only",
            "-o",
            "addopts=",
            "-p",
            "no:cacheprovider",
            f"--rootdir={export.root}",
            *("-k", self._config.option.keyword, "-m", self._config.option.markexpr),
        ]
        own = export.latest.environment({"PYTHONPATH": os.pathsep.join(sys.path)}, python=True)
        env = {**os.environ, "PYTEST_ADDOPTS": "", **own}
        listing = run_tool([sys.executable, "-m", "pytest", *options, *map(str, paths)], export.root, env)
        lines = masked(listing.text(0)).partition("\n\n")[0].splitlines()
        return [line for line in lines if "::" in line and line not in self._deselected]

    def _save(self) -> None:
        if not self._sweeps:
            self._written.append("No record was saved, since nothing was measured.")
            return
        name = "" if self._options.save == LATEST else self._options.save or ""
        self._written.append(
            f"Record: {self._workspace.store.save(new_record(self._sweeps, name, self._workspace.root))}"
        )
        if self._workspace.store.also:
            self._written.append(self._moved("store"))

    def _markdown(self) -> None:
        assert self._options.markdown
        errors = [masked(problem).partition("\n")[0] for problem in self._problems]
        text = despite_faults(
            lambda sweeps: markdown(sweeps, self._comparison, errors), self._reported, self._problems
        )
        write_atomically(self._options.markdown, text)
        self._written.append(f"Markdown: {self._options.markdown}")
        step_summary = os.environ.get("GITHUB_STEP_SUMMARY")
        if step_summary and Path(step_summary).resolve() != self._options.markdown.resolve():
            try:
                with open(step_summary, "a", encoding="utf-8") as file:
                    file.write(text + "\n")
            except OSError as error:
                raise FileError(
                    f"cannot add to GitHub's step summary {step_summary}: {error.strerror}"
                ) from None

    def _annotate(self) -> None:
        top = root = self._workspace.root.resolve()
        with contextlib.suppress(GitError):
            top = Repository.around(root).root
        notes = despite_faults(lambda sweeps: [*annotate(sweeps, root, top)], self._sweeps, self._problems)
        self._commands = [workflow_command(note) for note in notes if _on_github()]
        if path := self._options.code_quality:
            write_atomically(path, code_quality(notes))
            self._written.append(f"Code Quality report: {path}")

    def _html(self) -> None:
        path, store = self._options.html, self._workspace.store
        assert path
        store.cache = user_cache()
        past = store.outlines(HISTORY_SHOWN) if self._options.save or self._options.comparing else []
        this_run = new_record([], "", self._workspace.root)

        def write(sweeps: list[Sweep]) -> None:
            unsaved = replace(this_run, name="this run", sweeps=sweeps)
            history = [*past, outline_of(unsaved)] if past and not self._options.save else past
            write_html(path, sweeps, history, self._comparison, [this_run] * len(sweeps))

        despite_faults(write, self._reported, self._problems)
        self._written.append(f"HTML report: {path}")
