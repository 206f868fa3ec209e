"""A fault, a signal or a read-only disk costs no finished test its results."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import numpy as np
import pytest

import pytest_pascal
from pytest_pascal.stats import Figure
from pytest_pascal.store.codec import FIGURES_LEFT_OUT, encode
from pytest_pascal.store.reading import read_any
from tests.conftest import ROOT
from tests.side_channel import TELL_IN_SHELL
from tests.test_neighbours import started_in

# Written by bc22fe5, which then called it damaged: test_even has a run that was given up, and test_nan nulls.
REFUSED = ROOT / "tests/records/version-1-refused.json"
OUTPUTS = ("--pascal-save", "--pascal-markdown=out.md", "--pascal-html=out.html", "--junitxml=junit.xml")
TWO_TESTS = """
def test_bad(pascal): pascal.run(pascal.command("true"), threads=[1], repetitions=1)
def test_good(pascal): pascal.run(pascal.command("true"), threads=[1], repetitions=1)
"""
SABOTAGE = """
import importlib
module = importlib.import_module("pytest_pascal.{module}")
real = module.{function}
def faulty(first, *rest):
    subject = getattr(first, "sweep", first)
    if "test_bad" in getattr(subject, "name", "") and getattr(subject, "cells", True):  # not its stand-in
        raise ZeroDivisionError("sabotage")
    return real(first, *rest)
