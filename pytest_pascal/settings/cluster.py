"""Where to measure, and what to ask of a cluster."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from pytest_pascal.errors import SettingError
from pytest_pascal.settings.measuring import MAX_RANKS
from pytest_pascal.settings.parsers import choice_setting, parsed, setting, switch, whole, within


def _name(value: object) -> str:
    if not re.fullmatch(r"[\w.,:+@-]+", str(value).strip()):  # it goes into a job script
        raise ValueError
    return str(value).strip()


def _minutes(value: object) -> float:
    """Slurm's forms: minutes, minutes:seconds, hours:minutes:seconds, and days-hours[:minutes[:seconds]]."""
    days, dash, rest = str(value).strip().rpartition("-")
    parts = [within(0, 1e6, low_included=True)(part) for part in rest.split(":")]
    scales = (60, 1, 1 / 60) if dash or len(parts) > 2 else (1, 1 / 60)
    minutes = sum(part * scale for part, scale in zip(parts, scales[: len(parts)], strict=True))
    return within(0, 1e6)(minutes + 1440 * (whole(days, 365, 0) if dash else 0))


def _lines(value: object) -> tuple[str, ...]:
    texts = value if isinstance(value, (list, tuple)) else [value]
    return tuple(line.strip() for text in texts for line in str(text).splitlines() if line.strip())


@dataclass(frozen=True)
class ClusterSettings:
    scheduler: str = choice_setting("local", "where to measure", "local", "slurm")
    partition: str | None = setting(None, _name, "a name", "the cluster's partition")
    account: str | None = setting(None, _name, "a name", "the account to charge")
    time_limit: float = setting(
        30.0, _minutes, "minutes, or hours:minutes:seconds", "limit for each job (default 30)"
    )
    nodes: int | None = setting(
        None,
        lambda value: whole(value, MAX_RANKS),
        "a whole number",
        "nodes for an MPI job (default: as the ranks need)",
    )
    exclusive: bool = setting(True, switch, "true or false", "keep other jobs off the nodes (default true)")
    setup: tuple[str, ...] = setting(
        (), _lines, "shell lines, such as module load gcc", "run on the node first"
    )
    max_jobs: int = setting(4, lambda value: whole(value, 1000), "a whole number", "jobs at once (default 4)")
    dry_run: bool = False
    resume: bool = False


CLUSTER_SPECS = {spec.name: spec.metadata for spec in fields(ClusterSettings) if spec.metadata}


def resolve_cluster(values: Mapping[str, object], dry_run: bool, resume: bool) -> ClusterSettings:
    given: dict[str, Any] = {
        name: parsed(name, CLUSTER_SPECS[name], value, "the cluster options")
        for name, value in values.items()
    }
    cluster = ClusterSettings(**given, dry_run=dry_run, resume=resume)
    if cluster.scheduler == "local" and resume:
        raise SettingError("a resume is for cluster jobs: choose the scheduler slurm too")
    return cluster
