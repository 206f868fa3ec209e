"""Why work costs more in parallel: the rules on stated profiles, and the signs in real samples."""

import subprocess
from collections import Counter
from pathlib import Path

import pytest
from msgspec.structs import replace

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.diagnosis import extra_runs
from pytest_pascal.diagnosis.diagnose import diagnose
from pytest_pascal.model import Hotspot, Loss, Need, RunKind, RunSpec
from pytest_pascal.model.profile import Cost, Sign
from pytest_pascal.profiler.instructions import surroundings
from pytest_pascal.profiler.sharing import Touch, find_sharing
from pytest_pascal.profiler.stack_samples import REGISTERS
from pytest_pascal.programs.compiled import Sources
from pytest_pascal.report.summary import finding_lines
from pytest_pascal.trace.objects import ObjectFile
from tests.conftest import ROOT, line_of
from tests.scripted import ScriptedKernel, scripted_sweep
from tests.sweeps import stated

only_x86 = pytest.mark.skipif(
    ObjectFile(Path("/proc/self/exe")).machine != "EM_X86_64", reason="reads x86-64"
)
HEAVY = Cost(("k.c:3", "k.c:20"), 0.9)  # the heaviest line, which does not grow
ALONE = [HEAVY, Cost(("k.c:4", "k.c:7"), 0.1)]
LARGE = 1 << 30


def grown(sign=Sign.NONE, seconds=0.7, **more):
    return ALONE, [HEAVY, Cost(("k.c:4", "k.c:7"), seconds, sign=sign, **more)]


def found(estimates):
    return [(each.cause, each.location, round(each.loss, 2)) for each in diagnose(estimates).findings]


@pytest.mark.parametrize(
    ("sign", "callee", "cause", "words"),
    [
        (Sign.ATOMIC, "", "shared-write", "reduction"),
        (Sign.FALSE_SHARING, "", "shared-write", "64 bytes"),
        (Sign.LOCK, "rand", "library-lock", "rand_r"),
        (Sign.LOCK, "operator new", "library-lock", "Allocate outside the loop"),
        (Sign.MAPPING, "munmap", "page-faults", "reuse"),
        (Sign.TRANSFER, "", "data-transfer", "once"),
        (Sign.SPINNING, "", "spinning", "Shorten"),
        (Sign.NONE, "", "work-inflation", "do not tell"),
    ],
)
def test_the_line_that_grew_and_its_sign_give_the_finding(sign, callee, cause, words):
    diagnosis = diagnose(stated(1 / 1.6, profiles=grown(sign, callee=callee)))
    (finding,) = diagnosis.findings
    assert (finding.rule, finding.cause, finding.location) == ("work-inflation", cause, "k.c:7")
    assert finding.loss == pytest.approx(0.375)
    assert words in str(finding)
    assert cause in finding_lines(diagnosis)[0]


def test_the_line_that_writes_is_named_and_not_the_one_that_reads():
    estimates = stated(1 / 1.6, profiles=grown(Sign.SHARED_WRITE, writer="k.c:9"))
    assert found(estimates) == [("shared-write", "k.c:9", 0.38)]


def test_a_profile_that_met_a_slow_machine_moves_no_blame():
    slow = [Cost(cost.stack, cost.seconds * 3) for cost in ALONE]
    assert found(stated(1 / 1.6, profiles=(slow, grown(Sign.LOCK)[1]))) == [("library-lock", "k.c:7", 0.38)]


def test_one_profile_is_enough_for_contention():
    assert found(stated(1 / 1.6, profiles=(None, grown(Sign.LOCK)[1]))) == [("library-lock", "k.c:7", 0.38)]


def test_two_causes_share_the_loss():
    both = [
        HEAVY,
        Cost(("k.c:7",), 0.7, sign=Sign.LOCK),
        Cost(("k.c:8",), 0.4, sign=Sign.ATOMIC, writer="k.c:8"),
    ]
    assert found(stated(0.5, profiles=(ALONE, both))) == [
        ("library-lock", "k.c:7", 0.3),
        ("shared-write", "k.c:8", 0.2),
    ]


@pytest.mark.parametrize(
    ("factor", "expected"), [(4, ("repeated-work", "k.c:4")), (8, ("work-inflation", "k.c:20"))]
)
def test_repeated_work_grows_as_the_workers_do_and_is_named_by_its_call(factor, expected):
    profiles = [[HEAVY, Cost(("k.c:4", "k.c:20"), 0.1 * times)] for times in (1, factor)]
    assert (
        found(stated(1 / (0.9 + 0.1 * factor), threads=4, profiles=profiles, copies=1.0))[0][:2] == expected
    )


