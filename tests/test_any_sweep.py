"""Whatever the engine makes of generated runs and traces is saved, opened, and shown in every report."""

import json
import os
import random
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from pytest_pascal.bound.readout import as_a_replay
from pytest_pascal.engine.conduct import conduct
from pytest_pascal.engine.experiment import LocalExperiment
from pytest_pascal.errors import PascalError, RunError
from pytest_pascal.model import Record, RunKind
from pytest_pascal.report.annotations import annotate, code_quality, workflow_command
from pytest_pascal.report.history import find_series
from pytest_pascal.report.html import write_html
from pytest_pascal.report.markdown import MOST_BYTES, markdown
from pytest_pascal.report.suggestions import suggestion
from pytest_pascal.report.terminal import Screen
from pytest_pascal.run.executor import Measurement
from pytest_pascal.settings.measuring import Settings
from pytest_pascal.shorten.summary import RunSummary
from pytest_pascal.store.outline import read_outline
from pytest_pascal.store.reading import read_any
from pytest_pascal.store.records import write_record
from pytest_pascal.trace.events import Kind, Payload, Site, Thread, Trace
from tests.scripted import ScriptedExecutor, ScriptedKernel, Silence, machine, scripted_job

TEXTS = st.sampled_from(["plain", "", "a|b `c` </details> @all\n::error::x", "\x1b[2J\udcff", "é" * 300])
NOT_A_NUMBER = re.compile(r"\b(nan|inf)\b")


@dataclass(frozen=True)
class OddKernel(ScriptedKernel):
    regions: int | None = None  # in its trace; None for no trace
    lengths: tuple = (1e-3,)  # of its pieces of work and waiting
    marked: bool = False
    file: str = "kernel.c"
    crashes_at: int = -1  # the run
    peak_bytes: int = 0


def trace_of(kernel, workers, chance):
    """Parallel regions with serial work between them, and with locks and barriers inside."""
    sites, events = {}, []

    def add(kind, thread, line, start, stop, a=0, c=0):
        events.append((thread, start, -stop, sites.setdefault((kind, thread, line), len(sites)), a, 0, c))

    now = 0.0
    for serial in range(1, kernel.regions + 1):
        start = now + chance.choice(kernel.lengths)
        stops = [start + chance.choice(kernel.lengths) * 2 / workers for _ in range(workers)]
        end = max(stops)
        add(Kind.PARALLEL, 0, 3, start, end, serial)
        for thread, stop in enumerate(stops):
            add(Kind.TEAM_WORK, thread, 3, start, end, serial, thread << 8)
            if chance.random() < 0.3:
                add(Kind.LOCK_WAIT, thread, 5, start, (start + stop) / 2, 1)
            add(Kind.BARRIER, thread, 7, stop, end, serial)
        now = end
    if kernel.marked:
        add(Kind.REGION, 0, 1, 0.0, now)
    _, start, stop, site, *payload = np.array(sorted(events), float).reshape(-1, 7).T
    site, spans = site.astype(np.int64), -stop - start
    trace_sites = [
        Site(kind, thread, 1, kernel.file, line, count=(site == n).sum(), seconds=spans[site == n].sum())
        for n, (kind, thread, line) in enumerate(sites)
    ]
    threads = [Thread(main=not number, stop=now) for number in range(workers)]
    columns = Payload(*(column.astype(np.int64) for column in payload))
    return Trace(0.0, now, trace_sites, threads, start, -stop, columns, site, np.zeros(len(site), bool))


class OddExecutor(ScriptedExecutor):
    def run(self, spec, luck=None):
        kernel, workers = self.kernel, spec.cell.workers
        if self.count == kernel.crashes_at:
            self.count += 1
            raise RunError(f"{kernel.file} crashed\nwith <output>")
        run = replace(super().run(spec, luck).run, memory=kernel.peak_bytes * workers)
        if kernel.regions is None:
            return Measurement(run)
        summary = RunSummary(trace_of(kernel, 1 if spec.copies_of else workers, self.random), run.wall)
        run = replace(run, **vars(summary.times()))
        if spec.kind is RunKind.REPLAY:
            run = as_a_replay(replace(run, threads_seen=workers), summary, None, None, False, Path())
        elif spec.breakdown:
            run = replace(run, breakdown=summary.breakdown(None, workers))
        return Measurement(run, summary.regions)


