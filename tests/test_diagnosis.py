"""Each rule on scripted facts, the source reader, and whole diagnoses of kernels that sleep."""

import dataclasses
import math

import pytest
from msgspec.structs import replace

from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.diagnosis import laws, message_rules
from pytest_pascal.diagnosis.diagnose import _distinct, diagnose
from pytest_pascal.diagnosis.facts import RULES, Bound, Case, Finding, Idle, Inflated, Sent, derive
from pytest_pascal.diagnosis.farm import Farm
from pytest_pascal.diagnosis.source import Sources
from pytest_pascal.model import Hotspot, Loss, RunKind, TimeBreakdown
from pytest_pascal.model.profile import Cost
from tests.conftest import line_of, with_serial, write_source
from tests.scripted import ScriptedKernel, machine, scripted_sweep
from tests.sweeps import stated

SOURCE = """
static void tally(double *totals) {
    #pragma omp parallel
    {
        int me = omp_get_thread_num();
        #pragma omp for schedule(static, 500)
        for (int i = 0; i < n; i++) {
            totals[me] += f(i); // "{"
            #pragma omp critical
            note(i);
        }
    }
}
static void save(void) { for (int i = 0; i < n; i++) put(i); }
int main(void) {
    for (int step = 0; step < 9; step++) {
        tally(totals);
        printf("%d", step);
        save();
    }
    #pragma omp parallel
    #pragma omp master
    alone();
}
"""


def at(text):
    return f"k.c:{line_of(SOURCE, text)}"


REGION = at("omp parallel")


def idle(cause, location="", other="", share=0.3, **more):
    return Idle(f"{cause} at {location} (some)", Loss(cause, share, location, other, **more))


def case_of(*facts):
    sweep = scripted_sweep(ScriptedKernel(), repetitions=1)
    hotspot = Hotspot(REGION, REGION, 1.0, [at("save();"), at("put(i)")], 0, [at("tally(totals)")])
    sweep = replace(
        sweep, runs=[*sweep.runs, *(run.as_a(RunKind.PROFILE, hotspots=[hotspot]) for run in sweep.runs)]
    )
    account = TimeBreakdown(1.0, ["rank 0", "rank 1"], [1.0, 0.4], [], alone=[0.6, 0.0], place=REGION)
    return Case(Estimates(sweep), sweep.cells[1], account, Sources({"k.c": SOURCE}), list(facts))


@pytest.mark.parametrize(
    ("rule", "facts", "location", "words"),
    [
        ("serial-section", [idle("serial", REGION, REGION)], at("save();"), f"mostly in {at('put(i)')}"),
        ("serial-section", [idle("serial", "", REGION)], REGION, f"somewhere between the start and {REGION}"),
        ("load-imbalance", [idle("imbalance", REGION, REGION)], at("omp for"), "unequal work"),
        ("lock-contention", [idle("lock", at("note(i)"), grain=1.0)], at("omp critical"), "reduction"),
        ("fine-grain", [idle("overhead", REGION)], at("omp for"), "larger chunks"),
        ("gil", [idle("gil")], "", "process pool"),
        (
            "late-sender",
            [idle("late-sender", "a.c:1", "a.c:9", peer=0)],
            "a.c:1",
            "Have rank 0 reach a.c:9 sooner",
        ),
        ("late-receiver", [idle("late-receiver", "a.c:2", peer=1)], "a.c:2", "MPI_Isend"),
        ("wait-at-collective", [idle("collective", "a.c:3", peer=1)], "a.c:3", "rank 1 has most"),
    ],
)
def test_each_rule_alone(rule, facts, location, words):
    (finding,) = RULES[rule](case_of(*facts))
    assert (finding.rule, finding.location, finding.loss, finding.because) == (
        rule,
        location,
        0.3,
        tuple(facts),
    )
    assert words in str(finding)
    assert not list(RULES[rule](case_of()))


