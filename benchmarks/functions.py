"""The yardstick's Python programs, at about half a second a call, through `pascal.function`.

Targets: a verdict and a 16-thread bound within 20 s of starting pytest, and an efficiency within 0.05 of that
of plain, warm runs, beyond their own noise.
"""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path
from statistics import median, stdev

from benchmarks.field.catalogue import PROGRAMS
from benchmarks.field.install import default_cache
from benchmarks.field.plain import COUNTS, POOL_SIZES, physical_cores
from benchmarks.field.process import check
from benchmarks.field.product import call_product
from benchmarks.field.program import Call, Workload, prepare
from benchmarks.harness import header, row

LONGEST_SECONDS, LARGEST_GAP, BOUND_AT = 20, 0.05, 16
ROUNDS = 8  # of plain runs: half before the product's turn, and half after
MARGIN = 0.15  # from the plain efficiency down to the threshold
LIMIT = 120  # seconds for one process
MEDIAN_INTERVAL = 2.5  # standard errors of the mean that give a median's 95% interval: 1.96 times 1.25
WARM_CALL = """\
import json, pathlib, sys, time
from field_kernel import kernel
kernel(*map(int, sys.argv[1:]))
begun = time.perf_counter()
kernel(*map(int, sys.argv[1:]))
pathlib.Path("seconds").write_text(json.dumps(time.perf_counter() - begun))
"""


def plain_round(workload: Workload, number: int) -> tuple[float, float]:
    """The one-thread time and the efficiency, from the second call of one process at each count."""
    cores, seconds = physical_cores(), {}
    for threads in COUNTS[:: -1 if number % 2 else 1]:
        cpus = ",".join(str(cores[(number + offset) % len(cores)]) for offset in range(threads))
        env = {**workload.installed.env, **dict.fromkeys(POOL_SIZES, str(threads))}
        python = [sys.executable, "-c", WARM_CALL, str(threads), str(workload.size)]
        check(["taskset", "--cpu-list", cpus, *python], workload.folder, LIMIT, env)
        seconds[threads] = json.loads((workload.folder / "seconds").read_text())
    return seconds[1], seconds[1] / seconds[COUNTS[-1]] / COUNTS[-1]


def measure(workload: Workload, rounds: int) -> None:
    plain = [plain_round(workload, number) for number in range(rounds // 2)]
    threshold = max(round(median(efficiency for _, efficiency in plain) - MARGIN, 2), 0.01)
    call = call_product(workload, "1", LIMIT, BOUND_AT, min_efficiency=threshold, warmup=1, findings=False)
    plain += [plain_round(workload, number) for number in range(rounds // 2, rounds)]
    times, efficiencies = zip(*plain, strict=True)
    truth, noise = median(efficiencies), MEDIAN_INTERVAL * stdev(efficiencies) / rounds**0.5
    efficiency, bound = call.answers.get("efficiency"), call.answers.get("bound")
    in_time = call.outcome == "pass" and bound is not None and call.seconds <= LONGEST_SECONDS
    close = efficiency is not None and abs(efficiency - truth) <= LARGEST_GAP + noise
    row(
        workload.program.name,
        f"{median(times):.2f} s",
        f"{truth:.2f} ± {noise:.2f}",
        "none" if efficiency is None else f"{efficiency:.2f}",
        call.outcome,
        "none" if bound is None else f"{bound:.2f}",
        f"{call.seconds:.1f} s",
        "met" if in_time and close else f"missed {call.message or call.answers.get('no_bound', '')}"[:200],
    )


def main(effort: float, only: str) -> None:
    header(["program", "a call", "plain efficiency", "measured", "verdict", "bound", "pytest took", "target"])
    for program in PROGRAMS:
        if isinstance(program.run, Call) and any(part in program.name for part in only.split(",")):
            with tempfile.TemporaryDirectory(prefix=f"functions-{program.name}-") as folder:
                workload = prepare(program, program.short // 2, default_cache(), Path(folder))
                measure(workload, max(round(ROUNDS * effort), 2))
