"""Inputs that are long, or typed in a way that has two readings."""

import numpy as np
import pytest

from pytest_pascal.errors import SettingError
from pytest_pascal.settings.inputs import input_label
from pytest_pascal.settings.measuring import parse_setting


def test_a_long_list_is_abridged_everywhere_and_still_names_its_cell(project):
    project.write("test_it.py", """
        import pytest, pytest_pascal
        def test_it(pascal):
            inputs = [list(range(200_000)), [*range(1000), -1, *range(1001, 200_000)]]
            result = pascal.run(lambda *_: None, inputs=inputs, repetitions=1, instrument="none")
            for each in (result, pytest_pascal.load(result.path)):
                assert [each._input(list(value)) for value in inputs] == [0, 1]
                assert each.efficiency(2, input=list(inputs[0])) > 0
            result.time(2, input=list(range(199_999)))

        def test_fails(pascal):
            pascal.run(pascal.command("false"), inputs=[list(range(20_000))])
    """)  # fmt: skip
    result = project.spawn("--pascal-save", "--junitxml=out.xml", "--pascal-markdown=out.md")
    result.assert_outcomes(failed=2)
    result.stdout.re_match_lines([r"input 0 1 2 .*\.\.\..*199998 #[0-9a-f]{10} was not measured"])
    files = [*project.path.glob("out.*"), *project.path.glob(".pascal/[js]*/*.json")]
    assert len(files) == 4
    assert max(len(result.stdout.str()), *(path.stat().st_size for path in files)) < 30_000


def test_labels_never_change():
    assert input_label([1, "two words"]) == "1 'two words'"
    assert input_label("x" * 200) == "x" * 200
    assert input_label("x" * 201) == f"{'x' * 40}...{'x' * 20} #84a0678c90"


@pytest.mark.parametrize("wrap", [lambda a: a, lambda a: (a, 3), lambda a: {"points": a}, bytes, list])
def test_values_that_differ_only_in_the_middle_have_their_own_labels(wrap):
    one, other = np.zeros(5000), np.zeros(5000)
    other[2500] = 1
    assert input_label(wrap(one)) == input_label(wrap(one.copy())) != input_label(wrap(other))
    assert len(input_label(wrap(one))) < 80


@pytest.mark.parametrize(
    ("name", "typed", "fix"),
    [
        ("inputs", "10,000, 20,000", "10000"),
        ("inputs", "10,000,20,000", "10000"),
        ("inputs", "1,000,000", "1000000"),
        ("inputs", "[10,000, 20,000]", "10000"),
        ("inputs", "1,500, 2,500", "1500"),
        ("inputs", "1,500 2,500", "1500"),
        ("inputs", "500, 1,500", "1500"),
        ("inputs", "-n 1,500; -n 2,500", "1500"),
        ("inputs", "0,5, 1,5", "0.5"),
        ("threads", "1,000", "1000"),
        ("ranks", "512, 1,024", "1024"),
        ("timeout", "1,500", "1500"),
    ],
)
def test_commas_with_two_readings_are_refused_with_the_fix(name, typed, fix):
    with pytest.raises(SettingError, match=f"is ambiguous: write {fix} "):
        parse_setting(name, typed, "a test")


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("inputs", "100,200,400", ("100", "200", "400")),
        ("inputs", "10000, 20000", ("10000", "20000")),
        ("inputs", "1,2, 4", ("1", "2", "4")),
        ("inputs", "001,002", ("001", "002")),
        ("inputs", '["10,000", "20,000"]', ("10,000", "20,000")),
        ("inputs", "[(100,200), (300,400)]", ((100, 200), (300, 400))),
        ("inputs", "-s 1,000\n-s 2,000", ("-s 1,000", "-s 2,000")),
        ("threads", "1,128, 256", (1, 128, 256)),
        ("threads", "1,2, 4,8", (1, 2, 4, 8)),
    ],
)
def test_clear_lists_are_taken(name, typed, value):
    assert parse_setting(name, typed, "a test") == value


def test_the_ini_file_and_the_command_line_say_so(project, cli):
    result = project.test().run("-o", "pascal_inputs=10,000, 20,000")
    result.stderr.fnmatch_lines(["*pascal_inputs. 10,000 is ambiguous*"])
    status, text = cli("run", "true", "-i", "10,000,", "20,000")
    assert (status, "10,000 is ambiguous" in text) == (2, True)
