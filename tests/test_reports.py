"""The terminal, the Markdown, `suggest` and `history`."""

import json
import os
import re
import shlex
from pathlib import Path

import pytest
from msgspec.structs import replace

from pytest_pascal.engine.notices import with_notices
from pytest_pascal.model import Record
from pytest_pascal.report.history import change_points
from pytest_pascal.report.html import write_html
from pytest_pascal.report.markdown import MOST_BYTES, markdown
from pytest_pascal.report.suggestions import suggestion
from pytest_pascal.report.terminal import Screen
from pytest_pascal.store import outline
from pytest_pascal.store.reading import read_any, stand_in
from pytest_pascal.store.records import Store
from tests.conftest import ROOT, with_serial
from tests.scripted import ScriptedKernel, machine, scripted_sweep

RECORDS = sorted((ROOT / "tests/records").glob("*.json"))


def terminal_of(record):
    screen = Screen(colour=False)
    for sweep in record.sweeps:
        screen.brief(sweep)
        screen.sweep(sweep, explain=True)
        screen.lines([*suggestion(sweep), ""])
    return screen.text()


def page_of(record, path):
    """Its words, and each chart's figures on a line."""
    write_html(path, list(record.sweeps), [], [], [record] * len(record.sweeps))
    main, data = re.search(r'(?s)<main>(.*)</main>.*?id="data">(.*?)</script>', path.read_text()).groups()
    words = (" ".join(re.sub(r"<[^>]*>", " ", line).split()) for line in main.splitlines())
    return "\n".join(
        [*filter(None, words), *(json.dumps(each) for part in json.loads(data) for each in part)]
    )


@pytest.mark.parametrize("kind", ["terminal.txt", "summary.md", "page.txt"])
@pytest.mark.parametrize("path", RECORDS, ids=lambda path: path.stem)
def test_a_stored_records_reports_stay_as_they_are(tmp_path, path, kind):
    """After a change that is meant, run this with PASCAL_REPIN=1, and read the difference in git."""
    record, pinned = read_any(path), path.parent / "reports" / f"{path.stem}-{kind}"
    text = {
        "terminal.txt": lambda: terminal_of(record),
        "summary.md": lambda: markdown(list(record.sweeps), []),
        "page.txt": lambda: page_of(record, tmp_path / "report.html"),
    }[kind]().rstrip()
    if os.environ.get("PASCAL_REPIN"):
        pinned.write_text(text + "\n")
    assert text + "\n" == pinned.read_text()


def scalability_section(result):
    return result.stdout.str().partition(" scalability ")[2].partition("\nPaScal JSON")[0].splitlines()[1:]


@pytest.mark.clock
def test_a_pass_is_one_line_unless_more_is_asked_for(project):
    project.test("min_efficiency=0.1, repetitions=3")
    line, hint = scalability_section(project.run())
    assert re.fullmatch(r"test_it.py::test_scales: pass, estimated efficiency \S+ \(.*\) at 2 threads", line)
    assert hint.startswith("-v shows")
    assert any("speedup" in line for line in scalability_section(project.run("-v")))


@pytest.mark.clock
def test_a_failure_gives_the_command_that_repeats_it(project):
    project.write("kernel.c", with_serial(40, each=1))
    project.write("sub/test_it.py", """
        import pytest
        @pytest.mark.parametrize("_", ["it's odd", "other"])
        def test_it(pascal, _):
            pascal.run(pascal.build("../kernel.c"), min_efficiency=0.9)
    """)  # fmt: skip
    flags = ["--pascal-rate=0.5", "--pascal-oversubscribe", "-o", "pascal_budget=9"]
    result = project.run("-k", "odd", "--show-capture=no", "--pascal-markdown=out.md", *flags)
    (command,) = re.findall(r"(?m)^To repeat it: (.*)", result.stdout.str())
    assert shlex.split(command) == ["pytest", "sub/test_it.py::test_it[it's odd]", *flags]
    assert f"```sh\n{command}\n```" in (project.path / "out.md").read_text()
    project.run(*shlex.split(command)[1:], "--collect-only").stdout.fnmatch_lines(["*1 test collected*"])


