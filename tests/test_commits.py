"""Comparing commits, in real repositories."""

import json
import shutil
import subprocess

import pytest

from pytest_pascal.model import RECORD_VERSION, Record
from pytest_pascal.report.history import change_points
from pytest_pascal.store.records import Store
from tests.conftest import ROOT, need, with_serial
from tests.scripted import ScriptedKernel, scripted_sweep

HEALTHY, SPOILT = with_serial(0), with_serial(50)
RELAXED = "--pascal-tolerance=0.1"


def snapshot(project):
    files = [path for path in project.path.rglob("*") if ".git" in path.parts or path.suffix == ".c"]
    return {path: path.read_bytes() for path in files if path.is_file() and ".pascal" not in path.parts}


@pytest.mark.clock
def test_against_passes_a_comment_fails_a_serial_section_and_leaves_the_checkout_alone(project):
    project.test(kernel=HEALTHY).commit()
    project.write("kernel.c", HEALTHY + "/* a comment */")
    result = project.run("--pascal-against=main", RELAXED)
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["Against main (*): 1 compared, 0 new, 0 missing"])
    project.write("kernel.c", SPOILT)
    before = snapshot(project)
    result = project.run("--pascal-against=HEAD", RELAXED, "--pascal-html=out.html")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        [
            "* at 2 threads, against HEAD (*)",
            "  changed: region 1 (kernel.c:3)*",
            "  changed: serial-section at kernel.c:4 *",
            "  edited: kernel.c:4: nap(50);",
        ]
    )
    assert snapshot(project) == before


@pytest.mark.clock
def test_a_regression_shows_the_edited_code_in_any_file_and_no_comment(project):
    project.write("tuning.h", "#define SERIAL 0\n")
    kernel = '#include "tuning.h"' + with_serial("SERIAL")
    project.test(kernel=kernel).commit()
    project.write("tuning.h", "// slower\n#define SERIAL 50\n")
    project.write("kernel.c", kernel + "/* a comment */")
    lines = project.run("--pascal-against=HEAD", RELAXED).outlines
    assert {line.strip() for line in lines if "edited: " in line} == {"edited: tuning.h:2: #define SERIAL 50"}


@pytest.mark.clock
def test_against_runs_that_commits_build_command(project):
    body = "pascal.run(pascal.command('./kernel', build='cc -g -fopenmp kernel.c -o kernel -lmpascalops'))"
    project.test(body=body, kernel=HEALTHY).commit()
    project.write("kernel.c", with_serial(0, each=10))
    project.run("--pascal-against=HEAD", RELAXED).stdout.fnmatch_lines(["parallel time rose by *"])


POOL = """
import time
from concurrent.futures import ThreadPoolExecutor
def work(threads, serial):
    time.sleep(serial)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(time.sleep, [0.1 / threads] * threads))
"""


@pytest.mark.clock
@pytest.mark.parametrize("changed", ["src/package/__init__.py", "test_it.py"])
def test_against_runs_that_commits_python_under_an_editable_install(project, monkeypatch, changed):
    monkeypatch.syspath_prepend(project.path / "src")
    project.write("src/package/__init__.py", POOL + "SERIAL = 0.0\n")
    project.write(
        "test_it.py",
        "import package\ndef test_it(pascal):\n    pascal.run(lambda threads, _: "
        "package.work(threads, package.SERIAL + 0.0))\n",
    )
    project.commit()
    project.write(changed, (project.path / changed).read_text().replace(" 0.0", " 0.1"))
    project.run("--pascal-against=HEAD", RELAXED).stdout.re_match_lines(
        ["structural efficiency fell|parallel time rose"]
    )


@pytest.mark.clock
def test_against_in_a_detached_worktree_with_a_submodule(project, tmp_path, monkeypatch):
    project.write("work.h", "#define SERIAL 0")
    project.commit()
    project.git("clone", "-q", ".", str(tmp_path / "library"))
    project.git("rm", "-q", "work.h")
    project.git("submodule", "add", str(tmp_path / "library"), "library")
    project.test(kernel='#include "library/work.h"' + with_serial("SERIAL")).commit()
    project.git("worktree", "add", "--detach", str(tmp_path / "tree"))
    project.git("-C", str(tmp_path / "tree"), "submodule", "update", "--init")
    (tmp_path / "tree/library/work.h").write_text("#define SERIAL 50")
    monkeypatch.chdir(tmp_path / "tree")
    project.run("--pascal-against=main", RELAXED).stdout.fnmatch_lines(["  changed: serial-section*"])


