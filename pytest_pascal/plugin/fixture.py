"""The `pascal` fixture."""

from __future__ import annotations

import contextlib
import functools
import numbers
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from pytest_pascal import clock
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.commits.counterparts import TestPlace
from pytest_pascal.commits.export import BISECTING
from pytest_pascal.engine.conduct import conduct, error_verdict, with_caveats
from pytest_pascal.engine.job import Job, Wanted
from pytest_pascal.engine.names import measure_each
from pytest_pascal.engine.notices import with_notices
from pytest_pascal.engine.search import search
from pytest_pascal.errors import BuildError, DryRun, OutOfTime, PascalError, SettingError
from pytest_pascal.files import bounded_name
from pytest_pascal.logs import for_log, printable
from pytest_pascal.masking import masked, remember_secrets
from pytest_pascal.model import Sweep
from pytest_pascal.plugin.faults import in_place_of
from pytest_pascal.plugin.outcomes import Missed, TestLog, marker_settings
from pytest_pascal.plugin.workspace import Workspace
from pytest_pascal.prediction.prices import read_target
from pytest_pascal.programs.command import Command
from pytest_pascal.programs.compiled import Sources
from pytest_pascal.programs.function import Function
from pytest_pascal.programs.program import Kernel
from pytest_pascal.programs.servers import close_resting
from pytest_pascal.programs.spool import empty_spools
from pytest_pascal.report.progress import ProgressLine
from pytest_pascal.report.summary import failure_text
from pytest_pascal.result import Result
from pytest_pascal.settings.inputs import quoted
from pytest_pascal.settings.measuring import resolve
from pytest_pascal.store.pascal_writer import write_pascal
from pytest_pascal.store.publishing import publishable

StrPath = str | os.PathLike[str]
Words = StrPath | Iterable[object]
CONFIRMED_MISSES = 3


def _words(value: Words, what: str) -> tuple[str, ...]:
    try:
        if isinstance(value, str):
            return tuple(shlex.split(value))
        return (os.fspath(value),) if isinstance(value, os.PathLike) else tuple(map(str, value))
    except (ValueError, TypeError) as error:
        raise SettingError(f"{what} must be a list of words or a string; got {value!r} ({error})") from None


def _variables(env: Mapping[str, object] | None) -> dict[str, str]:
    variables = {str(name): str(value) for name, value in env.items()} if isinstance(env, Mapping) else {}
    if (env and not variables) or any(
        "=" in name or "\0" in name + value for name, value in variables.items()
    ):
        raise SettingError(f'env must map names to values, as in {{"NAME": "1"}}; got {env!r}')
    remember_secrets({**os.environ, **variables})  # a fixture's variables end before the reports begin
    return variables


