"""Starts a real Slurm, and runs tests/on_slurm inside it."""

import os
import subprocess
import sys

import pytest

from tests.conftest import ROOT, need

NAMESPACES = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]


def test_on_a_real_slurm():
    need("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare", "mpicc", "gfortran")
    if os.geteuid() or len(os.sched_getaffinity(0)) < 2:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("a local Slurm needs root and two cores")
    inner = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "tests/on_slurm"]
    done = subprocess.run(
        [*NAMESPACES, "bash", "tests/slurm-local.sh", *inner],
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=900,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout.splitlines()[-1]
