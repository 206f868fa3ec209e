"""The part of the frozen step fit that finds what repeats among a loop's steps."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pytest_pascal.trace.events import Bools, Floats

HEAVY = 0.3  # above its neighbours
WIGGLE = 0.007  # differences between steps below this mean nothing
HEAVY_DEVIATIONS = 6  # median ones, or four standard ones: noise alone makes no step heavy
NEIGHBOURS, PLAIN_RANK = 3, 2  # on each side; the third cheapest of seven is plain even if every other is not
TRIED_STEPS, TRIED_PHASES = 6, 4  # the first heavy steps suggest a period, though some of them may be strays
ASSUMED_NOISE = 0.04  # of a heavy step's cost, where two are all that there is
TREND_ERRORS = 4  # many periods are tried, so a trend among one's steps has to be very clear
FEWEST_CYCLES = 5  # fewer leave too few sums to fit a trend to
LONGEST_CYCLE = 100  # every length up to it is tried
ALIKE = 0.25  # steps a cycle apart differ by less than this share of what neighbours do


def _baseline(profile: Floats) -> Floats:
    padded = np.pad(profile, NEIGHBOURS, mode="reflect" if len(profile) > NEIGHBOURS else "edge")
    return np.sort(sliding_window_view(padded, 2 * NEIGHBOURS + 1), axis=1)[:, PLAIN_RANK]


def _period(heavy: Bools, lead: int) -> tuple[int, int]:
    """Gives the period and phase, if the heavy steps after the first `lead` are evenly spaced throughout."""
    at = np.flatnonzero(heavy[lead:]) + lead
    for period in sorted({int(gap) for gap in np.diff(at[:TRIED_STEPS]) if gap > 1}):
        for phase in dict.fromkeys((at[:TRIED_PHASES] % period).tolist()):
            expected = np.arange(lead + (phase - lead) % period, len(heavy), period)
            if len(expected) >= 2 and heavy[expected].all() and (len(expected) > 2 or len(at) == 2):
                return period, phase
    return 0, 0


@dataclass
class Heavy:
    seen: Floats  # extra cost of each seen step
    lead: int
    unseen: float = 0.0
    variance: float = 0.0
    period: int = 0


def _unsteadiness(excess: Floats, on_beat: Bools, length: float) -> float:
    """Says what a coming heavy step may be off by, where those seen clearly grow or shrink."""
    at, costs = np.flatnonzero(on_beat), excess[on_beat]
    x = at - at.mean()
    slope = float(x @ costs / (x @ x))
    misfit = costs - costs.mean() - slope * x
    noise = math.sqrt(misfit @ misfit / (len(at) - 2)) if len(at) > 2 else ASSUMED_NOISE * float(costs.mean())
    clear = abs(slope) * math.sqrt(x @ x) > TREND_ERRORS * max(noise, WIGGLE * float(costs.mean()))
    return abs(slope) * length / 4 if clear else 0.0


def heavy_steps(profile: Floats, length: float) -> Heavy:
    seen = len(profile)
    baseline = _baseline(profile)
    excess = profile - baseline
    heavy = excess > np.maximum(HEAVY * baseline, HEAVY_DEVIATIONS * np.median(np.abs(excess)))
    lead = int(np.argmin(heavy))  # a heavy start is warm-up
    before_a_drop = heavy & (profile < (1 + HEAVY / 2) * np.minimum.accumulate(profile))  # and so are these
    lead = max([lead, *(np.flatnonzero(before_a_drop[: seen // 2]) + 1).tolist()])
    heavy[:lead] = False
    found = Heavy(np.zeros(seen), lead)
    while (pattern := _period(heavy, lead))[0]:
        period, phase = pattern
        on_beat = np.arange(seen) % period == phase
        on_beat[:lead] = False
        coming = (math.ceil(length) - 1 - phase) // period - (seen - 1 - phase) // period
        # Where two periods meet, the second is found among what the first leaves.
        each = float(np.median(excess[on_beat]))
        rest = on_beat & (excess - each > np.maximum(HEAVY * (baseline + each), 0))
        found.seen += np.where(rest, each, excess) * on_beat
        found.unseen += float(np.where(rest, each, excess)[on_beat].mean()) * coming
        found.variance += (_unsteadiness(np.where(rest, each, excess), on_beat, length) * coming) ** 2
        found.period = found.period or period
        excess, heavy = np.where(on_beat, (excess - each) * rest, excess), (heavy & ~on_beat) | rest
    # The others may come again at the same rate, or never.
    scale = (length - seen) / max(seen - lead, 1)
    found.seen += excess * heavy
    found.unseen += float(excess[heavy].sum()) * scale
    found.variance += float((excess[heavy] ** 2).sum()) * scale**2
    return found


def cycle_of(profile: Floats) -> int:
    """Gives the number of steps after which any pattern of costs comes again, whatever the trend. 0 for
    none."""
    logs = np.log(profile)
    lags = range(1, min(len(profile) // FEWEST_CYCLES, LONGEST_CYCLE) + 1)
    changes = [logs[lag:] - logs[:-lag] for lag in lags]
    unlike = [float(np.abs(change - np.median(change)).mean()) for change in changes]
    return next((lag for lag, own in zip(lags, unlike, strict=True) if own < ALIKE * unlike[0]), 0)