class Pascal:
    def __init__(self, item: pytest.Item, workspace: Workspace, log: TestLog) -> None:
        self._item, self._workspace, self._log = item, workspace, log
        self._folder = item.path.parent
        workspace.in_progress = log.sweeps
        item.addfinalizer(empty_spools)
        item.addfinalizer(close_resting)

    def build(
        self,
        *sources: StrPath,
        flags: Words = (),
        libs: Words = (),
        compiler: StrPath | None = None,
        openmp: bool = True,
        mpi: bool = False,
    ) -> Kernel:
        """Compiles C, C++ or Fortran, optimised and with line information. Paths start at the test file."""
        if not all(isinstance(source, (str, os.PathLike)) for source in sources):
            raise SettingError(
                "pascal.build takes each source as an argument of its own: pascal.build(*paths)"
            )
        remember_secrets(os.environ)
        paths = tuple(Path(os.path.normpath(self._folder / source)) for source in sources)
        kernel = Sources(
            paths,
            self._folder,
            _words(flags, "flags"),
            _words(libs, "libs"),
            os.fspath(compiler) if compiler else None,
            openmp,
            mpi,
        )
        if BISECTING in os.environ or clock.now() > self._workspace.deadline:
            return kernel
        try:
            kernel.check()
            if (
                self._workspace.options.cluster.scheduler == "local"
            ):  # else the node builds it, for its own CPU
                kernel.prepare(self._workspace.cache, mpi=False)
        except BuildError as error:
            self._log.sweeps.append(
                Sweep(self._name(), [], [], program=kernel.identity(), verdicts=[error_verdict(error)])
            )
            raise
        return kernel

    def command(
        self,
        argv: Words,
        build: Words | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, object] | None = None,
        stdin: StrPath | None = None,
    ) -> Kernel:
        """Gives a program that exists, or that `build` makes.

        `build` is a list of words, or a line for the shell. Each run reads the file `stdin` anew."""
        steps = ("sh", "-c", build) if isinstance(build, str) else _words(build or (), "build")
        folder = Path(os.path.normpath(self._folder / (cwd or ".")))
        if stdin is not None and not (isinstance(stdin, (str, os.PathLike)) and os.fspath(stdin)):
            raise SettingError(f"stdin must be the path of a file, not its content; got {quoted(stdin)}")
        source = Path(os.path.normpath(folder / stdin)) if stdin else None
        return Command(_words(argv, "the command"), folder, steps, _variables(env), stdin=source)

    def function(
        self,
        kernel: Callable[[int, Any], object],
        setup: Callable[[Any], object] | None = None,
        warmup: int = 0,
        env: Mapping[str, object] | None = None,
    ) -> Kernel:
        """Gives a Python callable, timed as `kernel(threads, setup(input))` after `warmup` calls that are
        not."""
        if not callable(kernel):
            raise SettingError(f"pascal.function takes a function, not its result; got {quoted(kernel)}")
        if setup is not None and not callable(setup):
            raise SettingError(f"setup must be a function of the input, not its result; got {quoted(setup)}")
        if not isinstance(warmup, numbers.Integral) or warmup < 0:
            raise SettingError(f"warmup must be a number of calls, such as 1; got {warmup!r}")
        return Function.of(kernel, self._folder, setup, int(warmup), _variables(env), str(self._item.path))

    def run(self, kernel: Kernel | Callable[[int, Any], object], **settings: object) -> Result:
        """Measures the kernel, and fails the test if it misses a threshold."""
        __tracebackhide__ = True
        job = self._job(kernel, settings, "pascal.run()")
        sweep, result = self._measure(job)
        if not sweep.names:
            return self._judged(sweep, result)
        self._log.sweeps.pop()

        def job_for(title: str, name: str) -> Job:
            return self._job(kernel, {**settings, "region": name}, "pascal.run()", name=title)

        parts = measure_each(job, sweep, job_for, self._measure)
        if failed := [(name, own) for name, (own, _) in parts.items() if own.outcome == "fail"]:
            raise Missed("\n\n".join(f"{printable(name)}: {failure_text(own)}" for name, own in failed))
        return Result.of_names({name: own for name, (_, own) in parts.items()})

    def search(
        self, kernel: Kernel | Callable[[int, Any], object], strategy: object, **settings: object
    ) -> Result:
        """Fails with the simplest input of a Hypothesis strategy that misses a threshold.
        Otherwise gives the result of the least efficient input that was tried."""
        __tracebackhide__ = True
        job = self._job(kernel, settings, "pascal.search()", compared=False)
        with self._progress() as progress:
            trials = search(job, strategy, self._workspace.runner, progress)
        candidates = [trial for trial in trials if trial.missed][:CONFIRMED_MISSES] or trials[:1]
        for trial in candidates:
            del self._log.sweeps[len(self._log.sweeps) - (trial is not candidates[0]) :]
            sweep, result = self._measure(replace(job, settings=replace(job.settings, inputs=(trial.value,))))
            if sweep.outcome == "fail":
                break
        kind = "simplest that missed" if trial.missed else "least efficient"
        note = f"The search tried {len(trials)} inputs, of which {quoted(trial.value)} is the {kind}."
        self._log.sweeps[-1] = sweep.with_notes(note)
        return self._judged(sweep, result, f"\n{note}")

    def _name(self) -> str:
        name = self._item.nodeid
        if self._item.get_closest_marker("xdist_group"):
            name = re.sub(r"@[^@\]]*$", "", name)  # --dist loadgroup adds the group
        return f"{name}#{len(self._log.sweeps) + 1}" if self._log.sweeps else name

    def _job(
        self, kernel: object, settings: dict[str, object], call: str, compared: bool = True, name: str = ""
    ) -> Job:
        remember_secrets(os.environ)
        options = self._workspace.options
        resolved = resolve(
            (call, settings),
            ("the flags", options.flags),
            ("the pascal marker", marker_settings(self._item)),
            ("the ini file", options.ini),
        )
        if not isinstance(kernel, Kernel):
            if not callable(kernel):
                raise SettingError(
                    f"{call} takes what pascal.build, pascal.command or pascal.function gives, "
                    f"or a function; got {kernel!r}"
                )
            kernel = self.function(kernel)
        folders = (self._folder, self._workspace.root, self._item.config.invocation_params.dir)
        target = read_target(resolved.target, *folders) if resolved.target else None
        with self._progress() as progress:
            announce = functools.partial(progress.update, news=True)
            job = self._workspace.job(
                name or self._name(), kernel, resolved, None if name else self._place(), announce, compared
            )
        return replace(job, target=target)

    def _place(self) -> TestPlace | None:
        """Gives the test's place, unless its name does not tell one kernel: a parameter or a further call may
        be new."""
        if self._log.sweeps or hasattr(self._item, "callspec"):
            return None
        classes = [node.name for node in self._item.listchain() if isinstance(node, pytest.Class)]
        return TestPlace(self._item.path, ".".join([*classes, self._item.name]))

    @contextlib.contextmanager
    def _progress(self) -> Iterator[ProgressLine]:
        plugins = self._item.config.pluginmanager
        terminal, capture = plugins.get_plugin("terminalreporter"), plugins.get_plugin("capturemanager")
        shown = terminal is not None and not hasattr(self._item.config, "workerinput")

        def write(text: str) -> None:
            if terminal and shown:
                with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
                    terminal.write(text, flush=True)

        live = bool(
            terminal
            and shown
            and terminal.isatty
            and not os.environ.get("CI")
            and os.environ.get("TERM") != "dumb"
        )
        line = ProgressLine(
            self._item.nodeid, write, live, terminal._tw.width_of_current_line if terminal else 0
        )
        try:
            yield line
        except DryRun as plan:
            write(for_log(f"\n{plan}\n"))
            raise
        finally:
            line.close()

    def _measure(self, job: Job) -> tuple[Sweep, Result]:
        __tracebackhide__ = True
        before = len(self._log.sweeps)
        try:
            return self._conduct(job)
        except (PascalError, DryRun, OutOfTime):
            raise
        except Exception as error:
            self._log.sweeps[before:] = [in_place_of(job.name, error)]
            raise

    def _conduct(self, job: Job) -> tuple[Sweep, Result]:
        path = self._workspace.json_folder() / f"{bounded_name(masked(job.name))}.json"
        self._log.json_folder = str(path.parent)

        def keep(sweep: Sweep) -> None:
            self._log.sweeps.append(sweep := with_caveats(sweep, job))
            if sweep.names:
                return
            self._item.user_properties += _properties(publishable(sweep), len(self._log.sweeps))
            if sweep.timed_runs:
                write_pascal(sweep, path)

        if not self._workspace.options.cluster.dry_run:
            path.unlink(missing_ok=True)  # an earlier run's must not pass for this one's
        with self._progress() as progress:
            experiment = self._workspace.runner(job, progress)
            sweep = with_caveats(conduct(job, experiment, keep), job)

        position = len(self._log.sweeps) - 1

        def extend(wanted: Wanted) -> Sweep:
            try:
                extended = with_caveats(with_notices(experiment.extend(wanted)), job)
            finally:
                progress.close()
            self._log.sweeps[position] = extended.with_notes(*self._log.sweeps[position].notes)
            return extended

        return sweep, Result(sweep, path, job.settings.inputs, extend)

    def _judged(self, sweep: Sweep, result: Result, closing: str = "") -> Result:
        __tracebackhide__ = True
        if sweep.outcome == "fail":
            raise Missed(failure_text(sweep) + closing)
        return result


def _properties(sweep: Sweep, number: int) -> list[tuple[str, object]]:
    """Gives the figures for JUnit XML."""
    estimates, prefix = Estimates(sweep), "pascal" + (f"#{number}" if number > 1 else "")
    found: list[tuple[str, object]] = [(f"{prefix}.verdict", sweep.outcome)]
    for cell in filter(estimates.has_ratio, estimates.cells):
        figures = {
            "time": estimates.time(cell),
            "speedup": estimates.speedup(cell),
            "efficiency": estimates.efficiency(cell),
        }
        if estimates.replays(cell) and (bound := estimates.structural_efficiency(cell)) is not None:
            figures["structural_efficiency_upper_bound"] = bound
        found += [
            (f"{prefix}.{name}[{sweep.tag(cell)}]", float(f"{value:.6g}")) for name, value in figures.items()
        ]
    return found
