"""Predicted times: exact ones from scripted burdens, and the burdens that real programs are found to have."""

import contextlib
import dataclasses
import json
import os
import subprocess
from collections import defaultdict

import pytest
from msgspec.structs import replace

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.analysis.interpolation import Point, interpolated
from pytest_pascal.diagnosis.curve import knee_of
from pytest_pascal.engine.judge import compare_stored
from pytest_pascal.errors import FileError
from pytest_pascal.model import Cell
from pytest_pascal.model.replay import Burden, Operation
from pytest_pascal.model.target import Price, Target
from pytest_pascal.prediction.charges import Tariff
from pytest_pascal.prediction.outlook import outlook
from pytest_pascal.prediction.prices import quote, read_target
from pytest_pascal.report.summary import brief, comparison_table, failure_text
from pytest_pascal.run import scratch
from pytest_pascal.settings.measuring import Settings
from pytest_pascal.verdicts.thresholds import StructureCheck
from tests.conftest import ROOT, line_of, need
from tests.scripted import ScriptedKernel, scripted_result, scripted_sweep

COMPUTE = f'#include "{ROOT}/tests/cases/compute.h"'
FINE = ScriptedKernel(burdens=((Operation.REGION, 100_000),))
COARSE = ScriptedKernel(burdens=((Operation.REGION, 100),))
SLOW_REGIONS = Target("a slow one", {Price.REGION: {2: 10e-6, 8: 30e-6}})


def test_each_region_is_charged_on_top_of_the_bound():
    result = scripted_result(dataclasses.replace(FINE, serial=0.1))
    time, bound = result.predicted_time(32), 0.1 + 0.9 / 32
    assert time == pytest.approx(bound + 100_000 * 5e-6)
    assert bound < time.low < 0.7 * time < 1.5 * time < time.high
    assert result.predicted_efficiency(32) == pytest.approx(1 / 32 / time)
    assert result.predicted_time(1) == 1


@pytest.mark.parametrize(("kernel", "best"), [(FINE, 8), (COARSE, 128), (ScriptedKernel(tokens=4), 4)])
def test_the_best_count_is_the_fewest_that_is_nearly_the_fastest(kernel, best):
    assert scripted_result(kernel).best_threads == best


def test_the_terminal_says_where_more_threads_are_slower():
    sweep = scripted_sweep(FINE, min_structural_efficiency={32: 0.5})
    assert "predicted 0.06 at 32; fastest at 8 threads; 1.4 times slower at 64" in brief(Estimates(sweep))


@pytest.mark.parametrize("limit", [0.5, {32: 0.5}])
@pytest.mark.parametrize(("kernel", "outcome"), [(FINE, "fail"), (COARSE, "pass")])
def test_the_threshold_judges_the_prediction_where_the_bound_is_perfect(limit, kernel, outcome):
    sweep = scripted_sweep(kernel, min_predicted_efficiency=limit)
    assert [(each.cell, each.outcome) for each in sweep.verdicts] == [(Cell(0, 1, 32), outcome)]
    assert ("100,000 parallel regions at kernel.c:7 take 94%" in failure_text(sweep)) == (outcome == "fail")


@pytest.mark.parametrize(
    ("burden", "words"),
    [
        ((Operation.REGION, 100_000), "100,000 parallel regions at kernel.c:7, up from 100"),
        ((Operation.LOCK, 2e6), "2,000,000 uses of one lock at kernel.c:7, up from none"),
    ],
)
def test_a_commit_that_only_a_large_machine_pays_for_fails_with_its_cause(burden, words):
    sweep = scripted_sweep(ScriptedKernel(burdens=(burden,)), against=COARSE)
    (failed,) = [each for each in sweep.verdicts if each.outcome == "fail"]
    assert failed.cell.threads == 32
    assert words in failed.message
    columns, (_, row) = comparison_table(sweep.reference, sweep)
    shown = dict(zip(columns, row, strict=True))
    assert shown["verdict"] == "fail"
    assert f"{float(shown['time ratio'].split()[0]):.1f} times slower" in failed.message


def test_faster_code_with_the_same_regions_is_no_regression():
    assert scripted_sweep(dataclasses.replace(FINE, seconds=0.5), against=FINE).outcome == "pass"


