import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_pascal.errors import SettingError
from pytest_pascal.settings.cluster import CLUSTER_SPECS, resolve_cluster
from pytest_pascal.settings.inputs import input_arguments
from pytest_pascal.settings.measuring import SPECS, parse_setting


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("rate", "20%", 0.2),
        ("rate", " 20 % ", 0.2),
        ("rate", "0,2", 0.2),
        ("rate", "AUTO", "auto"),
        ("threads", "1, 2, 4", (1, 2, 4)),
        ("threads", "[4 2 2]", (2, 4)),
        ("threads", "1 : 3,8", (1, 2, 3, 8)),
        ("threads", range(2, 4), (2, 3)),
        ("threads", 4, (4,)),
        ("repetitions", "5", 5),
        ("budget", "Auto", "auto"),
        ("budget", "0", 0),
        ("margin", "5%", 0.05),
        ("estimator", "Median", "median"),
        ("oversubscribe", "Yes", True),
        ("min_efficiency", "2: 0.9, 4: 70%", {2: 0.9, 4: 0.7}),
        ("inputs", "-n 1,2\n-n 3", ("-n 1,2", "-n 3")),
        ("min_efficiency", "2: 0,9,\n4: 0,7,", {2: 0.9, 4: 0.7}),
        ("min_efficiency", "{'2': 0.3}", {2: 0.3}),
        ("inputs", "[10, 20]", (10, 20)),
        ("inputs", "4, 8,", ("4", "8")),
        ("inputs", "4,\n8", ("4", "8")),
        ("region", 1.2, "1.2"),
    ],
)
def test_values_as_people_type_them(name, typed, value):
    assert parse_setting(name, typed, "a test") == value


@pytest.mark.parametrize(
    ("name", "typed"),
    [
        ("rate", 20),
        ("rate", True),
        ("threads", "4:1"),
        ("threads", "0"),
        ("threads", "1:99999999999"),
        ("threads", [1.5]),
        ("timeout", "1,000"),
        ("budget", -1),
        ("margin", 3),
        ("inputs", []),
        ("min_speedup", {}),
        ("min_speedup", "20%"),
        ("inputs", "[10, 20"),
    ],
)
def test_bad_values_name_the_setting_what_it_takes_and_where(name, typed):
    with pytest.raises(SettingError, match=f"{name} must be .*; got .* in a test"):
        parse_setting(name, typed, "a test")


@pytest.mark.parametrize(("typed", "minutes"), [("90", 90), ("1:30", 1.5), ("1:30:00", 90), ("1-2", 1560)])
def test_time_limits_read_as_slurm_reads_them(typed, minutes):
    assert resolve_cluster({"time_limit": typed}, False, False).time_limit == minutes


ANYTHING = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.text("0123456789,:.%-e[] {}")
    | st.binary(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.integers() | st.text(), inner, max_size=2),
)


@given(ANYTHING)
def test_any_value_is_taken_or_refused_with_a_message(value):
    attempts = [lambda name=name: parse_setting(name, value, "a test") for name in SPECS]
    attempts += [lambda name=name: resolve_cluster({name: value}, False, False) for name in CLUSTER_SPECS]
    for attempt in (*attempts, lambda: input_arguments(value, 2)):
        try:
            attempt()
        except SettingError as error:
            assert len(str(error)) > 20  # noqa: PT017


def test_inputs_split_like_a_shell_and_get_the_thread_count():
    assert input_arguments("-t __nt__ 'two words'", 4) == ["-t", "4", "two words"]
    assert input_arguments(["two words", 1.5], 4) == ["two words", "1.5"]