def test_a_merge_that_grows_with_the_threads_is_part_of_the_serial_section():
    profiles = [[HEAVY, Cost(("k.c:7",), seconds, idleness=seconds)] for seconds in (0.1, 0.4)]
    estimates = stated(1 / 1.7, Loss("serial", 0.4 / 1.7, "k.c:7"), profiles=profiles, copies=1.0)
    assert found(estimates) == [("serial-section", "k.c:7", 0.41)]


@pytest.mark.parametrize(
    ("gauge", "peak_bytes", "causes"),
    [(1.0, LARGE, ["memory-bandwidth"]), (1.6, LARGE, []), (1.0, 1 << 20, [])],
)
def test_copies_that_slow_down_while_the_gauge_does_not_mean_bandwidth(gauge, peak_bytes, causes):
    estimates = stated(1 / 1.6, profiles=grown(), copies=1.6, gauge=gauge, peak_bytes=peak_bytes)
    assert found(estimates) == [(cause, "k.c:7", 0.38) for cause in causes]


def test_copies_that_met_a_slow_machine_do_not_mean_bandwidth():
    assert found(stated(1 / 1.6, profiles=grown(), copies=1.6, copies_gauge=1.6, peak_bytes=LARGE)) == []


def test_a_little_contention_is_not_blamed_for_a_slow_machine():
    contended = [
        Cost(HEAVY.stack, 0.95),
        Cost(("k.c:4", "k.c:7"), 0.1),
        Cost(("k.c:9",), 0.06, sign=Sign.ATOMIC),
    ]
    assert found(stated(0.87, profiles=(ALONE, contended), gauge=1.15)) == []


def test_a_kernel_that_lacks_bandwidth_fails():
    assert scripted_sweep(ScriptedKernel(bandwidth=1.8), min_efficiency=0.8).outcome == "fail"


def test_a_slow_machine_is_not_taken_for_page_faults():
    faults = [Cost(("k.c:7",), 1.0, sign=Sign.FAULTS, faults=1000)]
    assert found(stated(0.7, profiles=(faults, faults), gauge=1.4, copies=1.4)) == []


def test_a_release_that_slows_as_the_workers_grow_is_not_repeated_work():
    profiles = [
        [HEAVY, Cost(("k.c:7",), 0.5 * times, "free", Sign.MAPPING, faults=1000 * times)] for times in (1, 2)
    ]
    assert found(stated(1.4 / 1.9, profiles=profiles, copies=1.0)) == [("page-faults", "k.c:7", 0.26)]


@pytest.mark.parametrize(
    ("callee", "runnable", "cause"),
    [("GOMP_barrier", 3.0, "oversubscription"), ("", 3.0, "spinning"), ("", 6.0, "oversubscription")],
)
def test_a_queue_for_the_cpus_explains_spinning_unless_the_programs_own_makes_it(callee, runnable, cause):
    estimates = stated(1 / 1.6, profiles=grown(Sign.SPINNING, callee=callee), runnable=runnable)
    assert found(estimates) == [(cause, "k.c:7", 0.38)]


@pytest.mark.parametrize(
    "parent", [{"sign": Sign.TRANSFER}, {"callee": "multiprocessing.context.Pool"}], ids=["feeds", "starts"]
)
def test_a_pools_parent_beside_its_workers_is_no_oversubscription(parent):
    alone, together = grown(seconds=0.5)
    estimates = stated(1 / 1.6, profiles=(alone, [*together, Cost(("k.c:9",), 0.2, **parent)]), runnable=2.45)
    assert "oversubscription" not in [cause for cause, *_ in found(estimates)]


@pytest.mark.parametrize(("contention", "cause"), [(0.0, ["oversubscription"]), (2.0, [])])
def test_timed_runs_alone_show_threads_that_queue_behind_their_own(contention, cause):
    assert [
        each[0] for each in found(stated(0.25, queued=2.0, threads_seen=4, contention=contention))
    ] == cause


@pytest.mark.parametrize(
    ("callee", "cause"), [("rand", "library-lock"), ("GOMP_critical_start", "lock-contention")]
)
def test_a_small_wait_takes_the_blame_only_for_inflation_that_is_its_own(callee, cause):
    wait = Loss("lock", 0.03, "k.c:30", count=10_000)
    assert [each[0] for each in found(stated(0.6, wait, profiles=grown(Sign.LOCK, callee=callee)))] == [cause]


def test_a_small_wait_is_not_swelled_by_inflation_that_may_be_noise():
    assert found(stated(0.9, Loss("lock", 0.03, "k.c:30", count=10_000))) == []


