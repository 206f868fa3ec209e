import shutil

import pytest
from spectra import analyse

pytestmark = pytest.mark.pascal(min_efficiency=0.7)


@pytest.mark.pascal(inputs=[500, 750])
def test_matmul(pascal):
    pascal.run(pascal.build("kernels/matmul.c"))


@pytest.mark.pascal(inputs=[900], max_error=0.1)
def test_raytracer(pascal):
    pascal.run(pascal.build("kernels/raytracer.cpp"))


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="one thread gets the sky, and is done at once")
@pytest.mark.pascal(inputs=[900])
def test_raytracer_with_fixed_shares(pascal):
    """Run with --runxfail to see the failure, and its diagnosis."""
    pascal.run(pascal.build("kernels/raytracer.cpp", flags=["-DFIXED_SHARES"]))


@pytest.mark.pascal(inputs=[600])
def test_heat(pascal):
    pascal.run(pascal.build("kernels/heat.c"))


@pytest.mark.pascal(inputs=["__nt__ 3000000"], min_structural_efficiency={16: 0.7})
def test_primes(pascal):
    pascal.run(pascal.build("kernels/primes.c", openmp=False))


@pytest.mark.pascal(inputs=[2000])
def test_nbody_without_marks(pascal):
    result = pascal.run(pascal.build("kernels/nbody.c"))
    assert result.time(threads=1, region=1) > 10 * result.time(threads=1, region=2)  # forces, then moves


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
def test_built_by_cmake(pascal):
    build = "cmake -B build -DCMAKE_BUILD_TYPE=RelWithDebInfo && cmake --build build"
    pascal.run(pascal.command("build/quadrature", build=build, cwd="cmake_solver"))


@pytest.mark.pascal(inputs=[300], min_efficiency=0.6)
def test_numpy(pascal):
    pascal.run(analyse)