@pytest.mark.parametrize(
    ("rule", "cause"), [("load-imbalance", "imbalance"), ("wait-at-collective", "collective")]
)
def test_waits_that_the_replay_does_not_confirm_are_the_machines(rule, cause):
    (finding,) = RULES[rule](case_of(idle(cause, REGION), Bound("", {cause: 0.01})))
    assert finding.loss == pytest.approx(0.01)


def test_a_finding_that_reads_the_same_waits_better_takes_their_place():
    waits, slower = idle("serial"), Inflated("a little slower", 0.01, False)
    serial = Finding("alone", "serial-section", 0.31, "a.py:9", "", because=(waits, slower))
    lock = Finding("queued", "lock-contention", 0.3, "a.py:5", "", absorbs=True, because=(waits,))
    assert _distinct([serial, lock]) == [lock]


def test_facts_follow_from_facts():
    place = f"k.c:{line_of(SOURCE, 'omp master') - 1}"
    case = case_of(
        idle("imbalance", place, place),
        idle("late-sender", "a.c:1", worker=1, peer=0),
        Sent("a message", 0, 1),
    )
    derive(case)
    assert [fact.loss.location for fact in case.idle("serial")] == [at("omp master")]
    (depends,) = case.known(message_rules.DependsOn)
    assert depends.explain() == "rank 1 depends on rank 0\n  late-sender at a.c:1 (some)\n  a message"


def test_the_fewest_workers_within_five_per_cent_of_the_best():
    farm = Farm(work=100, master=1, each=1, alone=1)  # best at 10 workers, with 21
    assert (farm.seconds(10), farm.recommended) == (21, 8)
    assert Farm(work=100, master=5, each=0, alone=0).recommended == 20  # the master is then always busy


def test_scaling_laws_are_fitted_only_with_enough_counts():
    def fitted(cores):
        return laws.fit_laws(Estimates(scripted_sweep(ScriptedKernel(serial=0.05), on=machine(cores))), 0)

    assert (len(fitted(4)), len(fitted(8))) == (0, 1)
    amdahl, universal = fitted(64)
    assert (amdahl.parameters["serial fraction"], amdahl.error) == pytest.approx((0.05, 0), abs=1e-3)
    assert universal.parameters == pytest.approx({"contention": 0.05, "coherence": 0}, abs=1e-3)


@pytest.mark.clock
def test_the_losses_and_the_pop_metrics_add_up(measure):
    result = measure(with_serial(40, each="i < 10 ? 8 : 4"))
    assert [finding.rule for finding in result.findings] in (
        ["serial-section", "load-imbalance"],
        ["load-imbalance", "serial-section"],
    )
    assert sum(result.losses.values()) == pytest.approx(1 - result.efficiency(2))
    assert (result.losses["serial"], result.losses["imbalance"]) == pytest.approx((1 / 6, 1 / 6), abs=0.06)
    assert math.prod(diagnose(result.estimates).pop.values()) == pytest.approx(result.efficiency(2))
    assert result.recommended_workers is None


@pytest.mark.clock
def test_an_uneven_loop_without_marks_gets_a_replayed_schedule(measure):
    finding = measure(with_serial(0, each="i / 5.0").replace("20", "64")).findings[0]
    assert "schedule(dynamic, 1) is predicted to gain" in finding.advice


@pytest.mark.clock
def test_a_healthy_kernel_has_no_finding(measure):
    assert measure(with_serial(0, each=20)).findings == []


def test_a_missing_source_leaves_what_the_trace_says(measure):
    result = measure(with_serial(80))
    diagnosis = diagnose(Estimates(replace(result.sweep, sources={})))
    assert (diagnosis.findings[0].rule, diagnosis.findings[0].location) == ("serial-section", "kernel.c:3")
    assert "kernel.c is missing" in diagnosis.remarks[0]


