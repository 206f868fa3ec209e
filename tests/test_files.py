"""Reading PaScal JSON, and what any reader does with a file that is damaged."""

import contextlib
import copy
import json
import os
import struct
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import pytest_pascal
from pytest_pascal.errors import PascalError
from pytest_pascal.shorten.summary import RunSummary
from pytest_pascal.store.pascal_reader import ordered_arguments
from pytest_pascal.store.pascal_writer import COLUMNS
from pytest_pascal.store.reading import read_any
from pytest_pascal.trace import assembly, tracefile
from pytest_pascal.trace.symbols import Symbols
from tests.conftest import EVEN, ROOT

SHARED = ROOT.parent / "shared" / "pascal-files"
REUSING_FIXTURES = settings(
    suppress_health_check=list(HealthCheck), max_examples=int(os.environ.get("PASCAL_FUZZ", "150"))
)


def analyzer_file(times=None, keys=("cores", "input", "repetitions"), **config):
    times = times or {"1;0;1": 4, "2;0;1": 4, "1;1;1": 8, "2;1;1": 5}
    rows = [[100, 101, 0, 0, 7, "binary"], [100.5, 102, 0, 0, 8, "binary"], [103, 103.5, 0, 0, 7, "binary"]]
    descriptor = {"values": COLUMNS[:2], "extras": {"regions": {"values": COLUMNS}}, "keys": list(keys)}
    return {
        "config": {
            "command": "pascalanalyzer ./x -i -n 1,-n 10 -o x",
            "arguments": ["-n 10", "-n 1"],
            "data_descriptor": descriptor,
        }
        | config,
        "data": {
            key: {"start_time": 100, "stop_time": 100 + seconds, "regions": {"1.2": rows}}
            for key, seconds in times.items()
        },
    }


@pytest.fixture
def shown(cli, tmp_path):
    def show(document, encoding="utf-8", **layout):
        (tmp_path / "f.json").write_bytes(
            json.dumps(document, **layout).replace("\n", "\r\n").encode(encoding)
        )
        status, text = cli("show", tmp_path / "f.json", "--json")
        assert status == 0, text
        return json.loads(text)

    return show


def test_the_four_diagrams_and_rows_of_many_threads(shown):
    result = shown(analyzer_file())
    assert (result["threads"], result["inputs"]) == ([1, 2], ["-n 1", "-n 10"])
    expected = {
        "time": [4, 8, 4, 5],
        "efficiency": [1, 1, 0.5, 0.8],
        "scalability": [0, 0, 0, 0.3],
        "strong": [0, 0, -0.5, -0.2],
        "weak": [0, 0, 0, -0.2],
    }
    for name, values in expected.items():
        assert [value for row in result["regions"]["program"][name] for value in row] == pytest.approx(values)
    assert result["regions"]["1.2"]["time"][0][0] == 2.5


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_however_it_was_saved(shown, encoding):
    assert shown(analyzer_file(), encoding, indent=4) == shown(analyzer_file())


def test_holes_and_a_missing_one_core_run(shown):
    result = shown(analyzer_file({"2;0;1": 4, "4;0;1": 4, "4;1;1": 5}))
    assert result["regions"]["program"]["efficiency"] == [[1, None], [0.5, None]]
    assert "the smallest count, 2, is the baseline" in result["notes"][0]


def test_no_counts_gives_times(shown):
    program = shown(analyzer_file({"0;1": 4, "1;1": 6}, ["input", "repetitions"]))["regions"]["program"]
    assert (program["time"], program["efficiency"]) == ([[4, 6]], [[None, None]])


def test_frequencies_are_kept_apart_and_old_inputs_count_from_one(shown):
    result = shown(
        analyzer_file(
            {"1;2.0;1;1": 4, "1;10.0;1;1": 1}, ["cores", "frequency", "input", "repetitions"], arguments=["a"]
        )
    )
    assert result["inputs"] == ["a (frequency 2.0)", "a (frequency 10.0)"]


