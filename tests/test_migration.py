"""Records of earlier versions open with their times as they were shown."""

import json

import pytest

import pytest_pascal
from pytest_pascal.errors import FileError
from pytest_pascal.model import RECORD_VERSION, Record
from pytest_pascal.store.reading import read_any
from pytest_pascal.store.records import write_record
from tests.conftest import ROOT

RECORDS = ROOT / "tests/records"
ADJUSTED = RECORDS / "adjusted/version-2.json"  # The machine's speed moved its runs by 13 and 17%.
# The times at one and two threads are those that the code which wrote version 2 showed.
SHOWN = [
    (ADJUSTED, "t6", 1.547808178242993, 0.9262502554317773),
    (ADJUSTED, "t40", 1.242991546470924, 0.7485619813614292),
    (RECORDS / "version-1.json", None, 0.24494644895520962, 0.15313470762090833),
    (RECORDS / "version-2.json", None, 0.5467780520604382, 0.4107413076211021),
]


@pytest.mark.parametrize(("path", "test", "one", "two"), SHOWN)
def test_times_and_efficiencies_are_as_they_were_shown_also_when_saved_again(tmp_path, path, test, one, two):
    write_record(again := tmp_path / "again.json", Record(sweeps=read_any(path).sweeps))
    for result in (pytest_pascal.load(each, test) for each in (path, again)):
        assert (result.time(1), result.time(2), result.efficiency(2)) == pytest.approx(
            (one, two, one / two / 2)
        )


def test_every_version_has_a_file():
    assert {read_any(path).version for path in RECORDS.glob("*.json")} == set(range(1, RECORD_VERSION + 1))


@pytest.mark.parametrize("reading", [-1.0, "fast"])
def test_a_reading_that_no_gauge_gives_is_named(tmp_path, reading):
    document = json.loads((RECORDS / "version-2.json").read_text())
    document["sweeps"][0]["runs"][0]["gauge"] = reading
    (path := tmp_path / "damaged.json").write_text(json.dumps(document))
    with pytest.raises(FileError, match="gauge"):
        read_any(path)


@pytest.mark.parametrize(
    ("given", "threads", "shown"),
    [
        (1, 1, (0.2423776467394152, 0.23200967798820396, 0.25251416026596446)),  # a trend
        (2, 2, (0.17514878310367626, 0.16258501540611048, 0.19067158520629005)),  # a period
        (3, 1, (0.2600982981623782, 0.2469451579945032, 0.2730014604398278)),  # Later runs went further.
    ],
)
def test_steps_keep_the_estimate_of_the_release_that_stored_them(tmp_path, given, threads, shown):
    path = RECORDS / "fitted/version-3.json"
    write_record(again := tmp_path / "again.json", Record(sweeps=read_any(path).sweeps))
    for time in (pytest_pascal.load(each).time(threads, given) for each in (path, again)):
        assert (time, time.low, time.high) == pytest.approx(shown)
