"""The package builds without a compiler, and for another processor."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from pytest_pascal.trace import tracefile
from pytest_pascal.trace.events import Kind
from tests.conftest import ROOT, need, write_source
from tests.test_hooks import totals

CROSS_COMPILER = "aarch64-linux-gnu-gcc"
OPENMP = """
int main(void) {
    int sum = 0;
    pascal_start(1);
    for (int step = 0; step < 3; step++) {
        #pragma omp parallel for schedule(dynamic)
        for (int i = 0; i < 10; i++) {
            #pragma omp critical
            sum += i;
        }
    }
    pascal_stop(1);
    printf("%d", sum);
}
"""


@pytest.fixture
def unpacked_wheel(tmp_path):
    def build(platform="linux", **env):
        source = tmp_path / "source"
        for name in ("native", "pytest_pascal"):
            shutil.copytree(
                ROOT / name, source / name, ignore=shutil.ignore_patterns("_native", "__pycache__")
            )
        for name in ("setup.py", "pyproject.toml", "README.md"):
            shutil.copy(ROOT / name, source)
        # Only setup.py is told of the other system, since setuptools would look for its modules.
        script = source / "setup.py"
        script.write_text(script.read_text().replace("sys.platform", repr(platform)))
        code = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
        subprocess.run([sys.executable, "-c", code], cwd=source, env=os.environ | env, check=True)
        (wheel,) = source.glob("dist/*.whl")
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(tmp_path / "site")
        return tmp_path / "site"

    return build


def test_no_compiler_is_started_on_another_system(unpacked_wheel):
    native = unpacked_wheel("win32", CC="false") / "pytest_pascal" / "_native"
    assert {path.name for path in native.iterdir()} == {"include", "mpi", "prices", "cmake"}


def test_without_a_compiler_only_scalability_tests_fail(unpacked_wheel, project, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(unpacked_wheel(CC="no-such-cc")))
    project.test().write("test_plain.py", "def test_plain(): ...")
    result = project.spawn()
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(["*without its C runtime: 'no-such-cc' could not be started*a C compiler*"])


def test_the_hooks_record_openmp_on_aarch64(unpacked_wheel, tmp_path):
    need(CROSS_COMPILER, "qemu-aarch64")
    site = unpacked_wheel(CC=CROSS_COMPILER, AR="aarch64-linux-gnu-ar", CFLAGS="-Werror")
    native, program, traces = site / "pytest_pascal" / "_native", tmp_path / "program", tmp_path / "traces"
    assert not (native / "build-failure.txt").exists()
    source = write_source(tmp_path / "program.c", OPENMP)
    flags = [f"-I{native}/include", f"-L{native}", f"-Wl,-rpath,{native}", "-lmpascalops"]
    subprocess.run([CROSS_COMPILER, "-O2", "-fopenmp", source, *flags, "-o", program], check=True)
    traces.mkdir()
    emulator = [
        "qemu-aarch64",
        "-L",
        "/usr/aarch64-linux-gnu",
        "-E",
        f"LD_PRELOAD={native}/libpascal_hooks.so",
    ]
    env = {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive", "PASCAL_RECORD_CALLS": "1"}
    env |= {"PASCAL_TRACE": str(traces), "PATH": os.environ["PATH"]}
    assert subprocess.check_output([*emulator, program], env=env, text=True, timeout=60) == "135"
    (process,) = tracefile.read_folder(traces)
    counts = totals(process)
    assert process.fault() is None
    assert [counts[kind] for kind in (Kind.REGION, Kind.PARALLEL, Kind.TEAM_WORK, Kind.LOCK_HOLD)] == [
        1,
        3,
        6,
        30,
    ]
