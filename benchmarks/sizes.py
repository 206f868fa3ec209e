"""Large inputs: a million events, a 50 MB Analyzer file, and a cluster-sized plan."""

from __future__ import annotations

import json
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

from benchmarks.harness import WORK, header, job, measure, row, sources
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.cli.main import main as command_line
from pytest_pascal.cluster.experiment import ClusterExperiment
from pytest_pascal.diagnosis.diagnose import diagnose
from pytest_pascal.engine.conduct import conduct
from pytest_pascal.report.html import write_html
from pytest_pascal.report.terminal import Screen
from pytest_pascal.settings.cluster import ClusterSettings
from pytest_pascal.store.pascal_writer import COLUMNS, write_pascal
from tests.browser import open_page
from tests.scripted import InstantCluster, ScriptedKernel, Silence


def _events(scale: float) -> str:
    """Each parallel region on two threads is three events."""
    begun = time.monotonic()
    sweep = measure(sources("load.c"), inputs=[f"entries {WORK}/out {round(333_334 * scale)}"], repetitions=1)
    diagnose(Estimates(sweep))
    return (
        f"{time.monotonic() - begun - sum(run.wall for run in sweep.runs):.1f} s, with the one-thread run's"
    )


def _analyzer_file(scale: float) -> str:
    path, rows = WORK / "large.json", round(17_000 * scale)
    descriptor = {
        "values": COLUMNS[:2],
        "extras": {"regions": {"values": COLUMNS}},
        "keys": ["cores", "input", "repetitions"],
    }
    with path.open("w") as file:
        file.write(
            json.dumps(
                {
                    "config": {
                        "command": "-i " + ",".join("abcdefg"),
                        "arguments": list("abcdefg"),
                        "data_descriptor": descriptor,
                    }
                }
            )[:-1]
            + ', "data": {'
        )
        for number, (cores, index) in enumerate(
            (1 << power, index) for power in range(7) for index in range(7)
        ):
            step, start = 1e-3 * (index + 1) / cores**0.9, 1759512385.112052
            regions = {
                "1": [
                    [
                        round(start + n * step, 6),
                        round(start + (n + 0.9) * step, 6),
                        0,
                        0,
                        n % cores,
                        "binary",
                    ]
                    for n in range(rows)
                ]
            }
            run = {"regions": regions, "start_time": start, "stop_time": start + rows * step}
            file.write("," * bool(number) + f'"{cores};{index};1": {json.dumps(run)}')
        file.write("}}")
    begun = time.monotonic()
    command_line(["report", str(path), "-o", str(WORK / "large.html")])
    written = time.monotonic() - begun
    with open_page(WORK / "large.html") as page:
        opened = page.evaluate("performance.now()") / 1000
    return (
        f"{path.stat().st_size / 1e6:.0f} MB: written in {written:.1f} s, "
        f"charts drawn {opened:.1f} s after opening"
    )


def _plan(scale: float) -> str:
    begun = time.monotonic()
    kernel = ScriptedKernel(serial=0.001, noise=0.01)
    planned = replace(
        job(
            kernel,
            threads="1:128",
            inputs=range(max(round(10 * scale), 1)),
            repetitions=10,
            min_efficiency=0.5,
        ),
        cache=WORK / "cache",
    )
    experiment = ClusterExperiment(planned, Silence(), ClusterSettings(scheduler="slurm"), InstantCluster)
    sweep = conduct(planned, experiment, lambda sweep: write_pascal(sweep, WORK / "plan.json"))
    Screen(colour=False).sweep(sweep)
    write_html(WORK / "plan.html", [sweep], [], [])
    return f"{len(sweep.runs)} runs in {time.monotonic() - begun:.1f} s"


def _with_memory(case: Callable[[float], str], scale: float) -> str:
    return f"{case(scale)}; {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB"


def main(effort: float, only: str) -> None:
    cases = {
        "a million events, analysed": _events,
        "an Analyzer file, as a report": _analyzer_file,
        "128 counts x 10 inputs x 10 repetitions": _plan,
    }
    header(["Case", "Full size; peak memory", "A tenth of it"])
    for name, case in cases.items():
        if only in name:
            with (
                ProcessPoolExecutor(1, get_context("spawn")) as full,
                ProcessPoolExecutor(1, get_context("spawn")) as tenth,
            ):
                row(
                    name,
                    full.submit(_with_memory, case, effort).result(),
                    tenth.submit(_with_memory, case, effort / 10).result(),
                )
