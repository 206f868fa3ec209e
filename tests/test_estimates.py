"""Estimates of real kernels that sleep, against what their source says."""

import pytest

from pytest_pascal.errors import NotMeasuredError


def loop(schedule, cost, n=200):
    return f"""
        _Pragma("omp parallel for schedule({schedule})")
        for (int i = 0; i < {n}; i++) {{
            if (!pascal_sample(1, i, {n})) continue;
            nap({cost});
            pascal_stop(1);
        }}
    """


def program(*parts):
    return "int main(void) {" + "\n".join(parts) + "}"


def stepping(work, n=200, total=None):
    return program(
        f"for (int i = 0; i < {n}; i++) "
        f"{{ if (!pascal_step(1, i, {total or n})) continue; {work}; pascal_stop(1); }}"
    )


@pytest.mark.clock
@pytest.mark.parametrize(
    ("schedule", "cost", "alone", "together"),
    [
        ("static", "i * 0.04", 0.8, 0.6),
        ("dynamic", "i * 0.04", 0.8, 0.4),
        ("guided", "(200 - i) * 0.04", 0.8, 0.6),
        ("static, 1", "4", 0.8, 0.4),
        ("static, 1", "i * 0.04", 0.8, 0.4),
        ("static, 1", "i % 2 ? 2 : 6", 0.8, 0.6),
        ("static", "i < 40 ? 12 : 2", 0.8, 0.6),
    ],
)
def test_the_time_is_that_of_the_last_thread_to_finish(measure, schedule, cost, alone, together):
    result = measure(program(loop(schedule, cost)))
    assert result.time(1) == pytest.approx(alone, rel=0.2)
    assert result.efficiency(2) == pytest.approx(alone / together / 2, abs=0.13)
    assert result.saving(1) == pytest.approx(0.8, abs=0.08)
    assert result.time(2).low < result.time(2) < result.time(2).high


@pytest.mark.clock
def test_several_loops_and_the_code_between_them(measure):
    second = loop("dynamic", "4", 100).replace("(1", "(2")
    result = measure(program("nap(50);", loop("static", "2"), "nap(100);", second))
    for region, seconds in {1: 0.2, 2: 0.2, None: 0.5, "program": 0.55}.items():
        assert result.time(2, region=region) == pytest.approx(seconds, rel=0.25)


@pytest.mark.clock
def test_a_loop_entered_many_times_inside_truncated_steps(measure):
    result = measure(stepping(loop("static", "5", 40).replace("(1", "(2"), n=60), repetitions=2)
    assert result.time(2) == pytest.approx(6, rel=0.3)
    assert result.time(2, region=2) == pytest.approx(6, rel=0.3)
    assert result.saving(1) > 0.85


@pytest.mark.clock
def test_steps_left_by_break(measure):
    result = measure(stepping("nap(3)").replace("continue", "break"), threads=[1])
    assert result.time(1) == pytest.approx(0.62, rel=0.25)


DRIFTING = program("""
    #pragma omp parallel for schedule(dynamic)
    for (int i = 0; i < 150; i++) { pascal_paramount(1, 40, 150); nap(1 + i * 0.1); pascal_stop(1); }
""")


@pytest.mark.clock
def test_paramount_on_drifting_iterations_warns_and_does_not_pass(measure):
    result = measure(DRIFTING, min_efficiency=0.4)
    assert "pascal_sample" in result.warnings[0]
    assert result.sweep.outcome == "inconclusive"


@pytest.mark.clock
def test_the_published_estimator_charges_the_median(measure):
    code = program(
        "for (int i = 0; i < 100; i++) { pascal_paramount(1, 20, 100); nap(i % 4 ? 2 : 18); pascal_stop(1); }"
    )
    assert measure(code, threads=[1], estimator="median").time(1) == pytest.approx(
        0.12 + 80 * 0.0021, rel=0.25
    )
    assert measure(code, threads=[1]).time(1) == pytest.approx(0.6, rel=0.25)


@pytest.mark.clock
def test_max_error_fails_on_a_change_that_no_prefix_can_see(measure):
    result = measure(stepping("nap(i < 50 ? 2 : 6)", n=100), threads=[1], max_error=0.1, survey=False)
    assert result.sweep.outcome == "fail"
    assert result.error(1) == pytest.approx(0.5, abs=0.15)