module.{function} = faulty
"""


def saved(project):
    (path,) = project.path.glob(".pascal/store/*")
    return {sweep.name.partition("::")[2]: sweep for sweep in read_any(path).sweeps}


def assert_reported(project, name):
    for report in ("out.md", "out.html", "junit.xml"):
        assert name in (project.path / report).read_text()
    assert (saved(project)[name].outcome, bool(saved(project)[name].runs)) == ("pass", True)


@pytest.mark.parametrize(
    ("module", "function", "more"),
    [
        ("plugin.fixture", "conduct", ()),
        ("plugin.fixture", "write_pascal", ()),
        ("plugin.faults", "encode", ("-n2",)),
        ("store.reading", "encode", ()),
        ("report.summary", "cell_table", ()),
        ("report.markdown", "_section", ()),
        ("report.html", "_tree", ()),
    ],
)
def test_a_fault_fails_its_own_test_alone(project, module, function, more):
    project.write("conftest.py", SABOTAGE.format(module=module, function=function))
    project.write("test_it.py", TWO_TESTS)
    result = project.spawn(*OUTPUTS, *more)
    result.assert_outcomes(failed=1, passed=1)
    assert "INTERNALERROR" not in result.stdout.str()
    assert_reported(project, "test_good")
    (verdict,) = saved(project)["test_bad"].verdicts
    assert verdict.message == "pytest-pascal itself failed (ZeroDivisionError: sabotage)"


def test_a_fault_that_shows_only_at_the_end_costs_no_report(project):
    code = SABOTAGE.format(module="report.markdown", function="_section")
    project.write("conftest.py", code + "import pytest_pascal.plugin.faults as f; f.rehearse = lambda *_: 0")
    project.write("test_it.py", TWO_TESTS)
    result = project.spawn(*OUTPUTS)
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["error: test_it.py::test_bad: pytest-pascal itself failed*"])
    assert_reported(project, "test_good")


def test_more_region_entries_than_are_logged(project):
    shutil.copy(ROOT / "tests/cases/many_pairs.c", project.path)
    project.test("threads=[1], rate=1, repetitions=1", "pascal.run(pascal.build('many_pairs.c'))")
    project.run(*OUTPUTS).assert_outcomes(passed=1)
    assert_reported(project, "test_scales")


def test_every_kind_of_number_is_encoded():
    numbers = [np.float64(1.5), np.float32(2), np.longdouble(3), np.int8(4), np.True_, Figure(5, 4, 6)]
    value = {np.int64(1): numbers, np.str_("a"): np.arange(2), "nan": np.float64("nan")}
    expected = {"1": [1.5, 2, 3, 4, True, 5], "a": [0, 1], "nan": None}
    assert json.loads(encode(value)) == expected
    assert json.loads(encode(value | {"file": "\udcff"})) == expected | {"file": "?"}


def test_a_record_that_its_own_release_refused_opens_whole(cli):
    even, long, nan = read_any(REFUSED).sweeps
    assert (even.outcome, long.outcome, nan.warnings) == ("fail", "pass", [FIGURES_LEFT_OUT])
    stored = [run["times"]["program"] for run in json.loads(REFUSED.read_text())["sweeps"][2]["runs"]]
    assert [None, *(run.times["program"] for run in nan.runs)] == stored
    assert pytest_pascal.load(REFUSED, "test_even").structural_efficiency(16) == pytest.approx(
        1 / 16, rel=0.1
    )
    assert pytest_pascal.load(REFUSED, "test_long").time(2, input=list(range(100))) > 0
    assert cli("show", REFUSED)[0] == 0


@pytest.mark.parametrize("fault", [{"cells": None}, {"inputs": []}, {"seed": 10**30}])
def test_a_damaged_test_is_named_and_leaves_the_others_readable(cli, tmp_path, fault):
    document = json.loads(REFUSED.read_text())
    document["sweeps"][1] |= fault
    (path := tmp_path / "record.json").write_text(json.dumps(document))
    for command in (["show", path], ["history", "--store", tmp_path], ["compare", path, path]):
        status, text = cli(*command)
        assert (status, "test_even" in text) == (0, True)
        assert "the test 'test_other.py::test_long' is damaged" in text
    assert cli("report", path, "-o", tmp_path / "out.html")[0] == 0
    assert "is damaged" in (tmp_path / "out.html").read_text()
    with pytest.raises(pytest_pascal.PascalError, match="test_long' is damaged"):
        pytest_pascal.load(path, "test_long")


@pytest.mark.parametrize("more", [(), ("-n1",)], ids=["alone", "xdist"])
def test_sigterm_keeps_finished_tests_and_leaves_no_process(project, side_channel, more):
    script = TELL_IN_SHELL + "setsid sleep 300 & tell begun; sleep 300"
    project.write("test_it.py", f"""
        def test_done(pascal): pascal.run(pascal.command("true"), threads=[1], repetitions=1)
        def test_hangs(pascal):
            pascal.run(pascal.command(["sh", "-c", {script!r}]))
        def test_never_begun(): open("too-late", "w")
    """)  # fmt: skip
    with project.start("-v", *OUTPUTS, *more) as run:
        try:
            next(line for line in run.stdout if "PASSED" in line)
            assert side_channel.wait() == "begun"
            time.sleep(0.5)  # for the report of its teardown to reach xdist's controller
        finally:
            run.terminate()
        text = run.stdout.read()
    assert (run.returncode, "Interrupted: SIGTERM" in text) == (-signal.SIGTERM, True), text
    assert not started_in(project.path)
    assert_reported(project, "test_done")
    assert not (project.path / "too-late").exists()
    assert ElementTree.parse(project.path / "junit.xml").find(".//testcase").get("name") == "test_done"


def test_other_tests_can_still_terminate_what_they_fork(project):
    project.write("test_it.py", """
        import multiprocessing, time
        def test_it(pascal):
            for _ in range(20):
                (child := multiprocessing.get_context("fork").Process(target=time.sleep, args=[60])).start()
                child.terminate()
                child.join()
                assert child.exitcode == -15
    """)  # fmt: skip
    project.spawn().assert_outcomes(passed=1)


@pytest.mark.parametrize("more", [(), ("-n1",)], ids=["alone", "xdist"])
def test_a_read_only_project_works_with_a_note(project, more):
    private = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    if subprocess.run([*private, "true"], check=False).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no mount namespace can be made")
    project.test("repetitions=1, inputs=[10], tolerance=1")
    project.run("--pascal-save=committed")
    script = 'mount --bind -o ro "$PWD" "$PWD" && cd "$PWD" && ! touch probe && exec "$@"'
    pytest_ = [sys.executable, "-m", "pytest", "--pascal-save=new", "--pascal-compare=committed", *more]
    done = subprocess.run(
        [*private, "sh", "-c", script, "sh", *pytest_], capture_output=True, text=True, check=False
    )
    assert "1 compared" in done.stdout, done.stdout + done.stderr
    lines = dict(line.partition(": ")[::2] for line in done.stdout.splitlines())
    assert (len(os.listdir(lines["PaScal JSON"])), read_any(ROOT / lines["Record"]).name) == (1, "new")
    for name in ("json", "store"):
        assert f"note: {project.path}/.pascal/{name} is read-only" in done.stdout