def test_runs_that_look_like_failures(shown):
    assert "1 of 2 runs" in shown(analyzer_file({"1;0;1": 4, "2;0;1": 0.003}))["warnings"][0]


@given(st.lists(st.text("ab -1", min_size=1, max_size=6), min_size=2, max_size=6, unique=True), st.randoms())
def test_shuffled_arguments_are_put_back(arguments, random):
    shuffled = random.sample(arguments, len(arguments))
    assert (
        ordered_arguments(f"pascalanalyzer --ipts {','.join(arguments)} -o out.json", shuffled) == arguments
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps(analyzer_file())[:-9], "cut off"),
        ("", "empty"),
        ("cores,time\n1,2", "not valid JSON"),
        ('{"data": nul}', "not valid JSON"),
        ('{"data": {}} and more', "not valid JSON"),
        ('{"data": {}}', '"config" is missing'),
        ('[{"region": "0, 0", "executions": []}]', "list format of 2019"),
        ("[" * 100_000, "nests"),
        (json.dumps(analyzer_file({"1;0": 1})), "does not have the fields"),
        (json.dumps(analyzer_file({"0;0;1": 1})), "not a whole number from 1"),
        (json.dumps(analyzer_file({"1;0;1": float("nan")})), "not a number"),
        (json.dumps(analyzer_file()).replace("2;0;1", "1;1;1"), "appears twice"),
    ],
    ids=lambda value: value[:20],
)
def test_anything_else_gets_its_name_and_the_cause(cli, tmp_path, content, cause):
    (tmp_path / "bad.json").write_text(content)
    status, text = cli("show", tmp_path / "bad.json")
    assert (status, "bad.json" in text, cause in text) == (2, True, True)


def test_a_file_is_known_to_be_cut_off_wherever_the_cut_falls(tmp_path):
    text = json.dumps({"a}": [None, True, False, -1.5e-07, 'é"]'], "b": {}})
    for length in range(1, len(text)):
        (tmp_path / "cut.json").write_text(text[:length])
        with pytest.raises(PascalError, match="it is cut off"):
            read_any(tmp_path / "cut.json")


def test_a_file_past_the_size_limit_is_not_read(cli, tmp_path):
    with (tmp_path / "huge.json").open("w") as file:
        file.truncate(1 << 32)
    assert "larger than the limit" in cli("show", tmp_path / "huge.json")[1]


def paths_in(value, path=()):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value[:3]) if isinstance(value, list) else ()
    )
    return [found for key, child in children for found in [(*path, key), *paths_in(child, (*path, key))]]


JUNK = st.sampled_from(
    [None, True, -1, 0, 2, 1e17, 1e-300, 10**30, float("inf"), "", "x", "\ud800", [], [[]], [0], {}, {"a": 1}]
)


@pytest.mark.parametrize(
    "original",
    [analyzer_file(), json.loads((ROOT / "tests/records/version-1.json").read_text())],
    ids=["pascal", "record"],
)
@REUSING_FIXTURES
@given(data=st.data())
def test_a_damaged_file_is_shown_or_refused_but_never_crashes(cli, tmp_path, original, data):
    document = copy.deepcopy(original)
    *steps, last = data.draw(st.sampled_from(paths_in(original)))
    holder = document
    for step in steps:
        holder = holder[step]
    if data.draw(st.booleans()):
        holder[last] = data.draw(JUNK)
    else:
        del holder[last]
    (tmp_path / "f.json").write_text(json.dumps(document))
    status, text = cli("show", tmp_path / "f.json")
    assert status == 0 or "f.json" in text


@pytest.fixture
def compared(cli, tmp_path):
    def compare(*documents):
        for name, document in zip("ab", documents, strict=True):
            (tmp_path / f"{name}.json").write_text(json.dumps(document))
        return cli("compare", tmp_path / "a.json", tmp_path / "b.json")

    return compare


def timed(seconds, **config):
    return analyzer_file(
        {f"{cell};{n}": time for cell, time in seconds.items() for n in range(1, 6)}, **config
    )


