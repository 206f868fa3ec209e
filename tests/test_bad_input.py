"""One clear message, no traceback of ours, and finished results kept."""

import os
import re

import pytest

RUN = "pascal.run(pascal.build('kernel.c'){})"


def assert_explained(result, message):
    text = result.stdout.str() + result.stderr.str()
    assert message in text
    assert not re.search(r"pytest_pascal/\S+\.py", text)
    assert "is below" not in text


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--pascal-rate=0", "rate must be a share above 0"),
        ("--pascal-rate=1.5", "got '1.5' in --pascal-rate"),
        ("--pascal-rate=abc", "got 'abc'"),
        ("--pascal-against=", "is empty"),
        ("--pascal-against=main", "needs a git repository"),
        ("--pascal-html=.", "it is a folder"),
        ("--pascal-markdown=/proc/nowhere/out.md", "cannot write"),
        ("--pascal-resume", "is for cluster jobs"),
    ],
)
def test_a_bad_flag_stops_the_run_before_it_measures(project, flag, message):
    result = project.test().run(flag)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert_explained(result, message)


@pytest.mark.parametrize(
    ("marker", "body", "message"),
    [
        ("min_eficiency=0.5", RUN.format(""), "Did you mean 'min_efficiency'?"),
        ("0.5", RUN.format(""), "keywords only"),
        ("min_efficiency=0.5", "pass", "measured nothing"),
        ("min_efficiency=float('nan')", RUN.format(""), "got nan"),
        ("min_efficiency=70", RUN.format(""), "a fraction such as 0.7"),
        ("", RUN.format(", thread=2"), "Did you mean 'threads'?"),
        ("", RUN.format(", inputs=['\"open']"), "cannot be split into words"),
        (
            "",
            RUN.format(", region=5"),
            "region 5 was not measured at 1 thread, input (none). The regions are: 'program', 1, 1001.",
        ),
        (
            "",
            RUN.format(", repetitions=1") + ".time(3)",
            "3 threads, input (none) was not measured. The counts there are: 1, 2.",
        ),
        ("", RUN.format(", repetitions=1") + ".time(2, region=9)", "region 9 was not measured"),
        ("", RUN.format(", repetitions=1") + ".time(2, input=9)", "input 9 was not measured"),
        ("", "pascal.build('nowhere.c')", "nowhere.c does not exist"),
        ("", "pascal.build('kernel.c', compiler='no-such-cc')", "compiler 'no-such-cc' was not found"),
        ("", "pascal.build('kernel.c', flags=['-Dmain=1'])", "kernel.c:2:"),
        ("", "pascal.run('kernel.c')", "takes what pascal.build or pascal.command gives"),
        ("", "pascal.run(pascal.command('./nowhere'))", "./nowhere was not found"),
        ("", "pascal.run(pascal.command('true', build='echo broken >&2; exit 4'))", "broken"),
    ],
)
def test_a_mistake_in_a_test(project, marker, body, message):
    result = project.test(marker, body).run()
    result.assert_outcomes(failed=1)
    assert_explained(result, message)


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("abort()", "crashed with SIGABRT"),
        ("return 3", "exited with status 3"),
        ("pause()", "timed out after 2 s"),
    ],
)
def test_a_run_that_goes_wrong_names_its_cell_and_leaves_no_process(project, ending, message):
    kernel = f"""
    int main(int argc, char **argv) {{
        #pragma omp parallel
        nap(1);
        if (THREADS == 1 || atoi(argv[1]) == 1) return 0;
        int child = fork();
        if (!child) {{ setsid(); pause(); }}
        fprintf(stderr, "child %d \\xff\\n", child);
        {ending};
    }}
    """
    result = project.test("inputs=[1, 2], timeout=2, min_efficiency=0.1", kernel=kernel).run()
    result.assert_outcomes(failed=1)
    assert_explained(result, message)
    assert "at 2 threads, input 2" in result.stdout.str()
    child = next(line.split()[1] for line in result.outlines if line.startswith("child "))
    assert not os.path.exists(f"/proc/{child}")
    assert set(project.documents()[0]["data"]) == {"1;0;1", "2;0;1", "1;1;1"}


def test_a_kernel_may_switch_locale_read_stdin_and_print_a_lot(measure):
    code = """
    #include <locale.h>
    int main(void) {
        static char noise[1 << 20] = {-1, -2};
        setlocale(LC_ALL, "C.UTF-8");
        pascal_start(1);
        for (int i = 0; i < 300; i++) fwrite(noise, 1, sizeof noise, i % 2 ? stdout : stderr);
        pascal_stop(1);
        return getchar() != EOF;
    }
    """
    assert measure(code, threads=[1], repetitions=1).time(1, region=1) > 0