def test_the_time_to_wake_a_locks_next_holder_is_the_locks():
    estimates = stated(
        0.5, Loss("lock", 0.3, "k.c:30", count=20, grain=1.0), profiles=grown(Sign.LOCK, callee="libc.so.6")
    )
    assert found(estimates) == [("lock-contention", "k.c:30", 0.5)]


@pytest.mark.parametrize(
    ("library", "cause", "words"),
    [("libstdc++.so.6", "library-lock", "to_chars"), ("libgomp.so.1", "lock-contention", "while holding it")],
)
def test_a_lock_that_a_library_takes_for_itself_is_named_with_its_function(library, cause, words):
    place = f"{library}+0xbbc3b"
    callers = {place: f"std::locale::locale in {library}", f"lock {place}": "k.c:7"}
    (finding,) = diagnose(
        stated(0.7, Loss("lock", 0.3, place), profiles=(None, [HEAVY]), callers=callers)
    ).findings
    assert (finding.rule, finding.cause, finding.location) == ("lock-contention", cause, "k.c:7")
    assert words in finding.advice


def beside_other_processes(measured, replayed, **profiled):
    sweep = stated(0.5, measured, contention=0.25).sweep
    last = sweep.runs[-1]
    replay = replace(last, breakdown=replace(last.breakdown, losses=replayed)).as_a(RunKind.REPLAY)
    profile = last.as_a(RunKind.PROFILE, **profiled)
    return Estimates(replace(sweep, runs=[*sweep.runs, replay, profile]))


def test_other_processes_excuse_only_as_much_of_a_wait_for_a_lock_as_they_took():
    estimates = beside_other_processes(Loss("lock", 0.495, "k.c:30", count=10_000), [])
    assert not found(beside_other_processes(Loss("lock", 0.1, "k.c:30"), []))
    assert found(estimates) == [("lock-contention", "k.c:30", 0.43)]


def test_a_serial_section_that_only_the_replay_confirms_gets_its_line_from_the_samples():
    hotspot = Hotspot("libtbb.so+0x1", "", 0.5, ["k.c:17"], 0, [], alone=True)
    measured, replayed = Loss("imbalance", 0.5, "libtbb.so+0x1"), Loss("serial", 0.4)
    assert found(beside_other_processes(measured, [replayed], hotspots=[hotspot])) == [
        ("serial-section", "k.c:17", 0.4)
    ]


def test_a_short_serial_section_cannot_have_grown_by_more_than_it_lasts():
    profiles = [[Cost(("k.c:7",), seconds, idleness=seconds)] for seconds in (1.0, 1.5)]
    assert found(stated(0.6, Loss("serial", 0.005, "k.c:7"), profiles=profiles)) == []


def test_a_profile_that_shows_less_contention_than_the_timed_runs_still_names_it():
    assert found(stated(0.2, profiles=grown(Sign.LOCK, 0.5))) == [("library-lock", "k.c:7", 0.8)]


def test_the_time_to_start_threads_is_no_serial_section():
    costs = [HEAVY, Cost(("k.c:7",), 0.2, "pthread_create", idleness=0.2)]
    waits = Loss("overhead", 0.3, "k.c:8", count=4000), Loss("serial", 0.2, "k.c:7", count=2000)
    assert found(stated(0.5, *waits, profiles=(None, costs))) == [("fine-grain", "k.c:7", 0.5)]


def test_time_that_no_sample_sees_goes_to_the_line_that_starts_workers():
    start = Cost(("k.py:9",), 0.1, callee="multiprocessing.context.Pool")
    sweep = stated(0.5, profiles=([HEAVY], [HEAVY, start]), copies=1.0).sweep
    breakdown = sweep.timed_runs[-1].breakdown
    runs = [*sweep.runs[:-1], replace(sweep.runs[-1], breakdown=breakdown)]
    assert found(Estimates(replace(sweep, runs=runs))) == [("fine-grain", "k.py:9", 0.5)]


def test_a_program_that_is_timed_without_hooks_is_diagnosed_from_its_profile():
    sweep = stated(0.5, Loss("overhead", 0.5, "k.c:7")).sweep
    bare = replace(sweep, runs=[replace(run, breakdown=None) for run in sweep.runs], timed_without_hooks=True)
    assert [need.runs[0].kind for need in extra_runs.needed(bare)] == [RunKind.PROFILE]
    profiled = replace(bare, runs=[*bare.runs, sweep.runs[1].as_a(RunKind.PROFILE)])
    assert found(Estimates(profiled)) == [("fine-grain", "k.c:7", 0.5)]


