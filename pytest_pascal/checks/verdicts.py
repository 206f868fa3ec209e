"""Pass, fail or inconclusive, and which further runs could settle a doubt."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import median

from pytest_pascal import stats
from pytest_pascal.checks import verification
from pytest_pascal.checks.estimates import Estimates
from pytest_pascal.model import Cell, Outcome, Role, Verdict
from pytest_pascal.stats import Figure

FALSE_ALARM = 0.004  # for one look at all of a test's checks together
FEWEST_PROBES = 3
MOST_REPLAYS = 8
FEWEST_FOR_QUIET = 5
BOUND_LEEWAY = 0.1
CLEAR_GAP = 0.08
TO_A_FULL_RUN = "Raise the rate; for independent iterations, use pascal_sample."


@dataclass
class Judgement:
    """`wants` is empty once the verdict is settled. Until then it is inconclusive."""

    verdict: Verdict
    wants: tuple[Role, ...] = ()
    urgent: bool = False  # worth finishing even after the budget is spent


@dataclass(frozen=True)
class Check:
    name: str  # the setting
    cell: Cell
    limit: float


def confidence_to_fail(checks: int) -> float:
    return 1 - 2 * FALSE_ALARM / max(checks, 1)


def replays_wanted(estimates: Estimates, cell: Cell, most: int = MOST_REPLAYS) -> tuple[Role, ...]:
    made = len(estimates.runs(cell, "structure"))
    useless = made and not estimates.replays(cell)
    return () if useless or made >= most or estimates.sweep.instrument == "none" else ("structure",)


def judge_scaling(estimates: Estimates, check: Check, confidence: float) -> Judgement:
    """`min_efficiency` and `min_speedup`."""
    cell = check.cell
    what, scale = ("speedup", estimates.growth(cell)) if check.name == "min_speedup" else ("efficiency", 1.0)
    limit = check.limit / scale
    measured = estimates.efficiency(cell)
    bound = estimates.structural_efficiency(cell, confidence=confidence)
    controlled = estimates.controlled_efficiency(cell, confidence)
    quiet = estimates.quiet_efficiency(cell)
    relation = "is below" if measured < limit else "meets"
    headline = (
        f"{what} {measured * scale:.2f} {relation} {check.name} {check.limit:g} at "
        f"{estimates.sweep.describe(cell)}"
    )
    details = [f"measured: {measured.scaled(scale).shown()}, from {len(estimates.runs(cell))} runs"]
    if bound is not None:
        details.append(f"structural, an upper bound: {bound.scaled(scale).shown()}")
    if controlled is not None:
        details.append(f"against independent copies on the same CPUs: {controlled.scaled(scale).shown()}")

    def settled(outcome: Outcome, why: str = "") -> Judgement:
        return Judgement(Verdict(check.name, outcome, headline, cell, [*details, why] if why else details))

    if measured.low >= limit:
        return settled("pass")
    replays, controls = len(estimates.replays(cell)), len(estimates.runs(cell, "control"))
    if measured < limit and quiet < limit:
        if bound is not None and replays > 1 and bound.high < limit and quiet < bound.high + BOUND_LEEWAY:
            return settled("fail", "The way the work is shared out allows no more, on any machine.")
        # A busy neighbour holds up threads that wait for each other far more than it does copies.
        fair = controls >= FEWEST_PROBES and not estimates.intruded(cell, "witness")
        if controlled is not None and fair and controlled.high < limit:
            return settled(
                "fail", "Independent copies do not slow down like this, so the machine is not the cause."
            )
    wants = replays_wanted(
        estimates, cell, FEWEST_PROBES if bound is None or bound >= limit else MOST_REPLAYS
    )
    structure_allows = bound >= limit if bound is not None else not wants
    if min(measured, quiet) >= limit and len(estimates.runs(cell)) >= FEWEST_FOR_QUIET and structure_allows:
        return settled("pass", "Noise widens the interval, but the least disturbed runs meet the limit too.")

    if measured >= limit:
        why = "but too narrowly for the noise"
        if quiet < limit:
            why += f": the least disturbed runs give {quiet * scale:.2f}"
    elif controlled is not None and controlled >= max(limit, measured + CLEAR_GAP):
        why = "but independent copies slow down too, so the machine is the limit (noise, or memory bandwidth)"
    elif measured.high >= limit:
        why = "but too narrowly for the noise"
    else:
        why = "but neither the replay nor the control runs can tell that from the machine's noise"
    verdict = Verdict(check.name, "inconclusive", f"{headline}, {why}", cell, details)
    return Judgement(verdict, ("timed", *wants, *(("control", "witness") if measured < limit else ())))


def why_no_replay(estimates: Estimates, cell: Cell) -> str:
    runs = estimates.runs(cell, "structure")
    if estimates.sweep.instrument == "none":
        return 'instrument="none" records nothing to replay'
    if any(run.cut for run in runs):
        return "the run has more events than the log holds; use a smaller input or rate"
    return "its threads could not be followed on one CPU" if runs else "no run was recorded for it"


def judge_structure(estimates: Estimates, check: Check, confidence: float) -> Judgement:
    cell, where = check.cell, estimates.sweep.describe(check.cell)
    bound = estimates.structural_efficiency(cell)
    strict = estimates.structural_efficiency(cell, confidence=confidence)
    wants = replays_wanted(estimates, cell)
    if bound is None or strict is None:
        message = f"no structural efficiency at {where}: {why_no_replay(estimates, cell)}"
        return Judgement(Verdict(check.name, "inconclusive", message, cell), wants)
    relation = "is below" if bound < check.limit else "meets"
    headline = (
        f"structural efficiency {bound:.2f} (an upper bound) {relation} {check.name} "
        f"{check.limit:g} at {where}"
    )
    details = [f"replayed: {bound.shown()}, from {len(estimates.replays(cell))} runs"]
    if len(estimates.replays(cell)) > 1 and (bound.low >= check.limit or strict.high < check.limit):
        return Judgement(
            Verdict(check.name, "pass" if bound >= check.limit else "fail", headline, cell, details)
        )
    return Judgement(
        Verdict(check.name, "inconclusive", f"{headline}, but too narrowly to tell", cell, details), wants
    )


def judge_error(estimates: Estimates, check: Check, confidence: float) -> Judgement:
    cell, limit, where = check.cell, check.limit, estimates.sweep.describe(check.cell)
    if not estimates.is_estimated(cell):
        return Judgement(Verdict(check.name, "pass", f"nothing was estimated at {where}", cell))
    error, strict = estimates.error(cell), estimates.error(cell, confidence=confidence)
    if error is None or strict is None:
        return Judgement(
            Verdict(check.name, "inconclusive", f"no full run was made at {where}", cell), ("full",)
        )
    full = list(estimates.seconds(cell, role="full").values())
    inside = verification.inside_errors(estimates, cell)
    details = [
        f"estimated {estimates.time(cell).shown(4)} s, "
        f"full runs {estimates.time(cell, role='full').shown(4)} s",
        f"the method's error inside the full runs: {abs(median(inside)):.1%}",
    ]

    def verdict(outcome: Outcome, shown: float, rest: str = "", *advice: str) -> Verdict:
        relation = "exceeds" if shown > limit else "meets"
        headline = f"estimation error {shown:.1%} {relation} max_error {100 * limit:g}% at {where}{rest}"
        return Verdict(check.name, outcome, headline, cell, [*details, *advice])

    for run in estimates.runs(cell, "full"):
        if problem := next(filter(None, map(verification.wrong_total, run.loops)), None):
            if error > limit:
                return Judgement(verdict("fail", error, f": {problem}"))
            return Judgement(
                Verdict(
                    check.name, "fail", f"max_error cannot be trusted at {where}: {problem}", cell, details
                )
            )
    method = Figure(abs(median(inside)), abs(median(inside)) - stats.margin(inside, confidence))
    fastest = abs(min(estimates.seconds(cell).values()) / min(full) - 1)
    if strict.low > limit or (method.low > limit and error > limit):
        return Judgement(verdict("fail", error, "", TO_A_FULL_RUN))
    if error.high <= limit:
        return Judgement(verdict("pass", error))
    sound = method + verification.sampling_error(estimates, cell) <= limit
    if sound and (error <= limit or (len(full) >= FEWEST_PROBES and fastest <= limit and error.low <= limit)):
        return Judgement(
            verdict(
                "pass", min(error, fastest), "" if error <= limit else ", between the least disturbed runs"
            )
        )
    return Judgement(verdict("inconclusive", error, ", but noise could account for that"), ("timed", "full"))


JUDGES = {
    "min_efficiency": judge_scaling,
    "min_speedup": judge_scaling,
    "min_structural_efficiency": judge_structure,
    "max_error": judge_error,
}
