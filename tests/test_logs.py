"""Users' text stays text in a CI job's log."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from pytest_pascal.logs import for_log
from pytest_pascal.model import Record
from pytest_pascal.store.records import Store
from tests.scripted import ScriptedKernel, scripted_sweep

HOSTILE = "\n::error::a\n \t::add-mask::b\r::c::\nd ##[error]e\n\x1b[0Ksection_start:1:f\r\x1b[0K\x1b]0;g\x07"


def obeyed(log):
    """Returns the lines that GitHub's runner, GitLab or a terminal would act on."""
    return [
        line
        for line in log.split("\n")
        if line.replace("\u200b", "").lstrip().startswith("::") or re.search(r"##\[|[\r\x1b\x07\x9b]", line)
    ]


@given(
    st.lists(st.sampled_from([*":#[ \t\r\n\x1b\x9b\xa0\u200b\u2028a", "::", "##[", "\x1b[1m"])).map("".join)
)
def test_no_text_is_obeyed(text):
    assert obeyed(for_log(text)) == []
    assert for_log(for_log(text)) == for_log(text)


def test_ordinary_text_stays():
    text = "a.cpp:3: error: std::vector\n\tat t.py::test_a[1] ## größer"
    assert for_log(f"\x1b[01;31m\x1b[K{text}\x1b[m\r\n") == f"{text}\n"


@pytest.mark.parametrize("workers", [(), ("-n", "1")], ids=["alone", "xdist"])
def test_only_our_annotations_are_commands(project, monkeypatch, workers):
    (project.path / "said").write_text(HOSTILE)
    project.write("test_it.py", f"""
        import pytest
        @pytest.mark.parametrize("_", ["##[error]id"])
        def test_output(pascal, _):
            pascal.run(pascal.command("sh -c 'cat said >&2; exit 1'"))
        def test_input(pascal):
            pascal.run(pascal.command("false"), inputs=[[{HOSTILE!r}]])
        def test_printed(pascal):
            print({HOSTILE!r})
            assert False, {HOSTILE!r}
    """)  # fmt: skip
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("CI", "true")  # pytest's short summary then has whole messages
    result = project.run("-vv", "--tb=short", *workers)
    result.assert_outcomes(failed=3)
    commands = obeyed(result.stdout.str())
    assert [line.partition(",")[0] for line in commands] == ["::error file=test_it.py"] * 2
    assert obeyed("\n".join(f"a{line}" for line in commands)) == []
    result.stdout.fnmatch_lines([r"\::error::a"])


def test_a_dry_run_prints_no_command(project):
    project.test(body=f"pascal.run(pascal.command(['true', {HOSTILE!r}]))")
    log = project.run("--pascal-dry-run").stdout.str()
    assert (obeyed(log), "add-mask" in log) == ([], True)


def test_the_command_prints_no_command(project, cli):
    (project.path / "said").write_text(HOSTILE)
    sweep = replace(scripted_sweep(ScriptedKernel()), name="::error::name", inputs=[HOSTILE], notes=[HOSTILE])
    record = Record(created=1.0, name="::error::", subject="##[error]", sweeps=[sweep])
    path = Store(project.path / ".pascal/store", project.path).save(record)
    for words in (
        ("run", "sh -c 'cat said; exit 1'", "-c", "1"),
        ("run", "cat said", "-c", "1", "-r", "1", "--budget", "0", "-v", "DEBUG"),
        ("show", path),
        ("show", path, "--json"),
        ("compare", path, path),
        ("history",),
        ("suggest",),
    ):
        log = cli(*words)[1]
        assert (obeyed(log), "error" in log) == ([], True), words
    assert json.loads(cli("show", path, "--json")[1])["inputs"] == [HOSTILE]
