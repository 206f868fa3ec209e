"""The ledger of lost time, and the POP factors that are derived from it."""

import math

import pytest
from hypothesis import given, settings, strategies
from msgspec.structs import replace

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.diagnosis.diagnose import diagnose
from pytest_pascal.model import PROGRAM, Cell, Hotspot, Loss, RunKind
from tests.sweeps import stated

CAUSES = ("serial", "imbalance", "lock", "overhead", "gil")


@pytest.mark.parametrize(
    ("cause", "factor"),
    [
        ("serial", "serialisation"),
        ("imbalance", "load balance"),
        ("lock", "communication efficiency"),
        ("overhead", "communication efficiency"),
        (None, "computation scaling"),
    ],
)
def test_one_loss_lowers_one_factor(cause, factor):
    pop = diagnose(stated(0.6, *[Loss(cause, 0.4, "k.c:1")] * bool(cause), threads=4)).pop
    assert pop == pytest.approx({name: 0.6 if name == factor else 1 for name in pop})
    assert len(pop) == 4


def test_each_factor_is_of_what_the_one_before_left():
    diagnosis = diagnose(stated(0.3, Loss("serial", 0.2), Loss("imbalance", 0.2), Loss("lock", 0.15)))
    assert list(diagnosis.pop.values()) == pytest.approx([0.8, 0.75, 0.75, 2 / 3])
    assert diagnosis.losses["inflation"] == pytest.approx(0.15)


def test_waits_cost_no_more_than_was_lost_where_the_work_got_cheaper():
    diagnosis = diagnose(stated(0.9, Loss("serial", 0.3, "k.c:1")))
    assert [diagnosis.losses["serial"], diagnosis.findings[0].loss] == pytest.approx([0.1, 0.1])


@settings(max_examples=60)
@given(
    strategies.floats(0.05, 1.3),
    strategies.lists(
        strategies.tuples(strategies.sampled_from(CAUSES), strategies.floats(0, 0.22)), max_size=4
    ),
)
def test_the_ledger_adds_up(efficiency, waits):
    losses = [Loss(cause, share, f"k.c:{n}", count=1000) for n, (cause, share) in enumerate(waits, 1)]
    diagnosis = diagnose(stated(efficiency, *losses, copies=1.0))
    lacking = max(1 - efficiency, 0) + 1e-9
    assert math.prod(diagnosis.pop.values()) == pytest.approx(efficiency)
    assert sum(diagnosis.losses.values()) == pytest.approx(1 - efficiency, abs=1e-9)
    assert max(diagnosis.losses.values()) <= lacking
    assert sum(finding.loss for finding in diagnosis.findings) <= lacking


@pytest.mark.parametrize(("contention", "found"), [(0.0, True), (0.9, False)])
def test_a_neighbour_makes_no_imbalance_where_there_is_no_replay(contention, found):
    sweep = stated(0.5, Loss("serial", 0.2, "k.c:1"), Loss("imbalance", 0.3, "k.c:2")).sweep
    runs = [replace(run, contention=contention * run.wall * bool(run.breakdown)) for run in sweep.runs]
    rules = {each.rule for each in diagnose(Estimates(replace(sweep, runs=runs))).findings}
    assert rules == {"serial-section", *["load-imbalance"] * found}


def test_a_neighbour_hides_no_serial_work_that_looks_uneven():
    alone = Hotspot("k.c:2", "", 1.0, ["k.c:9"], 0, [], alone=True)
    estimates = stated(0.5, Loss("imbalance", 0.45, "k.c:2"), contention=1.3)
    runs = estimates.sweep.runs
    estimates = Estimates(
        replace(estimates.sweep, runs=[*runs, runs[1].as_a(RunKind.PROFILE, hotspots=[alone])])
    )
    (finding,) = diagnose(estimates).findings
    assert (finding.rule, finding.location) == ("serial-section", "k.c:9")
    assert finding.loss == pytest.approx(0.45)


def test_a_count_that_is_only_replayed_loses_no_more_than_its_bound_lacks():
    sweep, many = stated(0.5, Loss("serial", 0.99, "k.c:1")).sweep, Cell(0, 1, 64)
    replay = replace(sweep.runs[1], cell=many).as_a(RunKind.REPLAY, bounds={PROGRAM: (0.15, 0.15)})
    taking_turns = replace(replay.breakdown, losses=[Loss("overhead", 0.99, "k.c:2", count=1000)])
    profile = replace(replay, breakdown=taking_turns).as_a(RunKind.PROFILE)
    findings = diagnose(Estimates(replace(sweep, runs=[*sweep.runs, replay, profile])), many).findings
    assert [(each.rule, each.loss) for each in findings] == [("serial-section", pytest.approx(0.85))]


def test_a_baseline_that_waits_itself():
    sweep = stated(0.8, Loss("collective", 0.5, "k.c:1")).sweep
    cells = dict(zip(sweep.cells, (Cell(0, 1, 2), Cell(0, 1, 4)), strict=True))
    waits = replace(sweep.runs[1].breakdown, seconds=1.0, busy=[0.6, 0.6], losses=[])
    runs = [
        replace(run, cell=cells[run.cell], breakdown=replace(own, busy=[*own.busy] * 2) if own else waits)
        for run in sweep.runs
        for own in [run.breakdown]
    ]
    diagnosis = diagnose(Estimates(replace(sweep, cells=list(cells.values()), runs=runs, mpi="some")))
    assert math.prod(diagnosis.pop.values()) == pytest.approx(0.8)
    assert [finding.loss for finding in diagnosis.findings] == pytest.approx([0.2])
