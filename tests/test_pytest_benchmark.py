"""The contract with pytest-benchmark's internals."""

import json

import pytest


@pytest.mark.clock
def test_cells_are_rows_in_its_table_json_and_comparisons(project):
    project.test("inputs=[60]")
    result = project.spawn("--benchmark-json=out.json", "--benchmark-save=first")
    result.stdout.no_fnmatch_line("*StdDev*")
    rows = {row["name"]: row for row in json.loads((project.path / "out.json").read_text())["benchmarks"]}
    row = rows["test_scales[threads=2,input=60]"]
    assert (len(rows), row["stats"]["rounds"], row["extra_info"]["estimated"]) == (2, 3, True)
    assert 0.5 < row["extra_info"]["efficiency"] < 1.5
    project.write(
        "kernel.c", (project.path / "kernel.c").read_text().replace("nap(4)", "nap(16)").partition("\n")[2]
    )
    result = project.spawn("--benchmark-compare", "--benchmark-compare-fail=median:50%")
    assert result.ret != 0
    result.stdout.fnmatch_lines(["test_scales[[]threads=2,input=60[]] *"])
    assert (
        "threads=2,input=60] (0001_first) - Field 'median' has failed"
        in result.stdout.str() + result.stderr.str()
    )


def test_rows_can_be_grouped_by_the_tests_own_parameters(project):
    project.write("test_it.py", """
        import pytest
        @pytest.mark.parametrize("size", [7])
        def test_it(pascal, size):
            pascal.run(pascal.command("true"), threads=[1])
    """)  # fmt: skip
    project.spawn("--benchmark-group-by=param:size").stdout.fnmatch_lines(["*benchmark 'size=7'*"])


def test_its_own_rows_stay_in_its_table(project):
    project.write("test_it.py", """
        def test_ours(pascal): pascal.run(pascal.command("true"), threads=[1], repetitions=1)
        def test_theirs(benchmark): benchmark.pedantic(int)
    """)  # fmt: skip
    table = project.spawn().stdout.str().partition("StdDev")[2]
    assert ("test_theirs" in table, "test_ours[" in table) == (True, False)
