"""What `pascal.run` and `load` give."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

from pytest_pascal import stats
from pytest_pascal.analysis import needs, self_check
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.evidence import Keys
from pytest_pascal.analysis.interpolation import COUNTS, MOST_RANKS, at_count
from pytest_pascal.analysis.whole_runs import whole_runs
from pytest_pascal.diagnosis import curve, extra_runs
from pytest_pascal.diagnosis.diagnose import Diagnosis, diagnose
from pytest_pascal.diagnosis.facts import Finding
from pytest_pascal.errors import FileError, NotMeasuredError, TooFewCoresError, suggestion
from pytest_pascal.model import PROGRAM, Cell, Need, Sweep
from pytest_pascal.prediction import signs
from pytest_pascal.prediction.forecast import Prediction, best_of
from pytest_pascal.reported.google_benchmark import plain_name
from pytest_pascal.settings.inputs import input_label, quoted
from pytest_pascal.settings.measuring import MAX_THREADS
from pytest_pascal.stats import Figure
from pytest_pascal.store.reading import damage, read_any
from pytest_pascal.verdicts.memory import peak_memory
from pytest_pascal.verdicts.same_output import outputs, result_of
from pytest_pascal.verdicts.wording import why_no_memory, why_no_replay

NO_TOTAL = "there is no total time, since the program never ran whole: set survey=True"

Region = int | str | None
Asks = TypeVar("Asks", bound=Callable[..., Figure])
Extend = Callable[[Callable[[Sweep], Sequence[Need]]], Sweep]


def _by_name(figure: Asks) -> Asks:
    """Passes a question about a reported name on to that name's own result."""

    @functools.wraps(figure)
    def ask(
        self: Result, threads: int = 1, input: object = None, region: Region = None, ranks: int | None = None
    ) -> Figure:
        if part := self._by_name.get(str(region)):
            return figure(part, threads, input, None, ranks)
        if self._by_name and region is not None and not self._sweep.keys(str(region)):
            raise NotMeasuredError(
                f"no time is reported for {quoted(region)}. The names are: {', '.join(self._by_name)}."
            )
        return figure(self, threads, input, region, ranks)

    return cast(Asks, ask)


