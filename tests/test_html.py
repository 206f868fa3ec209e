"""The report, in real headless Chromium. One page serves most tests, since loading one takes a second."""

import csv
import io
import itertools
import json
import re
from urllib.parse import urlencode

import pypdfium2
import pytest
from msgspec.structs import replace

from pytest_pascal.model import PROGRAM, Record, Timeline
from pytest_pascal.model.replay import Operation
from pytest_pascal.report.html import write_html
from pytest_pascal.store.outline import outline_of
from pytest_pascal.store.reading import read_any, stand_in
from tests.browser import chromium, page_in
from tests.conftest import ROOT, need
from tests.scripted import ScriptedKernel, machine, scripted_sweep
from tests.test_files import analyzer_file

HOSTILE = '=1+1</script><img src="http://127.0.0.1:9/x" onerror="alert(1)"><b>%{x}&at=#'
STORED = "test_it.py::test_scales"  # cut short, failed, and compared with another commit
LONG_INPUTS = [f"--mesh meshes/wing-with-flaps-{size}.msh --steps {size}00 --last{size}" for size in range(5)]
ORIGIN = Record(created=1_700_000_000.0, commit="0123456789abcdef", subject="Tile the loop")


def scripted(name, kernel=None, **settings):
    return replace(scripted_sweep(kernel or ScriptedKernel(), **settings), name=name)


def with_another_timeline(sweep):
    """In the one run that has a timeline, both threads work throughout, and the idle time is everywhere."""

    def changed(breakdown):
        line = Timeline([0, 1], [0.0, 0.0], [breakdown.seconds] * 2, [0, 0], [("work", "")])
        worst = [(start, stop, 0.01) for start, stop, _ in breakdown.worst]
        return replace(breakdown, timeline=line, worst=worst)

    runs = [
        replace(run, breakdown=changed(run.breakdown)) if run.breakdown and run.breakdown.timeline else run
        for run in sweep.runs
    ]
    return replace(sweep, name="busy", runs=runs)


def accepted():
    sweep = scripted("accepted", ScriptedKernel(2), against=ScriptedKernel())
    runs = [replace(run, memory=run.cell.workers * 10**8) for run in sweep.runs]
    verdicts = [replace(each, outcome="pass", accepted=each.outcome == "fail") for each in sweep.verdicts]
    return replace(sweep, runs=runs, verdicts=[each for each in verdicts if each.accepted])


def with_no_law(sweep):
    factors = {2: 3.0, 4: 0.2, 8: 9.0}
    runs = [
        replace(run, times={PROGRAM: run.times[PROGRAM] * factors.get(run.cell.workers, 1)})
        for run in sweep.runs
    ]
    return replace(sweep, name="erratic", runs=runs)


@pytest.fixture(scope="module")
def browser():
    need("chromium")
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    (stored,) = read_any(ROOT / "tests/records/version-1.json").sweeps
    amdahl = scripted("amdahl", ScriptedKernel(serial=0.05), on=machine(8), repetitions=3)
    sweeps = [
        scripted(HOSTILE, ScriptedKernel(noise=0.02), inputs=[HOSTILE, 2], min_efficiency=0.5, repetitions=5),
        stored,
        replace(stored, rate="0.5", name="at another rate"),
        with_another_timeline(stored),
        scripted("bounded", ScriptedKernel(serial=0.01, noise=0.02), min_structural_efficiency={64: 0.5}),
        scripted("once", inputs=LONG_INPUTS, repetitions=1),
        scripted("doubtful", ScriptedKernel(crowding=2), min_efficiency=0.7, budget=20),
        replace(
            stand_in("broken", "run", "kernel.c did not build\nkernel.c:1: error"), repeat="pytest it.py"
        ),
        amdahl,
        scripted("finer", ScriptedKernel(burdens=((Operation.REGION, 1e5),)), against=ScriptedKernel()),
        scripted("many rows", inputs=range(101, 109), repetitions=1),
        accepted(),
        with_no_law(amdahl),
    ]
    past = (scripted(HOSTILE, ScriptedKernel(serial=0.3 * (n > 3)), repetitions=3) for n in range(8))
    history = [
        outline_of(Record(created=n + 1.0, name=f"r{n}", sweeps=[each])) for n, each in enumerate(past)
    ]
    path = tmp_path_factory.mktemp("report") / "report.html"
    write_html(path, sweeps, history, ["Against main: 1 compared"], [ORIGIN] * len(sweeps))
    return path


