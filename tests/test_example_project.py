import shutil
import subprocess

import pytest

from pytest_pascal.programs.compiled import Sources
from tests.conftest import ROOT, need

EXAMPLES = ROOT / "example_project"


@pytest.mark.parametrize(
    ("source", "arguments"),
    [
        ("kernels/matmul.c", ["60"]),
        ("kernels/raytracer.cpp", ["120"]),
        ("kernels/heat.c", ["41"]),
        ("kernels/primes.c", ["3", "50001"]),
        ("kernels/nbody.c", ["200"]),
        ("cmake_solver/quadrature.cpp", ["1000000"]),
        ("kernels/string.f90", ["3001"]),
        ("kernels/fire.c", ["300", "10"]),
    ],
)
def test_each_kernel_checks_its_own_result_in_a_full_run(tmp_path, monkeypatch, source, arguments):
    mpi = source.endswith(("string.f90", "fire.c"))
    need(*(["mpicc", "gfortran"] if mpi else []))
    program = Sources((EXAMPLES / source,), tmp_path, mpi=mpi).prepare(tmp_path, mpi)
    for name in (
        "OMPI_ALLOW_RUN_AS_ROOT",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM",
        "OMPI_MCA_rmaps_base_oversubscribe",
    ):
        monkeypatch.setenv(name, "1")
    launcher = [*program.mpi.launcher, "-n", "3"] if mpi else []
    done = subprocess.run([*launcher, *program.argv, *arguments], capture_output=True, text=True, check=True)
    assert done.stdout.strip().endswith(": correct")


def test_it_runs_without_an_error(project):
    """Whether it scales here is for benchmarks/ to say."""
    shutil.copytree(
        EXAMPLES, project.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".pascal", "build")
    )
    result = project.run(
        "test_threads.py",
        "--pascal-rate=0.2",
        "--pascal-repetitions=1",
        "--pascal-budget=0",
        "--pascal-oversubscribe",
    )
    assert " error: " not in result.stdout.str()
    assert len(project.documents()) >= 7
