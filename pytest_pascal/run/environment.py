"""The environment of one run."""

from __future__ import annotations

import math
import os
import re

from pytest_pascal.model import Plan, RunKind, RunSpec
from pytest_pascal.private.file_use import EVERYTHING, OBSTACLES
from pytest_pascal.programs import native
from pytest_pascal.programs.program import Program
from pytest_pascal.programs.python_child.call import ONE_CALL
from pytest_pascal.programs.python_child.pools import NO_POOL_CHECK
from pytest_pascal.programs.python_child.watcher import STARTUP
from pytest_pascal.run.machine import cycle_counter_is_safe
from pytest_pascal.shorten.kinds.prefix import FEWEST_STEPS

BLAS_SIZES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS")  # else OMP_NUM_THREADS counts
POOL_SIZES = (
    *("PASCAL_THREADS", "OMP_NUM_THREADS", *BLAS_SIZES, "NUMBA_NUM_THREADS", "NUMEXPR_NUM_THREADS"),
    *("RAYON_NUM_THREADS", "POLARS_MAX_THREADS", "JULIA_NUM_THREADS", "PYTHON_CPU_COUNT"),
)
# Coverage tracers, bindings that escape the CPU mask, and the traces of an MPI job or step around us.
# Other MCA parameters are the user's or the site's, and MPI may not start without them.
DROPPED = re.compile(
    r"PASCAL_|COV_CORE_|COVERAGE_PROCESS_|GOMP_CPU_AFFINITY|KMP_AFFINITY|PYTEST_CURRENT_TEST"
    r"|PMI_|PMIX_(?!MCA_|INSTALL_PREFIX)|OMPI_COMM_WORLD_|OMPI_MCA_ess|MPI_LOCAL|HYDI_"
    r"|OMPI_MCA_orte_(ess_|peer_|num_|cpu_|\w+_(uri|session_dir)$)"
    r"|OMPI_MCA_orte_(launch|app_num|node_regex|precondition_transports)$"
    r"|OMPI_MCA_orte_(bound_at_launch|externally_bound|(base_)?applied_binding)$"
    r"|SLURM_(CPU_BIND|CPUS_PER_TASK|TRES_PER_TASK|NTASKS|NPROCS)"
)
SLEEP_WHEN_IDLE = {"OMP_WAIT_POLICY": "passive", "KMP_BLOCKTIME": "0", "OPENBLAS_THREAD_TIMEOUT": "4"}


def _joined(separator: str, *parts: str | None) -> str:
    return separator.join(filter(None, parts))


def base_environment(program: Program, sweep: Plan) -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if not DROPPED.match(name)}
    env |= {"OMP_DYNAMIC": "false", "MKL_DYNAMIC": "false", **program.env}
    folders = [str(native.ROOT), *([str(program.mpi.layer.parent)] if program.mpi else [])]
    env["LD_LIBRARY_PATH"] = _joined(":", *folders, env.get("LD_LIBRARY_PATH"))
    env["ASAN_OPTIONS"] = _joined(":", "verify_asan_link_order=0", env.get("ASAN_OPTIONS"))
    env["PASCAL_SEED"] = str(sweep.seed)
    env["PASCAL_FEWEST_STEPS"] = str(FEWEST_STEPS if sweep.estimator == "auto" else 1)
    if not program.thread_check:
        env[NO_POOL_CHECK] = "1"
    if cycle_counter_is_safe() and not (program.mpi and program.mpi.through_srun):
        env["PASCAL_CYCLE_COUNTER"] = "1"
    return env


def sized(env: dict[str, str], program: Program, threads: int) -> dict[str, str]:
    """Sets the pools' sizes.

    joblib shares the CPUs out between its workers' BLAS pools, unless it inherits a size for them. So a
    Python script gets none. For a callable, the worker sees to that."""
    env = env | dict.fromkeys(POOL_SIZES, str(threads))
    if not program.python and os.path.basename(program.argv[0]).startswith(("python", "pypy")):
        env = {name: value for name, value in env.items() if name not in (*BLAS_SIZES, "GOTO_NUM_THREADS")}
    # A command's fixed pool sizes give way to the count. A Python kernel's are meant for its inner pools.
    chosen = {name: value for name, value in program.env.items() if "__nt__" in value}
    chosen |= {name: value for name, value in program.env.items() if program.python and name in POOL_SIZES}
    return env | {
        name: (value if name in POOL_SIZES else env.get(name, value)).replace("__nt__", str(threads))
        for name, value in chosen.items()
    }


