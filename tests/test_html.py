"""The report, in real headless Chromium."""

import csv
import io
import json
from dataclasses import replace

import pytest

from pytest_pascal.model import Record
from pytest_pascal.report.html import write_html
from pytest_pascal.store.reading import read_any
from tests.browser import open_page
from tests.conftest import ROOT, need
from tests.scripted import ScriptedKernel, scripted_sweep
from tests.test_files import analyzer_file

HOSTILE = '=1+1</script><img src="http://127.0.0.1:9/x" onerror="alert(1)"><b>%{x}'


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    need("chromium")
    (failed,) = read_any(ROOT / "tests/records/version-1.json").sweeps
    passed = replace(scripted_sweep(ScriptedKernel(), inputs=[HOSTILE, 2], min_efficiency=0.5), name=HOSTILE)
    history = [
        Record(
            created=n + 1.0,
            name=f"r{n}",
            sweeps=[replace(scripted_sweep(ScriptedKernel(serial=0.3 * (n > 3))), name=HOSTILE)],
        )
        for n in range(8)
    ]
    path = tmp_path_factory.mktemp("report") / "report.html"
    write_html(path, [passed, failed, replace(failed, rate="0.5", name="at another rate")], history, [])
    return path


def drawn(page, title):
    figure = page.locator("article:visible figure", has=page.locator("b", has_text=title)).first
    figure.scroll_into_view_if_needed()
    figure.locator(".main-svg").first.wait_for()
    return figure


def saved(page, button):
    with page.expect_download() as download:
        button.click()
    return download.value.path().read_bytes()


def test_every_view_draws(report):
    with open_page(report) as page:
        assert page.locator("#overview .badge").all_inner_texts() == ["fail", "fail", "pass"]
        for title in (
            "Efficiency",
            "Scalability",
            "Strong",
            "Weak",
            "Estimation error",
            "Time saved",
            "Efficiency of the full",
            "Cost of each",
            "Lost",
            "Efficiency now",
        ):
            drawn(page, title)
        assert "†" in drawn(page, "Efficiency").text_content()
        legend = drawn(page, "Speedup").text_content()
        assert all(name in legend for name in ("ideal", "threshold", "structural upper bound"))
        assert "nap(60)" in page.locator("article:visible mark").first.inner_text()
        page.get_by_role("link", name="Rates side by side").click()
        drawn(page, "Estimation error at rate 0.5")
        page.locator("#overview a").last.click()
        assert "change point" in drawn(page, "History of efficiency").text_content()


def test_hover_shows_the_interval(report):
    with open_page(report) as page:
        cell = drawn(page, "Efficiency").locator(".heatmap-label text").last.bounding_box()
        page.mouse.move(cell["x"] + 5, cell["y"] + 5)
        assert "95%" in page.locator(".hovertext").text_content()


def test_the_keyboard_picks_regions_and_zooms(report):
    with open_page(report) as page:
        before = drawn(page, "Efficiency").locator(".plot").evaluate("plot => plot.data[0].z")
        page.locator("article:visible .tree input").first.focus()
        for _ in range(3):
            page.keyboard.press("ArrowDown")
        assert drawn(page, "Efficiency").locator(".plot").evaluate("plot => plot.data[0].z") != before
        timeline = drawn(page, "Timeline")
        whole = timeline.locator(".plot").evaluate("plot => plot.layout.xaxis.range[1]")
        timeline.get_by_role("button", name="Zoom in").press("Enter")
        assert timeline.locator(".plot").evaluate("plot => plot.layout.xaxis.range[1]") < whole


def test_names_stay_text_in_the_page_and_in_exports(report):
    with open_page(report) as page:
        page.locator("#overview a").last.click()
        assert HOSTILE in page.locator("article:visible h2").inner_text()
        figure = drawn(page, "Efficiency")
        assert page.locator("img").count() == 0
        rows = list(
            csv.reader(io.StringIO(saved(page, figure.get_by_role("button", name="CSV")).decode("utf-8-sig")))
        )
        assert rows == [["cores", "'" + HOSTILE, "2"], ["1", "1", "1"], ["2", "1", "1"]]
        assert saved(page, figure.get_by_role("button", name="PNG")).startswith(b"\x89PNG")
        assert b"'=1+1" in saved(page, page.locator("nav button"))


def test_a_narrow_screen_does_not_scroll_sideways(report):
    with open_page(report, width=360) as page:
        drawn(page, "Timeline")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_an_analyzer_file_with_a_hole(cli, tmp_path):
    need("chromium")
    (tmp_path / "f.json").write_text(json.dumps(analyzer_file({"1;0;1": 4, "2;0;1": 4, "1;1;1": 8})))
    assert cli("report", tmp_path / "f.json", "-o", tmp_path / "f.html")[0] == 0
    with open_page(tmp_path / "f.html") as page:
        assert drawn(page, "Efficiency").locator(".heatmap-label text").all_text_contents() == [
            "1.00",
            "1.00",
            "0.50",
        ]
        assert "Region 1.2" in page.locator(".tree").inner_text()
