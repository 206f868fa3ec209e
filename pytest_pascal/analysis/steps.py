"""What the first steps of a loop say about the rest: warm-up, trend and periodic heavy steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pytest_pascal.analysis.stats import deviation, quantile
from pytest_pascal.analysis.trace import Bools, Floats
from pytest_pascal.record import Loop

FEWEST_STEPS = 12  # shows a step that comes every tenth time
TREND_POINTS = 40
HEAVY = 0.3  # above its neighbours
WIGGLE = 0.004  # differences between steps below this mean nothing
NEGLIGIBLE_DRIFT = 0.012
DRIFT = 0.25  # over the whole loop, were the first iterations' slope to hold

Shape = Callable[[Floats], list[Floats]]  # columns of a linear model, over the loop's progress from 0 to 1
SHAPES: dict[str, tuple[Shape, int]] = {  # with the price of choosing it, in parameters
    "flat": (lambda x: [np.ones_like(x)], 1),
    "linear": (lambda x: [np.ones_like(x), x], 2),
    "shrinking": (lambda x: [1 - x], 1),
    "shrinking quadratically": (lambda x: [(1 - x) ** 2], 1),
    "shrinking cubically": (lambda x: [(1 - x) ** 3], 1),
    "shrinking to a floor": (lambda x: [np.ones_like(x), (1 - x) ** 2], 3),
    "growing quadratically": (lambda x: [np.ones_like(x), x**2], 3),
    "curved": (lambda x: [np.ones_like(x), x, x**2], 4),
}


@dataclass(frozen=True)
class StepModel:
    warm_up: int  # points left out of the projection
    factor: float  # the cost of all unseen steps over that of the seen ones after warm-up
    doubt: float  # standard deviation of the projected total, relative
    trend: str = "flat"
    period: int = 0

    def total(self, costs: Floats) -> float:
        return float(costs.sum() + self.factor * costs[self.warm_up :].sum())


def _baseline(profile: Floats) -> Floats:
    padded = np.pad(profile, 3, mode="reflect" if len(profile) > 3 else "edge")
    return np.sort(sliding_window_view(padded, 7), axis=1)[:, 2]


def _period(heavy: Bools, lead: int) -> tuple[int, int]:
    """Period and phase, if the heavy steps after the first `lead` are evenly spaced throughout."""
    at = np.flatnonzero(heavy[lead:]) + lead
    for period in sorted({int(gap) for gap in np.diff(at[:6]) if gap > 1}):
        for phase in dict.fromkeys((at[:4] % period).tolist()):
            expected = np.arange(lead + (phase - lead) % period, len(heavy), period)
            if len(expected) >= 2 and heavy[expected].all() and (len(expected) > 2 or len(at) == 2):
                return period, phase
    return 0, 0


@dataclass
class _Heavy:
    seen: Floats  # extra cost of each seen step
    unseen: float = 0.0
    variance: float = 0.0
    period: int = 0


def _heavy_steps(profile: Floats, length: float) -> _Heavy:
    seen = len(profile)
    baseline = _baseline(profile)
    excess = profile - baseline
    heavy = excess > np.maximum(HEAVY * baseline, 6 * np.median(np.abs(excess)))
    lead = int(np.argmin(heavy))  # a heavy start is warm-up
    heavy[:lead] = False
    found = _Heavy(np.zeros(seen))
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
        found.period = found.period or period
        excess, heavy = np.where(on_beat, (excess - each) * rest, excess), (heavy & ~on_beat) | rest
    # The others may come again at the same rate, or never.
    scale = (length - seen) / max(seen - lead, 1)
    found.seen += excess * heavy
    found.unseen += float(excess[heavy].sum()) * scale
    found.variance = float((excess[heavy] ** 2).sum()) * scale**2
    return found


@dataclass
class _Fit:
    score: float
    warm_up: int
    trend: str
    unseen: float
    variance: float


def _fits(x: Floats, y: Floats, future: Floats, trends: bool) -> Iterator[_Fit]:
    """Every shape after every length of warm-up, scored by BIC. `unseen` is the mean unseen step."""
    size = len(y)
    for warm_up in sorted({0, 1, 2, 3, size // 8, size // 4, size // 3, size // 2}):
        kept = size - warm_up
        for name, (shape, price) in SHAPES.items():
            if (name != "flat" and not trends) or ((warm_up or name != "flat") and kept < price + 3):
                continue
            design = np.column_stack(shape(x[warm_up:])) / y[warm_up:, None]
            weights = np.linalg.lstsq(design, np.ones(kept), rcond=None)[0]
            noise = max(
                float(np.mean((design @ weights - 1) ** 2)) * kept / max(kept - len(weights), 1), WIGGLE**2
            )
            ahead = np.column_stack(shape(future))
            # Warm-up only ever makes steps dearer, and no step costs less than nothing.
            cheap_start = (
                warm_up and y[:warm_up].mean() < (np.column_stack(shape(x[:warm_up])) @ weights).mean()
            )
            if cheap_start or (ahead @ weights).min() < -0.02 * y.mean():
                continue
            mean = ahead.mean(axis=0)
            variance = noise * float(mean @ np.linalg.pinv(design.T @ design) @ mean)
            score = (
                size * math.log(noise) + (price + (1 + warm_up / 4 if warm_up else 0)) * math.log(size) * 1.5
            )
            yield _Fit(score, warm_up, name, float(mean @ weights), variance)


def _slopes_recur(runs: Floats) -> bool:
    """A machine that changes speed makes a trend in one run; the program makes it in all."""
    size = runs.shape[1]
    if size < 6:
        return False
    early, late = runs[:, size // 6 : size // 2], runs[:, -(size // 3) :]
    drift = np.log(np.median(late, axis=1) / np.median(early, axis=1))
    error = deviation(drift.tolist()) / math.sqrt(len(drift))
    bar = quantile(len(drift) - 1, 0.8) * error if len(drift) > 1 else 0.0
    return abs(float(np.median(drift))) > max(NEGLIGIBLE_DRIFT, bar)


def _profile(runs: Floats) -> Floats:
    """What recurs from run to run is the program's cost. Noise only adds, so ties go to the lower."""
    level = runs / np.median(runs / np.median(runs, axis=0), axis=1, keepdims=True)
    return np.asarray(np.sort(level, axis=0)[(len(runs) - 1) // 2])


def fit_steps(runs: Floats, length: float) -> StepModel:
    """`runs`: a row of step costs for each run. `length`: the whole loop, in the same steps."""
    runs = np.maximum(runs, 1e-12)
    profile, seen = _profile(runs), runs.shape[1]
    if length <= seen:
        return StepModel(0, 0.0, 0.0)
    heavy = _heavy_steps(profile, length)
    starts = np.unique(np.linspace(0, seen, min(seen, TREND_POINTS), endpoint=False).astype(int))
    widths = np.diff(starts, append=seen)
    smooth = np.add.reduceat(np.maximum(profile - heavy.seen, 1e-12), starts) / widths
    future = (seen + (np.arange(64) + 0.5) / 64 * (length - seen)) / length
    fits = list(_fits((starts + widths / 2) / length, smooth, future, _slopes_recur(runs)))
    best = min(fits, key=lambda fit: fit.score)
    belief = np.exp([(best.score - fit.score) / 2 for fit in fits])
    unseen = np.array([fit.unseen for fit in fits])
    mean = float(np.average(unseen, weights=belief))
    variance = float(np.average((unseen - mean) ** 2 + [fit.variance for fit in fits], weights=belief))
    rest = mean * (length - seen) + heavy.unseen
    warm_up = int(starts[best.warm_up])
    doubt = math.sqrt(variance * (length - seen) ** 2 + heavy.variance) / (float(profile.sum()) + rest)
    return StepModel(warm_up, rest / float(profile[warm_up:].sum()), doubt, best.trend, heavy.period)


def points_in_loop(loop: Loop) -> float:
    return loop.length / (loop.index[1] - loop.index[0] if len(loop.index) > 1 else 1)


def cost_rows(loops: list[Loop]) -> Floats:
    size = min(len(loop.cost) for loop in loops)
    return np.array([loop.cost[:size] for loop in loops])


def steady_mean(costs: Floats, lanes: int = 1) -> float:
    """Without the first iterations, where these are dearer than the rest."""
    lead = min(max(lanes, len(costs) // 20), len(costs) // 3)
    return float(min(costs.mean(), costs[lead:].mean()))


def drift(loops: list[Loop]) -> float:
    """How much dearer the last of a prefix's iterations are than the first, if that recurs and matters."""
    runs = np.maximum(cost_rows(loops), 1e-12)
    if not _slopes_recur(runs):
        return 0.0
    profile, third = _profile(runs), runs.shape[1] // 3
    early, late = profile[third // 2 : third + third // 2], profile[-third:]
    change = float(np.median(late) / np.median(early)) - 1
    scatter = (
        math.hypot(deviation(early.tolist()), deviation(late.tolist()))
        / math.sqrt(third)
        / float(np.median(early))
    )
    whole = change * 2 * loops[0].length / loops[0].ran
    return change if abs(whole) > DRIFT and abs(change) > max(3 * scatter, 0.03) else 0.0
