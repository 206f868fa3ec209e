"""The plugin, as a user's pytest run shows it."""

import contextlib
import json
import os
import pty
import subprocess
import sys
import xml.etree.ElementTree as ElementTree

import pytest

from tests.conftest import EVEN, with_serial

CONFIG_KEYS = [
    *("pkg", "execdate", "command", "hostname", "kernel", "disable_hyperthread", "auto_instrumentation"),
    *("idle_time", "data_descriptor", "disable_cores", "discard_ompnt", "arguments"),
]


def test_a_run_without_scalability_tests_is_left_alone(pytester):
    pytester.makepyfile("""
        import sys
        def test_nothing_heavy_is_loaded():
            assert not {"numpy", "scipy", "rich", "msgspec", "pytest_pascal.model"} & set(sys.modules)
    """)
    pytester.makepyfile(spy="""
        import sys
        def refuse(event, arguments):
            assert event not in ("subprocess.Popen", "os.fork", "os.posix_spawn"), event
        sys.addaudithook(refuse)
    """)  # fmt: skip
    before = set(pytester.path.rglob("*"))
    env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "spy",
        "-p",
        "pytest_pascal.plugin.hooks",
        "-p",
        "no:cacheprovider",
        "--pascal-rate=0.2",
    ]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
    assert len(done.stdout.splitlines()) == 2
    assert set(pytester.path.rglob("*")) == before


@pytest.mark.clock
def test_a_pass_shows_a_table_and_writes_pascal_json(project):
    result = project.test("inputs=iter([60, '120']), min_efficiency=0.5").run(
        "--pascal-rate=20%", "--junitxml=junit.xml", "-v"
    )
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(
        ["*input*threads*time*speedup*efficiency*saved*", " 120 * 2 *~*ms*pass", "*~ estimated*saved*"]
    )
    assert "\x1b" not in result.stdout.str()
    (document,) = project.documents()
    config = document["config"]
    assert (list(document), list(config), config["arguments"]) == (
        ["config", "data"],
        CONFIG_KEYS,
        ["60", "120"],
    )
    assert "--rate 0.2" in config["command"]
    assert config["data_descriptor"]["keys"] == ["cores", "input", "repetitions"]
    assert set(document["data"]) == {f"{c};{i};{r}" for c in (1, 2) for i in (0, 1) for r in (1, 2, 3)}
    run = document["data"]["1;1;1"]
    ((start, stop, *rest),) = run["regions"]["1"]
    assert run["start_time"] <= start < stop <= run["stop_time"]
    assert (stop - start, rest) == (pytest.approx(0.5, rel=0.4), [6, 8, 0, "kernel.c"])
    names = [each.get("name") for each in ElementTree.parse(project.path / "junit.xml").iter("property")]
    assert "pascal.efficiency[threads=2,input=120]" in names


@pytest.mark.clock
def test_a_failure_leads_with_the_figures_then_the_line_and_still_writes_json(project):
    result = project.test("min_efficiency=0.9, inputs=[7]", kernel=with_serial(80)).run()
    result.assert_outcomes(failed=1)
    result.stdout.re_match_lines(
        [r"_+ test_scales _+", r"efficiency 0\.\d\d is below min_efficiency 0\.9 at 2 threads, input 7"],
        consecutive=True,
    )
    result.stdout.fnmatch_lines(["serial-section costs 0.3*", "    kernel.c:4: nap(80);"])
    assert len(project.documents()) == 1


def test_a_loaded_file_gives_the_same_times_and_divides_their_medians(project):
    body = """
        import pytest_pascal
        result = pascal.run(pascal.build('kernel.c'), inputs=[40, [60, 'two words']])
        loaded = pytest_pascal.load(result.path)
        given = [60, 'two words']
        assert loaded.efficiency(2, given) == pytest.approx(loaded.time(1, given) / loaded.time(2, given) / 2)
        assert loaded.time(2, given) == pytest.approx(result.time(2, given), rel=1e-3)
    """
    project.test(body=body).run().assert_outcomes(passed=1)


def test_a_keyword_beats_a_flag_beats_the_marker_beats_the_ini_file(project):
    body = "pascal.run(pascal.build('kernel.c'), repetitions=1)"
    project.test("rate=0.5, repetitions=4, threads=[3]", body).run(
        "--pascal-rate=0.4", "--pascal-repetitions=2", "-o", "pascal_inputs=10,20"
    )
    (document,) = project.documents()
    assert "--rate 0.4" in document["config"]["command"]
    assert set(document["data"]) == {"1;0;1", "3;0;1", "1;1;1", "3;1;1"}


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="native TOML came with pytest 9")
def test_native_toml_takes_lists_and_numbers(project):
    (project.path / "pytest.ini").unlink()
    project.write(
        "pyproject.toml",
        "[tool.pytest]\npascal_threads = [1, 3]\npascal_repetitions = 1\npascal_oversubscribe "
        "= true\npascal_rate = 0.5",
    )
    project.test().run().assert_outcomes(passed=1)
    assert set(project.documents()[0]["data"]) == {"1;0;1", "3;0;1"}