def compared(name, kernel):
    return replace(scripted_sweep(kernel, against=ScriptedKernel(serial=0.1)), name=name)


def test_the_markdown_leads_with_what_changed():
    same = [compared(f"same{number}", ScriptedKernel(serial=0.1)) for number in range(3)]
    changed = [compared("faster", ScriptedKernel(0.5)), compared("slower", ScriptedKernel(2, serial=0.1))]
    top = markdown([*same, *changed], ["Against before: 5 compared"]).partition("<details>")[0]
    heading, slower, faster, counts = filter(None, top.splitlines())
    assert (heading, counts) == ("## Scalability: 1 failed, 4 passed", "Against before: 5 compared")
    assert slower.startswith("- **fail** slower: parallel time rose by 100%")
    assert faster.startswith("- **pass** faster: parallel time fell by 55%")
    assert "No test scales worse than before." in markdown(same, [])
    assert markdown(same, [], ["nothing was compared"]).startswith("## Scalability: the gate failed; ")


def test_the_markdown_fits_into_a_comment():
    text = markdown([stand_in(f"{number}é" * 99, "run", "failed\n" + "é" * 999) for number in range(300)], [])
    assert MOST_BYTES / 2 < len(text.encode()) < 65_536
    assert text.count("<details>") == text.count("</details>")


def suggested(sweep):
    return eval(suggestion(sweep)[-1].removeprefix("@"), {"pytest": pytest}).kwargs


@pytest.mark.parametrize("noise", [0.0, 0.03, 0.08])
def test_a_suggestion_is_met_again_and_catches_a_loss(noise):
    def kernel(seed, serial=0.05):
        return ScriptedKernel(serial=serial, noise=noise, seed=seed)

    limits = suggested(scripted_sweep(kernel(0), on=machine(4), replay=True, repetitions=6))
    assert {name: list(limit) for name, limit in limits.items()}["min_efficiency"] == [2, 4]
    assert {scripted_sweep(kernel(seed), on=machine(4), **limits).outcome for seed in range(1, 6)} == {"pass"}
    assert scripted_sweep(kernel(9, serial=0.3), on=machine(4), **limits).outcome == "fail"


@pytest.mark.parametrize(
    ("sweep", "why"),
    [
        (lambda: scripted_sweep(ScriptedKernel(noise=0.8), repetitions=3), "too uncertain"),
        (lambda: scripted_sweep(ScriptedKernel(), threads=[1]), "no parallel count"),
        (lambda: stand_in("test", "run", "it crashed"), "it crashed"),
    ],
)
def test_no_marker_is_suggested_without_evidence(sweep, why):
    lines = suggestion(sweep())
    assert (why in lines[1], all(line.startswith("#") for line in lines)) == (True, True)


def stored(folder, *kernels, **settings):
    store = Store(folder, folder)
    sweeps = (scripted_sweep(kernel, repetitions=3, **settings) for kernel in kernels)
    return [store.save(Record(created=n + 1.0, name=f"r{n}", sweeps=[each])) for n, each in enumerate(sweeps)]


def test_suggest_takes_a_file_a_name_or_the_latest(cli, tmp_path):
    first, _ = stored(tmp_path, ScriptedKernel(), ScriptedKernel(serial=0.5))
    outputs = [cli("suggest", *given, "--store", tmp_path)[1] for given in ([first], ["r0"], [])]
    assert [re.search(r"min_efficiency=\{2: (.*?)\}", text)[1] for text in outputs] == [
        "0.9",
        "0.9",
        "0.55",
    ]
    assert cli("suggest", "--store", tmp_path / "empty")[0] == 2


