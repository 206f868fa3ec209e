"""Turns decisions into verdicts: what was found, against which limit, and on what evidence."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.evidence import CEILING
from pytest_pascal.analysis.fitness import was_never_even
from pytest_pascal.analysis.growth import work_growth
from pytest_pascal.analysis.needs import can_replay
from pytest_pascal.analysis.self_check import disagreement
from pytest_pascal.analysis.systematic import distrust
from pytest_pascal.analysis.whole_runs import whole_runs
from pytest_pascal.model import Cell, Plan, RunKind, Verdict
from pytest_pascal.prediction.charges import Charge, rounded_count
from pytest_pascal.prediction.forecast import replayed_charges
from pytest_pascal.prediction.outlook import charge_lines, target_name
from pytest_pascal.prediction.signs import forecast, why_optimistic
from pytest_pascal.stats import Figure
from pytest_pascal.verdicts.comparison import Comparison
from pytest_pascal.verdicts.decision import Check, Decision, Reason
from pytest_pascal.verdicts.estimation_error import ErrorCheck, wrong_total
from pytest_pascal.verdicts.less_work import WorkCheck, timed_outputs
from pytest_pascal.verdicts.memory import MemoryCheck, MemoryRegressionCheck, like_for_like, shown_size
from pytest_pascal.verdicts.regression import ManyCoresCheck, RegressionCheck
from pytest_pascal.verdicts.same_output import OutputCheck
from pytest_pascal.verdicts.thresholds import PredictionCheck, ScalingCheck, StructureCheck, UntimedCheck

Words = tuple[str, list[str]]  # the message, and the details under it

SHOWN_LINES, LONGEST_LINE = 5, 200  # of a program's output

GAINS = ("parallel time fell", "predicted parallel time fell")  # begin the messages that reports lead with
NO_MORE = "The way the work is shared out allows no more, on any machine."
BY_THE_BUSIEST = "One thread or server alone has so much to do that no number of others can make it faster."
UNLOCATED = "its readings of the clock do not show which part of the run the reported time is of"
NOT_SHOWN = "and was not shown to meet it"


def verdict_of(check: Check, decision: Decision, evidence: Estimates, advice: str = "") -> Verdict:
    message, details = (
        _too_short(check, evidence)
        if decision.reason is Reason.TOO_SHORT
        else _words(check, decision, evidence)
    )
    return Verdict(
        check.name, decision.outcome, f"{message}. {advice}" if advice else message, check.cell, details
    )


def _too_short(check: Check, evidence: Estimates) -> Words:
    seconds, where = evidence.time(evidence.baseline(check.cell)), evidence.sweep.describe(check.cell)
    return f"a run of {seconds * 1e3:.2g} ms is mostly its start, so nothing is shown at {where}", []


def too_few_cores(sweep: Plan, what: str) -> str:
    why = sweep.why_left_out if not sweep.unjudged else "larger counts " + next(iter(sweep.unjudged.values()))
    return f"too few cores to judge {what}: {why}. Run it on a machine with more"


def why_no_replay(evidence: Estimates, cell: Cell) -> str:
    runs, sweep = evidence.runs(cell, RunKind.REPLAY), evidence.sweep
    if sweep.instrument == "none":
        return 'instrument="none" records nothing to replay'
    if sweep.region in sweep.unlocated:
        return UNLOCATED
    if contradiction := disagreement(evidence, cell):
        return contradiction
    if evidence.is_unresolved(cell):
        return next(run.replay.unresolved for run in runs if run.replay)
    if abandoned := [each for each in sweep.abandoned if (each.cell, each.kind) == (cell, RunKind.REPLAY)]:
        return abandoned[0].why
    if any(run.log_full for run in runs):
        return "the run has more events than the log holds; use a smaller input or rate"
    return "its threads could not be followed on one CPU" if runs else "no replay run was completed"


def _runs(count: int) -> str:
    return f"from {count} run{'s' * (count != 1)}"


def _known(decision: Decision) -> Mapping[str, Figure]:
    return {name: figure for name, figure in decision.figures.items() if figure is not None}


def _but(decision: Decision, evidence: Estimates, cell: Cell) -> str:
    """Ends a message that has set a figure against its limit."""
    doubts = {
        Reason.NOT_SHOWN: f", {NOT_SHOWN}",
        Reason.NOISE: ", but its interval is too wide to be sure",
        Reason.MACHINE: ", but these CPUs slow each other down as much, so the machine is the limit",
        Reason.DISTURBED: ", but its CPUs never were equally fast and free, which may explain that"
        if was_never_even(evidence, cell)
        else ", but other processes held its CPUs or slowed them, by enough to explain that",
    }
    return doubts.get(decision.reason, "")


def _grown_work(evidence: Estimates, cell: Cell) -> list[str]:
    """Words the growth of work.

    It lowers the bound that is shown, even where a replay on a slow CPU is all that suggests it."""
    growth = work_growth(evidence, cell)
    work = f"{growth.likely:.1f} times the baseline's work"
    if growth.least > 1:
        return [f"The threads together do {work}."]
    doubt = f"The bound may be too low: it counts {work}, which may be the machine's doing."
    return [doubt] if growth.likely > 1 else []


@functools.singledispatch
def _words(check: Check, decision: Decision, evidence: Estimates) -> Words:
    raise NotImplementedError(type(check))


@_words.register
def _scaling(check: ScalingCheck, decision: Decision, evidence: Estimates) -> Words:
    what, scale = (
        ("speedup", evidence.growth(check.cell)) if check.name == "min_speedup" else ("efficiency", 1)
    )
    figures = {name: figure.scaled(scale) for name, figure in _known(decision).items()}
    measured = figures.pop("measured")
    if decision.reason is Reason.STRUCTURE and measured >= check.limit:
        return _untimed(check, decision, evidence)
    relation = "is below" if measured < check.limit and decision.outcome != "pass" else "meets"
    what += " of a step" if check.cell.input in evidence.sweep.unchecked_steps else ""
    message = f"{what} {measured:.2f} {relation} {check.name} {check.limit:g}"
    message += f" at {evidence.sweep.describe(check.cell)}{_but(decision, evidence, check.cell)}"
    message += f", but {distrust(evidence, check.cell)}" if decision.reason is Reason.DISTRUSTED else ""
    labels = {"bound": "structural, an upper bound", "copies": "against independent copies on the same CPUs"}
    rounds = evidence.efficiency_ratio(check.cell).estimate.count
    return message, [
        f"{evidence.basis(check.cell)}: {measured.shown()}, {_runs(rounds)}",
        *(f"{labels[name]}: {figure.shown()}" for name, figure in figures.items()),
        *_grown_work(evidence, check.cell),
        *([NO_MORE] if decision.reason is Reason.STRUCTURE else []),
    ]


@_words.register(UntimedCheck)
def _untimed(check: ScalingCheck, decision: Decision, evidence: Estimates) -> Words:
    bound, sweep = _known(decision).get("bound"), evidence.sweep
    replayed = [f"replayed: {bound.shown()}, {_runs(len(evidence.replays(check.cell)))}"] if bound else []
    if decision.reason is not Reason.STRUCTURE or not bound:
        return too_few_cores(sweep, f"{check.name} at {_count(evidence, check.cell)}"), replayed
    what = "speedup" if check.name == "min_speedup" else "efficiency"
    message = f"{what} is at most {bound * check.limit / check.lowest:.2f}, which is below {check.name}"
    details = [*replayed, *_grown_work(evidence, check.cell), NO_MORE]
    return f"{message} {check.limit:g} at {sweep.describe(check.cell)}", details


def _why_the_ceiling_may(check: StructureCheck, evidence: Estimates) -> str:
    growth, ceiling = work_growth(evidence, check.cell), evidence.bound_estimate(check.cell, metric=CEILING)
    if ceiling and ceiling.value * growth.least / growth.likely < check.limit:
        return ", but that rests on its work having grown, which may be the machine's doing"
    return ", but its threads may share work out in a way that the replay cannot see"


@_words.register
def _structure(check: StructureCheck, decision: Decision, evidence: Estimates) -> Words:
    where = evidence.sweep.describe(check.cell)
    if decision.reason is Reason.CRASHED:
        return evidence.sweep.crash(check.cell), []
    if decision.reason is Reason.NO_REPLAY:
        return f"no structural efficiency at {where}: {why_no_replay(evidence, check.cell)}", []
    bound = _known(decision)["bound"]
    relation = "is below" if bound < check.limit and decision.outcome != "pass" else "meets"
    message = f"structural efficiency {bound:.2f} (an upper bound) {relation} {check.name}"
    message += f" {check.limit:g} at {where}"
    message += _why_the_ceiling_may(check, evidence) if decision.reason is Reason.CEILING_MAY else ""
    return message + _but(decision, evidence, check.cell), [
        f"replayed: {bound.shown()}, {_runs(len(evidence.replays(check.cell)))}",
        *_grown_work(evidence, check.cell),
        *([BY_THE_BUSIEST] if evidence.is_unresolved(check.cell) else []),
    ]


@_words.register
def _predicted(check: PredictionCheck, decision: Decision, evidence: Estimates) -> Words:
    cell, where = check.cell, evidence.sweep.describe(check.cell)
    if decision.reason is Reason.CRASHED:
        return evidence.sweep.crash(cell), []
    if decision.reason is Reason.NO_REPLAY or not (predicted := forecast(evidence, cell).at(cell.workers)):
        return f"no predicted efficiency at {where}: {why_no_replay(evidence, cell)}", []
    efficiency, optimistic = predicted.efficiency, why_optimistic(evidence, cell)
    relation = "is below" if efficiency < check.limit and decision.outcome != "pass" else "meets"
    message = f"predicted efficiency {efficiency:.2f} {relation} {check.name} {check.limit:g} at {where}"
    message += _why_the_ceiling_may(check, evidence) if decision.reason is Reason.CEILING_MAY else ""
    return message + _but(decision, evidence, cell), [
        f"predicted on {target_name(evidence)}: {efficiency.shown()}",
        f"structural, an upper bound: {_known(decision)['bound'].shown()}",
        *charge_lines(predicted),
        *_grown_work(evidence, cell),
        *([f"The prediction is optimistic: {optimistic}."] if optimistic else []),
    ]


@_words.register
def _error(check: ErrorCheck, decision: Decision, evidence: Estimates) -> Words:
    cell, where, figures = check.cell, evidence.sweep.describe(check.cell), _known(decision)
    if decision.reason is Reason.NOTHING_ESTIMATED:
        return f"nothing was estimated at {where}", []
    if decision.reason is Reason.NO_FULL_RUN:
        return f"no full run was made at {where}", []
    error = figures["error"]
    relation = "exceeds" if error > check.limit else "meets"
    message = f"estimation error {error:.1%} {relation} max_error {100 * check.limit:g}% at {where}"
    if decision.reason is Reason.WRONG_TOTAL:
        message = message if error > check.limit else f"max_error cannot be trusted at {where}"
        message += f": {wrong_total(evidence, cell)}"
    return message + _but(decision, evidence, cell), [
        f"estimated {evidence.time(cell).shown(4)} s, "
        f"full runs {evidence.time(cell, kind=RunKind.FULL).shown(4)} s",
        *(
            [f"the method's error inside the full runs: {figures['inside']:.1%}"]
            if "inside" in figures
            else []
        ),
        *(
            ["Raise the rate; for independent iterations, use pascal_sample."]
            if decision.reason is Reason.MISSED
            else []
        ),
    ]


@_words.register
def _regression(check: RegressionCheck, decision: Decision, evidence: Estimates) -> Words:
    figures, sweep = _known(decision), evidence.sweep
    time, before, now = (figures.get(name, Figure(1.0)) for name in ("time", "bound before", "bound now"))
    fell = f"structural efficiency fell from {before:.2f} to {now:.2f}"
    lower = f"{fell}, more than tolerance {check.tolerances.efficiency:g},"
    rose = f"parallel time rose by {time - 1:.0%}, more than the {100 * check.tolerances.time:.3g}% allowed,"
    change = f"the change in parallel time ({time - 1:+.0%})"
    if "time" not in figures:
        rose, change = lower, "the change in structural efficiency"
    differs = "the CPU model differs" if not check.timeable else "the count had another number of CPUs"
    held_up = "its runs" if check.paired else "the record's runs or today's"
    headlines = {
        Reason.GAIN: f"{GAINS[0]} by {1 - time:.0%}",
        Reason.MET: "no regression",
        Reason.STRUCTURE: lower,
        Reason.MISSED: rose,
        Reason.NOT_SHOWN: f"{rose} {NOT_SHOWN},",
        Reason.NOISE: f"{change} cannot be told from noise",
        Reason.DISTURBED: f"{change} could not be judged, since other processes held up {held_up},",
        Reason.OTHER_DAY: f"{change} could not be judged, since the machine may have changed its speed,",
        Reason.NOT_COMPARABLE: f"nothing is comparable, since {differs} and there is no replay,",
    }
    basis = evidence.basis(check.cell)
    was, efficiency = (estimates.efficiency(cell).shown() for estimates, cell in (check.old, check.new))
    details = [f"{basis} efficiency: {was} before, {efficiency} now"]
    if peaks := like_for_like(check.old, check.new):
        details.append(f"peak memory: {shown_size(peaks[0])} before, {shown_size(peaks[1])} now")
    if {"bound before", "bound now"} <= figures.keys():
        details.append(f"structural efficiency, an upper bound: {before:.3f} before, {now:.3f} now")
        details += _grown_work(*check.new)
    details.append(
        f"parallel time: {time.shown()} times what it was"
        if "time" in figures
        else f"times are not comparable: {differs}"
    )
    return (
        f"{headlines[decision.reason]} at {sweep.describe(check.cell)}, against {sweep.reference_name}",
        details,
    )


def _why_no_bounds(check: Comparison) -> str:
    """Says why bounds were not compared.

    A side that was tried in vain says more than one that was then not tried."""
    name = check.new.estimates.sweep.reference_name
    for side, when in ((check.new, ""), (check.old, f"at {name}, ")):
        if not can_replay(*side) or disagreement(*side):
            return when + why_no_replay(*side)
    for side, when in ((check.new, ""), (check.old, f"at {name}, ")):
        if side.estimates.is_unresolved(side.cell):
            return when + why_no_replay(*side)
    if all(estimates.replays(cell) for estimates, cell in (check.old, check.new)):
        return "only one commit's threads could be followed call by call, so the bounds are not alike"
    if not check.paired and not check.old.estimates.replays(check.old.cell):
        return f"{name} holds no bound at that count"
    return "no replay run was completed"


def _dearer(check: Comparison) -> str:
    """Names the operation whose charges have grown most. Lines move, so kinds are compared."""
    target = check.new.estimates.sweep.target
    old, new = (replayed_charges(*side, target) for side in (check.old, check.new))
    if not old or not new or not new[1]:
        return ""

    def of_its_kind(charges: list[Charge], like: Charge) -> list[Charge]:
        return [each for each in charges if each.burden.operation is like.burden.operation]

    def growth(charge: Charge) -> float:
        return charge.seconds - max((each.seconds for each in of_its_kind(old[1], charge)), default=0.0)

    top = max(new[1], key=growth)
    before = sum(each.burden.count for each in of_its_kind(old[1], top))
    return f"it has {top.what}, up from {rounded_count(before) if before else 'none'}"


@_words.register
def _many_cores(check: ManyCoresCheck, decision: Decision, evidence: Estimates) -> Words:
    figures, sweep = _known(decision), evidence.sweep
    if decision.reason is Reason.CRASHED:
        return f"{sweep.crash(check.cell)}; {sweep.reference_name} does not", []
    if decision.reason is Reason.NO_REPLAY:
        return f"scaling at {sweep.describe(check.cell)} was not compared: {_why_no_bounds(check)}", []
    before, now, time = figures["bound before"], figures["bound now"], figures.get("time", Figure(1.0))
    where, fell = sweep.describe(check.cell), f"structural efficiency fell from {before:.2f} to {now:.2f}"
    if check.burden_rise() > before / now and (dearer := _dearer(check)):
        fell = dearer
    count, _, given = where.partition(", ")
    slower = f"at {count} this commit would be {time:.{1 if time >= 1.5 else 2}f} times slower"
    slower += f" ({given})" if len(sweep.inputs) > 1 else ""
    worse = f"{slower}: {fell}," if "time" in figures else f"{fell} at {where},"
    headlines = {
        Reason.GAIN: f"{GAINS[1]} by {1 - time:.0%} at {where},",
        Reason.MET: f"no regression predicted at {where},"
        if time <= 1 + check.tolerances.time
        else f"it scales no worse, but at {where} its time is predicted to rise by {time - 1:.0%},",
        Reason.MISSED: worse,
        Reason.NOT_SHOWN: f"{worse} and it was not shown to meet its tolerance,",
        Reason.NOISE: f"the change in predicted time at {where} cannot be told from noise,",
    }
    return f"{headlines[decision.reason]} against {sweep.reference_name}", [
        f"structural efficiency, an upper bound: {before.shown(3)} before, {now.shown(3)} now",
        *_grown_work(*check.new),
        f"predicted time: {time.shown()} times what it was, where {1 + check.tolerances.time:.2f} is allowed"
        if "time" in figures
        else "times are not comparable" + (": the CPU model differs" if not check.timeable else ""),
    ]


def why_no_memory(evidence: Estimates, cell: Cell) -> str:
    if whole_runs(evidence.sweep, cell):
        return "its processes' memory is not known, as in an older file or for ranks that srun starts"
    return "no full run was made"


@_words.register
def _memory(check: MemoryCheck, decision: Decision, evidence: Estimates) -> Words:
    where = evidence.sweep.describe(check.cell)
    if decision.reason is Reason.NO_FULL_RUN:
        return f"no peak memory at {where}: {why_no_memory(evidence, check.cell)}", []
    peak = _known(decision)["memory"]
    relation = "exceeds" if peak > check.limit else "meets"
    message = f"peak memory {shown_size(peak)} {relation} max_memory {shown_size(check.limit)} at {where}"
    return message + _but(decision, evidence, check.cell), []


@_words.register
def _more_memory(check: MemoryRegressionCheck, decision: Decision, evidence: Estimates) -> Words:
    where = f"at {evidence.sweep.describe(check.cell)}, against {evidence.sweep.reference_name}"
    if decision.reason is Reason.NO_FULL_RUN:
        why = why_no_memory(*check.new) if check.paired else "one side has no full run with its memory"
        return f"peak memory was not compared {where}: {why}", []
    before, now = _known(decision)["before"], _known(decision)["now"]
    allowed = f"the {100 * (check.tolerances.memory or 0):g}% allowed"
    went = f"from {shown_size(before)} to {shown_size(now)}"
    return {
        Reason.MET: f"no regression: peak memory went {went}, within {allowed}, {where}",
        Reason.MISSED: f"peak memory rose by {now / before - 1:.0%}, {went}, more than {allowed}, {where}",
        Reason.NOT_SHOWN: f"peak memory went {went}, beyond {allowed}, {NOT_SHOWN}, {where}",
        Reason.NOISE: f"peak memory went {went}, too near {allowed} to be sure, {where}",
    }[decision.reason], []


def _count(evidence: Estimates, cell: Cell) -> str:
    return evidence.sweep.describe(cell).partition(", ")[0]


def _last_lines(evidence: Estimates, *cells: Cell) -> list[str]:
    lines = []
    for cell in cells:
        kept = [run.output for run in whole_runs(evidence.sweep, cell) if run.output]
        for output in (kept or timed_outputs(evidence, cell))[:1]:
            for name, text in (("stdout", output.stdout), ("stderr", output.stderr)):
                text = "(binary data)" if "\0" in text else text
                if last := text.strip().rsplit("\n", SHOWN_LINES)[-SHOWN_LINES:] if text.strip() else []:
                    lines.append(f"the last lines of {name} at {_count(evidence, cell)}:")
                    lines += [f"  {line.rstrip()[:LONGEST_LINE]}" for line in last]
    return lines


@_words.register
def _same_output(check: OutputCheck, decision: Decision, evidence: Estimates) -> Words:
    where, base, facts = evidence.sweep.describe(check.cell), _count(evidence, check.baseline), decision.facts
    if decision.reason is Reason.MET:
        return f"the result at {where} agrees with that at {base}", []
    if decision.reason is Reason.NO_MATCH:
        message = f"same_output's pattern matches nothing in stdout at {where}, nor at {base}"
        return message, _last_lines(evidence, check.baseline)
    if decision.outcome == "inconclusive":
        why = {
            Reason.NO_FULL_RUN: "no full run was made",
            Reason.EMPTY_OUTPUT: "the kernel returns and prints nothing",
        }
        return f"the result at {where} was not compared: {why.get(decision.reason) or facts['why']}", []
    place, *rest = facts["place"].splitlines()
    if decision.reason is Reason.UNREPEATABLE:
        values = f" is {facts['baseline']} in one and {facts['other']} in another" if facts["other"] else ""
        return f"the result differs even between runs at {base}: {place}{values}", [
            *rest,
            "Fix the seed, or leave out times and dates: "
            "same_output also takes a regular expression or a function.",
        ]
    values = f" is {facts['other']}, and {facts['baseline']} at {base}" if facts["other"] else ""
    kind = "floats" if check.stated_tolerance is None else "numbers"
    leeway = f"same_output lets {kind} differ by output_tolerance, {check.tolerance:g} of their size."
    return f"the result at {where} differs from that at {base}: {place}{values}", [
        *rest,
        *([leeway] if values else []),
    ]


@_words.register
def _less_work(check: WorkCheck, decision: Decision, evidence: Estimates) -> Words:
    base, work = evidence.baseline(check.cell), _known(decision)["work"]
    what = f"less work at {evidence.sweep.describe(check.cell)} than at {_count(evidence, base)}"
    message = {
        Reason.OTHER_OUTPUT: f"the program does {what} (at most {work:.0%}), and prints something else",
        Reason.LESS_THAN_BEFORE: f"the program does {what} (at most {work:.0%}), "
        f"unlike {evidence.sweep.reference_name}",
        Reason.SUPERLINEAR: f"the program seems to do {what} (at most {work:.0%}); "
        "same_output would show whether its result is right",
    }[decision.reason]
    return message, [
        f"efficiency: {evidence.efficiency(check.cell).shown()}",
        *_last_lines(evidence, base, check.cell),
        "If the gain is real, as from caches, set same_output: the result is then compared instead.",
    ]
