"""A sweep's predictions, in words."""

from __future__ import annotations

from dataclasses import dataclass

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.model import Cell, largest
from pytest_pascal.prediction.forecast import Prediction, best_of, burdens_of
from pytest_pascal.prediction.prices import BUILT_IN
from pytest_pascal.prediction.signs import forecast, why_optimistic

SHOWN_COUNT = 64  # at which a slowdown is told, unless the best count is as large
NOTABLY_SLOWER = 1.15
NOTABLE_CHARGE = 0.05  # of the predicted time
SHOWN_CHARGES = 2


def charge_lines(prediction: Prediction) -> list[str]:
    notable = (
        each for each in prediction.charges[:SHOWN_CHARGES] if each.seconds > NOTABLE_CHARGE * prediction.time
    )
    return [
        f"{each.what} take {each.seconds / prediction.time:.0%} of the predicted time" for each in notable
    ]


def target_name(estimates: Estimates) -> str:
    return (estimates.sweep.target or BUILT_IN).name


@dataclass(frozen=True)
class Outlook:
    cell: Cell  # the largest that was replayed
    curve: list[Prediction]
    unit: str
    target: str
    why_optimistic: str

    @property
    def slowdown(self) -> str:
        """Says where more workers make it slower. It is empty if they never do."""
        best = best_of(self.curve)
        beyond = [each for each in self.curve if each.cell.workers > best.cell.workers]
        slower = [each for each in beyond if each.time > NOTABLY_SLOWER * best.time]
        if not slower:
            return ""
        shown = next((each for each in slower if each.cell.workers >= SHOWN_COUNT), slower[-1])
        unit = self.unit.removesuffix("s") if best.cell.workers == 1 else self.unit
        slowdown = f"{shown.time / best.time:.1f} times slower at {shown.cell.workers}"
        return f"fastest at {best.cell.workers} {unit}; {slowdown}"

    def lines(self) -> list[str]:
        values = ", ".join(f"{each.cell.workers}: {each.efficiency:.2f}" for each in self.curve[1:])
        own = next(each for each in self.curve if each.cell == self.cell)
        lines = [f"Predicted efficiency on {self.target}, by count: {values}"]
        lines += [f"It is predicted to be {self.slowdown}."] if self.slowdown else []
        lines += [f"At {self.cell.workers} {self.unit}, {line}." for line in charge_lines(own)]
        return lines + (
            [f"The prediction is optimistic: {self.why_optimistic}."] if self.why_optimistic else []
        )


def outlook(estimates: Estimates) -> Outlook | None:
    """Gives the predictions, if a count beyond the timed ones was replayed."""
    sweep, most = estimates.sweep, max((cell.workers for cell in estimates.cells), default=0)
    replayed = {run.cell for run in sweep.replay_runs if run.bounds and run.cell.workers > most}
    judged = {verdict.cell for verdict in sweep.verdicts}
    cell = largest(replayed & judged or replayed)
    if not cell or sweep.steps_only or burdens_of(estimates, cell) is None:
        return None
    if not (curve := forecast(estimates, cell).curve()):
        return None
    unit = "ranks" if sweep.mpi else "threads"
    return Outlook(cell, curve, unit, target_name(estimates), why_optimistic(estimates, cell))