@pytest.fixture(scope="module")
def page(browser, report):
    with page_in(browser, report) as opened:
        yield opened


def go(page, test, **more):
    page.evaluate("hash => { location.hash = hash; navigate(); }", urlencode({"test": test, **more}))
    return page.locator("article:visible")


def titles(page):
    return page.locator("article:visible figcaption b").all_inner_texts()


def drawn(page, title):
    figure = page.locator("article:visible figure", has=page.get_by_text(title, exact=True)).first
    figure.locator(".plot").evaluate("plot => plot.draw().then(() => null)")
    return figure


def traces(figure):
    return figure.locator(".plot").evaluate("plot => Object.fromEntries(plot.data.map(t => [t.name, t]))")


def saved(page, button):
    with page.expect_download() as download:
        button.click()
    return download.value.suggested_filename, download.value.path().read_bytes()


def saved_rows(page, button):
    name, data = saved(page, button)
    return name, list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"))))


def test_the_top_names_the_commit_the_date_and_the_worst_tests(page):
    assert "Commit 0123456789: Tile the loop. Measured on 2023-11-14" in page.locator("header").inner_text()
    badges = page.locator("#overview .badge").all_inner_texts()
    assert list(dict.fromkeys(badges))[:3] == ["error", "fail", "inconclusive"]


def test_a_test_leads_with_its_speedup_beside_the_other_commits(page):
    article = go(page, STORED)
    assert titles(page)[:2] == ["Speedup", "Where the time goes"]
    curves = traces(drawn(page, "Speedup"))
    assert curves["estimated"]["y"] == pytest.approx([1, 1.6], abs=0.01)
    assert curves["estimated, at HEAD~1 (b4aa69be8c)"]["y"] == pytest.approx([1, 1.98], abs=0.01)
    assert {"ideal", "threshold", "upper bound"} < curves.keys()
    assert "measured" not in curves
    parts = {name: trace["x"][0] for name, trace in traces(drawn(page, "Where the time goes")).items()}
    assert (parts["serial"], sum(parts.values())) == pytest.approx((0.2, 1), abs=0.01)
    assert "time before" in article.get_by_role("region", name="comparison").inner_text()
    assert "nap(60)" in article.locator("mark").first.inner_text()


def test_the_bound_goes_beyond_the_cores(page):
    go(page, "bounded")
    figure = drawn(page, "Speedup")
    curves = traces(figure)
    assert curves["measured"]["x"] == [1, 2]
    bounds = dict(zip(curves["upper bound"]["x"], curves["upper bound"]["y"], strict=True))
    assert bounds[64] == pytest.approx(64 / (1 + 0.01 * 63), rel=0.02)
    assert curves["measured"]["error_y"]["array"][1] > 0
    assert "more than this machine has" in figure.text_content()
    assert "Upper bound on efficiency, by count" in page.locator("article:visible").inner_text()
    assert "64 (bound)" in drawn(page, "Where the time goes").text_content()


def test_an_accepted_regression_keeps_its_figures_and_memory_has_a_curve(page):
    article = go(page, "accepted")
    assert article.locator(".badge").inner_text() == "accepted"
    assert "rose by 100%" in article.locator(".notice").first.inner_text()
    assert traces(drawn(page, "Peak memory"))["now"]["y"] == [100, 200]