def test_a_regression_between_files_without_waits_names_no_cause(compared):
    status, text = compared(timed({"1;0": 8, "2;0": 4}), timed({"1;0": 8, "2;0": 8}))
    assert (status, "costs" in text) == (1, False)


def test_times_of_zero_compare(compared):
    assert compared(*[timed({"1;0": 0, "2;0": 0})] * 2)[0] == 0


def test_inputs_with_one_name_are_matched_in_order(compared):
    document = timed({"1;0": 4, "2;0": 2, "1;1": 40, "2;1": 20}, command="x -i a,a", arguments=["a", "a"])
    assert compared(document, document)[1].count(" 20 s") == 2


def test_a_change_of_baseline_is_said(compared):
    text = compared(timed({"2;0": 5, "4;0": 3}), timed({"1;0": 8, "2;0": 5, "4;0": 3}))[1]
    assert "the baseline was 2 workers, and is now 1" in text


@pytest.fixture
def trace_file(kernel, tmp_path):
    program = kernel(EVEN).prepare(tmp_path / "cache", mpi=False).argv[0]
    env = {
        "PASCAL_TRACE": str(tmp_path),
        "PASCAL_RATE": "200000",
        "PASCAL_RECORD_CALLS": "1",
        "OMP_NUM_THREADS": "2",
    }
    subprocess.run([program], env=env | {"LD_PRELOAD": str(tracefile.native.HOOKS)}, check=True)
    return next(tmp_path.glob("*.trace"))


@REUSING_FIXTURES
@given(
    area=st.sampled_from(
        [
            (0, tracefile.HEADER.size),
            (tracefile.LANES_AT, 128),
            (tracefile.SITES_AT, 320),
            (tracefile.CHUNKS_AT, 400),
        ]
    ),
    position=st.integers(0, 99),
    word=st.sampled_from([0, 1, 2, 9, 27, 5000, 2**31, 2**32 - 1]),
)
def test_damaged_samples_are_read_or_refused_but_never_crash(trace_file, tmp_path, area, position, word):
    at = area[0] + 4 * position % area[1]
    with trace_file.open("r+b", buffering=0) as file:
        file.seek(at)
        original = file.read(4)
        file.seek(at)
        file.write(struct.pack("=I", word))
        try:
            with contextlib.suppress(PascalError):
                processes = tracefile.read_folder(tmp_path)
                origin = processes[0].header.born_nanoseconds if processes else 0
                trace = assembly.assemble(processes, origin, 1.0, Symbols(tmp_path, tmp_path))
                summary = RunSummary(trace, 1.0)
                summary.breakdown(None, 2)
                assert all(0 <= seconds < float("inf") for seconds in summary.times().times.values())
        finally:
            file.seek(at)
            file.write(original)


@pytest.mark.skipif(not SHARED.is_dir(), reason="the Analyzer's own files are not here")
class TestRealFiles:
    def test_every_variety_is_read_shown_reported_and_compared(self, cli, tmp_path):
        paths = sorted(SHARED.glob("202*.json"))
        assert len(paths) > 10
        for path in paths:
            assert cli("show", path)[0] == 0
            assert cli("compare", path, path)[0] in (0, 2)
        assert cli("report", *paths, "-o", tmp_path / "all.html")[0] == 0
        assert pytest_pascal.load(SHARED / "2026_mpi_ranks.json").speedup(ranks=8, input=2501) > 1
        assert pytest_pascal.load(SHARED / "2026_rapl_sysfs.json").energy(16) == 9.078468

    def test_the_diagrams_match_the_viewers(self, cli):
        readings = json.loads((SHARED / "viewer-readings.json").read_text())
        differences = []
        for name in readings.keys() - {"note"}:
            ours = json.loads(cli("show", SHARED / name, "--json")[1])["regions"]["program"]
            for diagram, rows in readings[name].items():
                for theirs, own in zip(rows, ours[diagram][1:], strict=True):
                    differences += [
                        abs(100 * b - a)
                        for a, b in zip(theirs, own[-len(theirs) :], strict=True)
                        if a is not None
                    ]
        assert len(differences) > 200
        assert max(differences) <= 0.6
