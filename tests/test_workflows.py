"""The example workflows: their services' schemas, and their own shell lines, run on a trial merge."""

import http.server
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import yaml

from tests.conftest import ROOT, line_of, with_serial

GITHUB = ROOT / "example_project/.github/workflows/scalability.yml"
GITLAB = ROOT / "example_project/.gitlab-ci.yml"
MARK = "<!-- pytest-pascal -->"


def github_step(job, name):
    return next(
        s["run"] for s in yaml.safe_load(GITHUB.read_text())["jobs"][job]["steps"] if s.get("name") == name
    )


def gitlab_script(job):
    return "\n".join(yaml.safe_load(GITLAB.read_text())[job]["script"])


def shell(script, folder, **variables):
    path = f"{folder}/stubs:{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = os.environ | {"PATH": path} | variables
    return subprocess.run(["bash", "-e", "-c", script], cwd=folder, env=env, capture_output=True, text=True)


def stub(folder, name, script):
    (path := folder / "stubs" / name).parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/bash\n{script}\n")
    path.chmod(0o755)


@pytest.mark.parametrize(("schema", "path"), [("github-workflows", GITHUB), ("gitlab-ci", GITLAB)])
def test_each_fits_its_services_schema(schema, path):
    subprocess.run([sys.executable, "-m", "check_jsonschema", f"--builtin-schema={schema}", path], check=True)


@pytest.fixture
def trial_merge(project):
    """The pull request adds a serial section. Gives the first parent."""
    project.write(".github/workflows/scalability.yml", GITHUB.read_text())
    project.write("pytest.ini", (project.path / "pytest.ini").read_text() + "pascal_tolerance = 0.1\n")
    project.test(kernel=with_serial(0, each=2)).commit()
    project.git("checkout", "-qb", "topic")
    project.write("kernel.c", with_serial(60, each=2))
    project.commit()
    project.git("checkout", "-q", "main")
    parent = project.commit("someone else's")
    project.git("checkout", "-q", "--detach")
    project.git("merge", "-q", "--no-ff", "topic", "-m", "merge")
    return parent


@pytest.mark.clock
def test_github_fails_a_regression_and_annotates_its_line(project, trial_merge):
    summary = project.path / "step-summary.md"
    variables = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(summary)}
    variables["PYTEST_ADDOPTS"] = "--pascal-code-quality=quality.json"
    done = shell(github_step("measure", "Compare"), project.path, **variables)
    assert done.returncode == 1, done.stdout + done.stderr
    (command,) = (line for line in done.stdout.splitlines() if line.startswith("::"))
    line = line_of(with_serial(60), "nap(60)")
    assert command.startswith(f"::error file=kernel.c,line={line},title=test_it.py%3A%3Atest_scales::")
    assert f"--pascal-against={trial_merge[:12]}" in command
    assert "first-run" not in command
    assert summary.read_text().startswith("## Scalability: 1 failed\n\n- **fail** test_it.py::test_scales: ")
    assert f"edited: kernel.c:{line}: nap(60);" in summary.read_text().partition("<details>")[0]
    (issue,) = json.loads((project.path / "quality.json").read_text())
    assert issue["location"] == {"path": "kernel.c", "lines": {"begin": line}}
    assert issue.keys() == {"description", "check_name", "fingerprint", "severity", "location"}


@pytest.mark.clock
@pytest.mark.parametrize(("merged", "gated"), [(True, True), (False, False)])
def test_gitlab_compares_with_the_commit_that_it_builds_on(project, merged, gated):
    stub(project.path, "pytest", 'echo "$@"')
    project.write(".gitlab-ci.yml", GITLAB.read_text() * gated)
    fork, target = project.commit(), project.commit()
    variables = {
        "CI_MERGE_REQUEST_DIFF_BASE_SHA": fork,
        "CI_MERGE_REQUEST_TARGET_BRANCH_SHA": target * merged,
    }
    flags = shell(gitlab_script("scalability"), project.path, **variables).stdout.split()
    assert f"--pascal-against={target if merged else fork}" in flags
    assert ("--pascal-first-run" in flags) != gated
    assert project.run("--collect-only", *flags).ret == pytest.ExitCode.NO_TESTS_COLLECTED


@pytest.mark.parametrize(
    ("pyproject", "installed"), [("[project]\nname = 'x'", True), ("[tool.pytest.ini_options]", False)]
)
def test_github_installs_the_project_if_it_is_a_package(tmp_path, pyproject, installed):
    stub(tmp_path, "pip", 'echo "$@"')
    (tmp_path / "pyproject.toml").write_text(pyproject)
    done = shell(github_step("measure", "Install"), tmp_path, PASCAL_SOURCE="file:///wheel")
    assert (done.returncode, "--editable ." in done.stdout) == (0, installed)
    assert "set it at the top" in shell(github_step("measure", "Install"), tmp_path, PASCAL_SOURCE="").stderr


