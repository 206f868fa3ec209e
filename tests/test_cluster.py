"""Cluster studies, on a scripted scheduler. tests/on_slurm has the real one."""

from pathlib import Path

import pytest
from msgspec import structs

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.cluster import parts
from pytest_pascal.cluster.experiment import ClusterExperiment
from pytest_pascal.cluster.scheduler import Resources
from pytest_pascal.cluster.slots import Slots
from pytest_pascal.model import Cell, Loop, LoopKind, RunKind, RunSpec
from pytest_pascal.programs.mpi import Mpi
from pytest_pascal.run.placement import places
from pytest_pascal.settings.cluster import ClusterSettings
from tests.scripted import InstantCluster, ScriptedKernel, Silence, machine, scripted_job, scripted_sweep


@pytest.fixture
def run(tmp_path):
    def carry_out(kernel, resume=False, **settings):
        job = scripted_job(kernel, cache=tmp_path / "cache", repetitions=3, **settings)
        experiment = ClusterExperiment(
            job, Silence(), ClusterSettings(scheduler="slurm", resume=resume), InstantCluster
        )
        experiment.run()
        return experiment.sweep

    return carry_out


def test_counts_are_the_nodes_and_inputs_merge_in_order(run):
    sweep = run(ScriptedKernel(serial=0.01), inputs=["a", "b"], min_efficiency={128: 0.5})
    assert [cell.threads for cell in sweep.cells] == [1, 2, 4, 8, 16, 32, 64, 128] * 2
    assert [verdict.message[-20:] for verdict in sweep.verdicts] == [
        "128 threads, input a",
        "128 threads, input b",
    ]
    assert (sweep.outcome, " -i a,b " in sweep.command) == ("fail", True)
    assert Estimates(sweep).efficiency(sweep.cells[-1]) == pytest.approx(1 / 2.27)


def test_max_error_does_not_pass_where_only_an_unverified_input_is_cut():
    job = scripted_job(ScriptedKernel(), inputs=["a", "b"], max_error=0.1)
    whole = scripted_sweep(ScriptedKernel(), max_error=0.1)
    loop = Loop(1, LoopKind.STEP, "", 100, 100, 20, 1, 1, 0.2, [0], [0.01], truncated=True)
    cut = structs.replace(whole, runs=[structs.replace(each, loops=[loop]) for each in whole.runs])
    assert parts.merge(job, {0: whole, 1: cut}).outcome == "inconclusive"
    assert (
        parts.merge(job, {0: cut, 1: cut}).outcome == parts.merge(job, {0: whole, 1: whole}).outcome == "pass"
    )


def test_a_journal_cut_off_mid_line_resumes(run, tmp_path):
    run(ScriptedKernel(), threads=[2])
    (journal,) = tmp_path.glob("jobs/*/0/journal.jsonl")
    journal.write_bytes(journal.read_bytes()[:-30])
    sweep = run(ScriptedKernel(), resume=True, threads=[2])
    assert (len(sweep.timed_runs), sweep.notes) == (6, ["Resumed: 6 runs were kept from an earlier job."])


@pytest.mark.parametrize(
    "change",
    [{"resume": False}, {"resume": True, "rate": 0.5}, {"resume": True, "kernel": ScriptedKernel(seconds=2)}],
)
def test_nothing_stale_is_resumed(run, change):
    run(ScriptedKernel(), threads=[2])
    assert not any(
        "Resumed" in note for note in run(**{"kernel": ScriptedKernel(), "threads": [2], **change}).notes
    )


@pytest.mark.parametrize(
    ("settings", "cluster", "asked"),
    [
        ({"threads": [8]}, {}, (1, 64)),
        ({"threads": [8]}, {"exclusive": False}, (1, 8)),
        ({"threads": [500]}, {"exclusive": False}, (1, 64)),
        ({"ranks": [1, 5], "threads": [24]}, {}, (3, 64)),
        ({"ranks": [1, 500]}, {"nodes": 2}, (2, 64)),
    ],
)
def test_what_a_job_asks_for(settings, cluster, asked):
    assert parts.resources(
        scripted_job(ScriptedKernel(), **settings), ClusterSettings(**cluster), 64
    ) == Resources(*asked)


def test_the_limit_on_jobs_is_shared(tmp_path):
    ours, theirs = Slots(tmp_path, 2), Slots(tmp_path, 2)
    assert [ours.take(), theirs.take(), ours.take(), theirs.take()] == [0, 1, None, None]
    ours.keep_only(set())
    assert theirs.take() == 0
    theirs.keep_only(set())


@pytest.mark.parametrize(
    ("whole", "copy", "expected"),
    [
        ((8, 1), (1, 1), {(node, (cpu,)) for node in (0, 1) for cpu in range(4)}),
        ((4, 2), (2, 1), {(node, cpus) for node in (0, 1) for cpus in ((0, 1), (2, 3))}),
        ((16, 1), (8, 1), {(0, ()), (2, ())}),
    ],
)
def test_copies_cover_the_cpus_of_the_run_that_they_control(whole, copy, expected):
    request = RunSpec(Cell(0, *whole), RunKind.CONTROL, copies_of=Cell(0, *copy))
    found = places(request, machine(4, nodes=4), Mpi("MPICH", ("srun",), Path()))
    assert sorted((place.node, place.cpus) for place in found) == sorted(expected)


def test_without_slurm(project, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    result = project.test().run("--pascal-scheduler=slurm")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*Slurm cannot be used (sbatch*"])
