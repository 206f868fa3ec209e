"""The clock of budgets and deadlines, which a test that fakes the time cannot stop."""

# The plugin binds this name before any test runs, so patching the module `time` does not reach it.
# freezegun leaves this function alone, and time-machine changes it only for the wall clock.
from time import CLOCK_MONOTONIC, clock_gettime


def now() -> float:
    """Gives the seconds since a moment that all processes on this machine share."""
    return clock_gettime(CLOCK_MONOTONIC)
