"""From thresholds to the checks that judge a sweep's cells."""

from __future__ import annotations

from collections.abc import Sequence

from pytest_pascal.analysis import needs
from pytest_pascal.analysis.whole_runs import whole_runs, widest_cells
from pytest_pascal.errors import SettingError
from pytest_pascal.model import Cell, Commit, Need, Plan, Sweep, Verdict
from pytest_pascal.settings.measuring import MAX_THREADS, Settings, Threshold
from pytest_pascal.verdicts.decision import Check
from pytest_pascal.verdicts.estimation_error import ErrorCheck
from pytest_pascal.verdicts.memory import MemoryCheck
from pytest_pascal.verdicts.same_output import OutputCheck, outputs
from pytest_pascal.verdicts.thresholds import PredictionCheck, ScalingCheck, StructureCheck, UntimedCheck
from pytest_pascal.verdicts.wording import too_few_cores


def _fewest(sweep: Plan) -> int:
    return min(cell.workers for cell in sweep.asked)


def _too_few_cores(sweep: Plan, name: str, what: str) -> Verdict:
    return Verdict(name, "inconclusive", too_few_cores(sweep, what))


def _untimed_cells(sweep: Plan, has_timed_check: bool) -> list[Cell]:
    """Gives the most workers that were left out, where a bound is lowest. Otherwise a machine that can judge
    no count by time is given the bound at two."""
    if sweep.left_out:
        most = max(cell.workers for cell in sweep.left_out)
        return list({cell.input: cell for cell in sweep.left_out if cell.workers == most}.values())
    return [] if has_timed_check or sweep.scaling == "weak" else sweep.cells_at(2 * _fewest(sweep))


def _scaling_checks(
    sweep: Plan, name: str, limit: Threshold, settings: Settings
) -> tuple[list[ScalingCheck], list[Verdict]]:
    fewest, every = _fewest(sweep), sweep.asked
    by_default = not (settings.threads or settings.ranks)  # The machine chose the counts.

    def lowest(cell: Cell, own: float) -> float:
        return own * fewest / cell.workers if name == "min_speedup" else own

    def check(cell: Cell, own: float) -> ScalingCheck:
        return ScalingCheck(cell, own, lowest(cell, own), settings.margin, name)

    def untimed(cell: Cell, own: float, required: bool) -> list[ScalingCheck]:
        if not sweep.cells or not fewest < cell.workers <= MAX_THREADS or lowest(cell, own) > 1:
            return []
        return [UntimedCheck(cell, own, lowest(cell, own), settings.margin, name, required)]

    if isinstance(limit, dict):
        asked = {cell.workers for cell in every}
        if unknown := sorted(limit.keys() - asked):
            raise SettingError(
                f"{name} names {unknown[0]} threads, which is not among the counts {sorted(asked)}"
            )
        if limit.keys() == {fewest}:
            raise SettingError(
                f"{name} names only the baseline, {fewest}, which always meets it. Name a larger count."
            )
        checks = [check(cell, limit[cell.workers]) for cell in sweep.cells if cell.workers in limit]
        lacking = limit.keys() - {cell.workers for cell in sweep.cells}
        for cell in (cell for cell in sweep.left_out if cell.workers in lacking):
            checks += untimed(cell, limit[cell.workers], required=True)
        unchecked = sorted(lacking - {each.cell.workers for each in checks})
        return checks, [_too_few_cores(sweep, name, f"{name} at {count} threads") for count in unchecked]
    cells = [cell for cell in sweep.cells if cell.workers > fewest and cell.workers not in sweep.unjudged]
    if name == "min_speedup":  # smaller counts cannot reach it, but the largest that is named was meant to
        named = None if by_default else max(cell.workers for cell in every)
        cells = [cell for cell in cells if cell.workers / fewest > limit or cell.workers == named]
    checks = [check(cell, limit) for cell in cells]
    lacks_cores = bool(sweep.left_out or sweep.unjudged or by_default)
    for cell in _untimed_cells(sweep, bool(cells)) if lacks_cores else ():
        checks += untimed(cell, limit, required=not cells)
    if checks:
        return checks, []
    if lacks_cores:
        return [], [_too_few_cores(sweep, name, name)]
    return [], [
        Verdict(name, "inconclusive", f"{name} needs a second count to compare with: add one to threads")
    ]


def _replay_checks(
    sweep: Plan, kind: type[StructureCheck], limit: Threshold, margin: float
) -> list[StructureCheck]:
    """Holds a number against the bound at the test's counts, or against the prediction at `predict`."""
    every = sweep.asked
    if not isinstance(limit, dict):
        cells = [cell for cell in every if cell.workers > _fewest(sweep)]
        if kind is PredictionCheck:
            beyond = set(sweep.predict) - {cell.workers for cell in every}
            cells = [cell for count in sorted(beyond) for cell in sweep.cells_at(count)] or cells
        return [kind(cell, limit, margin) for cell in cells or sweep.cells_at(2 * _fewest(sweep))]
    if max(limit) > MAX_THREADS:
        raise SettingError(f"{kind.name} names {max(limit)} threads; a replay can have at most {MAX_THREADS}")
    return [
        kind(cell, lowest, margin)
        for workers, lowest in limit.items()
        for cell in [cell for cell in every if cell.workers == workers] or sweep.cells_at(workers)
    ]


