"""What compilers, Python, thread pools, MPI and Slurm really do."""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl

from pytest_pascal.cluster import parts, slurm
from pytest_pascal.cluster.scheduler import Resources
from pytest_pascal.model import Cell
from pytest_pascal.programs.command import Command
from pytest_pascal.programs.mpi import OPEN_MPI, Mpi
from pytest_pascal.programs.python_child import pools
from pytest_pascal.report.history import segment_ends
from pytest_pascal.run.placement import Place, launcher
from pytest_pascal.settings.cluster import ClusterSettings
from tests.conftest import ROOT, need
from tests.scripted import ScriptedKernel, machine, scripted_job

ONCE = "repetitions=1, instrument='none'"
JOBLIB = """
import joblib, numpy, threadpoolctl
def sizes():
    return numpy and {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
def kernel(threads, _):
    assert sizes() == {threads}
    assert joblib.Parallel(threads)(joblib.delayed(sizes)() for _ in range(2)) == [{1}, {1}]
"""


def status_of(sources, tmp_path):
    return subprocess.run(sources.prepare(tmp_path / "cache", mpi=False).argv, check=False).returncode


@pytest.mark.parametrize(
    ("name", "code", "flags", "status"),
    [
        ("a.f90", (ROOT / "tests/cases/comment_backslash.f90").read_text(), ["-DUNUSED"], 0),
        ("a.f90", "! reads data/*.txt, N of them\nstop 4\n! and */out\nend", ["-DN=1"], 4),
        ("a.f90", "#ifdef FAST\nstop 4\n#endif\nend", [], 0),
        ("a.f90", "#ifdef FAST\nstop 4\n#endif\nend", ["-DFAST"], 4),
        ("a.f90", "stop SIZE\nend", ["-D", "SIZE=5"], 5),
        ("a.f90", "\nstop __LINE__\nend", [], 2),
        ("a.F90", "stop /* as in C */ 6\nend", [], 6),
    ],
    ids=range(7),
)
def test_fortran_is_preprocessed_only_where_it_is_meant_to_be(kernel, tmp_path, name, code, flags, status):
    need("gfortran")
    assert status_of(kernel(code + "\n", name, flags), tmp_path) == status


def test_the_cache_follows_fortran_includes_without_the_preprocessor(kernel, tmp_path):
    need("gfortran")
    (tmp_path / "inc").mkdir()
    (tmp_path / "outer.inc").write_text('INCLUDE "inner.inc"\n')
    for status in (3, 4):
        (tmp_path / "inc/inner.inc").write_text(f"stop {status}\n")
        assert status_of(kernel("include 'outer.inc'\nend\n", "a.f90", ["-Iinc"]), tmp_path) == status


def test_a_nested_kernel_may_slice(project):
    body = f"""
        def kernel(threads, text):
            assert (lambda: text[1:])() == text[1:3] == "bc"
        pascal.run(kernel, inputs=["abc"], threads=[1], {ONCE})
    """
    project.test(body=body).run().assert_outcomes(passed=1)


@pytest.mark.parametrize(
    ("folder", "package"), [("checks/deep", False), ("checks/deep", True), ("test/v1.0", False)]
)
def test_importlib_mode_with_tests_in_folders(project, folder, package):
    for name in ("verdicts/__init__.py", "verdicts/deep/__init__.py") if package else ():
        project.write(name, "")
    project.write(f"{folder}/test_it.py", f"""
        import multiprocessing
        class Size: n = 3
        def double(n): return 2 * n
        def kernel(threads, size):
            if {"." not in folder}:
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    assert pool.map(double, [size.n]) == [6]
        def test_it(pascal):
            pascal.run(kernel, inputs=[Size()], threads=[1], {ONCE})
            pascal.run(lambda threads, size: double(size.n), inputs=[Size()], threads=[1], {ONCE})
    """)  # fmt: skip
    # Not `python -m pytest`, which puts the project on the path.
    command = [Path(sys.executable).with_name("pytest"), "--import-mode=importlib"]
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("size", "least", "most", "is_error"),
    [(1, 1, 1, False), (64, 1, 64, False), (3, 1, 64, True), (200, 200, 200, True)],
    ids=["serial", "capped", "set by the kernel", "fixed"],
)
def test_a_pool_need_only_be_as_large_as_it_can_be(monkeypatch, size, least, most, is_error):
    pool = {"filepath": "libblas.so", "num_threads": size, "internal_api": "flexiblas"}
    monkeypatch.setattr(threadpoolctl, "threadpool_info", lambda: [pool])
    monkeypatch.setattr(pools, "_limit", lambda n: pool.update(num_threads=max(least, min(n, most))))
    if is_error:
        with pytest.raises(SystemExit, match=f"has {size} threads, not the 128"):
            pools.check_pools(128)
    else:
        pools.check_pools(128)


