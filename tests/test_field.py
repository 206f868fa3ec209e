"""The yardstick of public programs works. How the product scores on it is for the benchmark to say."""

import contextlib
import json
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from benchmarks.field import inputs, process, table
from benchmarks.field.catalogue import CATALOGUE, PROGRAMS
from benchmarks.field.figures import figures, grade, noise_floor
from benchmarks.field.install import Installed
from benchmarks.field.measure import CALLS, Measurement, Plan, measure
from benchmarks.field.plain import PlainRun, physical_cores, plain_run
from benchmarks.field.product import ProductCall, call_product, classify
from benchmarks.field.program import Call, Command, Program, prepare
from tests.conftest import ROOT, need

two_cores = pytest.mark.skipif(len(physical_cores()) < 2, reason="plain runs need two cores")


class Present:
    def install(self, cache):
        return Installed("1", cache)


def made_up(run):
    return Program("made-up", "none", Present(), "", run, inputs.nothing, short=1)


def field(*words):
    command = [sys.executable, "-m", "benchmarks", "field", *map(str, words)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


@two_cores
@pytest.mark.parametrize(
    ("name", "tool", "call"),
    [("zstd", "zstd", "below"), ("graphicsmagick", "gm", "bound"), ("xtb", "xtb", "overhead")],
)
def test_a_public_program_is_measured(name, tool, call, tmp_path):
    need(tool)
    file = tmp_path / "field.json"
    quick = ("--rounds=1", "--repetitions=1", "--budget=0", "--scale=0.5")
    done = field(name, *quick, "--calls", call, "--json", file)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"| {name} |" in done.stdout
    assert "Faults: 0 of 1 programs" in done.stdout
    (program,) = json.loads(file.read_text())["programs"]
    assert [(run["round"], run["threads"]) for run in program["plain"]] == [(0, 1), (0, 2)]
    wanted = {"below": "verdicts", "bound": "bound", "overhead": "overheads"}[call]
    assert program["figures"][wanted]


def test_the_catalogue_covers_what_it_should():
    runtimes = {
        "OpenMP, C",
        "OpenMP, C++",
        "OpenMP, Fortran",
        "pthreads",
        "MPI",
        "oneTBB",
        "rayon",
        "process pool",
    }
    assert {program.runtime for program in PROGRAMS} >= runtimes
    assert len(CATALOGUE) == len(PROGRAMS) >= 12
    assert sum(bool(program.long) for program in PROGRAMS) >= 6
    for program in PROGRAMS:
        if isinstance(program.run, Call):
            compile(program.run.module(), program.name, "exec")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["zsdt"], "no program is called zsdt"),
        (["zstd", "--long"], "no long size"),
        (["--rounds=0"], "from 1"),
    ],
)
def test_bad_arguments_are_named(words, message):
    done = field(*words)
    assert done.returncode == 2
    assert message in done.stderr


def test_a_python_call_is_timed_without_its_imports(tmp_path):
    program = made_up(Call("import time; time.sleep(0.3)", ("time.sleep(0.05 * size)",)))
    run = plain_run(prepare(program, 1, tmp_path, tmp_path), 1, 0)
    assert 0.05 <= run.seconds <= run.wall - 0.3


@pytest.mark.parametrize(
    ("statement", "outcome", "message"),
    [("sum(range(10**6))", "fail", "is below"), ("raise KeyError('lost')", "error", "lost")],
)
def test_a_missed_threshold_is_told_from_an_error(statement, outcome, message, tmp_path):
    workload = prepare(made_up(Call("", (statement,))), 1, tmp_path, tmp_path)
    call = call_product(workload, "0.2", 120, min_structural_efficiency={2: 0.9}, repetitions=1)
    assert call.outcome == outcome, call.output
    assert message in call.message + call.output


def test_the_time_limit_ends_a_process_and_its_children(tmp_path):
    done = process.run(["sh", "-c", "sleep 60 & echo $!; wait"], tmp_path, limit=0.5)
    assert classify(done, {"stage": "bound"}, Path("absent"))[0] == "timeout"
    with contextlib.suppress(psutil.NoSuchProcess):
        child, deadline = psutil.Process(int(done.output)), time.monotonic() + 10
        while child.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.01)


def test_an_internal_error_is_a_crash(tmp_path):
    done = process.Finished(3, 1.0, False, "INTERNALERROR> Traceback\nINTERNALERROR> KeyError: 7\n1 passed")
    assert classify(done, {}, tmp_path) == ("crash", "pytest ended with status 3: INTERNALERROR> KeyError: 7")


@two_cores
def test_a_program_that_fails_by_itself_is_no_fault_of_the_product(tmp_path):
    measurement = measure(made_up(Command("false")), Plan(tmp_path))
    assert "not measured" in table.row(measurement)
    assert "made-up was not measured" in table.summary([measurement])


@two_cores
def test_plain_rounds_lie_between_the_calls(tmp_path, monkeypatch):
    events = []

    def scripted_round(workload, number):
        events.append(number)
        return [PlainRun(number, 1, 1.6, 1.6), PlainRun(number, 2, 1, 1)]

    def scripted_call(workload, rate, **settings):
        events.append((rate, settings.get("min_efficiency")))
        return ProductCall("pass", 1)

    monkeypatch.setattr("benchmarks.field.measure.plain_round", scripted_round)
    monkeypatch.setattr("benchmarks.field.measure.call_product", scripted_call)
    assert tuple(measure(made_up(Command("true")), Plan(tmp_path)).calls) == CALLS
    assert events == [0, 1, 2, 3, ("0.2", 0.7), 4, ("0.2", 0.9), 5, ("0.2", None), 6, ("1", None), 7]


@pytest.mark.parametrize(
    ("outcome", "threshold", "expected"),
    [
        ("pass", 0.7, "right"),
        ("fail", 0.7, "wrong"),
        ("pass", 0.9, "wrong"),
        ("fail", 0.9, "right"),
        ("inconclusive", 0.9, "inconclusive"),
        ("fail", 0.78, "ungraded"),
        ("timeout", 0.78, "fault"),
    ],
)
def test_grades(outcome, threshold, expected):
    assert grade(outcome, threshold, efficiency=0.8) == expected


def test_figures_of_a_scripted_measurement():
    plain = [PlainRun(number, *run) for number in range(4) for run in ((1, 1.6, 2.0), (2, 1.0, 2.0))]
    below = ProductCall(
        "pass", 12, "", {"min_efficiency": 0.7}, {"times": [1.76, 1.0], "savings": [0.8, 0.6]}
    )
    calls = {
        "below": below,
        "above": replace(below, settings={"min_efficiency": 0.9}),
        "bound": ProductCall(
            "timeout", 90, "stopped", answers={"findings": [{"rule": "serial", "loss": 0.2}]}
        ),
        "overhead": ProductCall("pass", 5, answers={"times": [1.6, 1.25]}),
    }
    measurement = Measurement("it", "MPI", 1, plain=plain, calls=calls)
    assert table.row(measurement) == (
        "| it | MPI | no | 0.80 | 5.0% | 0.0% | 70.0% | pass, 3.0x | pass (wrong), 3.0x | none: stopped "
        "| serial 0.20 | 1.60 / 1.60 s, +0.0% | 1.25 / 1.00 s, +25.0% | timeout (bound) |"
    )
    assert figures(measurement).faults == {"bound": "timeout: stopped"}
    summary = table.summary([measurement])
    assert "1 right (50%), 1 wrong (50%), 0 inconclusive" in summary
    assert "worst +25.0% (it at 2)" in summary
    assert noise_floor([1.0, 1.1]) == pytest.approx(0.095, abs=0.003)