def test_a_toml_list_is_no_warning(project):
    (project.path / "pytest.ini").unlink()
    project.write(
        "pyproject.toml", "[tool.pytest.ini_options]\npascal_threads = [1]\npascal_inputs = [10, 20]"
    )
    project.test("repetitions=1").spawn("-W", "error").assert_outcomes(passed=1)
    assert set(project.documents()[0]["data"]) == {"1;0;1", "1;1;1"}


def test_too_few_cores_is_inconclusive_and_strict_fails_it(project):
    project.test("threads=[1, 999], oversubscribe=False, min_efficiency=1.01")
    result = project.run()
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(["*999*left out", "SKIPPED*: inconclusive: too few cores*"])
    project.run("--pascal-strict").assert_outcomes(failed=1)


def test_skip_and_only(project):
    project.test("repetitions=1").write("test_plain.py", "def test_plain(): pass")
    for flag, name in (("--pascal-skip", "test_plain"), ("--pascal-only", "test_scales")):
        result = project.run(flag, "-v")
        result.assert_outcomes(passed=1, deselected=1)
        result.stdout.fnmatch_lines([f"*{name} PASSED*"])


def test_hostile_test_ids_stay_text_and_get_files_of_their_own(project):
    ids = ["a/b", "a_b", "../x", "<b>[red]|x", "x" * 300]
    project.write("kernel.c", EVEN)
    project.write(
        "test_it.py",
        f"import pytest\n@pytest.mark.parametrize('_', {ids})\ndef test_it(pascal, "
        "_):\n    pascal.run(pascal.build('kernel.c'), repetitions=1, inputs=[9])",
    )
    result = project.run("--pascal-markdown=out.md", "--pascal-json=json")
    result.assert_outcomes(passed=5)
    assert "test_it[<b>[red]|x]" in result.stdout.str()
    names = [path.name for path in (project.path / "json").iterdir()]
    assert (len(names), max(map(len, names)) < 80) == (5, True)
    assert r"\[&lt;b&gt;\[red\]\|x\] |" in (project.path / "out.md").read_text()


def test_markdown_is_added_to_the_step_summary(project, monkeypatch):
    summary = project.write("summary.md", "earlier\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    project.test("repetitions=1").run("--pascal-markdown=out.md")
    assert summary.read_text() == "earlier\n" + (project.path / "out.md").read_text() + "\n"


def test_progress_is_drawn_in_place_on_a_terminal(project):
    project.test("repetitions=1")
    ours, theirs = pty.openpty()
    env = {name: value for name, value in os.environ.items() if name != "CI"} | {
        "TERM": "xterm",
        "COLUMNS": "120",
    }
    shown = b""
    with (
        subprocess.Popen([sys.executable, "-m", "pytest"], stdout=theirs, stderr=theirs, env=env),
        contextlib.suppress(OSError),
    ):
        os.close(theirs)
        while data := os.read(ours, 4096):
            shown += data
    os.close(ours)
    assert b"\x1b7 [0 s] " in shown


@pytest.mark.clock
def test_search_gives_the_simplest_input_that_misses(project):
    kernel = with_serial("atoi(argv[1]) >= 10 ? 40 : 0", each=1).replace("void", "int argc, char **argv")
    body = (
        "from hypothesis import strategies\npascal.search(pascal.build('kernel.c'), "
        "strategies.integers(0, 30), budget=100)"
    )
    result = project.test("min_efficiency=0.7", body, kernel).spawn()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["efficiency * is below min_efficiency 0.7 at 2 threads, input 10"])
    assert "Flaky" not in result.stdout.str()


@pytest.mark.clock
def test_search_without_a_miss_gives_the_least_efficient_input(project):
    kernel = with_serial("atoi(argv[1])", each=2).replace("void", "int argc, char **argv")
    body = (
        "from hypothesis import strategies\npascal.search(pascal.build('kernel.c'), "
        "strategies.sampled_from([0, 300, 1]), budget=100)"
    )
    result = project.test("min_efficiency=0.3", body, kernel).spawn("-v")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*tried 3 inputs, of which 300 is the least efficient*"])


def test_one_repetition_of_zero_iterations_gives_strict_json(project):
    project.test("inputs=[0], repetitions=1").run("--pascal-save").assert_outcomes(passed=1)
    paths = list(project.path.glob(".pascal/[js]*/*.json"))
    assert len(paths) == 2
    for path in paths:
        json.loads(path.read_text(), parse_constant=pytest.fail)