def test_a_record_without_burdens_is_compared_by_its_bound():
    old, new = (scripted_sweep(FINE, replay=True) for _ in range(2))
    runs = [
        replace(run, replay=replace(run.replay, burdens=None)) if run in old.replay_runs else run
        for run in old.runs
    ]
    assert compare_stored(replace(old, runs=runs), new, Settings(), "before").outcome == "pass"


def test_a_lock_costs_each_thread_its_own_uses_until_it_is_the_bottleneck():
    def charged(count):
        return Tariff(None, 1.0).seconds(Burden(Operation.LOCK, "", count, 32))

    assert charged(1000) == pytest.approx(1000 / 32 * 220e-9, rel=0.01)
    assert charged(1e8) == pytest.approx(1e8 * 75e-9, rel=0.01)


def test_a_profile_replaces_the_prices_that_it_has():
    assert scripted_result(FINE, target=SLOW_REGIONS).predicted_time(4) == pytest.approx(0.25 + 2)
    assert quote(SLOW_REGIONS, Price.REGION, 64).seconds == pytest.approx(60e-6)
    assert quote(SLOW_REGIONS, Price.BARRIER, 64) == quote(None, Price.BARRIER, 64)


def test_a_program_that_memory_slows_is_told_that_its_prediction_is_optimistic():
    def doubt(kernel):
        return outlook(Estimates(scripted_sweep(kernel, min_structural_efficiency={32: 0.5}))).why_optimistic

    assert "memory bandwidth" in doubt(ScriptedKernel(bandwidth=1.5))
    assert not doubt(ScriptedKernel())


PROFILE = json.dumps(
    {"format": "pytest-pascal-machine", "name": "é", "seconds": {"region": {"2": 1e-6}}},
    indent=1,
    ensure_ascii=False,
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_profile_is_read_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "p.json").write_text(PROFILE, encoding, newline="\r\n")
    assert read_target("p.json", tmp_path / "tests", tmp_path) == Target("é", {Price.REGION: {2: 1e-6}})


@pytest.mark.parametrize(
    "text",
    [
        None,
        "",
        "[]",
        PROFILE[:-9],
        PROFILE.replace("1e-06", "-1"),
        PROFILE.replace("1e-06", "NaN"),
        PROFILE.replace("region", "regoin"),
        "[" * 10**5,
    ],
)
def test_a_bad_profile_is_refused_with_the_fix(tmp_path, text):
    if text is not None:
        (tmp_path / "p.json").write_text(text)
    with pytest.raises(FileError, match="doctor --save"):
        read_target("p.json", tmp_path)


@pytest.mark.clock
def test_doctor_saves_no_profile_of_a_busy_machine(project, cli, monkeypatch):
    monkeypatch.setattr("pytest_pascal.stats.FEWEST", 1)
    with contextlib.ExitStack() as stack:
        for cpu in os.sched_getaffinity(0):
            busy = stack.enter_context(subprocess.Popen(["taskset", "-c", str(cpu), "md5sum", "/dev/zero"]))
            stack.callback(busy.kill)
        status, text = cli("doctor", "--save", "here.json")
    assert status
    assert "other processes used the CPUs" in text
    assert not (project.path / "here.json").exists()


@pytest.mark.clock
def test_doctor_saves_a_profile_that_a_test_can_name(project, cli, monkeypatch):
    monkeypatch.setattr("pytest_pascal.stats.FEWEST", 1)
    monkeypatch.setenv("MPICC", "/no/mpicc")
    status, text = cli("doctor", "--save", "ci/here.json")
    assert (status, "Messages keep their built-in costs" in text) == (0, True)
    assert {Price.REGION, Price.CACHE_LINE, Price.TASK} <= read_target(
        "ci/here.json", project.path
    ).seconds.keys()


def test_the_curve_follows_a_hard_limit():
    speedups = [point.speedup for point in interpolated({32: 0.125}, [2, 4, 8, 32, 64], limit=4)]
    assert speedups == pytest.approx([2, 4, 4, 4, 4], rel=0.01)
    assert interpolated({2: 1.0, 32: 0.125}, [8])[0].efficiency == pytest.approx(0.5)


def test_no_knee_rests_on_interpolated_points():
    def knee(*replayed):
        return knee_of([Point(count, min(4 / count, 1), count in replayed) for count in (2, 4, 8, 16, 32)])

    assert (knee(32), knee(2, 32), knee(8, 32)) == (None, None, 4)