@pytest.mark.parametrize("before", [[0.95], [0.95, 0.9], [0.95, 0.85, 0.97], [0.95, 0.88, 0.99, 0.9] * 100])
def test_a_fall_in_the_newest_record_is_shown(before):
    assert [(each.position, each.after) for each in change_points([*before, 0.5], 0.03)] == [
        (len(before), 0.5)
    ]
    assert change_points([*before, 0.9], 0.03) == []


def test_a_long_history_shows_its_end_and_its_changes_without_opening_runs(cli, tmp_path, monkeypatch):
    stored(tmp_path, *[ScriptedKernel()] * 5, *[ScriptedKernel(serial=0.3)] * 20)
    monkeypatch.delattr(outline, "outline_of")
    text = cli("history", "--store", tmp_path)[1]
    assert re.findall(r"(?m)^ r(\d+) ", text) == list(map(str, [4, 5, *range(13, 25)]))
    assert "change point at r5: efficiency went from 1.000 to 0.769" in text
    assert len(re.findall(r"(?m)^ r\d+ ", cli("history", "--store", tmp_path, "--all")[1])) == 25


def test_history_follows_the_runs_of_an_edited_record(cli, tmp_path):
    *_, newest = stored(tmp_path, *[ScriptedKernel()] * 4)
    document = json.loads(newest.read_text())
    for run in document["sweeps"][0]["runs"]:
        run["times"]["program"] = 1.0
    newest.write_text(json.dumps(document))
    assert "r3: efficiency went from 1.000 to 0.500 (no later" in cli("history", "--store", tmp_path)[1]


def test_the_first_releases_records_are_worked_out_once(cli, tmp_path, monkeypatch):
    document = json.loads((ROOT / "tests/records/version-1.json").read_text())
    for number in range(2):
        Path(tmp_path, f"{number}.json").write_text(json.dumps(document | {"created": number + 1}))
    first = cli("history", "--store", tmp_path)
    monkeypatch.delattr(outline, "outline_of")
    assert cli("history", "--store", tmp_path) == first
    assert first[1].count(" 153 ms") == 2


def holding(size, sweep):
    return replace(sweep, runs=[replace(run, memory=size) for run in sweep.runs])


def test_memory_is_suggested_followed_and_told_when_it_rises(cli, tmp_path):
    sweep = scripted_sweep(ScriptedKernel(), against=ScriptedKernel())
    small, large = holding(10**8, replace(sweep, reference=None)), holding(2 * 10**8, sweep)
    limits = suggested(small)["max_memory"]
    assert (list(limits), 125 <= int(limits[2].removesuffix(" MB")) <= 135) == ([1, 2], True)
    for number, each in enumerate([small, small, large]):
        Store(tmp_path, tmp_path).save(Record(created=number + 1.0, name=f"r{number}", sweeps=[each]))
    assert "r2: peak memory went from 100 MB to 200 MB" in cli("history", "--store", tmp_path)[1]
    top = markdown([with_notices(replace(large, reference=small))], []).partition("<details>")[0]
    assert "peak memory rose from 100 MB to 200 MB" in top


def test_history_follows_the_bound_beyond_the_cores(cli, tmp_path):
    stored(tmp_path, *[ScriptedKernel()] * 3, ScriptedKernel(serial=0.02), replay=True)
    changed = cli("history", "--store", tmp_path)[1].partition("at 32 threads")[2]
    assert "r3: structural efficiency (an upper bound) went from 1.000 to 0.617" in changed


def test_an_accepted_regression_leads_the_markdown():
    sweep = compared("slower", ScriptedKernel(2, serial=0.1))
    verdicts = [
        replace(each, outcome="pass", accepted=True) for each in sweep.verdicts if each.outcome == "fail"
    ]
    text = markdown([replace(sweep, verdicts=verdicts)], [])
    assert text.startswith("## Scalability: 1 accepted\n\n- **accepted** slower: ")


def test_a_test_that_fails_before_it_measures_is_in_the_summary(project):
    project.test(body="assert not 'ready'").run("--pascal-markdown=out.md")
    assert "- **error** test_it.py::test_scales: the test failed: " in (project.path / "out.md").read_text()