def test_one_run_gives_no_interval(page):
    go(page, "once")
    assert not any("error_y" in trace for trace in traces(drawn(page, "Speedup")).values())
    for title in ("Efficiency", "Scalability", "Time"):
        assert "95%" not in drawn(page, title).locator(".plot").evaluate(
            "plot => String(plot.data[0].hovertext)"
        )


def test_hover_shows_the_interval(page):
    go(page, HOSTILE)
    label = drawn(page, "Efficiency").locator(".heatmap-label text").last
    label.scroll_into_view_if_needed()
    cell = label.bounding_box()
    page.mouse.move(cell["x"] + 5, cell["y"] + 5)
    assert "95%" in page.locator(".hovertext").text_content()


def test_a_law_is_offered_only_where_it_fits(page):
    assert "Amdahl's law: serial fraction 0.05" in go(page, "amdahl").inner_text()
    assert "law" not in go(page, "erratic").inner_text().lower()


def test_one_input_has_no_maps_that_compare_inputs(page):
    go(page, STORED)
    assert not {"Scalability", "Weak scalability"} & set(titles(page))
    go(page, HOSTILE)
    assert {"Scalability", "Weak scalability"} < set(titles(page))


def test_back_brings_the_region_with_its_own_maps(page):
    article = go(page, STORED)
    assert not re.search(r"Region \d", article.inner_text())
    article.get_by_role("radio", name="Parallel region at kernel.c:9").check()
    page.goto("about:blank")
    page.go_back()
    assert article.get_by_role("radio", name="Parallel region at kernel.c:9").is_checked()
    figure = drawn(page, "Efficiency")
    assert figure.locator("em").inner_text() == "parallel region at kernel.c:9"
    assert figure.locator(".plot").evaluate("plot => plot.data[0].z[1][0]") == pytest.approx(0.99, abs=0.01)
    assert all(article.locator("figcaption em").all_inner_texts())
    article.locator(".tree input:checked").press("ArrowUp")
    assert drawn(page, "Efficiency").locator("em").inner_text() == "mark 2 at kernel.c:11"


def test_links_name_the_test_and_the_region(page):
    link = page.locator("#overview").get_by_role("link", name=STORED)
    assert link.get_attribute("href") == f"#test={STORED}"
    assert go(page, STORED, region="1.2").get_by_role("radio", name="Mark 2").is_checked()
    page.get_by_role("link", name="serial-section at kernel.c:8").first.click()
    page.locator(".finding:focus").wait_for()
    go(page, "renamed")
    assert page.get_by_role("status").inner_text() == "This report has no test renamed."


def test_each_threads_share_agrees_with_the_timeline(page):
    go(page, "busy")
    (bars,) = traces(drawn(page, "Efficiency of each thread or rank")).values()
    assert bars["x"] == [1, 1]
    assert "idle time lies" not in drawn(page, "Timeline").inner_text()


def test_the_timeline_says_that_it_is_stretched_and_stays_on_its_data(page):
    go(page, STORED)
    figure = drawn(page, "Timeline")
    assert "stretched, so that the whole is 1.9 times as long" in figure.inner_text()
    assert list(traces(figure)) == ["idle", "work", "wait"]

    def after(*names):
        for name in names:
            figure.get_by_role("button", name=name).press("Enter")
        return figure.locator(".plot").evaluate("plot => plot.layout.xaxis.range")

    _, end = after()
    assert after("Zoom out", "Earlier") == pytest.approx([0, end])
    assert after("Zoom in", "Later", "Later") == pytest.approx([end / 2, end])
    assert after("Reset") == pytest.approx([0, end])


def test_long_labels_are_all_shown_and_apart(page):
    go(page, "once")
    ticks = drawn(page, "Efficiency").locator(".xtick text")
    assert [text[-5:] for text in ticks.all_text_contents()] == [f"last{size}" for size in range(5)]
    boxes = [tick.bounding_box() for tick in ticks.all()]
    assert all(left["x"] + left["width"] <= right["x"] for left, right in itertools.pairwise(boxes))


