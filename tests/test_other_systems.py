"""macOS and Windows, as far as Linux can stand in for them."""

import sys

import pytest

# pytest and the standard library are loaded first, since they would look for the other system's modules.
PRETEND = """
import os, signal, sys, pytest, xdist.plugin, ctypes, uuid
sys.platform = {platform!r}
for name in "fcntl resource pwd grp symbolic capstone tree_sitter".split():
    sys.modules[name] = None
for name in "fork register_at_fork sched_getaffinity sched_setaffinity killpg".split():
    delattr(os, name)
del signal.pthread_sigmask, signal.SIGKILL
"""
TESTS = """
import pytest
from pytest_pascal import PascalError, region, sample, steps, truncated

@pytest.fixture
def costly():
    raise AssertionError("a skipped test's fixture was set up")

def test_ordinary():
    with region(1):
        assert list(sample(2, "abc")) == list(steps(3, "abc")) == list("abc")
    assert not truncated()

@pytest.mark.pascal(threads=[1, 2], min_efficiency=0.5)
def test_marked(costly): ...

def test_with_the_fixture(costly, pascal): ...

def test_asking_late(request):
    request.getfixturevalue("pascal")
"""
SYSTEMS = [("darwin", "macOS"), ("win32", "Windows")]


@pytest.mark.parametrize(("platform", "name"), SYSTEMS)
def test_ordinary_tests_run_and_scalability_tests_skip(project, monkeypatch, platform, name):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    project.write("pretend.py", PRETEND.format(platform=platform))
    project.write("test_it.py", TESTS)
    plugins = ["-p", "pretend", "-p", "pytest_pascal.plugin.hooks", "-p", "xdist.plugin", "--capture=sys"]
    flags = ["--strict-markers", "--pascal-rate=0.2", "--pascal-against=HEAD", "--pascal-html=out.html"]
    result = project.spawn(*plugins, *flags)
    result.assert_outcomes(passed=1, skipped=3)
    assert result.ret == 0
    result.stdout.fnmatch_lines([f"SKIPPED*measures only on Linux, and this is {name}*"])
    assert not (project.path / ".pascal").exists()


@pytest.mark.parametrize(("platform", "name"), SYSTEMS)
def test_the_command_says_that_it_needs_linux(pytester, platform, name):
    code = PRETEND.format(platform=platform) + "from pytest_pascal.cli.main import main; sys.exit(main())"
    result = pytester.run(sys.executable, "-c", code, "doctor")
    assert result.ret == 2
    result.stderr.fnmatch_lines([f"pytest-pascal: error: *only on Linux, and this is {name}*"])
