import shutil

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("mpicc"), reason="needs MPI")


@pytest.mark.skipif(not shutil.which("gfortran"), reason="needs gfortran")
@pytest.mark.pascal(ranks=[1, 2, 4], min_efficiency={2: 0.6})
def test_string(pascal):
    """Four ranks are left out on a small machine, and span nodes on a cluster of them."""
    pascal.run(pascal.build("kernels/string.f90", mpi=True, openmp=False))


@pytest.mark.pascal(ranks=[3, 8], inputs=["1000 60 sleep"], oversubscribe=True, repetitions=2)
def test_fire_wants_few_workers(pascal):
    result = pascal.run(pascal.build("kernels/fire.c", mpi=True, openmp=False))
    assert 2 <= result.recommended_workers <= 6
