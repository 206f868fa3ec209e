"""A trailer names what it accepts, and no accepted regression goes unseen."""

import json

import pytest
from msgspec.structs import replace

from pytest_pascal.engine.judge import explained
from pytest_pascal.model import Record, Verdict
from pytest_pascal.report.annotations import annotate, code_quality, workflow_command
from pytest_pascal.report.markdown import markdown
from pytest_pascal.store.accepting import Acceptance
from pytest_pascal.store.records import Store
from tests.conftest import with_serial
from tests.scripted import ScriptedKernel, scripted_sweep

TEST = "tests/test_heat.py::TestGrid::test_solver[a/b::c-1]#2"


@pytest.mark.parametrize(
    "text",
    [
        "test_solver",
        "test_solver[a/b::c-1]",
        "TestGrid",
        "TestGrid::test_solver",
        "tests/test_heat.py::TestGrid::test_solver",
        "tests/test_heat.py",
        "test_heat.py",
        "test_heat",
        TEST,
    ],
)
def test_a_trailer_covers_what_it_names(text):
    assert Acceptance(text, "", whole_names=True).covers(TEST)


@pytest.mark.parametrize(
    "text", [":", "::", "t", "test_", ".py", "tests", "tests/", "solver", "test_solver[a", "c-1]", "#2", "*"]
)
def test_a_part_of_a_name_covers_nothing(text):
    assert not Acceptance(text, "", whole_names=True).covers(TEST)


@pytest.mark.parametrize("beside", [None, "inconclusive", "fail"])
def test_an_accepted_regression_is_shown_whatever_else_the_test_finds(tmp_path, beside):
    sweep = explained(scripted_sweep(ScriptedKernel(serial=0.5), against=ScriptedKernel()), "the flag")
    others = [Verdict("same_output", beside, "another matter")] if beside else []
    sweep = replace(sweep, verdicts=[*sweep.verdicts, *others])
    *rest, note = notes = list(annotate([sweep], tmp_path, tmp_path))
    assert [each.check for each in rest] == [each.check for each in others]
    assert workflow_command(note).startswith("::warning ")
    assert note.text.startswith("accepted by the flag: ")
    assert json.loads(code_quality(notes))[-1]["severity"] == "minor"
    lead = markdown([sweep], []).partition("<details>")[0]
    assert lead.count(f"- **accepted** {sweep.name}: accepted by the flag") == 1


@pytest.mark.clock
def test_the_gate_tells_of_both_kinds_of_trailer(project, monkeypatch):
    project.test("predict=[], tolerance=0.1", kernel=with_serial(0, each=2)).commit()
    project.write("kernel.c", with_serial(60, each=2))
    project.commit("Slow it\n\nPascal-Accept: :\nPascal-Accept: test_it.py")
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    result = project.run("--pascal-against=HEAD~1", "--pascal-markdown=out.md")
    assert result.ret == 0
    result.stdout.fnmatch_lines(
        [
            "warning: the trailer 'Pascal-Accept: :' of commit * accepts nothing*",
            "::warning file=kernel.c,*::accepted by the trailer 'Pascal-Accept: test_it.py'*",
        ]
    )
    assert (project.path / "out.md").read_text().count("accepts nothing") == 1


def test_compare_fails_despite_a_trailer_that_names_nothing(project, cli):
    for message, kernel in (
        ("old", ScriptedKernel()),
        ("new\n\nPascal-Accept: :", ScriptedKernel(serial=0.5)),
    ):
        sweep = replace(scripted_sweep(kernel), name="test_it.py::test_it")
        record = Record(created=1.0, name=message[:3], commit=project.commit(message), sweeps=[sweep])
        Store(project.path / ".pascal/store", project.path).save(record)
    status, text = cli("compare", "old", "new")
    assert (status, "accepts nothing" in text) == (1, True)
