"""What a reader must know about a finished sweep."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.self_check import is_above_its_bound
from pytest_pascal.analysis.systematic import distrust
from pytest_pascal.diagnosis.memory_growth import memory_findings
from pytest_pascal.diagnosis.observe import own_queue
from pytest_pascal.engine.machine_notices import on_the_machine
from pytest_pascal.model import LOOP, MARKED, PROGRAM, SETUP, Cell, RunKind, Sweep, largest
from pytest_pascal.shorten.kinds import method_of
from pytest_pascal.stats.estimator import outliers
from pytest_pascal.verdicts.estimation_error import wrong_total
from pytest_pascal.verdicts.gaps import gaps
from pytest_pascal.verdicts.memory import rise_warnings
from pytest_pascal.verdicts.wording import UNLOCATED

SLIGHT = 0.05  # of the time: a set-up this short needs no figures of its own
MUCH_OUTSIDE, LEAST_OUTSIDE = 0.3, 0.05  # of the time, and seconds: less is the start of any process
CROWDED = 0.5  # threads that wait for each CPU: one more is busy for most of the run
NO_SPEEDUP = 0.8  # of the baseline's time


def _on_loops(estimates: Estimates) -> Iterator[str]:
    sweep = estimates.sweep
    for cell in filter(estimates.is_baseline, estimates.cells):
        truncation = sweep.truncations[cell.input]
        for loop in (loop for loop in estimates.runs(cell)[0].loops if not method_of(loop).by_survey):
            name = loop.name + (f" for input {sweep.inputs[cell.input]}" if len(sweep.inputs) > 1 else "")
            if sweep.rate == "auto":
                rate = max(truncation.rate_of(loop), round(loop.seen, 2))
                yield f"Rate auto chose {rate:g} for {name}."
            extrapolator = estimates.extrapolator(cell, loop)
            has_full_run = any(
                run.kind is RunKind.FULL and run.cell.input == cell.input for run in sweep.runs
            )
            if loop.truncated and not (extrapolator.surveys or has_full_run):
                yield f"No full run of {name} was made, so {extrapolator.blind_spot}. survey=True makes one."
            further = loop.id in truncation.rates and not (sweep.rate == "auto" and loop.truncated)
            yield from estimates.extrapolator(cell, loop).notes(name, further)


def _part(estimates: Estimates, cell: Cell, key: str) -> str | None:
    """Gives its efficiency at the most threads that were timed, and its bound at the most that were
    replayed."""
    keys = (key,)
    replayed = largest(
        run.cell for run in estimates.sweep.replay_runs if run.cell.input == cell.input and key in run.bounds
    )
    figures = []
    if estimates.has_ratio(cell, keys) and not estimates.is_baseline(cell):
        figures.append(f"efficiency {estimates.efficiency(cell, keys):.2f} at {cell.workers}")
    if replayed and (bound := estimates.structural_efficiency(replayed, keys)):
        figures.append(f"at most {bound:.2f} at {replayed.workers}")
    return ", ".join(figures) or None


def _on_the_main_loop(estimates: Estimates) -> Iterator[str]:
    sweep = estimates.sweep
    for index, loop in list(sweep.main_loops.items())[-1:]:
        if not (cell := largest(cell for cell in estimates.cells if cell.input == index)):
            continue
        found = f"main loop: {loop.steps} {loop.unit} at {loop.location}, {loop.share:.0%} of the time"
        ending = "runs took a sample of" if loop.is_thinned else "runs ended after"
        ran = "".join(f"; {ending} {each.ran}" for each in estimates.runs(cell)[0].loops)
        if sweep.steps_only:
            found, ran = (
                f"main loop: at {loop.location}",
                f"{ran} {loop.unit}. No full run was made, so times are of those alone, "
                "and later phases are not seen",
            )
        yield f"{found}{ran}."
        parts = {"Set-up": _part(estimates, cell, SETUP), "Loop": _part(estimates, cell, LOOP)}
        slight = estimates.seconds(cell, (SETUP,)) and estimates.time(
            cell, (SETUP,)
        ) < SLIGHT * estimates.time(cell, (PROGRAM,))
        if not slight and all(parts.values()):
            yield " ".join(
                f"{name}: {figures} {'ranks' if sweep.mpi else 'threads'}." for name, figures in parts.items()
            )


def _on_surveys(estimates: Estimates) -> Iterator[str]:
    sweep = estimates.sweep
    if sweep.cached_surveys:
        yield "The survey, a full run, was taken from the cache."
    if sweep.unchecked_steps:
        yield (
            "The efficiency is that of a step, since no whole run shows whether fewer threads take as many. "
            "A budget that covers such a run checks that once."
        )
    if any(loop.by_own_survey for run in sweep.timed_runs for loop in run.loops):
        if whole := [cell for cell in estimates.cells if not estimates.is_estimated(cell)]:
            yield f"At {sweep.describe(whole[0])} it passes nothing that a run could end at, and ran whole."
        else:
            yield "Its later part scales unlike its first, so each count is scaled by a whole run of its own."


def _on_time_outside(estimates: Estimates) -> Iterator[str]:
    if estimates.judged != (MARKED,) or not (cell := largest(estimates.cells)):
        return
    base, pair = estimates.baseline(cell), ((PROGRAM,), (MARKED,))
    if not all(estimates.seconds(each, keys) for each in (base, cell) for keys in pair):
        return
    alone, shared = (estimates.time(each, pair[0]) - estimates.time(each, pair[1]) for each in (base, cell))
    if alone > LEAST_OUTSIDE and (share := shared / estimates.time(cell, pair[0])) > MUCH_OUTSIDE:
        serial = "serial " if cell != base and shared > NO_SPEEDUP * alone else ""
        yield (
            f"{share:.0%} of the time at {estimates.sweep.describe(cell)} is {serial}set-up or "
            "wind-down outside the marks, "
            'which is not judged. region="program" judges it too.'
        )


def _on_runs(estimates: Estimates) -> Iterator[str]:
    sweep = estimates.sweep
    runs = [run for run in sweep.runs if run.kind.traits.essential]
    if sweep.region in sweep.unlocated:
        yield f"There is no bound or prediction, and findings cover the whole program: {UNLOCATED}."
    if sweep.reported_time:
        yield "The times are those that the program reports, so it was run in full."
    elif runs and not any(MARKED in run.times or run.truncated for run in runs):
        hint = (
            " A rate, such as --pascal-rate=auto, cuts it short."
            if bool(sweep.main_loops) and not sweep.why_whole and sweep.rate != "1"
            else ""
        )
        because = "".join(f": {why}" for why in list(sweep.why_whole.values())[-1:])
        yield f"The kernel has no marks, so it was run in full{because}.{hint}"
    elif runs and not any(run.truncated for run in runs):
        yield "Nothing was left out: these are full runs."
    if any(run.ended_early for run in runs):
        yield "pascal_paramount ended the program early: the rest of the program was not measured."
    if any(run.log_full for run in runs):
        yield (
            "The event log filled up. Later events count in totals only, "
            "and findings rest on the part before."
        )
    if odd := sum(outliers(list(estimates.seconds(cell).values())) for cell in estimates.cells):
        yield f"{odd} run{'s were' if odd > 1 else ' was'} far slower than the others, and kept."
    yield from (f"{each.rule}: {each.text}." for each in memory_findings(estimates))
    for each in sweep.abandoned:
        yield f"A {each.kind} run was given up: {each.why}"
    for workers, why in sweep.unjudged.items():
        yield f"The count {workers} {why}, so only a threshold that names it judges it."
    for cell in filter(estimates.has_ratio, estimates.cells):
        if is_above_its_bound(estimates, cell):
            yield (
                "Efficiency is above its upper bound, which takes all CPUs to be equally fast: "
                "the baseline was slowed by noise, or its data did not fit the cache."
            )


def _on_the_baseline(estimates: Estimates) -> Iterator[str]:
    for cell in filter(estimates.has_ratio, estimates.cells):
        queue = own_queue(estimates, base := estimates.baseline(cell))
        if queue > CROWDED and estimates.efficiency(cell).low > 1:
            yield (
                f"At {estimates.sweep.describe(base)}, {1 + queue:.1f} of the program's threads at a time "
                "wanted each CPU. One that only polls slows the baseline most, and flatters the efficiency."
            )
            return


def _warnings(estimates: Estimates) -> Iterator[str]:
    """Lists the warnings. Of each sort, the first cell's stands for all."""
    yield from [text for cell in estimates.cells if (text := distrust(estimates, cell))][:1]
    totals = (
        wrong_total(estimates, cell, kind)
        for kind in (RunKind.FULL, RunKind.TIMED)
        for cell in estimates.cells
    )
    yield from list(filter(None, totals))[:1]
    yield from gaps(sweep := estimates.sweep)
    yield from rise_warnings(sweep.reference, sweep) if sweep.reference else ()


def with_notices(sweep: Sweep) -> Sweep:
    estimates = Estimates(sweep)
    notes = (
        text
        for on in (
            _on_the_main_loop,
            _on_surveys,
            _on_loops,
            _on_time_outside,
            _on_runs,
            on_the_machine,
            _on_the_baseline,
        )
        for text in on(estimates)
    )
    return sweep.with_notes(*notes).with_warnings(*_warnings(estimates))