def test_exports_hold_numbers_and_name_the_test_and_region(page):
    article = go(page, STORED)
    name, rows = saved_rows(page, article.locator("[data-csv=figures]"))
    assert name == "test_it-py-test_scales--figures.csv"
    assert (rows[1]["test"], rows[1]["region"], rows[1]["estimated"]) == (
        STORED,
        "first mark to last",
        "true",
    )
    assert float(rows[1]["time (s)"]) == pytest.approx(0.153, abs=0.001)
    assert (
        float(rows[1]["upper bound low"]) < float(rows[1]["upper bound"]) < float(rows[1]["upper bound high"])
    )
    name, rows = saved_rows(page, drawn(page, "Time").get_by_role("button", name="CSV"))
    assert name == "test_it-py-test_scales--first-mark-to-last--time.csv"
    assert [float(row["time (s)"]) for row in rows] == pytest.approx([0.245, 0.153], abs=0.001)


def test_names_stay_text_in_the_page_and_in_exports(page):
    page.locator("#overview a", has_text="=1+1").click()
    page.locator("article:visible h2", has_text=HOSTILE).wait_for()
    figure = drawn(page, "Efficiency")
    assert page.locator("img").count() == 0
    _, rows = saved_rows(page, figure.get_by_role("button", name="CSV"))
    assert (rows[2]["test"], rows[2]["input"]) == ("'" + HOSTILE, "'" + HOSTILE)
    assert float(rows[2]["low"]) < float(rows[2]["efficiency"]) < float(rows[2]["high"])
    assert saved(page, figure.get_by_role("button", name="PNG"))[1].startswith(b"\x89PNG")
    assert b"'=1+1" in saved(page, page.locator("nav button"))[1]


def test_history_marks_the_change(page):
    go(page, HOSTILE)
    figure = drawn(page, "History of efficiency")
    assert traces(figure)["change point"]["x"] == [5]
    assert "r4: efficiency went from 1.000 to 0.769" in figure.inner_text()


def test_an_error_and_a_doubt_say_why(page):
    text = go(page, "broken").inner_text()
    assert all(part in text for part in ("did not build", "kernel.c:1: error", "To repeat it: pytest it.py"))
    assert titles(page) == []
    assert (
        "the machine is the limit" in go(page, "doubtful").locator(".notice.inconclusive").first.inner_text()
    )


def test_rates_side_by_side(page):
    page.get_by_role("link", name="Rates side by side").click()
    assert "0.2%" in drawn(page, "Estimation error at rate 0.5").text_content()


def test_a_narrow_screen_hides_nothing_and_breaks_no_word(page):
    page.set_viewport_size({"width": 390, "height": 700})
    try:
        go(page, STORED)
        page.wait_for_function("document.documentElement.scrollWidth <= 390")
        for box in (cell.bounding_box() for cell in page.locator("#overview td:last-child").all()):
            assert 0 < box["width"] <= 390 - box["x"]
        assert page.locator("nav").evaluate("nav => nav.scrollHeight === nav.clientHeight")
        for parts in ("button", ".source i"):
            heights = page.locator(f"article:visible {parts}").evaluate_all(
                "all => all.map(e => e.offsetHeight)"
            )
            assert max(heights) < 30
    finally:
        page.set_viewport_size({"width": 1300, "height": 900})


def test_a_fresh_page_prints_its_charts(page):
    go(page, STORED)
    page.reload()
    text = "".join(sheet.get_textpage().get_text_range() for sheet in pypdfium2.PdfDocument(page.pdf()))
    assert all(words in text for words in ("ideal", "useful work", "thread 1", "0.80†", "full run"))
    assert "Save as" not in text


