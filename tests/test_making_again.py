"""A run that does not count is made again, but not for ever."""

import itertools

import pytest

from pytest_pascal.engine.maker import MOST_ATTEMPTS
from pytest_pascal.errors import MakeAgain, RunError
from tests.scripted import ScriptedExecutor, ScriptedKernel, scripted_sweep


@pytest.fixture
def spoil(monkeypatch):
    """Has the runs that `is_spoiled` picks by their spec and number not count."""

    def install(is_spoiled):
        run, numbers = ScriptedExecutor.run, itertools.count(1)

        def spoiled(self, spec, *more):
            if is_spoiled(spec, number := next(numbers)):
                raise MakeAgain(f"run {number} was spoiled")
            return run(self, spec, *more)

        monkeypatch.setattr(ScriptedExecutor, "run", spoiled)

    return install


def test_a_run_that_never_counts_is_an_error_with_the_last_reason(spoil):
    spoil(lambda spec, number: True)
    with pytest.raises(
        RunError, match=f"never counted, the last time because run {MOST_ATTEMPTS} was spoiled"
    ):
        scripted_sweep(ScriptedKernel(), threads=[1, 2])


def test_so_is_a_round_by_turns(spoil):
    spoil(lambda spec, number: spec.cell.threads == 1)
    with pytest.raises(RunError, match=r"never counted, the last time because run \d+ was spoiled"):
        scripted_sweep(ScriptedKernel(), threads=[1, 2])


def test_only_attempts_in_a_row_add_up(spoil):
    spoil(lambda spec, number: number % MOST_ATTEMPTS)
    assert len(scripted_sweep(ScriptedKernel(), threads=[1], repetitions=3).runs) == 3