@pytest.mark.clock
def test_serial_work_is_seen_and_not_guessed_in_whatever_file(measure, kernel, tmp_path):
    parts = """
    void spread(void) {
        #pragma omp parallel for
        for (int i = 0; i < 4; i++) nap(5);
    }
    void residual(void) {
        usleep(20000);
    }
    """
    main = """
    void spread(void), residual(void);
    int main(void) {
        for (int i = 0; i < 4; i++) {
            spread();
            for (int j = 0; j < 4; j++) for (int k = 0; k < 4; k++) getenv("cheap");
            residual();
        }
    }
    """
    sources = (write_source(tmp_path / "kernel.c", main), write_source(tmp_path / "lib/parts.c", parts))
    finding = measure(
        dataclasses.replace(kernel(main), sources=sources, flags=("-fno-optimize-sibling-calls",))
    ).findings[0]
    assert (finding.location, finding.related) == ("kernel.c:7", ("lib/parts.c:7",))


@pytest.mark.clock
@pytest.mark.parametrize(
    ("rule", "code"),
    [
        (
            "serial-section",
            """
            static void spread(void) {
                #pragma omp parallel for
                for (int i = 0; i < 4; i++) nap(5);
            }
            int main(void) {
                volatile double x = 1;
                spread();
                for (long i = 0; i < 20000000; i++) { // here
                    x = x * 0.5 + 1;
                    x = x / 1.5;
                }
                spread();
            }""",
        ),
        (
            "serial-section",
            """
            int main(void) {
                #pragma omp parallel
                #pragma omp single // here
                for (int i = 0; i < 12; i++) {
                    nap(10);
                    #pragma omp task
                    nap(3);
                }
            }""",
        ),
        (
            "load-imbalance",
            """
            static void even(void) {
                #pragma omp for
                for (int i = 0; i < 8; i++) nap(1);
            }
            static void skew(void) {
                #pragma omp for // here
                for (int i = 0; i < 16; i++) nap(i * i / 8.0);
            }
            int main(void) {
                #pragma omp parallel
                { even(); skew(); even(); }
            }""",
        ),
        (
            "lock-contention",
            """
            #include <semaphore.h>
            int main(void) {
                sem_t guard;
                sem_init(&guard, 0, 1);
                #pragma omp parallel for
                for (int i = 0; i < 20; i++) {
                    sem_wait(&guard); // here
                    nap(5);
                    sem_post(&guard);
                }
            }""",
        ),
    ],
    ids=["a computing loop", "a slow producer of tasks", "an orphaned loop", "a semaphore as a lock"],
)
def test_the_top_finding_and_its_line(measure, rule, code):
    top = measure(code).findings[0]
    assert (top.rule, top.location) == (rule, f"kernel.c:{line_of(code, '// here')}")


@pytest.mark.clock
def test_looking_at_stacks_cuts_no_sleep_short(measure):
    code = with_serial(0).replace("nap(0)", "if (usleep(60000) || sleep(0)) abort()")
    result = measure(code)
    assert result.findings
    assert {run.wall > 0.06 for run in result.sweep.runs if run.kind is RunKind.PROFILE} == {True}


@pytest.mark.clock
def test_waits_caused_by_other_processes_are_the_machines(measure):
    result = measure(with_serial(0, each=10))
    result.structural_efficiency(2)
    waits = [Loss("overhead", 0.4, "kernel.c:5")]
    runs = [
        replace(run, contention=run.wall, breakdown=replace(run.breakdown, losses=waits))
        if run.kind is RunKind.TIMED and run.breakdown
        else run
        for run in result.sweep.runs
    ]
    diagnosis = diagnose(Estimates(replace(result.sweep, runs=runs)))
    assert (diagnosis.findings, "Other processes" in diagnosis.remarks[0]) == ([], True)


def test_two_stretches_with_the_same_words_both_count():
    callers = {f"libx.so+{at}": "k.c:3" for at in ("0x10", "0x20")}
    losses = [Loss("serial", 0.15, place, place, count=1) for place in callers]
    found = diagnose(stated(0.7, *losses, profiles=[None, [Cost(("k.c:3",), 1.0)]], callers=callers))
    assert (found.losses["serial"], found.losses["overhead"]) == pytest.approx((0.3, 0.0))
    assert [(each.rule, each.loss) for each in found.findings] == [("serial-section", pytest.approx(0.3))]
