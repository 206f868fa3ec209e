"""Rules about what a large machine charges for, which no run here shows."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from pytest_pascal.diagnosis.contention_rules import HOLD_IT_LESS
from pytest_pascal.diagnosis.directives import EXCLUSIVE, REGION, TASK, WORK_SHARING
from pytest_pascal.diagnosis.facts import Case, Fact, Finding, rule
from pytest_pascal.diagnosis.idle_rules import START_UP, starting_line
from pytest_pascal.diagnosis.inflation_rules import OWN_VARIABLE
from pytest_pascal.model.replay import Operation
from pytest_pascal.prediction.outlook import target_name
from pytest_pascal.prediction.signs import forecast
from pytest_pascal.stats import SHORTEST
from pytest_pascal.trace.accounting import LATE_START

FEWER_MEETINGS = ("fine-grain", "Do more between two of them, or use fewer threads there")
FEWER_MESSAGES = ("fine-grain", "Join small messages into larger ones, and send less")
KEEP_THEM = (START_UP, "Start the workers once and keep them, or start fewer")
CAUSES = {
    Operation.REGION: ("fine-grain", "Join them into fewer, larger regions, or use fewer threads there"),
    Operation.BARRIER: FEWER_MEETINGS,
    Operation.THREAD_BARRIER: FEWER_MEETINGS,
    Operation.REDUCTION: FEWER_MEETINGS,
    Operation.THREAD_START: KEEP_THEM,
    Operation.PROCESS_START: KEEP_THEM,
    Operation.MESSAGE: FEWER_MESSAGES,
    Operation.COLLECTIVE: FEWER_MESSAGES,
    Operation.LOCK: ("lock-contention", HOLD_IT_LESS),
    Operation.CHUNK: ("fine-grain", "Use larger chunks"),
    Operation.TASK: ("fine-grain", "Stop making tasks below a certain size"),
    Operation.ATOMIC: ("shared-write", OWN_VARIABLE),
}


@rule("charges")
def charges(case: Case) -> Iterator[Fact]:
    """Gives each charge the efficiency that the program would gain without it."""
    estimates = case.estimates
    if estimates.runs(case.cell) or not (predicted := forecast(estimates, case.cell).at(case.cell.workers)):
        return
    for charge in predicted.charges:
        if CAUSES[charge.burden.operation][0] == START_UP and case.idle(LATE_START):
            continue  # The replay has shown that already.
        (cause, remedy), share = CAUSES[charge.burden.operation], charge.seconds / predicted.time
        place = case.callers.of(charge.burden.location) or (starting_line(case) if cause == START_UP else "")
        place = case.sources.nearest(place, REGION | WORK_SHARING | TASK | EXCLUSIVE, 1)
        what = charge._replace(burden=replace(charge.burden, location=place)).what
        yield Finding(
            f"on {target_name(estimates)}, {what} would take {share:.0%} of the time",
            cause,
            predicted.efficiency * share / max(1 - share, SHORTEST),
            place,
            remedy,
        )
