"""Needs the cluster of tests/slurm-local.sh around it: test_slurm.py provides that."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from pytest_pascal.cluster import experiment as experiment
from tests.conftest import EVEN, ROOT, with_serial
from tests.side_channel import TELL_IN_SHELL

SLURM = "--pascal-scheduler=slurm"
ROUND = 'int round = atoi(getenv("PASCAL_ROUND"));'
COUNTED = EVEN.replace("int n =", 'tell("run"); nap(100); int n =')


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def runs_made(side_channel):
    """Gives how many runs have begun so far."""
    told = []
    return lambda: told.extend(side_channel.take()) or len(told)


@pytest.fixture(autouse=True)
def empty_queue():
    yield
    wait_until(lambda: not slurm("squeue", "--noheader"))
    subprocess.run(
        ["scontrol", "update", "nodename=first,second", "state=resume"], capture_output=True, check=False
    )


def test_the_example_project_with_ranks_on_two_nodes(project):
    shutil.copytree(
        ROOT / "example_project",
        project.path,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns(".pascal", "build"),
    )
    reports = ["--pascal-html=out.html", "--pascal-markdown=out.md"]
    result = project.run(SLURM, "--ignore=package", "--pascal-repetitions=1", "--pascal-budget=0", *reports)
    assert "error:" not in result.stdout.str()
    result.stdout.fnmatch_lines(["*jobs: 0 queued, 0 running, 1 done*"])
    assert len(project.documents()) == 10
    documents = {document["config"]["pkg"]: document for document in project.documents()}
    assert set(documents["build/quadrature"]["data"]) == {"1;0;1", "2;0;1"}
    assert set(documents["string.f90"]["data"]) == {"1;0;1", "2;0;1", "4;0;1"}
    assert documents["string.f90"]["config"]["mpi_runtimer"] == "srun"
    assert set(documents["matmul.c"]["data"]) == {"1;0;1", "2;0;1", "1;1;1", "2;1;1"}
    assert set(documents["analyse"]["data"]) == {"1;0;1", "2;0;1"}
    assert "test_string" in (project.path / "out.html").read_text()
    assert "first,second" in slurm("squeue", "--states=all", "--noheader", "--format=%N")


@pytest.mark.parametrize("implementation", ["openmpi", "mpich"])
def test_ranks_get_their_cpus_on_each_node(project, monkeypatch, implementation):
    monkeypatch.setenv("MPICC", f"mpicc.{implementation}")
    kernel = """#include <mpi.h>
    int main(int argc, char **argv) {
        MPI_Init(&argc, &argv);
        FILE *log = fopen("nodes", "a");
        #pragma omp parallel
        fprintf(log, "%s/%d/%s ", getenv("SLURMD_NODENAME"), omp_get_num_procs(), getenv("FROM_SETUP"));
        fclose(log);
        MPI_Finalize();
    }"""
    project.test(
        "ranks=[2], repetitions=1, oversubscribe=False",
        "pascal.run(pascal.build('kernel.c', mpi=True))",
        kernel,
    )
    project.run(
        SLURM, "--pascal-setup=export FROM_SETUP='a;b'", "--pascal-partition=test", "--pascal-time-limit=5"
    ).assert_outcomes(passed=1)
    assert {"first/2/a;b", "second/2/a;b"} <= set((project.path / "nodes").read_text().split())


def test_a_loss_that_no_replay_shows_fails_against_copies_on_both_nodes(project, side_channel):
    kernel = """#include <mpi.h>
    int sched_getcpu(void);
    int main(int argc, char **argv) {
        int ranks;
        MPI_Init(&argc, &argv);
        MPI_Comm_size(MPI_COMM_WORLD, &ranks);
        if (ranks == 1 && atoi(getenv("PASCAL_COPIES")) > 1)
            tell("%s/%d", getenv("SLURMD_NODENAME"), sched_getcpu());
        nap(200); /* every rank repeats all the work */
        MPI_Finalize();
    }"""
    body = "pascal.run(pascal.build('kernel.c', mpi=True, openmp=False))"
    result = project.test(
        "threads=[1], ranks=[1, 4], min_efficiency=0.9, oversubscribe=False", body, kernel
    ).run(SLURM)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["efficiency 0.* is below min_efficiency 0.9 at 4 ranks*"])
    assert len(set(side_channel.take())) == 4


def test_jobs_run_side_by_side_after_one_build(project, side_channel):
    project.write("meet.sh", TELL_IN_SHELL + 'tell "$1"; until ls | grep -q all-here; do sleep 0.05; done')
    project.write("pytest.ini", "[pytest]\npascal_threads = 1\npascal_repetitions = 1\npascal_timeout = 60")
    project.write(
        "test_it.py",
        """
        def test_built(pascal):
            pascal.run(pascal.command("sh built.sh", build="cat meet.sh >>built.sh"), inputs=["a", "b"])
        import pytest
        @pytest.mark.parametrize("_", ["$(touch marker) '../x' <b>"])
        def test_other(pascal, _):
            pascal.run(pascal.command("sh meet.sh"), inputs=["c"])
        """,
    )
    with project.start(SLURM, "--pascal-exclusive=no", "-n2") as process:
        assert {side_channel.wait() for _ in "abc"} == set("abc")
        project.write("all-here", "")
        assert "2 passed" in process.communicate()[0]
    assert (project.path / "built.sh").read_text() == (project.path / "meet.sh").read_text()
    assert not any("marker)" in path.read_text() for path in project.path.glob(".pascal/jobs/*/*/job.sh"))


def test_jobs_and_ranks_start_from_the_same_files_and_leave_those_of_a_plain_run(project):
    kernel = """#include <mpi.h>
    int main(int argc, char **argv) {
        int rank;
        MPI_Init(&argc, &argv);
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        if (!rank && (!fopen("lock", "wx") || !fopen(argv[1], "wx"))) MPI_Abort(MPI_COMM_WORLD, 3);
        MPI_Barrier(MPI_COMM_WORLD);
        if (access("lock", F_OK)) MPI_Abort(MPI_COMM_WORLD, 4);
        MPI_Finalize();
    }"""
    body = """
    result = pascal.run(pascal.build('kernel.c', mpi=True, openmp=False))
    assert all(map(__import__("os").path.exists, ["lock", "first", "second"]))
    assert result.structural_efficiency(1, ranks=3) > 0
    """
    marker = "threads=[1], ranks=[1, 4], inputs=['first', 'second'], repetitions=1, budget=0"
    project.test(marker, body, kernel).run(SLURM).assert_outcomes(passed=1)


def test_a_job_at_its_time_limit_resumes(project, side_channel):
    """The last runs that finish are long, or the one that hangs would be ended before the job is."""
    length = 'nap(round > 2 && access("go", F_OK) ? 1e6 : 2000 * (round == 2));'
    waiting = COUNTED.replace('tell("run"); nap(100);', f'{ROUND} tell("%d", round); {length}')
    with project.test("repetitions=5, survey=False", kernel=waiting).start(SLURM) as first:
        wait_until(lambda: "3" in side_channel.take())
        job = slurm("squeue", "--noheader", "--format=%i")
        slurm("scontrol", "update", f"jobid={job}", "endtime=now+2")  # a limit cannot be under a minute
        text = first.communicate()[0]
    assert "TIMEOUT" in text or "DUE TO TIME LIMIT" in text
    assert len(project.documents()[0]["data"]) == 6
    project.write("go", "")
    project.run(SLURM, "--pascal-resume", "-v").stdout.fnmatch_lines(["*Resumed: 6 runs were kept*"])
    assert len(project.documents()[0]["data"]) == 10


def test_against_and_later_questions_work_inside_jobs(project):
    project.test(
        kernel=with_serial(0),
        body="assert pascal.run(pascal.build('kernel.c')).structural_efficiency(4) > 0.8",
    ).commit()
    project.run(SLURM).assert_outcomes(passed=1)
    project.write("kernel.c", with_serial(60))
    result = project.run(SLURM, "--pascal-against=HEAD")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["  changed: serial-section*", "*1 compared, 0 new, 0 missing"])


def test_a_cancelled_job_resumes_with_nothing_lost_and_nothing_stale(project, runs_made):
    project.test("repetitions=10, survey=False", kernel=COUNTED)
    with project.start(SLURM) as first:
        wait_until(lambda: runs_made() >= 8)
        slurm("scancel", *slurm("squeue", "--noheader", "--format=%i").split())
        text = first.communicate()[0]
    assert "CANCELLED" in text
    assert "--pascal-resume" in text
    before, kept = runs_made(), project.documents()[0]["data"]
    assert len(kept) >= 7
    project.run(SLURM, "--pascal-resume").assert_outcomes(passed=1)
    data = project.documents()[0]["data"]
    assert len(data) == 20
    assert runs_made() - before < 20 - 3
    assert (
        len({run["start_time"] for run in kept.values()} & {run["start_time"] for run in data.values()}) >= 4
    )

    project.write("kernel.c", COUNTED.replace("nap(100)", "nap(1)"))
    before = runs_made()
    project.run(SLURM, "--pascal-resume", "-v").stdout.fnmatch_lines(
        ["*not resumed: the kernel*has changed*"]
    )
    assert runs_made() - before >= 20


def test_ctrl_c_cancels_our_jobs_and_a_lost_connection_does_not(project, runs_made):
    project.test("repetitions=15", kernel=COUNTED)
    with project.start(SLURM) as interrupted:
        wait_until(lambda: runs_made() >= 2)
        interrupted.send_signal(signal.SIGINT)
        interrupted.communicate()
    wait_until(lambda: not slurm("squeue", "--noheader"))
    assert runs_made() < 25
    before = runs_made()
    with project.start(SLURM) as lost:
        wait_until(lambda: runs_made() >= before + 2)
        lost.kill()
    project.run(SLURM, "--pascal-resume").assert_outcomes(passed=1)
    assert len(project.documents()[0]["data"]) == 30
    assert 30 <= runs_made() - before < 45


def test_an_existing_allocation_is_used(project):
    project.test("repetitions=1, inputs=[10, 20]")
    jobs = slurm("squeue", "--states=all", "--noheader").count("\n")
    slurm("salloc", "--nodes=1", "--cpus-per-task=2", sys.executable, "-m", "pytest", SLURM)
    assert len(project.documents()[0]["data"]) == 4
    assert slurm("squeue", "--states=all", "--noheader").count("\n") <= jobs + 1


def test_the_command_line_and_its_dry_run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = [
        "run",
        "sleep",
        "-c",
        "1",
        "-i",
        "0.01,0.02",
        "-r",
        "2",
        "-o",
        "out.json",
        "--scheduler",
        "slurm",
    ]
    assert "2 job(s), 2.00 core-hours requested" in cli(*command, "--dry-run")[1]
    assert not Path("out.json").exists()
    assert cli(*command)[0] == 0
    assert len(json.loads(Path("out.json").read_text())["data"]) == 4


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--pascal-partition=nowhere", "invalid partition specified: nowhere"),
        ("--pascal-nodes=9", "PartitionNodeLimit|Node count specification invalid|PartitionConfig"),
        ("--pascal-setup=no-such-module", "no-such-module: command not found"),
    ],
)
def test_refusals_come_in_slurms_own_words(project, monkeypatch, flag, words):
    monkeypatch.setattr(experiment, "STUCK_SECONDS", 1)
    result = project.test("ranks=[1]").run(SLURM, flag)
    result.assert_outcomes(failed=1)
    result.stdout.re_match_lines([f".*({words})"])


def test_dead_nodes(project, monkeypatch):
    monkeypatch.setattr(experiment, "STUCK_SECONDS", 1)
    slurm("scontrol", "update", "nodename=first,second", "state=down", "reason=test")
    # The words depend on which of Slurm's schedulers looked at the job last.
    words = "cannot start.*(DOWN|ReqNodeNotAvail)|refused.*not available"
    project.test().run(SLURM).stdout.re_match_lines([f".*({words})"])


def test_a_folder_that_the_node_cannot_see(cli, monkeypatch):
    slurm("scontrol", "update", "nodename=first", "state=drain", "reason=test")
    monkeypatch.chdir(os.environ["SLURM_TEST_HIDDEN"])
    status, text = cli("run", "true", "-c", "1", "--scheduler", "slurm")
    assert (status, "the node cannot see that folder" in text) == (2, True)
