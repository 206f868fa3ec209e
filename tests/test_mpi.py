"""Both MPIs, for real."""

import os
import shutil

import pytest

from pytest_pascal.errors import RunError
from pytest_pascal.model import Need, RunKind, RunSpec
from pytest_pascal.programs.command import Command
from tests.conftest import ROOT, line_of, need


def mpi_program(body):
    return f"""#include <mpi.h>
    int main(int argc, char **argv) {{
        int rank, ranks; double data[100] = {{0}};
        MPI_Init(&argc, &argv); MPI_Comm_rank(MPI_COMM_WORLD, &rank); MPI_Comm_size(MPI_COMM_WORLD, &ranks);
        {body}
        MPI_Finalize();
    }}"""


@pytest.fixture(params=["openmpi", "mpich"])
def implementation(request, monkeypatch):
    need(f"mpicc.{request.param}")
    monkeypatch.setenv("MPICC", f"mpicc.{request.param}")
    return request.param


@pytest.fixture
def ranks(implementation, measure, kernel):
    def run(body, more="", **settings):
        return measure(
            kernel(mpi_program(body) + "\n" + more, mpi=True),
            **{"threads": [1], "ranks": [1, 2], "repetitions": 1, **settings},
        )

    return run


def test_ranks_by_threads_without_the_launchers_time(ranks):
    body = """
        #pragma omp parallel for
        for (int i = 0; i < 8 / ranks; i++) nap(50);
    """
    result = ranks(body, threads=[1, 2])
    assert result.time(1, ranks=1) == pytest.approx(0.42, abs=0.08)
    assert result.speedup(2, ranks=2) > 2.5


@pytest.mark.clock
@pytest.mark.parametrize(("second", "part"), [(0, "serial"), (40, "imbalance")])
def test_waiting_for_a_rank_with_more_work_is_no_communication(ranks, second, part):
    body = f"""for (int step = 0; step < 3; step++) {{
        for (int own = rank; own < 2; own += ranks) nap(own ? {second} : 120);
        MPI_Bcast(data, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    }}"""
    losses = ranks(body, repetitions=3).losses
    assert max(losses, key=losses.get) == part
    assert losses["synchronisation"] < losses[part] / 2


def test_messages_have_peer_size_and_call_site_through_any_communicator(ranks):
    body = """
        MPI_Comm backwards; MPI_Request requests[2];
        MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &backwards);
        if (rank == 0) { nap(100); MPI_Send(data, 10, MPI_DOUBLE, 0, 5, backwards); }
        if (rank) MPI_Recv(data, 99, MPI_DOUBLE, MPI_ANY_SOURCE, MPI_ANY_TAG, backwards, MPI_STATUS_IGNORE);
        if (rank == 0) MPI_Irecv(data, 100, MPI_DOUBLE, 1, 6, MPI_COMM_WORLD, requests);
        if (rank == 1) { nap(60); MPI_Isend(data, 3, MPI_DOUBLE, 0, 6, MPI_COMM_WORLD, requests); }
        MPI_Waitall(0, NULL, NULL); MPI_Waitall(1, requests, MPI_STATUSES_IGNORE);
        if (rank == 1) nap(40);
        MPI_Allreduce(MPI_IN_PLACE, data, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    """
    account = ranks(body, ranks=[2]).sweep.runs[0].breakdown

    def at(text):
        return f"kernel.c:{line_of(mpi_program(body), text) + 1}"

    assert [(m.sender, m.receiver, m.bytes, m.location) for m in account.messages] == [
        (0, 1, 80, at("MPI_Send")),
        (1, 0, 24, at("MPI_Isend")),
    ]
    assert [(loss.cause, loss.location, loss.worker, loss.peer) for loss in account.losses[:3]] == [
        ("late-sender", at("MPI_Recv"), 1, 0),
        ("late-sender", at("MPI_Waitall"), 0, 1),
        ("collective", at("MPI_Allreduce"), 0, 1),
    ]


@pytest.mark.parametrize(
    "mark",
    [
        "if (!pascal_step(1, i, 100)) continue",
        "if (!pascal_sample(1, i, 100)) continue",
        "pascal_paramount(1, 20, 100)",
    ],
)
def test_truncation_across_ranks_does_not_deadlock(ranks, mark):
    body = f"""
        for (int i = 0; i < 100; i++) {{
            {mark};
            nap(12.0 / ranks);
            MPI_Allreduce(MPI_IN_PLACE, data, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
            pascal_stop(1);
        }}
    """
    result = ranks(body, timeout=60, estimator="median")
    assert result.time(ranks=2) == pytest.approx(0.65, rel=0.35)
    assert result.saving(ranks=2) > 0.5


