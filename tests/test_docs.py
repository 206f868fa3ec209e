"""The docs' examples run, and their tables name what exists."""

import re

import pytest

from pytest_pascal.diagnosis.facts import RULES
from pytest_pascal.settings.cluster import CLUSTER_SPECS
from pytest_pascal.settings.measuring import SPECS
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"```\w+ file=(\S+)\n(.*?)```", re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_the_examples_run(project, page):
    examples = EXAMPLE.findall(page.read_text())
    for name, code in examples:
        (project.path / name).parent.mkdir(exist_ok=True)
        (project.path / name).write_text(code)
    result = project.run("--pascal-budget=0")
    assert not re.search(r" error: |the test failed", result.stdout.str())
    assert len(project.documents()) == sum(name.startswith("test_") for name, _ in examples)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_flags_and_python_fragments(pytester, page):
    text = page.read_text()
    known = pytester.runpytest_inprocess("--help").stdout.str()
    assert [flag for flag in re.findall(r"--pascal-[a-z-]+", text) if flag not in known] == []
    assert [link for link in re.findall(r"\]\(([^)#]+)", text) if not (page.parent / link).exists()] == []
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        compile(code, page.name, "exec")


def test_every_setting_and_finding_is_described():
    def missing(names, page):
        return [name for name in names if name not in (ROOT / "docs" / page).read_text()]

    assert missing((f"`{name}`" for name in SPECS), "reference.md") == []
    assert missing((name.replace("_", "-") for name in CLUSTER_SPECS), "clusters.md") == []
    steps_toward_findings = {"depends-on", "star", "one-thread-in-a-region", "python-lock"}
    assert missing(RULES.keys() - steps_toward_findings, "diagnosis.md") == []
