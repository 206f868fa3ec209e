"""Sees an experiment through, so that whatever it finished is kept however it ends."""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import replace

from pytest_pascal.engine.job import Experiment, Job
from pytest_pascal.engine.notices import with_notices
from pytest_pascal.errors import AbsentKernelError, DryRun, OutOfTime, PascalError
from pytest_pascal.model import Sweep, Verdict
from pytest_pascal.verdicts.comparison import REGRESSION

ABSENT = "absent"  # the check of an error that says there is no such kernel


def error_verdict(error: PascalError) -> Verdict:
    headline, *details = str(error).splitlines() or [type(error).__name__]
    return Verdict(
        ABSENT if isinstance(error, AbsentKernelError) else "run", "error", headline, None, details
    )


def conduct(job: Job, experiment: Experiment, keep: Callable[[Sweep], None]) -> Sweep:
    ending: Verdict | None = Verdict("run", "error", "interrupted")
    late = False
    try:
        experiment.run()
        ending = None
    except PascalError as error:
        ending = error_verdict(error)
        raise
    except DryRun:
        ending = Verdict("run", "inconclusive", "a dry run measures nothing")
        raise
    except OutOfTime as error:
        ending, late = Verdict("run", "inconclusive", str(error)), True
        raise
    finally:
        sweep = experiment.sweep or Sweep(job.name, [], [], program=job.kernel.identity())
        sweep = with_notices(replace(sweep, verdicts=[ending], out_of_time=late) if ending else sweep)
        keep(sweep)
    return sweep


def with_caveats(sweep: Sweep, job: Job) -> Sweep:
    sweep = sweep.with_notes(*job.notes)
    if not (job.reference and job.reference.caveat and sweep.reference):
        return sweep
    caveat = job.reference.caveat
    verdicts = [
        replace(each, message=f"{each.message}; {caveat}") if each.check == REGRESSION else each
        for each in sweep.verdicts
    ]
    return replace(sweep, verdicts=verdicts).with_warnings(f"against {job.reference.name}, {caveat}")