def test_an_unknown_commit_says_what_to_fetch(project, tmp_path, monkeypatch):
    project.test().commit()
    project.commit()
    project.run("--pascal-against=nope").stderr.fnmatch_lines(["*no commit 'nope'*git fetch *"])
    project.git("clone", "-q", "--depth=1", f"file://{project.path}", str(tmp_path / "shallow"))
    monkeypatch.chdir(tmp_path / "shallow")
    project.run("--pascal-against=HEAD~1").stderr.fnmatch_lines(["*shallow*git fetch --unshallow*"])


def test_a_gate_that_compared_nothing_fails_unless_it_is_the_first_run(project):
    project.write("test_old.py", "def test_old(pascal): pass")
    project.commit()
    (project.path / "test_old.py").unlink()
    project.test("repetitions=1")
    for option, counts in (
        ("--pascal-against=HEAD", "0 compared, 1 new, 1 missing"),
        ("--pascal-compare", "0 compared, 1 new, 0 missing"),
    ):
        result = project.run(option)
        assert result.ret == 1
        result.stdout.fnmatch_lines([f"*{counts}", "error: nothing was compared*--pascal-first-run*"])
        assert project.run(option, "--pascal-first-run").ret == 0
    assert project.run("--pascal-against=HEAD", "-k", "nothing").ret == 1


def test_a_commit_that_does_not_build_is_no_pass(project):
    project.test(kernel="not C").commit()
    result = project.test("repetitions=1").run("--pascal-against=HEAD")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*not compared: at HEAD*cannot build kernel.c*"])


@pytest.mark.clock
def test_save_compare_and_the_commands_on_records(project, cli):
    first = project.test(kernel=HEALTHY).commit()
    project.run("--pascal-save=base").assert_outcomes(passed=1)
    (path,) = project.path.glob(".pascal/store/*")
    record = json.loads(path.read_text())
    assert (record["version"], record["commit"], record["dirty"]) == (RECORD_VERSION, first, False)
    assert all(
        (
            record["sweeps"][0]["hardware"]["cpu"],
            record["sweeps"][0]["toolchain"],
            record["sweeps"][0]["runs"],
        )
    )
    project.test(kernel=SPOILT).commit()
    for reference in ("=base", "=HEAD~1"):
        project.run(f"--pascal-compare{reference}", RELAXED, "--pascal-save=spoilt").assert_outcomes(failed=1)
    project.run("--pascal-compare=typo").stderr.fnmatch_lines(["*no record named 'typo'*base*"])
    assert cli("compare", "base", "spoilt")[0] == 1
    assert cli("compare", "spoilt", first[:8])[0] == 0
    assert "serial-section costs" in cli("show", sorted(path.parent.iterdir())[-1])[1]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[: len(text) // 2], "it is cut off"),
        (lambda text: text.replace('"version":', '"version":9'), "from a newer pytest-pascal"),
        (lambda text: text.replace('"role":"timed"', '"role":7'), "is damaged"),
    ],
)
def test_a_bad_record_is_named_and_kept(project, spoil, message):
    path = Store(project.path / ".pascal/store", project.path).save(
        Record(created=1.0, sweeps=[scripted_sweep(ScriptedKernel())])
    )
    path.write_text(text := spoil(path.read_text()))
    project.test().run("--pascal-compare", "--pascal-save").stderr.fnmatch_lines([f"*{path.name}*{message}*"])
    assert path.read_text() == text


@pytest.mark.parametrize("version", range(1, RECORD_VERSION + 1))
def test_every_record_format_still_opens(cli, version):
    status, text = cli("show", ROOT / f"tests/records/version-{version}.json")
    assert status == 0
    assert "serial-section costs" in text


def test_history_names_the_record_after_a_change(cli, tmp_path):
    for number in range(12):
        sweep = scripted_sweep(
            ScriptedKernel(serial=0.2 * (number >= 7), noise=0.02, seed=number), replay=True
        )
        Store(tmp_path, tmp_path).save(Record(created=number + 1.0, name=f"build-{number}", sweeps=[sweep]))
    (tmp_path / "broken.json").write_text("{")
    status, text = cli("history", "--store", tmp_path)
    assert status == 0
    assert {line.split()[3] for line in text.splitlines() if "change point" in line} == {"build-7:"}
    assert "broken.json: it is cut off" in text


