"""The two methods of a bound, on hand-built turns and traces, where the answer is exact."""

import numpy as np
import pytest

from pytest_pascal.analysis.interpolation import interpolated
from pytest_pascal.bound.event_replay import replay_events
from pytest_pascal.bound.roster import Origin, Turns
from pytest_pascal.bound.slow_motion import SlowMotion
from pytest_pascal.diagnosis.curve import knee_of
from pytest_pascal.model import PROGRAM
from pytest_pascal.shorten.summary import RunSummary
from pytest_pascal.trace.events import Kind, Payload, Site, Thread, Trace

LOOK = 1e-7
COUNTS = (2, 4, 8, 16, 32, 64, 128)


def taking_turns(phases, turn, neighbour=0.0):
    """Each phase gives the work of each thread, and all meet after it. A number is a sleep of all."""
    rows, now = [], 0.0
    for phase in phases:
        if isinstance(phase, float):
            now += phase
            continue
        left, ready = dict(enumerate(phase)), dict.fromkeys(range(len(phase)), now)
        while left := {thread: work for thread, work in left.items() if work > 1e-12}:
            for thread in left:
                now += neighbour
                ran, queued = min(turn, left[thread]), now - ready[thread]
                ready[thread] = now = now + ran
                left[thread] -= ran
                rows.append((now - LOOK, now, ran, queued, 1, 0.0, thread, Origin.OTHER_THREAD, 0))
    return Turns(*map(np.array, zip(*rows, strict=True)))


def whole(turns, workers):
    return SlowMotion(turns, workers).stretch(lambda times: times, np.empty(0))


@pytest.mark.parametrize("turn", [0.25, 1.0, 100.0])
@pytest.mark.parametrize("neighbour", [0.0, 0.5])
def test_the_span_does_not_depend_on_time_slices_or_neighbours(turn, neighbour):
    stretch = whole(taking_turns([[3], [2] * 8, [3], [1, 2, 3, 4]], turn, neighbour), 8)
    assert (stretch.work, stretch.span, stretch.paused) == pytest.approx((32, 3 + 2 + 3 + 4, 0), abs=1e-3)
    assert stretch.serial == pytest.approx(3 + 3 + 1, abs=1e-3)


def test_threads_beyond_the_count_share_its_cpus():
    assert whole(taking_turns([[1] * 8], 0.25), 4).span == pytest.approx(2)


def test_time_in_which_all_threads_sleep_is_kept_apart():
    stretch = whole(taking_turns([[1, 1], 5.0, [1, 1]], 0.25), 2)
    assert (stretch.span, stretch.paused) == pytest.approx((2, 5))


def test_a_region_counts_alone_and_with_its_weight():
    motion, edges = SlowMotion(taking_turns([[3], [2] * 4, [3]], 0.25), 4), np.array([3.0, 11.0])
    stretch = motion.stretch(lambda times: 5 * np.clip(times, *edges), edges)
    assert (stretch.work, stretch.span) == pytest.approx((40, 10))


def team_trace(shares, end):
    """One parallel region from second 1 until `end`, with each thread's share as (start, stop)."""
    sites = [Site(Kind.PARALLEL, 0, file="k.c", line=5, count=1)]
    sites += [Site(Kind.TEAM_WORK, thread, file="k.c", line=5, count=1) for thread in range(len(shares))]
    start, stop = np.array([(1.0, end), *shares]).T
    members = np.array([0, *(number << 8 for number in range(len(shares)))], np.int32)
    payload = Payload(np.ones(len(sites), np.int64), np.full(len(sites), len(shares)), members)
    threads = [Thread(main=not number, stop=end) for number in range(len(shares))]
    site, unfinished = np.arange(len(sites), dtype=np.int32), np.zeros(len(sites), np.bool_)
    return Trace(0.0, end, sites, threads, start.copy(), stop.copy(), payload, site, unfinished)


def lost(breakdown):
    return {loss.cause: pytest.approx(loss.share, abs=1e-6) for loss in breakdown.losses}


def test_accounting_charges_each_idle_second_once():
    breakdown = RunSummary(team_trace([(1, 3), (1, 5)], 5.0), 5.0).breakdown(None, 2)
    assert lost(breakdown) == {"serial": 0.1, "imbalance": 0.2}
    assert breakdown.busy == pytest.approx([3, 4])


def test_the_replay_sets_shares_side_by_side_that_ran_one_after_another():
    found = replay_events(RunSummary(team_trace([(1, 3), (3, 7)], 7.0), 7.0), None, 2)
    assert (found.work, found.span, found.bounds[PROGRAM][0]) == pytest.approx((7, 5, 0.7))
    assert lost(found.breakdown) == {"serial": 0.1, "imbalance": 0.2}


def test_two_counts_give_the_whole_of_amdahls_curve_and_its_knee():
    truth = {count: 1 / (1 + 0.05 * (count - 1)) for count in COUNTS}
    points = interpolated({count: truth[count] for count in (2, 64)}, list(COUNTS))
    assert {each.workers: each.efficiency for each in points} == pytest.approx(truth)
    assert [each.workers for each in points if each.replayed] == [2, 64]
    assert knee_of(points) is None
    assert knee_of(interpolated({count: truth[count] for count in (2, 32, 64)}, list(COUNTS))) == 32
    assert knee_of(interpolated({2: 1.0, 64: 1.0}, list(COUNTS))) is None
