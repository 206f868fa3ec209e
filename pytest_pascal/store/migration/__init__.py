"""Brings a sweep of an earlier record version up to today's, with its figures as they were shown."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from pytest_pascal.model import Sweep
from pytest_pascal.store.migration.gauges import with_adjusted_times
from pytest_pascal.store.migration.steps import furthest_first, with_step_estimates

BY_TURNS, WITHOUT_THE_STEP_FIT = 3, 4  # the versions that changed how figures are formed


def migrated(sweep: Sweep, document: dict[str, Any], version: int) -> Sweep:
    """`document` is what the sweep was read from."""
    if sweep.reference:
        sweep = replace(sweep, reference=migrated(sweep.reference, document["earlier"], version))
    if version < WITHOUT_THE_STEP_FIT:
        sweep = with_step_estimates(replace(sweep, by_medians=sweep.by_medians or version < BY_TURNS))
    if version < BY_TURNS:
        sweep = with_adjusted_times(sweep, document)
    return replace(sweep, runs=furthest_first(sweep.runs))
