"""Chooses where jobs run."""

from __future__ import annotations

import functools
import os
from dataclasses import replace

from pytest_pascal.cluster.experiment import ClusterExperiment
from pytest_pascal.cluster.slurm import Slurm
from pytest_pascal.engine.dry_run import DryExperiment
from pytest_pascal.engine.experiment import LocalExperiment
from pytest_pascal.engine.job import Backend
from pytest_pascal.settings.cluster import ClusterSettings


def backend_for(cluster: ClusterSettings) -> Backend:
    if cluster.scheduler == "local":
        return DryExperiment if cluster.dry_run else LocalExperiment
    in_allocation = "SLURM_JOB_ID" in os.environ  # whose CPUs two jobs must not share
    return functools.partial(
        ClusterExperiment, cluster=replace(cluster, max_jobs=1) if in_allocation else cluster, scheduler=Slurm
    )