@pytest.mark.parametrize(("limit", "outcome"), [(0.5, "fail"), (0.05, "inconclusive")])
def test_the_busiest_thread_can_fail_a_threshold_and_pass_none(limit, outcome):
    sweep = scripted_sweep(ScriptedKernel(serial=0.3), min_structural_efficiency={32: 0.5})
    runs = [
        replace(run, replay=replace(run.replay, unresolved="too fine")) if run in sweep.replay_runs else run
        for run in sweep.runs
    ]
    assert (
        StructureCheck(Cell(0, 1, 32), limit).decide(Estimates(replace(sweep, runs=runs)), True).outcome
        == outcome
    )


def test_traces_stay_out_of_a_small_shared_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(scratch, "IN_MEMORY", tmp_path)
    monkeypatch.setattr(scratch, "_has_room", lambda folder, needed: folder != tmp_path or needed < 64 << 20)
    made = scratch.scratch_for_traces(1)
    made.close()
    assert not made.path.is_relative_to(tmp_path)


EVENTS = f"""{COMPUTE}
int main(void) {{
    static double sum, other;
    for (int step = 0; step < 50; step++) {{
        if (!pascal_step(1, step, 50)) continue;
        #pragma omp parallel reduction(+ : sum)
        {{
            #pragma omp for schedule(dynamic, 2) nowait
            for (int i = 0; i < 40; i++) {{
                compute(0.02);
                #pragma omp critical
                other += i;
            }}
            #pragma omp barrier
            compute(0.02);
        }}
        pascal_stop(1);
    }}
}}
"""


def counted(result, count):
    result.structural_efficiency(count)
    run = next(run for run in result.sweep.replay_runs if run.cell.workers == count)
    totals = defaultdict(float)
    for burden in run.replay.burdens:
        totals[burden.operation] += burden.count
    return totals, {burden.operation: burden for burden in run.replay.burdens}


@pytest.mark.parametrize("rate", [1, 0.4])
def test_a_real_programs_burdens_are_those_of_a_whole_run(measure, rate):
    totals, burdens = counted(measure(EVENTS, threads=[1], repetitions=1, rate=rate), 8)
    expected = {
        Operation.REGION: 50,
        Operation.REDUCTION: 50,
        Operation.BARRIER: 50,
        Operation.CHUNK: 1000,
        Operation.LOCK: 2000,
    }
    assert {name: totals[name] for name in expected} == pytest.approx(
        expected, rel=0.01 if rate == 1 else 0.35
    )
    assert burdens[Operation.REGION].location == f"kernel.c:{line_of(EVENTS, 'omp parallel') + 1}"
    assert burdens[Operation.REGION].workers == 8


WAITS = {
    "fence": "MPI_Win_fence(0, window)",
    "communicator": "MPI_Comm_split(MPI_COMM_WORLD, 0, rank, &comm)",
    "file": "MPI_File_write_at_all(file, rank * 4, &rank, 1, MPI_INT, MPI_STATUS_IGNORE);MPI_File_sync(file)",
    "scan": "MPI_Ireduce_scatter_block(pair, cell, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);"
    "MPI_Wait(&request, MPI_STATUS_IGNORE)",
}


@pytest.mark.parametrize("call", WAITS)
def test_a_wait_in_any_mpi_call_is_no_work(measure, kernel, call):
    need("mpicc")
    code = f"""{COMPUTE}
    #include <mpi.h>
    int main(int argc, char **argv) {{
        int rank, size, *cell, pair[2] = {{0}};
        MPI_Win window; MPI_Comm comm; MPI_File file; MPI_Request request;
        MPI_Init(&argc, &argv);
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        MPI_Comm_size(MPI_COMM_WORLD, &size);
        MPI_Win_allocate(4, 4, MPI_INFO_NULL, MPI_COMM_WORLD, &cell, &window);
        MPI_File_open(MPI_COMM_WORLD, "out", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
        pascal_start(1);
        for (int step = 0; step < 4; step++) {{
            compute(size == 1 ? 40 : rank ? 4 : 36);
            {WAITS[call]};
        }}
        pascal_stop(1);
        MPI_File_close(&file);
        MPI_Win_free(&window);
        MPI_Finalize();
    }}
    """
    result = measure(
        kernel(code, mpi=True), threads=[1], ranks=[1], repetitions=1, min_structural_efficiency={2: 0.1}
    )
    assert result.estimates.structural_efficiency(Cell(0, 2, 1)) == pytest.approx(20 / 36, abs=0.08)
