"""The docs' examples run, and their tables name what exists."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from pytest_pascal.diagnosis.facts import RULES
from pytest_pascal.settings.cluster import CLUSTER_SPECS
from pytest_pascal.settings.measuring import SPECS
from tests.conftest import ROOT, need, with_serial

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"```\w+ file=(\S+)\n(.*?)```", re.DOTALL)


def write_examples(project, examples):
    for name, code in examples:
        (project.path / name).parent.mkdir(parents=True, exist_ok=True)
        (project.path / name).write_text(code)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_the_examples_run(project, page):
    """Every page may use the README's kernel."""
    examples = EXAMPLE.findall(page.read_text())
    if any(name.endswith("CMakeLists.txt") for name, _ in examples):
        need("cmake")
    if any(name.endswith(".f90") for name, _ in examples):
        need("mpifort", "cmake")
    write_examples(project, [EXAMPLE.findall(PAGES[0].read_text())[0], *examples])
    result = project.run("--pascal-budget=0", "-o", "pascal_threads=")
    assert not re.search(r" error: |the test failed", result.stdout.str())
    assert len(project.documents()) == sum(Path(name).name.startswith("test_") for name, _ in examples)


def test_the_commands_run(project, monkeypatch):
    """In a repository with what they name, whose last commit spoils the kernel."""
    project.write(
        "test_solver.py", "def test_solver(pascal): pascal.run(pascal.build('kernel.c'), tolerance=0.1)"
    )
    project.write("kernel.c", with_serial(0))
    project.git("update-ref", "refs/remotes/origin/main", project.commit())
    project.git("tag", "v1.2")
    project.write("kernel.c", with_serial(60))
    project.commit()
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    # Installing and Slurm have checks of their own.
    blocks = re.findall(r"```sh\n(.*?)```", "".join(page.read_text() for page in PAGES), re.DOTALL)
    commands = [shlex.split(line, comments=True) for block in blocks for line in block.splitlines()]
    commands = [words for words in commands if words[0] != "pip" and "--pascal-scheduler=slurm" not in words]
    assert len(commands) >= 9
    for words in commands:
        result = project.pytester.run(*(word if word not in ("A", "B") else "release" for word in words))
        assert result.ret == ("--pascal-against=origin/main" in words), words


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_flags_exist_and_no_example_escapes(pytester, page):
    text = page.read_text()
    known = pytester.runpytest_inprocess("--help").stdout.str()
    assert [flag for flag in re.findall(r"--pascal-[a-z-]+", text) if flag not in known] == []
    assert [link for link in re.findall(r"\]\(([^)#]+)", text) if not (page.parent / link).exists()] == []
    for file, anchor in re.findall(r"\]\(([^)#]*)#([^)]+)", text):
        headings = re.findall(r"^#+ (.*)", (page.parent / (file or page.name)).read_text(), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
    assert not re.findall(r"```(?:python|c|fortran|cmake)\n", text), "name it with file=, so that it is run"


def test_every_setting_and_finding_is_described():
    def missing(names, page):
        return [name for name in names if name not in (ROOT / "docs" / page).read_text()]

    assert missing((f"`{name}`" for name in SPECS), "reference.md") == []
    assert missing((name.replace("_", "-") for name in CLUSTER_SPECS), "clusters.md") == []
    steps_toward_findings = {
        *("depends-on", "star", "one-thread-in-a-region", "python-lock", "serial-after-own-share"),
        *("starting-threads", "message-transfer", "threads-in-turns", "asleep", "started-late", "charges"),
        *("before-the-mark", "wait-for-set-up", "in-a-process-pool", "few-at-once"),
    }
    assert missing(RULES.keys() - steps_toward_findings, "diagnosis.md") == []


def test_the_index_names_every_page():
    index = (ROOT / "docs/README.md").read_text()
    assert [page.name for page in PAGES if page.name != "README.md" and f"({page.name})" not in index] == []