class Result:
    """Figures of one sweep. Each is a float with `.low` and `.high`, its 95% interval.

    `input` is the value as it was given, and defaults to the last. `region` is as the setting takes it, and
    defaults to what thresholds judge. `ranks` is for MPI.
    """

    def __init__(
        self, sweep: Sweep, path: Path, inputs: Sequence[object] = (), extend: Extend | None = None
    ) -> None:
        self.path = path
        self._estimates, self._inputs, self._extend = Estimates(sweep), inputs, extend
        self._diagnosis: Diagnosis | None = None
        self._by_name: Mapping[str, Result] = {}

    @staticmethod
    def of_names(parts: Mapping[str, Result]) -> Result:
        """Joins the results of each reported name. Without a region, the last one answers."""
        joined = copy.copy(list(parts.values())[-1])
        joined._by_name = {**{plain_name(name): part for name, part in parts.items()}, **parts}
        return joined

    def __repr__(self) -> str:
        return f"<Result of {self._sweep.name}>"

    @_by_name
    def time(
        self, threads: int = 1, input: object = None, region: Region = None, ranks: int | None = None
    ) -> Figure:
        """Gives the seconds that a full run takes, measured or estimated."""
        if self._sweep.steps_only:
            raise NotMeasuredError(NO_TOTAL)
        return self._estimates.time(*self._measured(threads, input, region, ranks))

    @_by_name
    def speedup(
        self, threads: int = 1, input: object = None, region: Region = None, ranks: int | None = None
    ) -> Figure:
        """Gives T(1) / T(p). Under weak scaling, that times p."""
        return self._estimates.speedup(*self._comparable(threads, input, region, ranks))

    @_by_name
    def efficiency(
        self, threads: int = 1, input: object = None, region: Region = None, ranks: int | None = None
    ) -> Figure:
        """Gives the speedup divided by p."""
        return self._estimates.efficiency(*self._comparable(threads, input, region, ranks))

    @_by_name
    def error(
        self, threads: int = 1, input: object = None, region: Region = None, ranks: int | None = None
    ) -> Figure:
        """Gives abs(estimate - full) / full."""
        cell, keys = self._measured(threads, input, region, ranks)
        if (error := self._estimates.error(cell, keys)) is None:
            raise NotMeasuredError(f'no full run was made at {self._sweep.describe(cell)}: set verify="all"')
        return error

    @_by_name
    def saving(
        self, threads: int = 1, input: object = None, region: Region = None, ranks: int | None = None
    ) -> Figure:
        """Gives the share of a full run's time that was not spent."""
        return self._estimates.saving(
            *self._measured(threads, input, PROGRAM if region is None else region, ranks)
        )

    @_by_name
    def structural_efficiency(
        self, threads: int = 1, input: object = None, region: Region = None, ranks: int | None = None
    ) -> Figure:
        """Gives an upper bound on efficiency, also for counts that this machine lacks.

        May make further runs."""
        cell, keys = self._replayed(threads, input, region, ranks)
        bound = self._estimates.structural_efficiency(cell, keys)
        if bound is None or (
            not self._estimates.is_baseline(cell) and self_check.disagreement(self._estimates, cell)
        ):
            why = why_no_replay(self._estimates, cell)
            raise NotMeasuredError(f"no structural efficiency at {self._sweep.describe(cell)}: {why}")
        return bound

    @_by_name
    def predicted_time(
        self, threads: int = 1, input: object = None, region: Region = None, ranks: int | None = None
    ) -> Figure:
        """Gives the seconds on the target, at this machine's one-thread speed. May make further runs."""
        if self._sweep.steps_only:
            raise NotMeasuredError(NO_TOTAL)
        return self._prediction(threads, input, region, ranks).time

    @_by_name
    def predicted_efficiency(
        self, threads: int = 1, input: object = None, region: Region = None, ranks: int | None = None
    ) -> Figure:
        """Gives the predicted time as an efficiency. May make further runs."""
        return self._prediction(threads, input, region, ranks).efficiency

    @property
    def best_threads(self) -> int:
        """Gives the fewest threads within 5% of the best predicted time, of the powers of two up to 128.

        May make further runs."""
        if self._sweep.scaling == "weak":
            raise NotMeasuredError("under weak scaling each count has its own input, so none is the best")
        cell = self._cell(1, None, None)
        self._gather(lambda sweep: curve.at_each_count(sweep, cell))
        self._gather(lambda sweep: signs.needed(Estimates(sweep), cell))
        if not (predictions := signs.forecast(self._estimates, cell).curve()):
            why = why_no_replay(self._estimates, at_count(self._sweep, cell, MOST_RANKS))
            raise NotMeasuredError(f"no time can be predicted: {why}")
        return best_of([each for each in predictions if each.cell.workers <= max(COUNTS)]).cell.workers

    def energy(self, threads: int = 1, input: object = None, ranks: int | None = None) -> Figure:
        """Gives the joules that the machine used during one run, as far as it ran."""
        cell, _ = self._measured(threads, input, PROGRAM, ranks)
        if (joules := self._estimates.energy(cell)) is None:
            raise NotMeasuredError("energy is not available: RAPL's powercap files could not be read")
        return joules

    def memory(self, threads: int = 1, input: object = None, ranks: int | None = None) -> Figure:
        """Gives the peak bytes of all the program's processes together. Makes a full run if there is none."""
        cell, _ = self._measured(threads, input, PROGRAM, ranks)
        self._gather(lambda sweep: () if whole_runs(sweep, cell) else needs.full_run(cell))
        if (peak := peak_memory(self._estimates, cell)) is None:
            raise NotMeasuredError(
                f"no peak memory at {self._sweep.describe(cell)}: {why_no_memory(self._estimates, cell)}"
            )
        return peak

    def output(self, threads: int = 1, input: object = None, ranks: int | None = None) -> Any:
        """Gives a full run's return value, or else its stdout. Makes a full run if there is none."""
        cell, _ = self._measured(threads, input, PROGRAM, ranks)
        where = self._sweep.describe(cell)
        if not self._extend:  # which also keeps a file's pickles from being loaded
            raise NotMeasuredError(f"no output at {where}: files hold none. Ask for it within the test.")
        self._gather(lambda sweep: () if outputs(sweep, cell) else needs.full_run(cell))
        if not (kept := outputs(self._sweep, cell)):
            raise NotMeasuredError(f"no output at {where}: no full run was made")
        return result_of(kept[0])

    @property
    def findings(self) -> list[Finding]:
        """Gives the causes of lost efficiency, largest first. May make further runs."""
        parts = dict.fromkeys(self._by_name.values()) or [self]
        return [finding for part in parts for finding in part._diagnosed.findings]

    @property
    def recommended_workers(self) -> int | None:
        """For a master-worker program: the fewest workers within 5% of the best time."""
        return diagnose(self._estimates).recommended_workers

    @property
    def losses(self) -> dict[str, float]:
        """Gives 1 - efficiency, split into serial, imbalance, synchronisation, overhead and inflation."""
        return self._diagnosed.losses

    @property
    def warnings(self) -> list[str]:
        """Reasons to distrust these figures."""
        parts = self._by_name.values() or [self]
        return list(dict.fromkeys(text for part in parts for text in part._sweep.warnings))

    @property
    def _sweep(self) -> Sweep:
        return self._estimates.sweep

    def _gather(self, wanted: Callable[[Sweep], Sequence[Need]]) -> None:
        if self._extend:
            self._estimates = Estimates(self._extend(wanted))

    @property
    def _diagnosed(self) -> Diagnosis:
        if self._diagnosis is None:
            self._gather(extra_runs.needed)
            self._diagnosis = diagnose(self._estimates)
        return self._diagnosis

    def _replayed(self, threads: int, value: object, region: Region, ranks: int | None) -> tuple[Cell, Keys]:
        cell = self._cell(threads, value, ranks)
        if not 1 <= cell.workers <= MAX_THREADS:
            raise NotMeasuredError(f"a replay has 1 to {MAX_THREADS} threads, not {cell.workers}")
        keys = self._keys(region, cell)
        if not self._estimates.is_baseline(cell):
            self._gather(lambda sweep: needs.replays(Estimates(sweep), cell, stats.FEWEST))
            self._gather(lambda sweep: self_check.needed(Estimates(sweep), cell))
        return cell, keys

    def _prediction(self, threads: int, value: object, region: Region, ranks: int | None) -> Prediction:
        cell, keys = self._replayed(threads, value, region, ranks)
        self._gather(lambda sweep: signs.needed(Estimates(sweep), cell))
        if not (found := signs.forecast(self._estimates, cell, keys).at(cell.workers)):
            why = why_no_replay(self._estimates, cell)
            raise NotMeasuredError(f"no prediction at {self._sweep.describe(cell)}: {why}")
        return found

    def _input(self, value: object) -> int:
        for index, given in enumerate(self._inputs):
            if given is value:
                return index
        labels, label = [text.strip() for text in self._sweep.inputs], input_label(value).strip()
        if label in labels:
            return labels.index(label)
        for index, given in enumerate(self._inputs):
            if isinstance(given, (int, float)) and isinstance(value, (int, float)) and given == value:
                return index
        raise NotMeasuredError(
            f"input {quoted(value)} was not measured. The inputs are: {', '.join(labels) or '(none)'}."
        )

    def _cell(self, threads: int, value: object, ranks: int | None) -> Cell:
        sweep = self._sweep
        every = sweep.asked
        if ranks is None and sweep.mpi:
            only_ranks = all(cell.threads == 1 for cell in every)
            counted = only_ranks and (threads > 1 or any(cell.ranks == 1 for cell in every))
            ranks, threads = (threads, 1) if counted else (max(cell.ranks for cell in every), threads)
        counts = (ranks or 1, threads)
        paired = [
            cell.input for cell in every if (cell.ranks, cell.threads) == counts and sweep.scaling == "weak"
        ]
        return Cell(
            self._input(value) if value is not None else paired[0] if paired else len(sweep.inputs) - 1,
            *counts,
        )

    def _keys(self, region: Region, cell: Cell) -> Keys:
        keys = self._estimates.judged if region is None else self._sweep.keys(str(region))
        if not keys:
            raise NotMeasuredError(self._sweep.no_such_region(str(region), cell))
        return keys

    def _measured(self, threads: int, value: object, region: Region, ranks: int | None) -> tuple[Cell, Keys]:
        sweep, cell = self._sweep, self._cell(threads, value, ranks)
        if cell in sweep.left_out:
            raise TooFewCoresError(f"{sweep.describe(cell)} was not measured: {sweep.why_left_out}")
        if not self._estimates.runs(cell):
            cells = [other for other in self._estimates.cells if other.input == cell.input]
            counts = ", ".join(
                f"{other.ranks}x{other.threads}" if sweep.mpi else str(other.threads) for other in cells
            )
            raise NotMeasuredError(
                f"{sweep.describe(cell)} was not measured. The counts there are: {counts or 'none'}."
            )
        keys = self._keys(region, cell)
        if not self._estimates.seconds(cell, keys):
            raise NotMeasuredError(sweep.no_such_region(str(region), cell))
        return cell, keys

    def _comparable(
        self, threads: int, value: object, region: Region, ranks: int | None
    ) -> tuple[Cell, Keys]:
        cell, keys = self._measured(threads, value, region, ranks)
        if not self._estimates.has_ratio(cell, keys):
            raise NotMeasuredError(f"there is no baseline to compare {self._sweep.describe(cell)} with")
        return cell, keys


def load(path: str | os.PathLike[str], test: str | None = None) -> Result:
    """Reads PaScal JSON or a stored record. `test` picks one of a record's tests, by part of its id."""
    sweeps = read_any(Path(path)).sweeps
    chosen = [sweep for sweep in sweeps if sweep.name == test] or [
        sweep for sweep in sweeps if (test or "") in sweep.name
    ]
    if len(chosen) != 1:
        hint = suggestion(test or "", [sweep.name for sweep in sweeps])
        raise FileError(f"{path} holds {len(chosen)} matching tests: name one with test=. {hint}")
    for fault in damage(chosen):
        raise FileError(fault)
    return Result(chosen[0], Path(path))
