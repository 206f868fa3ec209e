"""Generated OpenMP loops compute under the hooks what they compute alone, and are cut only between chunks."""

import random
import re
import subprocess

import pytest

from tests.conftest import need
from tests.run_modes import MODES, run_alone, run_hooked

SEED, FORMS_OF_A_KIND = 1, 6
SCHEDULES = ["static", "static, {}", "dynamic", "dynamic, {}", "guided", "guided, {}", "runtime", "auto"]
# Even without the hooks, LLVM 14 may lose a lastprivate value where threads steal chunks.
STEALS_THE_LAST = re.compile(r"schedule\((?:nonmonotonic: )?(?=(?:dynamic|runtime).*lastprivate)")
HEAD = """
#include <omp.h>
#include <stdio.h>
#ifdef __clang__ /* with more threads, LLVM 14 hangs after a cancelled loop even without the hooks */
#define CANCELLING_TEAM num_threads(1)
#else
#define CANCELLING_TEAM
#endif
typedef unsigned long long ull;
static volatile int zero;
static ull mix(ull value) { return (value + 1) * 0x9E3779B97F4A7C15ull >> 20; }
"""
# Each kind leaves in `sum` and `last` what does not depend on who runs which iteration.
KINDS = {
    "combined": """
        #pragma omp parallel for {schedule} reduction(+ : sum) lastprivate(last)
        {i} {{ sum += mix(i); last = i; }}""",
    "collapsed": """
        #pragma omp parallel for collapse(2) {schedule} reduction(+ : sum) lastprivate(last)
        {i} {j} {{ sum += mix(i) ^ j; last = i + j; }}""",
    "nested": """
        #pragma omp parallel for schedule({dynamic}) reduction(+ : sum)
        {i} {{
            #pragma omp parallel for {other} {ordered} reduction(+ : sum)
            {j} sum += mix(i) ^ j;
        }}""",
    "ordered": """
        #pragma omp parallel for ordered {in_order}
        {i} {{
            #pragma omp ordered
            sum = mix(sum + i);
        }}""",
    "doacross": """
        #pragma omp parallel for ordered(1) {in_order}
        for (int i = 0; i < 60 + zero; i++) {{
            #pragma omp ordered depend(sink : i - 1)
            sum = mix(sum + i);
            #pragma omp ordered depend(source)
        }}""",
    "cancelled": """
        #pragma omp parallel CANCELLING_TEAM
        {{
            #pragma omp for schedule({dynamic})
            for (int i = 1000; i < 2000; i++) {{
                #pragma omp cancel for if (i == 1010)
            }}
            #pragma omp for schedule({dynamic}) reduction(+ : sum)
            {i} sum += mix(i);
        }}""",
    "nowait": """
        #pragma omp parallel reduction(+ : sum)
        {{
            #pragma omp for {schedule} nowait
            {i} sum += mix(i);
            #pragma omp for {other} lastprivate(last) nowait
            {j} {{ sum += mix(j); last = j; }}
        }}""",
    "rescheduled": """
        omp_set_schedule(omp_sched_guided, 4);
        #pragma omp parallel for schedule(runtime) reduction(+ : sum)
        {i} {{ omp_set_schedule(omp_sched_static, 0); sum += mix(i); }}
        omp_set_schedule(omp_sched_dynamic, 9);""",
    "sections": """
        #pragma omp parallel sections reduction(+ : sum) lastprivate(last)
        {{
            #pragma omp section
            #pragma omp parallel for {schedule} reduction(+ : sum)
            {i} sum += mix(i);
            #pragma omp section
            {j} last = j;
        }}""",
    "taskloop": """
        #pragma omp parallel for schedule({dynamic})
        {j} {{
            #pragma omp taskloop grainsize(50) shared(sum)
            for (long i = 200 + zero; i > 0; i -= 3) __atomic_fetch_add(&sum, mix(i) ^ j, __ATOMIC_RELAXED);
        }}""",
    "vectorised": """
        float total = 0;
        #pragma omp parallel for simd schedule({dynamic}) reduction(+ : total) num_threads(1)
        for (int i = 1; i < 3000 + zero; i++) total += 1.0f / i;
        sum = total * 0x1p30;""",
}