KERNELS = st.builds(
    OddKernel,
    seconds=st.sampled_from([1.0, 1e-9, 0.0, 500.0]),
    serial=st.sampled_from([0.0, 0.3, 1.0]),
    sharing=st.sampled_from([1.0, 0.01, 50.0]),
    noise=st.sampled_from([0.0, 0.05, 2.0]),
    contention=st.sampled_from([0.0, 1.0]),
    seed=st.integers(0, 9),
    regions=st.sampled_from([3, 1, 0, None]),
    lengths=st.lists(st.sampled_from([1e-3, 0.0, 1e-9, 0.2, 3600.0]), min_size=1, max_size=3).map(tuple),
    marked=st.booleans(),
    file=TEXTS,
    crashes_at=st.sampled_from([-1, -1, -1, 0, 3]),
    peak_bytes=st.sampled_from([0, 1, 2**40]),
)
SETTINGS = st.fixed_dictionaries(
    {"repetitions": st.sampled_from([3, 1, 2]), "budget": st.sampled_from([12, 0])},
    optional={
        "threads": st.sampled_from([[1], [1, 2, 3, 4], [2, 999]]),
        "inputs": st.lists(TEXTS | st.none(), min_size=1, max_size=2),
        "min_efficiency": st.sampled_from([0.7, 0, {4: 2}]),
        "min_structural_efficiency": st.just({16: 0.5}),
        "max_error": st.just(0.1),
        "max_memory": st.just("1 GB"),
        "replay": st.booleans(),
        "against": KERNELS,
    },
)


def produced(name, kernel, cores, given):
    executors, kept = [], []

    def executor(*arguments):
        executors.append(OddExecutor(*arguments))
        return executors[-1]

    def clock():
        return sum(each.count for each in executors)

    random.seed(kernel.seed)
    job = scripted_job(kernel, **given)
    try:
        conduct(
            job,
            LocalExperiment(job, Silence(), machine=machine(cores), executor=executor, clock=clock),
            kept.append,
        )
    except PascalError:
        assert kept[0].outcome == "error"
    return replace(kept[0], name=f"test_it.py::{name}", repeat=f"pytest {name}")


@settings(suppress_health_check=list(HealthCheck), max_examples=int(os.environ.get("PASCAL_FUZZ", "40")))
@given(name=TEXTS, kernel=KERNELS, cores=st.sampled_from([2, 1, 4]), chosen=SETTINGS)
def test_it_is_saved_opened_and_shown(tmp_path, monkeypatch, name, kernel, cores, chosen):
    monkeypatch.setattr("plotly.offline.get_plotlyjs", lambda: "")
    made = produced(name, kernel, cores, chosen)
    write_record(tmp_path / "record.json", Record(created=1.0, sweeps=[made]))
    (opened,) = read_any(tmp_path / "record.json").sweeps
    assert (opened.outcome, len(opened.runs)) == (made.outcome, len(made.runs))

    history = [read_outline(tmp_path / "record.json")] * 3
    series = find_series(history, Settings())
    assert not any(each.changes for each in series)
    screen = Screen(colour=False)
    for show in (screen.brief, screen.regions, screen.heat_maps, lambda sweep: screen.sweep(sweep, True)):
        show(opened)
    screen.history(series)
    screen.lines(suggestion(opened))
    assert "\x1b" not in screen.text()

    text = markdown([opened], [])
    assert len(text.encode()) <= MOST_BYTES
    prose = re.sub(r"(?ms)^(`{3,})sh$.*?^\1$", "", text)
    assert prose.count("<details>") == prose.count("</details>") == 2
    assert "@all" not in prose
    assert not NOT_A_NUMBER.search(text + screen.text())

    notes = list(annotate([opened], tmp_path, tmp_path))
    assert len(json.loads(code_quality(notes))) == (opened.outcome != "pass")
    assert all("\n" not in workflow_command(note) for note in notes)

    write_html(tmp_path / "report.html", [opened], history, [])
    page = (tmp_path / "report.html").read_text()
    data = json.loads(re.search(r'id="data">(.*?)</script>', page)[1], parse_constant=pytest.fail)
    for chart in (each for part in data for each in part if isinstance(each, dict)):
        assert chart["region"]
        assert all(None not in line["y"] for line in chart.get("series", ()))