def test_thread_check_turns_the_pool_check_off(project):
    body = "import numpy, threadpoolctl as p\npascal.run(lambda *_: numpy and p.threadpool_limits(3))"
    project.test(f"threads=[1], {ONCE}", body).run().assert_outcomes(failed=1)
    project.run("--pascal-thread-check=false").assert_outcomes(passed=1)


def test_joblibs_workers_share_the_count(project):
    project.write("script.py", JOBLIB + "import sys; kernel(int(sys.argv[1]), None)")
    project.write("test_it.py", JOBLIB + f"""
import sys
def test_callable(pascal): pascal.run(kernel, {ONCE})
def test_script(pascal): pascal.run(pascal.command([sys.executable, "script.py", "__nt__"]), {ONCE})
""")  # fmt: skip
    project.spawn().assert_outcomes(passed=2)


def test_a_run_keeps_the_users_mpi_settings_and_drops_a_launchers(measure, tmp_path, monkeypatch):
    kept = ["PMIX_MCA_gds", "OMPI_MCA_orte_tmpdir_base", "OMPI_MCA_orte_launch_agent", "OMPI_MCA_btl"]
    dropped = ["PMIX_RANK", "PMIX_SERVER_URI2", "OMPI_MCA_ess", "OMPI_MCA_orte_launch"]
    dropped += [f"OMPI_MCA_orte_{name}" for name in ("hnp_uri", "ess_num_procs", "top_session_dir")]
    for name in (*kept, *dropped, "POLARS_MAX_THREADS"):
        monkeypatch.setenv(name, "7")
    command = Command(("sh", "-c", "env > env$OMP_NUM_THREADS"), tmp_path)
    measure(command, repetitions=1, instrument="none")
    env = dict(line.partition("=")[::2] for line in (tmp_path / "env2").read_text().splitlines())
    assert [name for name in (*kept, *dropped) if name in env] == kept
    assert env["POLARS_MAX_THREADS"] == env["JULIA_NUM_THREADS"] == env["OPENBLAS_NUM_THREADS"] == "2"


@pytest.mark.parametrize(("ranks", "threads", "apart"), [(2, 2, True), (4, 1, True), (4, 2, False)])
def test_srun_keeps_workers_on_cores_of_their_own_while_they_fit(ranks, threads, apart):
    node = machine(8, alike=4, physical=4)
    words = launcher(Mpi(OPEN_MPI, ("srun",), Path()), Cell(0, ranks, threads), Place(), node, {})
    assert ("--threads-per-core=1" in words) == apart


@pytest.mark.parametrize(
    ("node", "settings", "asked"),
    [
        ("128|2|32", {"threads": [8]}, (1, 16)),
        ("128|2|32", {"ranks": [128]}, (2, 128)),
        ("64|2|32", {"threads": [8]}, (1, 8)),
    ],
)
def test_a_job_asks_for_a_core_for_each_worker(monkeypatch, tmp_path, node, settings, asked):
    monkeypatch.setattr(slurm, "_ask", lambda *_: f"other|4|1|1\nmain*|{node}\n")
    scheduler = slurm.Slurm(cluster := ClusterSettings(exclusive=False), tmp_path)
    job = scripted_job(ScriptedKernel(), **settings)
    assert parts.resources(job, cluster, scheduler.node_cpus(), scheduler.cpus_per_core()) == Resources(
        *asked
    )


def test_limits_on_one_job_never_clear_but_those_on_a_total_do():
    never = ["QOSMaxWallDurationPerJobLimit", "AssocMaxCpuPerJobLimit", "QOSMaxMemoryPerNode", "QOSMinGRES"]
    later = ["QOSMaxJobsPerUserLimit", "QOSMaxNodePerUserLimit", "AssocMaxJobsLimit", "AssocGrpCpuLimit"]
    assert [reason for reason in never + later if slurm.HOPELESS.search(f"PENDING ({reason})")] == never


def test_benchmark_enable_overrides_benchmark_disable(project):
    project.test("threads=[1]", "pascal.run(pascal.command('true'))")
    project.spawn("--benchmark-disable", "--benchmark-enable", "--benchmark-json=out.json")
    assert len(json.loads((project.path / "out.json").read_text())["benchmarks"]) == 1


@pytest.mark.parametrize("seed", range(10))
def test_change_points_are_the_best_of_all_cuts(seed):
    signal = np.random.default_rng(seed).normal(np.repeat([0, 2, 1], 3), 0.5)

    def cost(ends):
        return sum(part.var() * len(part) + 0.7 for part in np.split(signal, ends[:-1]))

    cuts = [[*inner, 9] for size in range(9) for inner in itertools.combinations(range(1, 9), size)]
    assert segment_ends(signal, 0.7) == min(cuts, key=cost)