def loop(chance: random.Random, name: str, most: int) -> str:
    kind, origin = chance.choice(
        [("int", -50), ("long", -(2**40)), ("unsigned", 2**31 - 40), ("ull", 2**63 - 40)]
    )
    count, step = chance.choice([1, most // 3, most, most]), chance.choice([1, 1, 3, 7])
    low, high = (
        f"({kind}){value}ull{chance.choice(['', ' + zero'])}" for value in (origin, origin + count * step)
    )
    if chance.random() < 0.5:
        return f"for ({kind} {name} = {low}; {name} < {high}; {name} += {step})"
    return f"for ({kind} {name} = {high}; {name} > {low}; {name} -= {step})"


def form(chance: random.Random, kind: str) -> str:
    def schedule(choices: list[str], modifiers: tuple[str, ...] = ("",)) -> str:
        chosen = chance.choice(choices).format(chance.choice([2, 7, 16, 100]))
        return chance.choice(modifiers) + chosen if chosen.startswith(("dynamic", "guided")) else chosen

    return KINDS[kind].format(
        i=loop(chance, "i", 300),
        j=loop(chance, "j", 10),
        schedule=f"schedule({schedule(SCHEDULES, ('', 'monotonic: ', 'nonmonotonic: '))})",
        other=f"schedule({schedule(SCHEDULES)})",
        in_order=f"schedule({schedule(SCHEDULES[:6])})",
        dynamic=schedule(["dynamic, {}", "guided, {}", "monotonic: dynamic, {}"]),
        ordered=chance.choice(["", "ordered"]),
    )


def source() -> str:
    chance = random.Random(SEED)
    forms = {f"{kind}_{number}": form(chance, kind) for kind in KINDS for number in range(FORMS_OF_A_KIND)}
    functions = (
        f'void {name}(void) {{ ull sum = 0, last = 0; {body}\nprintf("{name} %llu %llu\\n", sum, last); }}\n'
        for name, body in forms.items()
    )
    return f"{HEAD}{''.join(functions)}int main(void) {{ {'(); '.join(forms)}(); }}"


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_loops_of_every_form_compute_what_they_do_alone(tmp_path, compiler):
    need(compiler)
    program = tmp_path / "forms"
    code = STEALS_THE_LAST.sub("schedule(monotonic: ", source()) if compiler == "clang" else source()
    (tmp_path / "forms.c").write_text(code)
    subprocess.run([compiler, "-O2", "-w", "-fopenmp", f"{program}.c", "-o", program], check=True)
    for threads in ("1", "3", "2,2"):
        env = {"OMP_NUM_THREADS": threads, "OMP_CANCELLATION": "true", "OMP_SCHEDULE": "dynamic,5"}
        alone = run_alone(program, **env).splitlines()
        assert len(alone) == len(KINDS) * FORMS_OF_A_KIND
        for mode in MODES:
            assert run_hooked(mode, program, **env)[0].splitlines() == alone, (mode, threads)


ONE_LOOP = """
int main(int argc, char **argv) {
    #pragma omp parallel for schedule(%s)
    for (int i = 749 * argc; i >= 0; i -= 3) nap(2);
}
"""


@pytest.mark.clock
def test_a_dynamic_loop_is_cut_between_its_chunks(measure, monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    result = measure(ONE_LOOP % "dynamic, 4", rate=0.2, repetitions=2)
    assert result.saving(1) > 0.3, result.remarks
    assert result.time(1) == pytest.approx(0.5, rel=0.3)
    assert result.efficiency(2) == pytest.approx(1, rel=0.25)


@pytest.mark.parametrize(("compiler", "schedule"), [("gcc", "guided"), ("clang", "dynamic")])
def test_a_loop_that_one_thread_gets_at_once_runs_whole(measure, kernel, compiler, schedule):
    need(compiler)
    result = measure(kernel(ONE_LOOP % schedule, compiler=compiler), rate=0.2, repetitions=1)
    assert result.saving(1) == 0
    assert "as a single chunk" in result.remarks
    assert "main loop: 250 iterations" in result.remarks