def test_the_prediction_is_drawn_under_the_bound_and_its_row_is_compared(page):
    article = go(page, "finer")
    lines = traces(drawn(page, "Speedup"))
    predicted, bound = (
        dict(zip(lines[name]["x"], lines[name]["y"], strict=True)) for name in ("predicted", "upper bound")
    )
    assert predicted[128] < predicted[8] < bound[32]
    last = article.get_by_role("region", name="comparison").locator("tbody tr").last.locator("td")
    assert (last.first.inner_text(), last.last.inner_text()) == ("32", "fail")


def test_a_link_works_on_its_second_click(page):
    link = go(page, STORED).locator(".notice a")
    for _ in range(2):
        page.evaluate("scrollTo(0, 0); document.activeElement.blur()")
        link.evaluate("link => link.click()")
        page.wait_for_function("document.activeElement.dataset.at === 'finding-1'", timeout=5000)


def test_a_swipe_does_not_zoom_a_chart(page):
    go(page, "amdahl")
    plot = drawn(page, "Speedup").locator(".plot")
    plot.scroll_into_view_if_needed()
    box, ranges = plot.bounding_box(), "plot => [...plot.layout.xaxis.range, ...plot.layout.yaxis.range]"
    before = plot.evaluate(ranges)
    page.mouse.move(box["x"] + 200, box["y"] + 150)
    page.mouse.down()
    page.mouse.move(box["x"] + 400, box["y"] + 300, steps=4)
    page.mouse.up()
    assert plot.evaluate(ranges) == before


def test_exports_say_the_count_the_input_and_what_is_estimated(page):
    go(page, HOSTILE)
    _, rows = saved_rows(page, drawn(page, "History of efficiency").get_by_role("button", name="CSV"))
    assert (rows[0]["count"], rows[0]["input"]) == ("2 threads", "")
    go(page, STORED)
    _, rows = saved_rows(page, drawn(page, "Where the time goes").get_by_role("button", name="CSV"))
    assert (rows[0]["threads"], "input" in rows[0]) == ("2", True)
    _, rows = saved_rows(page, page.locator("nav button"))
    assert {row["test"]: row["estimated"] for row in rows}.items() >= {(STORED, "true"), ("amdahl", "false")}


def test_a_long_table_is_printed(page):
    article = go(page, "many rows")
    text = "".join(sheet.get_textpage().get_text_range() for sheet in pypdfium2.PdfDocument(page.pdf()))
    assert re.search(r"108 2 500 ms 2.00", text)
    assert not article.locator("details.rows").evaluate("fold => fold.open")


def test_a_phone_shows_the_whole_blamed_line_and_splits_no_line_number(page):
    page.set_viewport_size({"width": 390, "height": 700})
    try:
        article = go(page, STORED)
        blamed = article.locator(".source mark").first
        blamed.evaluate("line => line.append(' + a_long_name'.repeat(9))")
        assert blamed.evaluate("line => line.scrollWidth <= line.parentElement.clientWidth")
        pieces = article.locator(".whole").evaluate_all(
            "all => all.map(each => each.getClientRects().length)"
        )
        assert set(pieces) == {1}
    finally:
        page.set_viewport_size({"width": 1300, "height": 900})


def test_an_empty_report(browser, tmp_path):
    write_html(tmp_path / "empty.html", [], [], [])
    with page_in(browser, tmp_path / "empty.html") as empty:
        assert "No scalability test was measured" in empty.locator("main").inner_text()


def test_an_analyzer_file_with_a_hole(browser, cli, tmp_path):
    (tmp_path / "f.json").write_text(json.dumps(analyzer_file({"1;0;1": 4, "2;0;1": 4, "1;1;1": 8})))
    assert cli("report", tmp_path / "f.json", "-o", tmp_path / "f.html")[0] == 0
    with page_in(browser, tmp_path / "f.html") as own:
        labels = drawn(own, "Efficiency").locator(".heatmap-label text").all_text_contents()
        assert labels == ["1.00", "1.00", "0.50"]
        assert "Region 1.2" in own.locator(".tree").inner_text()
