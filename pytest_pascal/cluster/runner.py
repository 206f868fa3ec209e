"""Chooses where jobs run."""

from __future__ import annotations

import functools
import os
from dataclasses import replace

from pytest_pascal.cluster.slurm import Slurm
from pytest_pascal.cluster.study import ClusterStudy
from pytest_pascal.engine.job import Runner
from pytest_pascal.engine.study import LocalStudy
from pytest_pascal.settings.cluster import ClusterSettings


def runner_for(cluster: ClusterSettings) -> Runner:
    if cluster.scheduler == "local":
        return LocalStudy
    in_allocation = "SLURM_JOB_ID" in os.environ  # whose CPUs two jobs must not share
    return functools.partial(
        ClusterStudy, cluster=replace(cluster, max_jobs=1) if in_allocation else cluster, scheduler=Slurm
    )
