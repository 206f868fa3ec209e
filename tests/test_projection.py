"""From a run that was cut to a whole one, exactly, on traces and surveys made by hand."""

import numpy as np
import pytest

from pytest_pascal.model import LOOP, PROGRAM, Point, PointKind
from pytest_pascal.shorten.cutting import Demands, choose_cut
from pytest_pascal.shorten.summary import RunSummary
from pytest_pascal.shorten.survey import Survey
from pytest_pascal.trace.events import Kind, Payload, Site, Thread, Trace
from pytest_pascal.trace.progress import Totals

DYNAMIC = 1 << 31


def bits(weight):
    return int(np.float32(weight).view(np.int32))


def trace_of(end, *threads):
    """Each thread is a list of (kind, start, stop, a, b, c)."""
    kinds = sorted({(number, event[0]) for number, events in enumerate(threads) for event in events})
    rows = [
        (kinds.index((number, kind)), *rest)
        for number, events in enumerate(threads)
        for kind, *rest in events
    ]
    site, start, stop, a, b, c = map(np.array, zip(*rows, strict=True))
    sites = [Site(kind, number, id=1, file="k.c", line=3) for number, kind in kinds]
    return Trace(
        *(0.0, end, sites, [Thread(main=not number, stop=end) for number in range(len(threads))]),
        *(start.astype(float), stop.astype(float), Payload(a, b, c), site, np.zeros(len(site), bool)),
    )


def sampled(picks, asked, team):
    """One thread's visit, from second 1, to a loop of 20 in which each pick stands for five."""
    events, now = [(Kind.PASS, 1, 1, 20, asked - len(picks), team)], 1
    for index, cost in picks:
        events.append((Kind.SAMPLE, now, now := now + cost, index, 1, bits(5)))
    return events


def times(trace):
    return RunSummary(trace, trace.end).times().times


def test_steps_stand_for_those_that_were_skipped_and_the_rest_stays():
    steps = [(Kind.STEP, 1 + step, 2 + step, step, 1, bits(5)) for step in range(4)]
    found = times(trace_of(7, [(Kind.PASS, 1, 5, 20, 16, 0), *steps]))
    assert (found[PROGRAM], found["1"], found[LOOP]) == pytest.approx((23, 20, 20))


def test_fixed_shares_end_with_the_slowest():
    threads = sampled([(2, 1), (7, 1)], 10, 2), sampled([(12, 3), (17, 3)], 10, 2)
    assert times(trace_of(8, *threads))[PROGRAM] == pytest.approx(2 + 30)


def test_self_scheduled_work_is_shared_evenly():
    threads = sampled([(2, 1), (12, 3)], 10, 2 | DYNAMIC), sampled([(7, 2), (17, 2)], 10, 2 | DYNAMIC)
    assert times(trace_of(6, *threads))[PROGRAM] == pytest.approx(2 + 20)


def survey_of(steps, before=1.0, after=0.0):
    """Each step is its seconds in a region and after it."""
    points = [Point(kind, 1) for kind in (PointKind.START, PointKind.REGION_ENTRY, PointKind.REGION_EXIT)]
    spent = np.cumsum([(0, 0, 0), (before, 0, 0), *((0, *step) for step in steps)], axis=0, dtype=float)
    spent[-1, 2] += after
    time, entries = spent.sum(axis=1), np.minimum(np.arange(len(spent)), len(steps))
    count = np.column_stack((0 * entries, entries, np.maximum(np.arange(len(spent)) - 1, 0))).astype(float)
    last = np.column_stack((0 * time, time[entries], time[entries]))
    totals = Totals(time, time, 0 * time, count, spent, last)
    return Survey(
        points, ["", "k.c:3", "k.c:3"], np.zeros(3), [False] * 3, totals, 0.0, time[-1], 2, False, True
    )


def cut_of(survey, share=0.2):
    return choose_cut(survey, survey.main_loop(), Demands(share, 2, 1e6))


def test_even_steps_are_weighted_by_their_number():
    survey = survey_of([(0.9, 0.1)] * 100, before=25)
    loop, cut = survey.main_loop(), cut_of(survey)
    assert (loop.steps, loop.share, cut.begin, cut.end) == (100, pytest.approx(0.8), 4, 21)
    assert [segment.weight for segment in cut.segments.values()] == pytest.approx([80 / 17] * 2)


def test_serial_time_outside_the_window_is_added_as_it_was():
    cut = cut_of(survey_of([(1, 30 * (step == 50)) for step in range(100)], after=10))
    assert cut.serial_in_loop + cut.serial_after == pytest.approx(40)
    assert cut.unseen == 0


def test_a_slow_spell_of_the_machine_in_the_window_is_taken_out():
    steps = [(2 if step < 10 or 30 <= step < 40 or 80 <= step < 90 else 1, 0) for step in range(100)]
    cut = cut_of(survey_of(steps), 0.1)
    assert (cut.stationary, cut.level) == (True, pytest.approx(110 / 90, rel=0.02))


def test_a_replay_of_a_long_loop_runs_little_further_than_its_first_heavy_step():
    survey = survey_of([(1 + 99 * (step % 20 == 19), 0) for step in range(10_000)])
    cut = choose_cut(survey, survey.main_loop(), Demands(None, 128, most_points=20, brief=True))
    assert 20 <= cut.end <= 50


def test_a_trend_is_kept():
    cut = cut_of(survey_of([(2 - step / 50, 0) for step in range(100)]))
    assert (cut.stationary, cut.level) == (False, pytest.approx(0.81 / 1.78, rel=0.02))


def test_steps_that_grow_far_beyond_the_window_are_run_further():
    assert cut_of(survey_of([(1 + 9 * (step >= 25), 0) for step in range(100)])).end > 26
    assert "do not stand for" in cut_of(survey_of([(1 + 9 * (step >= 80), 0) for step in range(100)]))