@pytest.mark.parametrize(
    ("found", "call"),
    [("", "POST repos/o/r/issues/5/comments"), ("77", "PATCH repos/o/r/issues/comments/77")],
)
def test_github_keeps_one_comment_and_does_without_where_it_may_not(tmp_path, found, call):
    stub(tmp_path, "gh", f'if [[ $* = *--paginate* ]]; then echo {found}; else echo "$@"; exit 1; fi')
    (tmp_path / "summary.md").write_text("## Scalability\n")
    done = shell(github_step("comment", "Comment"), tmp_path, GITHUB_REPOSITORY="o/r", NUMBER="5")
    assert (done.returncode, call in done.stdout, "::notice::" in done.stdout) == (0, True, True)
    assert (tmp_path / "comment.md").read_text().startswith(f"{MARK}\n## Scalability\n")


@pytest.mark.parametrize(
    ("sysctl", "sudo", "said"),
    [
        ("echo 1", 'echo "$*"', "-n sysctl -w kernel.apparmor_restrict_unprivileged_userns=0\n"),
        ("echo 1", None, "The limit stays, so private runs take a slower way.\n"),
        ("echo 1", "exit 1", "The limit stays, so private runs take a slower way.\n"),
        ("echo 0", 'echo "$@"', ""),
        ("exit 255", 'echo "$@"', ""),
        (None, None, ""),
    ],
)
def test_github_allows_user_namespaces_where_it_can(tmp_path, sysctl, sudo, said):
    for name, script in (("sysctl", sysctl), ("sudo", sudo)):
        if script:
            stub(tmp_path, name, script)
    done = shell(f"PATH={tmp_path}/stubs\n" + github_step("measure", "Allow private runs"), tmp_path)
    assert (done.returncode, done.stdout) == (0, said)


@pytest.mark.parametrize("token", ["", "visible"])
def test_gitlab_runs_no_code_that_could_read_the_comment_token(tmp_path, token):
    for name in ("pip", "pytest-pascal"):
        stub(tmp_path, name, f'echo {name} "$1"')
    jobs = yaml.safe_load(GITLAB.read_text())
    script = "\n".join(jobs[".scalability"]["before_script"])
    done = shell(script, tmp_path, PASCAL_SOURCE="x", PASCAL_COMMENT_TOKEN=token, HOME=str(tmp_path))
    if token:
        assert (done.returncode, "pip" in done.stdout) == (1, False)
        assert f"the environment {jobs['scalability-comment']['environment']['name']}." in done.stdout
    else:
        assert (done.returncode, done.stdout) == (0, "pip install\npytest-pascal doctor\n")


def test_gitlab_lends_its_cache_to_merge_requests_and_reads_none_of_theirs():
    jobs = yaml.safe_load(GITLAB.read_text())
    request = jobs["scalability"]["cache"]
    (lent,) = (cache for cache in jobs["scalability-history"]["cache"] if cache.get("unprotect"))
    assert (request["unprotect"], request["fallback_keys"], lent["policy"]) == (True, [lent["key"]], "push")
    assert request["paths"] == lent["paths"]


def test_gitlab_does_without_a_comment_token(tmp_path):
    done = shell(gitlab_script("scalability-comment"), tmp_path, PASCAL_COMMENT_TOKEN="")
    assert (done.returncode, "is not set" in done.stdout) == (0, True)


def test_gitlab_keeps_one_comment(tmp_path):
    notes = [{"id": 0, "author": {"id": 2}, "body": f"{MARK} quoted by someone else"}]

    class Api(http.server.BaseHTTPRequestHandler):
        def answer(self):
            if self.command != "GET":
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["body"]
                number = len(notes) if self.command == "POST" else int(self.path.rpartition("/")[2])
                notes[number : number + 1] = [{"id": number, "author": {"id": 1}, "body": body}]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"id": 1} if self.path == "/user" else notes).encode())

        do_GET = do_POST = do_PUT = answer

    with http.server.HTTPServer(("127.0.0.1", 0), Api) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        names = (
            "PASCAL_COMMENT_TOKEN",
            "CI_PIPELINE_URL",
            "CI_MERGE_REQUEST_PROJECT_ID",
            "CI_MERGE_REQUEST_IID",
        )
        variables = dict.fromkeys(names, "1") | {"CI_API_V4_URL": f"http://127.0.0.1:{server.server_port}"}
        (tmp_path / "scalability").mkdir()
        summary = tmp_path / "scalability/summary.md"

        def comment():
            done = shell(gitlab_script("scalability-comment"), tmp_path, no_proxy="127.0.0.1", **variables)
            assert done.returncode == 0, done.stderr
            return notes[-1]["body"]

        (tmp_path / "private").write_text("private")
        summary.symlink_to(tmp_path / "private")
        assert "private" not in comment()
        summary.unlink()
        summary.write_text("second\n/merge")
        assert "\n&#47;merge" in comment()
        server.shutdown()
    assert [note["body"].split("\n")[:2] for note in notes[1:]] == [[MARK, "second"]]
    assert "quoted" in notes[0]["body"]
