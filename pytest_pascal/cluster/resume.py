"""Whether what an earlier job measured still stands."""

from __future__ import annotations

import contextlib
import os

from pytest_pascal.engine.job import Job
from pytest_pascal.files import digest
from pytest_pascal.git import GitError, Repository
from pytest_pascal.programs.command import Command
from pytest_pascal.programs.toolchain import stamp
from pytest_pascal.settings.cluster import ClusterSettings
from pytest_pascal.settings.inputs import input_label, input_text


def resume_key(job: Job, cluster: ClusterSettings) -> str:
    """Says what must be the same for runs to be resumed. The node also checks the kernel that it builds."""
    words = [word for value in job.settings.inputs for word in input_text(value).split()]
    folders = {job.root, getattr(job.kernel, "folder", job.root), getattr(job.kernel, "cwd", job.root)}
    files = sorted(
        stamp(folder / word) for folder in folders for word in words if os.path.isfile(folder / word)
    )
    kernel: tuple[object, ...] = job.kernel.identity(), getattr(job.kernel, "env", None)
    with contextlib.suppress(GitError):  # a script or a library can change under a program that does not
        kernel += (Repository.around(job.root).state(),) if isinstance(job.kernel, Command) else ()
    measured = [
        getattr(job.settings, name)
        for name in (
            "threads",
            "ranks",
            "inputs",
            "rate",
            "survey",
            "estimator",
            "instrument",
            "scaling",
            "region",
        )
    ]
    return digest(
        measured,
        [input_label(value) for value in job.settings.inputs],
        kernel,
        files,
        job.reference and job.reference.name,
        job.gaps,
        cluster.setup,
        cluster.partition,
    )