def test_change_points_show_slow_drift_and_ignore_noise():
    wobble = [0.004 * (number * 7 % 5 - 2) for number in range(40)]
    assert change_points([0.9 + each for each in wobble], 0.03) == []
    drift = change_points([0.9 - 0.003 * number + each for number, each in enumerate(wobble)], 0.03)
    assert drift[0].before - drift[-1].after > 0.07


@pytest.mark.parametrize(
    ("values", "positions"),
    [([0.9] * 8 + [0.3], [8]), ([0.9, 0.9, 0.5], [2]), ([0.9] * 4 + [0.5] + [0.9] * 4, [])],
)
def test_the_newest_record_can_be_a_change_and_a_lone_odd_one_is_none(values, positions):
    changes = change_points(values, 0.03)
    assert [(change.position, change.after) for change in changes] == [(at, values[at]) for at in positions]


@pytest.mark.clock
def test_a_record_of_some_tests_does_not_switch_the_others_off(project):
    project.test(kernel=HEALTHY).run("--pascal-save").assert_outcomes(passed=1)
    project.write("test_other.py", "def test_other(pascal): pascal.run(pascal.command('true'), threads=[1])")
    project.run("test_other.py", "--pascal-save").assert_outcomes(passed=1)
    project.test(kernel=SPOILT).run("test_it.py", "--pascal-compare", RELAXED).assert_outcomes(failed=1)


@pytest.mark.clock
def test_against_the_first_parent_of_a_detached_merge_and_each_sides_own_binary(project):
    project.test(kernel=HEALTHY).commit()
    project.git("checkout", "-q", "-b", "topic")
    project.test(kernel=SPOILT).commit()
    project.git("checkout", "-q", "--detach", "main")
    project.git("merge", "-q", "--no-ff", "topic", "-m", "merge")
    project.run("--pascal-against=HEAD^", RELAXED, "--pascal-save").assert_outcomes(failed=1)
    (sweep,) = Store(project.path / ".pascal/store", project.path).history()[0].sweeps
    assert sweep.fingerprint != sweep.reference.fingerprint
    assert (str(project.path) in sweep.origin, str(project.path) in sweep.reference.origin) == (True, False)


def test_a_gate_whose_tests_were_all_skipped_fails(project):
    project.test(body="pytest.skip('not today')").commit()
    result = project.run("--pascal-against=HEAD")
    assert result.ret == 1
    result.stdout.fnmatch_lines(
        ["*0 compared, 0 new, 1 missing", "error: nothing was compared*proves nothing."]
    )


@pytest.mark.clock
def test_bisect_steps_over_a_commit_that_does_not_build(project, cli):
    kernels = [HEALTHY, "not C", "still not C", HEALTHY + "//", SPOILT]
    commits = [project.test(kernel=kernel).commit() for kernel in kernels]
    status, text = cli("bisect", commits[0], "HEAD", RELAXED, "-p", "no:benchmark")
    assert (status, text.splitlines()[-1]) == (0, commits[4])
    assert f"{commits[2][:10]} skipped" in text
    assert (project.git("rev-parse", "HEAD"), project.git("status", "--porcelain")) == (commits[-1], "")


def test_the_example_workflow_passes_actionlint():
    need("actionlint")
    subprocess.run(
        [shutil.which("actionlint"), ROOT / "example_project/.github/workflows/scalability.yml"], check=True
    )


@pytest.mark.clock
def test_a_saved_regression_does_not_become_the_baseline(project):
    project.test(kernel=HEALTHY).run("--pascal-save")
    for _ in range(2):
        project.test(kernel=SPOILT).run("--pascal-compare", "--pascal-save", RELAXED).assert_outcomes(
            failed=1
        )


def test_a_program_outside_the_repository_is_not_compared_with_itself(project):
    project.test("threads=[1], repetitions=1", "pascal.run(pascal.command('true'))").commit()
    result = project.run("--pascal-against=HEAD")
    result.stdout.fnmatch_lines(["*outside the repository*", "*0 compared*"])
    assert result.ret == 1


@pytest.mark.clock
def test_a_source_split_off_since_does_not_turn_the_gate_off(project):
    project.test(kernel=HEALTHY).commit()
    project.write("more.c", "int more;")
    project.test(body="pascal.run(pascal.build('kernel.c', 'more.c'))", kernel=SPOILT)
    project.run("--pascal-against=HEAD", RELAXED).assert_outcomes(failed=1)