def _memory_checks(sweep: Plan, limit: Threshold) -> tuple[list[MemoryCheck], list[Verdict]]:
    if not isinstance(limit, dict):
        ends = {end for cell in widest_cells(sweep) for end in (cell, sweep.baseline(cell))}
        return [MemoryCheck(cell, limit, cell in ends) for cell in sweep.cells], []
    asked = {cell.workers for cell in sweep.asked}
    if unknown := sorted(limit.keys() - asked):
        raise SettingError(
            f"max_memory names {unknown[0]} threads, which is not among the counts {sorted(asked)}"
        )
    lacking = sorted(limit.keys() - {cell.workers for cell in sweep.cells})
    return (
        [MemoryCheck(cell, limit[cell.workers]) for cell in sweep.cells if cell.workers in limit],
        [_too_few_cores(sweep, "max_memory", f"max_memory at {count} threads") for count in lacking],
    )


def _output_checks(sweep: Plan, settings: Settings) -> tuple[list[OutputCheck], list[Verdict]]:
    """Plans the checks of results.

    Under weak scaling no input has two counts, so the second is also run with the fewest workers."""
    assert settings.same_output
    parallel = [cell for cell in sweep.cells if cell != sweep.baseline(cell)]
    parallel, widest = parallel[:1] if sweep.scaling == "weak" else parallel, widest_cells(sweep)
    checks = [
        OutputCheck(
            cell,
            Cell(cell.input, sweep.cells[0].ranks, sweep.cells[0].threads),
            settings.same_output,
            settings.output_tolerance,
            required=cell in widest,
        )
        for cell in parallel
    ]
    if checks:
        return checks, []
    if sweep.left_out or not (settings.threads or settings.ranks):
        return [], [_too_few_cores(sweep, "same_output", "same_output")]
    return [], [Verdict("same_output", "inconclusive", "same_output needs a second count to compare with")]


def required_runs(
    sweep: Sweep, checks: Sequence[Check], settings: Settings, paired: bool, stored: bool
) -> list[Need]:
    """Gives the full runs without which a setting would check nothing.

    Like the planned rounds, they are made whatever the budget. `paired`: the reference can be run. `stored`:
    this sweep becomes a reference."""
    lacking: list[tuple[Cell, Commit]] = []
    for check in checks:
        if isinstance(check, OutputCheck) and check.required:
            lacking += [
                (cell, Commit.TESTED) for cell in (check.baseline, check.cell) if not outputs(sweep, cell)
            ]
        elif isinstance(check, MemoryCheck) and check.required and not whole_runs(sweep, check.cell):
            lacking.append((check.cell, Commit.TESTED))
    if settings.memory_tolerance is not None and (sweep.reference or stored):
        sides = {Commit.TESTED: sweep, Commit.REFERENCE: sweep.reference if paired else None}
        lacking += [
            (cell, commit)
            for commit, side in sides.items()
            if side
            for cell in widest_cells(side)
            if not whole_runs(side, cell)
        ]
    return [need for cell, commit in lacking for need in needs.full_run(cell, (commit,))]


def verified_cells(sweep: Sweep, settings: Settings) -> list[Cell]:
    """Lists the cells that get full runs.

    A spot check takes the first input that its runs so far have cut short."""
    if settings.verification != "spot" or not sweep.cells:
        return list(sweep.cells) if settings.verification == "all" else []
    first = min((run.cell.input for run in sweep.timed_runs if run.truncated), default=sweep.cells[0].input)
    cells = [cell for cell in sweep.cells if sweep.scaling == "weak" or cell.input == first]
    return list(dict.fromkeys((cells[0], cells[-1])))


def plan_checks(sweep: Sweep, settings: Settings) -> tuple[list[Check], list[Verdict], dict[int, float]]:
    """Says what to judge, the verdicts of what cannot be judged here, and each count's lowest efficiency."""
    checks: list[Check] = []
    verdicts: list[Verdict] = []
    limits: dict[int, float] = {}
    for name, limit in (("min_efficiency", settings.min_efficiency), ("min_speedup", settings.min_speedup)):
        if limit is not None:
            found, unjudged = _scaling_checks(sweep, name, limit, settings)
            checks, verdicts = [*checks, *found], verdicts + unjudged
            for check in (check for check in found if not isinstance(check, UntimedCheck)):
                limits[check.cell.workers] = max(check.lowest, limits.get(check.cell.workers, 0))
    for kind in (StructureCheck, PredictionCheck):
        if (limit := getattr(settings, kind.name)) is not None:
            checks += _replay_checks(sweep, kind, limit, settings.margin)
    if settings.max_error is not None:
        checks += [
            ErrorCheck(cell, settings.max_error, settings.margin) for cell in verified_cells(sweep, settings)
        ]
    if settings.max_memory is not None:
        on_memory, unjudged = _memory_checks(sweep, settings.max_memory)
        checks, verdicts = [*checks, *on_memory], verdicts + unjudged
    if settings.same_output:
        on_output, unjudged = _output_checks(sweep, settings)
        checks, verdicts = [*checks, *on_output], verdicts + unjudged
    single = len({cell.workers for cell in sweep.cells}) < 2
    if sweep.left_out and not verdicts and (not sweep.cells or (single and not checks)):
        verdicts.append(_too_few_cores(sweep, "threads", "scaling"))
    return checks, verdicts, limits