def test_profiles_are_asked_for_first_and_copies_only_if_they_could_tell_more():
    def asked(**more):
        needs = extra_runs.needed(stated(0.5, Loss("serial", 0.1), **more).sweep)
        return [(need.runs[0].kind, need.runs[0].cell.workers) for need in needs]

    first = [(RunKind.PROFILE, 2), (RunKind.PROFILE, 1), (RunKind.REPLAY, 2)]
    assert asked() == asked(profiles=grown(Sign.LOCK)) == first
    assert asked(profiles=grown()) == [*first, (RunKind.CONTROL, 2)]


@pytest.mark.parametrize(
    ("address", "writes", "falsely"),
    [
        (lambda thread, step: 640, True, False),
        (lambda thread, step: 640 + 8 * thread, True, True),
        (lambda thread, step: 640 + 64 * thread, True, None),
        (lambda thread, step: 640, False, None),
        (lambda thread, step: 640 + 4096 * step, True, None),
    ],
    ids=["one variable", "one line", "padded", "only read", "streamed"],
)
def test_a_cache_line_is_fought_over_if_it_is_written_and_keeps_changing_hands(address, writes, falsely):
    touches = [Touch(n, n % 2, address(n % 2, n // 2), writes, ("a.out", 1)) for n in range(40)]
    assert {shared.falsely for shared in find_sharing(touches).values()} == {falsely} - {None}


@pytest.mark.parametrize(
    ("stride", "shared"), [(7 * 64, True), (0, False)], ids=["a histogram", "padded slots"]
)
def test_atomics_all_over_one_table_are_shared(stride, shared):
    touches = [Touch(n, n % 2, (n % 2 * 64 + n * stride) % 4096, True, ("a.out", 1), True) for n in range(30)]
    assert bool(find_sharing(touches)) == shared


def test_contention_in_the_runtimes_queue_of_tasks_means_that_they_are_too_small():
    assert found(stated(1 / 1.6, profiles=grown(Sign.ATOMIC, callee="GOMP_task"))) == [
        ("fine-grain", "k.c:7", 0.38)
    ]


@pytest.fixture
def assembled(tmp_path):
    def assemble(code):
        """What is known of a sample at the label `here`."""
        text = ".intel_syntax noprefix\n.globl here\n" + "nop\n" * 80 + code.replace(";", "\n") + "\nret\n"
        (tmp_path / "code.s").write_text(text)
        subprocess.run(["cc", "-nostdlib", "-static", "-Wl,-e,here", "code.s"], cwd=tmp_path, check=True)
        entry = int.from_bytes((tmp_path / "a.out").read_bytes()[24:32], "little")
        return surroundings(ObjectFile(tmp_path / "a.out"), entry)

    return assemble


@only_x86
@pytest.mark.parametrize(
    ("code", "polls"),
    [
        ("1: mov eax, [rdi]; here: test eax, eax; je 1b", True),
        ("1: mov eax, 1; xchg [rdi], al; here: test al, al; jne 1b", True),
        ("1: pause; here: dec ecx; jne 1b", True),
        ("1: mov rdi, [rdi]; here: test rdi, rdi; jne 1b", False),  # a walk along a list
        ("1: movq xmm1, rax; addsd xmm1, xmm0; movq rdx, xmm1; lock cmpxchg [rdi], rdx; here: jne 1b", False),
        ("1: cmp [rdi + 8 * rcx], rax; here: lea rcx, [rcx + 1]; jne 1b", False),  # a search
    ],
)
def test_a_loop_that_only_looks_at_one_place_spins(assembled, code, polls):
    assert assembled(code).polls == polls


@only_x86
def test_addresses_are_taken_only_from_registers_that_still_hold_them(assembled):
    around = assembled(
        "mov [rbx], eax; inc ebx; lock add dword ptr [rdi + 4 * rcx + 8], 1; here: cmp [rsi], eax"
    )
    registers = [{"rdi": 1000, "rcx": 3, "rsi": 64}.get(name, 0) for name in REGISTERS]
    assert [(own.address(registers, 0), own.writes) for own in around.accesses] == [(1020, True), (64, False)]
    assert around.after_atomic


@only_x86
@pytest.mark.parametrize("padding", range(8))
def test_the_tail_of_an_instruction_is_not_read_as_a_write(assembled, padding):
    """Without its first two bytes, this load is `adc [rip + x], dl`."""
    around = assembled("vmovsd xmm2, [rip + here];" * 12 + "cld;" * padding + "here: nop")
    assert around.accesses
    assert not any(own.writes for own in around.accesses)


def signs(result):
    """The seconds with each sign, line and callee in a profile at two threads."""
    result._gather(lambda sweep: [Need((RunSpec(sweep.cells[-1], RunKind.PROFILE),), 1)])
    seconds = Counter()
    for cost in next(run.profile for run in result.sweep.profile_runs if run.profile).costs:
        seconds[cost.sign, cost.writer or "".join(cost.stack[-1:]), cost.callee] += cost.seconds
    return seconds


IN_A_TEAM = """
#include <sys/mman.h>
static _Alignas(64) volatile long slots[8];
static _Atomic long total;
static double worked(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}
int main(void) {
    #pragma omp parallel
    for (double end = worked() + 0.25; worked() < end;)
        for (int i = 0, me = omp_get_thread_num(); i < 5000; i++) {
            BODY // here
        }
}
"""


@pytest.mark.clock
@only_x86
@pytest.mark.parametrize(
    ("body", "sign", "callee"),
    [
        ("total += i;", Sign.ATOMIC, ""),
        ("slots[me] += i;", Sign.FALSE_SHARING, ""),
        ("rand();", Sign.LOCK, "rand"),
        ("if (me) while (!total) {} else if (!total) { nap(200); total = 1; }", Sign.SPINNING, ""),
        (
            "munmap(mmap(0, 1 << 16, 3, MAP_PRIVATE | MAP_ANON | MAP_POPULATE, -1, 0), 1 << 16);",
            Sign.MAPPING,
            "mmap",
        ),
    ],
    ids=["an atomic", "false sharing", "rand", "a flag", "mmap"],
)
def test_real_samples_show_the_sign_and_the_line(measure, body, sign, callee):
    seen = signs(measure(IN_A_TEAM.replace("BODY", body), threads=[2], repetitions=1))
    assert seen[sign, f"kernel.c:{line_of(IN_A_TEAM, '// here')}", callee] > 0.05 * seen.total()


@only_x86
def test_padded_counters_show_no_sharing(measure):
    code = IN_A_TEAM.replace("BODY", "slots[me * 8] += i;").replace("slots[8]", "slots[16]")
    seen = signs(measure(code, threads=[2], repetitions=1))
    assert {sign for sign, place, _ in seen if place == f"kernel.c:{line_of(code, '// here')}"} == {Sign.NONE}


def test_a_profile_survives_a_program_that_is_ended_on_the_spot(measure, tmp_path):
    (tmp_path / "late.c").write_text(
        "#include <unistd.h>\nvoid late(void) {\n usleep(50000);\n _exit(0);\n}\n"
    )
    subprocess.run(["cc", "-g", "-shared", "-fPIC", "late.c", "-o", "late.so"], cwd=tmp_path, check=True)
    code = """
    #include <dlfcn.h>
    int main(void) {
        #pragma omp parallel
        nap(1);
        ((void (*)(void))dlsym(dlopen("./late.so", RTLD_NOW), "late"))();
    }"""
    assert signs(measure(code, repetitions=1)).most_common(1)[0][0][1:] == ("late.c:3", "usleep")


IN_TURNS = """
#include <pthread.h>
static void *work(void *share) { nap((long)share); return 0; }
int main(void) {
    for (long id = 0, threads = atoi(getenv("OMP_NUM_THREADS")); id < threads; id++) {
        pthread_t thread;
        pthread_create(&thread, 0, work, (void *)(200 / threads)); pthread_join(thread, 0); // here
    }
}
"""
ONE_PRODUCER = """
int main(void) {
    #pragma omp parallel
    #pragma omp single
    for (int piece = 0; piece < 20; piece++) {
        for (volatile int i = 0; i < 4000000; i++) {} // here
        #pragma omp task
        nap(0.1);
    }
}
"""


@pytest.mark.clock
def test_threads_that_are_joined_one_by_one_are_a_serial_section_and_no_set_up_error(measure):
    top = measure(IN_TURNS, repetitions=1).findings[0]
    assert (top.cause, top.location) == ("serial-section", f"kernel.c:{line_of(IN_TURNS, '// here')}")


@pytest.mark.clock
def test_a_single_block_is_named_with_the_line_that_takes_its_time(measure):
    top = measure(ONE_PRODUCER).findings[0]
    assert f"mostly in kernel.c:{line_of(ONE_PRODUCER, '// here')}," in top.text


@pytest.mark.clock
def test_serial_code_after_a_pools_work_is_a_serial_section(measure):
    tbb = Sources((ROOT / "tests/cases/tbb.cpp",), ROOT / "tests/cases", libs=("tbb",))
    findings = measure(tbb, inputs=["__nt__ 3000 10000000"], repetitions=3).findings
    assert any(each.rule == "serial-section" and each.location.endswith("tbb.cpp:17") for each in findings)