@pytest.mark.parametrize("module", ["mpi", "mpi_f08"])
def test_fortran_calls_are_recorded_at_their_own_line(implementation, measure, kernel, module):
    need("gfortran")
    code = f"""
    program late
      use {module}
      integer :: rank, status, number = 1
      call MPI_Init(status)
      call MPI_Comm_rank(MPI_COMM_WORLD, rank, status)
      if (rank == 0) call execute_command_line("sleep 0.1")
      if (rank == 0) call MPI_Send(number, 1, MPI_INTEGER, 1, 0, MPI_COMM_WORLD, status)
      if (rank == 1) call MPI_Recv(number, 1, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, status)
      call MPI_Finalize(status)
    end program
    """
    account = (
        measure(kernel(code, "late.f90", mpi=True), threads=[1], ranks=[2], repetitions=1)
        .sweep.runs[0]
        .breakdown
    )
    assert (account.losses[0].cause, account.losses[0].location) == (
        "late-sender",
        f"late.f90:{line_of(code, 'MPI_Recv')}",
    )


def test_a_finished_program_gets_its_own_launcher(implementation, measure, kernel, tmp_path, monkeypatch):
    argv = kernel(mpi_program(""), mpi=True).prepare(tmp_path, mpi=True).argv
    monkeypatch.delenv("MPICC")
    launcher = measure(Command(argv, tmp_path), threads=[1], ranks=[2], repetitions=1).sweep.mpi
    assert os.path.samefile(launcher, shutil.which(f"mpiexec.{implementation}"))


def test_the_other_launcher_is_named_as_the_cause(ranks, implementation, monkeypatch):
    other = "mpiexec.mpich" if implementation == "openmpi" else "mpiexec.openmpi"
    need(other)
    monkeypatch.setenv("MPIEXEC", other)
    with pytest.raises(RunError, match=r"world size of 1, not 2|exited with status"):
        ranks("", ranks=[2])


def test_a_time_out_leaves_no_rank(ranks, side_channel):
    with pytest.raises(RunError, match="timed out"):
        ranks('tell("%d", getpid()); pause();', ranks=[2], timeout=4)
    pids = side_channel.take()
    assert len(pids) == 2
    assert not any(os.path.exists(f"/proc/{pid}") for pid in pids)


@pytest.mark.clock
def test_clocks_that_differ_are_aligned(measure, kernel, tmp_path, monkeypatch):
    """Rank 1 runs in a time namespace whose clock is 1000 s ahead."""
    need("mpicc", "unshare")
    if os.system("unshare --time --monotonic 1 true"):
        pytest.skip("no time namespaces here")
    body = "if (rank == 1) nap(100); MPI_Barrier(MPI_COMM_WORLD);"
    program = kernel(mpi_program(body), mpi=True).prepare(tmp_path, mpi=True).argv[0]
    script = (
        '[ "$OMPI_COMM_WORLD_RANK$PMI_RANK" = 1 ] && exec unshare --time --fork --monotonic 1000 '
        f"{program}; exec {program}"
    )
    result = measure(
        Command((shutil.which("sh"), "-c", script), tmp_path), threads=[1], ranks=[2], repetitions=1
    )
    assert result.time(ranks=2) == pytest.approx(0.11, abs=0.05)
    loss = result.sweep.runs[0].breakdown.losses[0]
    assert (loss.cause, loss.worker, loss.share) == ("collective", 0, pytest.approx(0.5, abs=0.1))


@pytest.mark.clock
def test_the_fire_simulator_is_a_master_with_workers(measure, kernel):
    need("mpicc")
    fire = kernel((ROOT / "example_project/kernels/fire.c").read_text(), mpi=True)
    result = measure(
        fire, threads=[1], ranks=[3, 6], inputs=["1000 30 sleep"], repetitions=1, estimator="median"
    )
    assert result.findings[0].rule == "master-worker"
    assert "rank 2 depends on rank 0" in result.findings[0].explain()
    assert 2 <= result.recommended_workers <= 6


