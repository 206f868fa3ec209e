"""The fit by which records up to version 3 estimated a step loop. It is frozen, as their figures are."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from pytest_pascal.model import Loop
from pytest_pascal.shorten.kinds.prefix import LOWER, recurring
from pytest_pascal.stats import FEWEST
from pytest_pascal.store.migration.periods import WIGGLE, cycle_of, heavy_steps
from pytest_pascal.trace.arrays import TINY, Floats

FLAT = "flat"
TREND_POINTS = 40  # more would slow the fit, and show no other shape
AHEAD_POINTS = 64  # at which a shape is averaged over the unseen steps; enough for a cubic
SURE = 0.01  # a projection's error that is below any machine's noise, so no other model is tried
STRAY = 2.0  # times its usual cost
SLOPE_POINTS, FEWEST_SLOPE_POINTS = 10, 4  # with fewer, a line's misfit says nothing of its error
SETTLING = 6  # one part in so many of a prefix may be warm-up, and is left out of its slope
LEAST_PLAIN = 0.1  # of a step's cost that is left without its heavy part, so that it has a logarithm
CLEAR_WARM_UP = 0.1  # above the later steps; less is within one step's noise
MOST_STARTS = 4  # ends of a warm-up that are tried, since each is fitted with every shape
# In parameters. A fading is dearer beside a trend, which it could pass for.
ABRUPT_PRICE, FADING_PRICE, TRENDED_FADING_PRICE = 1.5, 2, 4
FADED, SEEN_FADED = 3, 4  # times a fading: where 5% of it is left, and what a prefix needs to show that
BELOW_ZERO = 0.02  # of the mean step: a shape that ends at no cost may overshoot by this much
MOST_CORRELATION = 0.9  # between neighbouring misfits; at 1, no point would count
OVERWHELMING = 50  # a logarithm of odds, beyond which the exponential could overflow
FADINGS = (0.7, 1.0, 1.5, 2.2, 3.3, 5.0, 7.5)  # points in which a warm-up falls to a third
TRENDING = 0.25  # the share of loops assumed to have a trend
USUAL_TREND = 0.8  # and its size, relative, over the whole loop

Shape = Callable[[Floats], list[Floats]]  # columns of a linear model, over the loop's progress from 0 to 1
SHAPES: dict[str, tuple[Shape, float]] = {  # with the price of choosing it, in parameters
    FLAT: (lambda x: [np.ones_like(x)], 1),
    "linear": (lambda x: [np.ones_like(x), x], 2),
    "shrinking": (lambda x: [1 - x], 1),
    "shrinking quadratically": (lambda x: [(1 - x) ** 2], 1),
    "shrinking cubically": (lambda x: [(1 - x) ** 3], 1),
    "shrinking to a floor": (lambda x: [np.ones_like(x), (1 - x) ** 2], 4),
    "growing quadratically": (lambda x: [np.ones_like(x), x**2], 4),
    "curved": (lambda x: [np.ones_like(x), x, x**2], 9),
}


@dataclass(frozen=True)
class StepModel:
    warm_up: int  # points left out of the projection
    factor: float  # the cost of all unseen steps over that of the seen ones after warm-up
    error: float  # standard deviation of the projected total, relative
    trend: str = FLAT
    period: int = 0
    usual: Floats | None = field(default=None, compare=False, repr=False)  # each seen step, as it recurs

    def total(self, costs: Floats) -> float:
        """Projects the total.

        A slow step that does not recur has cost its time once, and stands for no others."""
        recurring = costs
        if self.usual is not None and len(self.usual) == len(costs):
            recurring = np.minimum(costs, STRAY * self.usual * np.median(costs / self.usual))
        return float(costs.sum() + self.factor * recurring[self.warm_up :].sum())


@dataclass
class _Fit:
    trend: str
    warm_up: int
    price: float
    misfit: Floats
    noise: float
    unseen: float  # the mean unseen step
    variance: float


def _fits(x: Floats, y: Floats, future: Floats) -> Iterator[_Fit]:
    """Gives every shape after every kind of warm-up: none, one that ends at once, and one that fades."""
    size = len(y)
    clearly_dear = y > (1 + CLEAR_WARM_UP) * np.median(y[size // 2 :])
    abrupt = [
        (count, 0.0) for count in range(1, size // 2 + 1) if y[count - 1] > (1 + CLEAR_WARM_UP) * y[count]
    ]
    starts = [(0, 0.0), *(start for start in abrupt if clearly_dear[: start[0]].all())][:MOST_STARTS]
    starts += [
        (dropped, fading) for dropped, _ in starts[:2] for fading in FADINGS if SEEN_FADED * fading < size
    ]
    for (dropped, fading), (name, (shape, price)) in itertools.product(starts, SHAPES.items()):
        kept = size - dropped
        price += ABRUPT_PRICE * bool(dropped)
        price += (FADING_PRICE if name == FLAT else TRENDED_FADING_PRICE) * bool(fading)
        if price > 1 and kept < price + 2:
            continue
        columns = [*shape(x[dropped:]), *([np.exp(-np.arange(kept) / fading)] if fading else [])]
        design = np.column_stack(columns) / y[dropped:, None]
        inverse = np.linalg.pinv(design.T @ design)
        weights = inverse @ design.sum(axis=0)
        ahead = np.column_stack([*shape(future), *([np.zeros_like(future)] if fading else [])])
        if (fading and weights[-1] < CLEAR_WARM_UP * y[-1]) or (
            ahead @ weights
        ).min() < -BELOW_ZERO * y.mean():
            continue
        misfit, mean = design @ weights - 1, ahead.mean(axis=0)
        noise = max(float(misfit @ misfit) / max(kept - len(weights), 1), WIGGLE**2)
        warm_up = min(dropped + math.ceil(FADED * fading), size // 2)
        yield _Fit(
            name, warm_up, price, misfit, noise, float(mean @ weights), noise * float(mean @ inverse @ mean)
        )


def _average(fits: list[_Fit], size: int) -> tuple[_Fit, float, float]:
    """Gives the best fit by BIC, and the mean and variance of the unseen step over all of them."""
    best = min(fits, key=lambda fit: size * math.log(fit.noise) + fit.price * math.log(size))
    # A misfit that lasts from point to point means fewer independent points, or a shape that none has.
    lasting = float(best.misfit[1:] @ best.misfit[:-1]) / (best.noise * len(best.misfit))
    dependence = (1 + max(lasting, 0)) / (1 - min(max(lasting, 0), MOST_CORRELATION))
    scores = np.array([size / dependence * math.log(fit.noise) + fit.price * math.log(size) for fit in fits])
    belief, unseen = np.exp((scores.min() - scores) / 2), np.array([fit.unseen for fit in fits])
    mean = float(np.average(unseen, weights=belief))
    spreads = (unseen - mean) ** 2 + [dependence * fit.variance for fit in fits]
    return fits[scores.argmin()], mean, float(np.average(spreads, weights=belief))


def _slope(runs: Floats) -> tuple[float, float]:
    """Gives the relative change across the prefix and its standard error, from after any warm-up.

    A machine that changes speed makes a slope in one run; the program makes it in all."""
    size = runs.shape[1]
    parts = np.array_split(np.arange(size // SETTLING, size), min(size - size // SETTLING, SLOPE_POINTS))
    if len(parts) < FEWEST_SLOPE_POINTS:
        return 0.0, math.inf
    x = np.array([part.mean() for part in parts]) / size
    x -= x.mean()
    levels = np.log([np.quantile(runs[:, part], LOWER, axis=1) for part in parts]).T
    slopes = levels @ x / (x @ x)
    misfit = levels - levels.mean(axis=1, keepdims=True) - np.outer(slopes, x)
    within = np.maximum((misfit**2).sum(axis=1) / (len(x) - 2), WIGGLE**2 / 12) / (x @ x)
    weights = 1 / (within + np.median(within))  # a run that changed speed midway says little
    slope = float(np.average(slopes, weights=weights))
    between = float(np.average((slopes - slope) ** 2, weights=weights)) * len(runs) / max(len(runs) - 1, 1)
    return slope, math.sqrt(max(between, float(np.average(within, weights=weights))) / len(runs))


def _chance_of_trend(runs: Floats, length: float) -> float:
    """Weighs the evidence for a trend.

    Most loops have none. A short or noisy prefix cannot rule one out, and leaves a doubt."""
    slope, error = _slope(runs)
    if math.isinf(error):
        return 0.0
    if_trend = error**2 + (USUAL_TREND * runs.shape[1] / length) ** 2
    evidence = (
        error
        / math.sqrt(if_trend)
        * math.exp(min(slope**2 / 2 * (1 / error**2 - 1 / if_trend), OVERWHELMING))
    )
    return TRENDING * evidence / (TRENDING * evidence + 1 - TRENDING)


def fit_steps(runs: Floats, length: float) -> StepModel:
    """`runs`: a row of step costs for each run. `length`: the whole loop, in the same steps."""
    runs = np.maximum(runs, TINY)
    if length <= runs.shape[1]:
        return StepModel(0, 0.0, 0.0)
    profile = recurring(runs)
    models = [_fit_profile(runs, profile, length)]
    if models[0].error >= SURE and len(runs) >= FEWEST:
        # A machine can also speed up for a while, which the lower values would take for the program.
        models.append(_fit_profile(runs, recurring(runs, 0.5), length))
    if models[0].error >= SURE and (cycle := cycle_of(profile)):
        models.append(_fit_cycles(runs, profile, length, cycle))
    return min(models, key=lambda model: model.error)


def _fit_cycles(runs: Floats, profile: Floats, length: float, cycle: int) -> StepModel:
    """Fits the sums of cycles. Whole cycles are smooth, whatever goes on within one."""
    whole = len(profile) // cycle * cycle
    sums = profile[:whole].reshape(-1, cycle).sum(axis=1)
    model = _fit_profile(runs[:, :whole].reshape(len(runs), -1, cycle).sum(axis=2), sums, length / cycle)
    warm_up = model.warm_up * cycle
    rest = max(model.total(sums) - float(profile.sum()), 0.0)
    factor = rest / float(profile[warm_up:].sum())
    return StepModel(warm_up, factor, model.error, model.trend, cycle, np.median(runs, axis=0))


def _fit_profile(runs: Floats, profile: Floats, length: float) -> StepModel:
    seen = len(profile)
    heavy = heavy_steps(profile, length)
    starts = np.unique(np.linspace(0, seen, min(seen, TREND_POINTS), endpoint=False).astype(int))
    widths = np.diff(starts, append=seen)
    plain = np.maximum(profile - heavy.seen, TINY)
    smooth = np.array([np.median(part) for part in np.split(plain, starts[1:])])
    future = (seen + (np.arange(AHEAD_POINTS) + 0.5) / AHEAD_POINTS * (length - seen)) / length
    fits = list(_fits((starts + widths / 2) / length, smooth, future))
    flat, flat_mean, flat_variance = _average([fit for fit in fits if fit.trend == FLAT], len(smooth))
    shaped, mean, variance = _average(fits, len(smooth))
    settled = starts[flat.warm_up] if shaped.trend == FLAT else 0
    steady = np.maximum(runs - heavy.seen, LEAST_PLAIN * runs)[:, settled:]
    chance = _chance_of_trend(steady, length)
    if chance > 0.5:  # a simple shape may fit a noisy slope by luck, so it is no surer than that slope
        variance = max(variance, (_slope(steady)[1] * length / steady.shape[1] * mean / 3) ** 2)
    variance = chance * variance + (1 - chance) * (flat_variance + chance * (mean - flat_mean) ** 2)
    # The likelier case alone gives the figure: a blend would be right for neither.
    best, mean = (shaped, mean) if chance > 0.5 else (flat, flat_mean)
    warm_up = max(int(starts[best.warm_up]), heavy.lead)
    level = float(plain[warm_up:].sum() / np.repeat(smooth, widths)[warm_up:].sum())  # means over medians
    rest = mean * level * (length - seen) + heavy.unseen
    error = math.sqrt(variance * (length - seen) ** 2 + heavy.variance) / (float(profile.sum()) + rest)
    return StepModel(
        warm_up,
        rest / float(profile[warm_up:].sum()),
        error,
        best.trend,
        heavy.period,
        np.median(runs, axis=0),
    )


def points_in_loop(loop: Loop) -> float:
    return loop.length / (loop.index[1] - loop.index[0] if len(loop.index) > 1 else 1)
