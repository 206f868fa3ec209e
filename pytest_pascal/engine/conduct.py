"""Sees an experiment through, so that whatever it finished is kept however it ends."""

from __future__ import annotations

from collections.abc import Callable

from pytest_pascal.engine.job import Experiment, Job
from pytest_pascal.engine.notices import add_remarks
from pytest_pascal.errors import AbsentKernelError, DryRun, PascalError
from pytest_pascal.model import Sweep, Verdict

ABSENT = "absent"  # the check of an error that says there is no such kernel


def error_verdict(error: PascalError) -> Verdict:
    headline, *details = str(error).splitlines() or [type(error).__name__]
    return Verdict(
        ABSENT if isinstance(error, AbsentKernelError) else "run", "error", headline, None, details
    )


def conduct(job: Job, experiment: Experiment, keep: Callable[[Sweep], None]) -> Sweep:
    ending: Verdict | None = Verdict("run", "error", "interrupted")
    try:
        experiment.run()
        ending = None
    except PascalError as error:
        ending = error_verdict(error)
        raise
    except DryRun:
        ending = Verdict("run", "inconclusive", "a dry run measures nothing")
        raise
    finally:
        sweep = (
            experiment.sweeps[0]
            if experiment.sweeps
            else Sweep(job.name, [], [], program=job.kernel.identity())
        )
        if ending:
            sweep.verdicts = [ending]
        add_remarks(sweep)
        keep(sweep)
    return sweep