def test_the_traces_of_a_parent_that_imported_mpi4py_are_dropped(ranks, monkeypatch):
    left_by_mpi_init = {"OMPI_MCA_ess": "singleton", "PMIX_NAMESPACE": "1", "PMI_FD": "99", "PMI_RANK": "0"}
    for name, value in left_by_mpi_init.items():
        monkeypatch.setenv(name, value)
    assert ranks("nap(1);", ranks=[2]).time(ranks=2) > 0


@pytest.mark.clock
def test_a_rank_that_ends_late_is_followed_to_the_line_that_splits_the_work(ranks):
    body = """
        int last = rank == ranks - 1 ? 40 - 4 * rank : 4;
        for (int i = 0; i < last; i++)
            nap(5);"""
    top, code = ranks(body).findings[0], mpi_program(body)
    lines = [f"kernel.c:{1 + line_of(code, text)}" for text in ("MPI_Finalize", "for (", "int last")]
    assert (top.rule, [top.location, *top.related]) == ("wait-at-collective", lines)


@pytest.mark.clock
def test_a_hub_that_works_like_the_rest_is_no_master_and_a_healthy_farm_no_fault(measure, kernel):
    need("mpicc")
    body = """
        for (int step = 0; step < 4; step++) {
            if (rank || HUB_WORKS) nap(600.0 / ranks);
            for (int peer = 1; peer < ranks; peer++) {
                if (rank == peer) MPI_Send(data, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
                if (!rank) MPI_Recv(data, 1, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
                if (!rank) MPI_Send(data, 1, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD);
                if (rank == peer) MPI_Recv(data, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            }
        }"""
    peers, farm = (
        measure(
            kernel(mpi_program(body), mpi=True, flags=[f"-DHUB_WORKS={works}"]),
            threads=[1],
            ranks=[3],
            repetitions=1,
        )
        for works in (1, 0)
    )
    assert (peers.recommended_workers, farm.recommended_workers > 1) == (None, True)
    assert all(finding.loss < 0.2 for finding in farm.findings)  # the master's waiting alone is a third


def test_the_copies_of_a_control_start_together(ranks, side_channel):
    body = """
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        if (atoi(getenv("PASCAL_COPIES")) > 1) tell("%f", now.tv_sec + now.tv_nsec / 1e9);
    """
    one_starts_late = """
        __attribute__((constructor)) static void late(void) {
            struct sockaddr_un first = {AF_UNIX}; /* Only one copy gets this name. */
            sprintf(first.sun_path + 1, "first of %s", getenv("SIDE_CHANNEL"));
            if (atoi(getenv("PASCAL_COPIES")) == 1) return;
            if (!bind(socket(AF_UNIX, SOCK_DGRAM, 0), (void *)&first, sizeof first)) nap(1500);
        }"""
    result = ranks(body, more=one_starts_late)
    result._gather(lambda sweep: [Need((RunSpec(sweep.cells[1], RunKind.CONTROL),), 1)])
    first, second = map(float, side_channel.take())
    assert abs(first - second) < 0.7


@pytest.mark.clock
@pytest.mark.parametrize(
    "wait",
    [
        "MPI_Request request; MPI_Ibarrier(MPI_COMM_WORLD, &request); MPI_Wait(&request, MPI_STATUS_IGNORE);",
        "MPI_Message message; if (!rank) MPI_Send(data, 1, MPI_DOUBLE, ranks - 1, 0, MPI_COMM_WORLD);"
        "else MPI_Mprobe(0, 0, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE),"
        "MPI_Mrecv(data, 1, MPI_DOUBLE, &message, MPI_STATUS_IGNORE);",
        "if (!rank) MPI_Send(data, 1, MPI_DOUBLE, ranks - 1, 0, MPI_COMM_WORLD); else {"
        "for (int there = 0; !there;) MPI_Iprobe(0, 0, MPI_COMM_WORLD, &there, MPI_STATUS_IGNORE);"
        "MPI_Recv(data, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); }",
    ],
    ids=["non-blocking collective", "matched probe", "polling"],
)
def test_waiting_for_a_rank_is_no_work_however_it_is_done(ranks, wait):
    body = f"if (!rank) nap(200); if (ranks > 1) {{ {wait} }} if (rank == ranks - 1) nap(200);"
    result = ranks(body, ranks=[2])
    assert sum(result.sweep.runs[-1].breakdown.busy) == pytest.approx(0.4, abs=0.12)