def run_environment(base: dict[str, str], spec: RunSpec, folder: str, sweep: Plan) -> dict[str, str]:
    plan, traits = spec.truncation, spec.kind.traits
    millionths = {loop: round(rate * 1e6) for loop, rate in plan.rates.items()}
    env = base | {
        "PASCAL_TRACE": folder,
        "PASCAL_RATE": str(round(plan.rate * 1e6)),
        "PASCAL_ROUND": str(spec.round),
        "PASCAL_FEWEST_BLOCKS": str(spec.fewest_blocks),
        "PASCAL_LOOPS": ",".join(
            f"{loop}:{plan.shifts.get(loop, -1)}:{millionths.get(loop, -1)}"
            for loop in {**plan.shifts, **plan.rates}
        ),
    }
    if spec.real and spec.kind is RunKind.FULL:
        env[ONE_CALL] = "1"
    if plan.own_count:
        env["PASCAL_RATE_IS_DEFAULT"] = "1"
    if (sweep.instrument == "auto" and spec.hooks) or traits.one_cpu:
        env["PASCAL_RECORD_CALLS"] = "1"
        env["PASCAL_ALIGN_CLOCKS"] = "1"
    if sweep.reported_time:
        env["PASCAL_READINGS"] = "1"
    if spec.counts_queueing:
        env["PASCAL_QUEUEING"] = "1"
    if traits.stack_samples:
        env |= {"PASCAL_LOOKS": "1", "PYTHONPATH": _joined(":", STARTUP, env.get("PYTHONPATH"))}
    if traits.one_cpu:
        env |= {"PASCAL_STALLS": "1", **SLEEP_WHEN_IDLE}
    return env | _progress(spec, sweep)


def _progress(spec: RunSpec, sweep: Plan) -> dict[str, str]:
    env = {"PASCAL_FILES": EVERYTHING if spec.surveys or spec.lists_files else OBSTACLES}
    if spec.surveys:
        env["PASCAL_PROGRESS"] = "survey with items" if spec.counts_items else "survey"
    elif cut := spec.cut:
        pace = cut.loop.pace
        fields = (int(pace.kind), pace.address, cut.loop.first, cut.begin, cut.end, pace.object)
        env["PASCAL_PROGRESS"] = ":".join(map(str, fields))
        if cut.thinning:
            env["PASCAL_THINNING"] = f"{cut.thinning.parts}:{cut.thinning.picks}:{spec.round}"
    else:
        return env
    if spec.survey_seconds < math.inf:
        env["PASCAL_PROGRESS_LIMIT"] = str(round(spec.survey_seconds * 1e9))
    if waits_to_be_ended(spec):
        env["PASCAL_PROGRESS_WAIT"] = "1"
    if sweep.mpi or sweep.python:
        env["PASCAL_PROGRESS_LATER"] = "1"
    return env | ({"PASCAL_RECORD_CALLS": "1"} if sweep.mpi else {})


def waits_to_be_ended(spec: RunSpec) -> bool:
    """Says whether the run waits at its cut.

    A script or another rank must not go on with what the ended process has left unfinished."""
    return spec.survey_seconds < math.inf or bool(spec.cut and spec.cut.end and not spec.cut.alone)


def preload(program: Program, sweep: Plan, env: dict[str, str]) -> str:
    libraries = [native.THINNING] if "PASCAL_THINNING" in env else []
    libraries += [native.HOOKS] if sweep.instrument != "none" else []
    libraries += [program.mpi.layer] if program.mpi else []
    # The loader splits this list at blanks too; a bare name is found through LD_LIBRARY_PATH.
    names = [library.name if " " in str(library) else str(library) for library in libraries]
    return _joined(":", *names, env.get("LD_PRELOAD"))
