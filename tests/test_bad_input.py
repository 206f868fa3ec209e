"""One clear message, no traceback of ours, and finished results kept."""

import os
import re
import resource
import subprocess
import sys

import pytest

from pytest_pascal.errors import FileError
from pytest_pascal.files import write_atomically
from pytest_pascal.programs.process import KEPT_OUTPUT, run_tool
from tests.conftest import EVEN, need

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
        ("--pascal-timeout=50%", "timeout must be seconds"),
        ("--pascal-save test_it.py::test_scales", "Put test paths before it"),
        ("--pascal-save=x --pascal-store=/proc/nowhere", "cannot write"),
        ("-o pascal_min_eficiency=0.9", "Did you mean 'pascal_min_efficiency'?"),
    ],
)
def test_a_bad_flag_stops_the_run_before_it_measures(project, flag, message):
    result = project.test().run(*flag.split())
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
        ("min_efficiency={1: 0.9}", RUN.format(""), "names only the baseline"),
        ("threads='1:1000', inputs=range(201)", RUN.format(""), "more than the 200000 cells"),
        ("", "pascal.command('true', env=['A=1'])", "env must map names to values"),
        ("", "pascal.command('true', env={'A=': 1})", "env must map names to values"),
        ("", RUN.format(", thread=2"), "Did you mean 'threads'?"),
        ("", RUN.format(", inputs=['\"open']"), "cannot be split into words"),
        (
            "",
            RUN.format(", region=5"),
            "region 5 was not measured at 2 threads. The regions are: 'program', 1, 1001 (kernel.c:4).",
        ),
        (
            "",
            RUN.format(", repetitions=1") + ".time(3)",
            "3 threads was not measured. The counts there are: 1, 2.",
        ),
        ("", RUN.format(", repetitions=1") + ".time(2, region=9)", "region 9 was not measured"),
        ("", RUN.format(", repetitions=1") + ".time(2, input=9)", "input 9 was not measured"),
        ("", "pascal.build('nowhere.c')", "nowhere.c does not exist"),
        ("", "pascal.build('kernel.c', compiler='no-such-cc')", "compiler 'no-such-cc' was not found"),
        ("", "pascal.build('kernel.c', flags=['-Dmain=1'])", "kernel.c:2:"),
        ("", "pascal.run('kernel.c')", "takes what pascal.build, pascal.command or pascal.function gives"),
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


def test_a_kernel_may_switch_to_a_locale_with_a_decimal_comma(measure, tmp_path, monkeypatch):
    need("localedef", "/usr/sbin/locale-gen")
    subprocess.run(["localedef", "-i", "de_DE", "-f", "ISO-8859-1", tmp_path / "de_DE"], check=True)
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    code = "#include <locale.h>\n" + EVEN.replace(
        "int n =", 'if (!setlocale(LC_ALL, "de_DE")) abort(); int n ='
    )
    assert measure(code, threads=[1], repetitions=1).saving(1, region=1) == pytest.approx(0.8, abs=0.05)


def test_a_kernel_gets_no_input_even_where_pytest_has_some(project):
    project.test("threads=[1], repetitions=1", kernel="int main(void) { return getchar() != EOF; }")
    done = project.pytester.run(sys.executable, "-m", "pytest", "-s", stdin=b"typed")
    done.assert_outcomes(passed=1)


def test_output_is_capped_at_both_ends_and_need_not_be_utf_8():
    result = run_tool(["sh", "-c", r"printf 'first\377'; head -c 300000000 /dev/zero; echo last"])
    text = result.text(0)
    assert (text[:5], text[-5:], len(text)) == ("first", "last\n", 2 * KEPT_OUTPUT)


def test_a_script_with_windows_line_endings(project):
    script = project.path / "run.sh"
    script.write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    script.chmod(0o755)
    assert_explained(
        project.test(body="pascal.run(pascal.command('./run.sh'))").run(), "Windows line endings"
    )


def test_a_folder_for_results_that_cannot_be_written_is_found_before_measuring(project):
    result = project.test(kernel='int main(void) { fopen("ran", "w"); }').run("--pascal-json=/proc/nowhere")
    assert_explained(result, "--pascal-json=DIR")
    assert not (project.path / "ran").exists()


def test_a_write_that_fails_midway_leaves_the_old_file(tmp_path):
    path = tmp_path / "record.json"
    path.write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))  # as a full disk does
    try:
        with pytest.raises(FileError, match=r"cannot write .*record\.json"):
            write_atomically(path, "new" * 1000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
