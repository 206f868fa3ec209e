"""Writes PaScal JSON, in exactly the PaScal Analyzer's layout: what else we know goes in records."""

from __future__ import annotations

import json
import time
from pathlib import Path

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.files import write_atomically
from pytest_pascal.model import FIRST_EXTRA_ROUND, PROGRAM, Cell, Run, Sweep
from pytest_pascal.store.publishing import publishable

COLUMNS = ["start_time", "stop_time", "start_line", "stop_line", "thread_id", "filename"]
ENERGY = "rapl-sysfs"


def _stop_time(estimates: Estimates, run: Run) -> float:
    keys = [key for key in (PROGRAM, *estimates.ids) if key in run.times]
    return run.started + max(estimates.seconds(run.cell, (key,))[run.round] for key in keys)


def _rows(estimates: Estimates, run: Run) -> dict[str, list[list[object]]]:
    """Gives one row for each region, as long as its whole estimated time."""
    rows: dict[str, list[list[object]]] = {}
    end = _stop_time(estimates, run)
    for key, dotted in estimates.ids.items():
        if key in run.times:
            region, seconds = estimates.sweep.regions[key], estimates.seconds(run.cell, (key,))[run.round]
            # Each is estimated by itself, and must still lie within its run.
            stop = min(run.started + run.offsets.get(key, 0.0) + seconds, end)
            start = max(stop - seconds, run.started)
            name = Path(region.file).name if region.start_line or region.file == "gapregion" else "binary"
            process = [0] if estimates.sweep.mpi else []
            rows[dotted] = [[start, stop, region.start_line, region.stop_line, 0, *process, name]]
    return rows


def _repetitions(estimates: Estimates, cell: Cell) -> list[Run]:
    """Readers expect as many at every count."""
    return sorted(
        (run for run in estimates.runs(cell) if run.round < FIRST_EXTRA_ROUND), key=lambda run: run.round
    )


def pascal_document(sweep: Sweep) -> dict[str, object]:
    estimates = Estimates(sweep)
    runs = [run for cell in estimates.cells for run in _repetitions(estimates, cell)]
    with_energy = bool(runs) and all(run.energy is not None for run in runs)
    hybrid = any(cell.threads > 1 for cell in sweep.cells)
    counts = ["cores"] if not sweep.mpi else ["cores", "ranks"] if hybrid else ["ranks"]
    data = {}
    for cell in estimates.cells:
        fields = [cell.threads if name == "cores" else cell.ranks for name in counts]
        for repetition, run in enumerate(_repetitions(estimates, cell), 1):
            entry: dict[str, object] = {"regions": rows} if (rows := _rows(estimates, run)) else {}
            entry |= {ENERGY: run.energy} if with_energy else {}
            entry |= {"start_time": run.started, "stop_time": _stop_time(estimates, run)}
            data[";".join(map(str, [*fields, cell.input, repetition]))] = entry

    descriptor: dict[str, object] = {
        "values": ["start_time", "stop_time", *([ENERGY] if with_energy else [])]
    }
    if sweep.regions:
        descriptor["extras"] = {
            "regions": {"values": [*COLUMNS[:-1], *(["process_id"] if sweep.mpi else []), COLUMNS[-1]]}
        }
    config = {
        "pkg": sweep.program,
        "execdate": time.strftime(
            "%d-%m-%Y_%H:%M:%S", time.localtime(min((run.started for run in runs), default=None))
        ),
        "command": sweep.command,
        "hostname": sweep.hardware.hostname,
        "kernel": sweep.hardware.kernel,
        "disable_hyperthread": False,
        "auto_instrumentation": sweep.instrument == "auto",
        "idle_time": sweep.idle or 0,
        **({"mpi_runtimer": Path(sweep.mpi.split()[0]).name} if sweep.mpi else {}),
        "data_descriptor": descriptor | {"keys": [*counts, "input", "repetitions"]},
        "disable_cores": False,
        "discard_ompnt": True,
        "arguments": sweep.inputs,
    }
    return {"config": config, "data": data}


def write_pascal(sweep: Sweep, path: Path) -> None:
    write_atomically(path, json.dumps(pascal_document(publishable(sweep)), allow_nan=False) + "\n")