@pytest.mark.clock
def test_a_spot_check_passes_over_an_input_that_is_too_small_to_cut(measure):
    code = """int main(int argc, char **argv) {
        for (int i = 0, n = atoi(argv[1]); i < n; i++)
            if (pascal_step(1, i, n)) nap(i < 50 ? 2 : 6), pascal_stop(1);
    }"""
    result = measure(code, threads=[1], inputs=[1, 100], max_error=0.1, survey=False)
    assert [(each.outcome, each.cell.input) for each in result.sweep.verdicts] == [("fail", 1)]


@pytest.mark.clock
def test_max_error_passes_on_a_sound_estimate(measure):
    result = measure(program(loop("static", "4", 100)), max_error=0.25)
    assert [verdict.outcome for verdict in result.sweep.verdicts] == ["pass", "pass"]


@pytest.mark.clock
@pytest.mark.parametrize(
    "mark",
    [
        "pascal_paramount(1, 10, 200)",
        "if (!pascal_step(1, i, 200)) continue",
        "if (!pascal_sample(1, i, 30)) continue",
    ],
)
def test_verification_catches_a_wrong_total(measure, mark):
    result = measure(
        program(f"for (int i = 0; i < 60; i++) {{ {mark}; nap(1); pascal_stop(1); }}"),
        threads=[1],
        max_error=0.2,
    )
    assert result.sweep.outcome == "fail"
    assert "total_it" in result.sweep.verdicts[0].message


def test_error_needs_a_full_run(measure):
    with pytest.raises(NotMeasuredError, match="no full run"):
        measure(program(loop("static", "1")), repetitions=1).error(2)


@pytest.mark.clock
def test_rate_auto_takes_little_of_an_even_loop_and_says_so(measure):
    result = measure(program(loop("static", "5", 1000)), rate="auto")
    assert "Rate auto chose" in result.remarks
    assert result.saving(1) > 0.7
    assert result.time(1) == pytest.approx(5.1, rel=0.25)


def test_rate_auto_says_what_its_steps_do_not_show(measure):
    result = measure(stepping("nap(5)"), rate="auto", threads=[1], repetitions=2, survey=False)
    assert "Rate auto chose 0.1" in result.remarks
    assert "a later phase, a rare costly step or an early end is not seen" in result.remarks


@pytest.mark.clock
def test_tiny_iterations_go_in_blocks_with_bounded_memory(measure):
    code = program("""
        #pragma omp parallel for
        for (long i = 0; i < 300000000; i++) {
            if (!pascal_sample(1, i, 300000000)) continue;
            __asm__ volatile("");
            pascal_stop(1);
        }
    """)
    run = measure(code, repetitions=1, survey=False).sweep.runs[-1]
    assert run.loops[0].ran == pytest.approx(6e7, rel=0.01)
    assert not run.log_full


@pytest.mark.clock
def test_weak_scaling_pairs_inputs_with_counts(measure):
    code = "int main(int argc, char **argv) {" + loop("static", "4", "atoi(argv[1])") + "}"
    result = measure(code, scaling="weak", threads=[1, 2, 4], inputs=[20, 40, 160], rate=1)
    assert len(result.sweep.cells) == 3
    assert result.efficiency(2) > 0.8
    assert result.efficiency(4, 160) == pytest.approx(0.5, abs=0.12)
    assert result.speedup(4) == pytest.approx(4 * result.efficiency(4))


@pytest.mark.clock
def test_two_step_marks_in_one_time_loop_are_each_counted_once(measure):
    parts = [f"if (pascal_step({id}, t, 100)) {{ nap({id * 2}); pascal_stop({id}); }}" for id in (1, 2)]
    result = measure(program("for (int t = 0; t < 100; t++) {", *parts, "}"), threads=[1], estimator="median")
    assert (result.time(1), result.time(1, region=1)) == pytest.approx((0.62, 0.21), rel=0.25)


def test_a_serial_sample_with_a_parallel_body_knows_its_sampling_error(measure):
    body = (
        'if (!pascal_sample(1, i, 100)) continue;\n_Pragma("omp parallel")\nnap(i * 7 % 5);\npascal_stop(1);'
    )
    loop = (
        measure(program("for (int i = 0; i < 100; i++) {", body, "}"), repetitions=1, survey=False)
        .sweep.runs[-1]
        .loops[0]
    )
    assert (loop.entries, loop.ran, loop.variance > 0.002) == (1, 20, True)
