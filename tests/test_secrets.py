"""Secrets stay out of everything that a workflow uploads, caches or posts."""

import base64
import json
import os
import shlex
import subprocess
import urllib.parse

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from pytest_pascal import masking
from pytest_pascal.masking import masked
from pytest_pascal.programs.process import Exit
from pytest_pascal.settings.inputs import input_label
from pytest_pascal.store.publishing import publishable
from pytest_pascal.store.reading import read_back
from tests.conftest import with_serial
from tests.scripted import ScriptedKernel, scripted_sweep

RANDOM = "q7Zk2LmP9xWv4RtB8nYc3HdF"
HASH = "8dce60b1f2e3d4c5b6a79880716253443526170f"


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(masking, "_remembered", {})
    monkeypatch.setattr(masking, "_commands", set())


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("API_TOKEN", "canary-one", "canary-one"),
        ("PGPASSWORD", "swordfish", "swordfish"),
        ("db_password", "20241231", "20241231"),
        ("KEY", "canary-three", "canary-three"),
        ("AWS_SECRET_ACCESS_KEY", "/abc+def/ghi", "/abc+def/ghi"),
        ("ANYTHING", f"ghp_{RANDOM}", f"ghp_{RANDOM}"),
        ("AUTH_HEADER", f"Bearer {RANDOM}", RANDOM),
        ("PIP_INDEX_URL", "https://me:p%40ss-word@host/simple", "p@ss-word"),
        ("MAKEFLAGS", "-j2 API_TOKEN=canary-one", "canary-one"),
        ("DATA_URL", "https://host/data?n=1&token=canary-one", "canary-one"),
        ("DEPLOY_KEY", "-----BEGIN KEY-----\nfirst+line\nsecond/line\n-----END KEY-----", "second/line"),
    ],
)
def test_a_secret_is_masked_by_its_name(monkeypatch, name, value, secret):
    monkeypatch.setenv(name, value)
    assert masked(f"got {secret}, and failed") == f"got ***{name}***, and failed"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("USE_TOKEN", "1"),
        ("HAS_SECRET", "true"),
        ("PASSWORD_CHECK", "disabled"),
        ("TOKENIZERS_MODE", "parallel"),
        ("MAX_TOKENS", "1000000"),
        ("SORT_KEY", "threads"),
        ("KEY_SIZE", "16x1024"),
        ("GIT_AUTHOR_EMAIL", "someone@example.invalid"),
        ("GOOGLE_APPLICATION_CREDENTIALS", os.path.dirname(os.__file__)),
        ("TOKEN_FILE", "/not/there/yet"),
        ("REVISION", HASH),
        ("CACHE_KEY", HASH),
        ("GITHUB_HEAD_REF", "FixTheSolverForOpenMP45Loops"),
        ("CI_COMMIT_MESSAGE", "Sort by key=row_length"),
        ("OMP_SCHEDULE", "dynamic,4"),
        ("REMOTE", "ssh://git@host:22/a@b"),
    ],
)
def test_ordinary_values_stay(monkeypatch, name, value):
    monkeypatch.setenv("GITHUB_SHA", HASH)
    monkeypatch.setenv(name, value)
    assert masked(f"got {value} here") == f"got {value} here"


def test_an_address_loses_its_credentials_wherever_they_come_from():
    text = f"https://me:a@b@host/x and https://{RANDOM}@host/y"
    assert masked(text) == "https://me:***@host/x and https://***@host/y"


def test_a_secret_is_found_however_it_is_quoted(monkeypatch):
    secret = "alpha' \"bravo\\ $delta\té"
    monkeypatch.setenv("API_TOKEN", secret)
    script = ': "$API_TOKEN"; printf %q "$API_TOKEN"'
    texts = [
        subprocess.run([shell, "-xc", script], stdout=-1, stderr=subprocess.STDOUT, text=True).stdout
        for shell in ("sh", "bash")
    ]
    texts += [shlex.quote(shlex.quote(secret)), repr(secret), json.dumps(secret)]
    texts += [urllib.parse.quote(secret, safe=""), input_label(secret + " x" * 200)]
    for text in map(masked, texts):
        assert "***API_TOKEN***" in text
        assert not any(word in text for word in ("alpha", "bravo", "delta")), text


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_basic_authentication_is_masked(monkeypatch, user):
    monkeypatch.setenv("API_TOKEN", RANDOM)
    header = base64.b64encode(f"{user}:{RANDOM}".encode()).decode()
    assert len(masked(header).replace("***API_TOKEN***", "")) <= 12


@given(st.integers(0, 60))
def test_no_cut_of_ours_leaves_a_piece(offset):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("API_TOKEN", RANDOM)
        ended = Exit()
        ended.keep(0, f"{' ' * offset + RANDOM:.>{460 + offset + len(RANDOM)}}".encode())
        texts = [ended.output(), input_label(f"{'-' * offset}{RANDOM}{'-' * 200}{RANDOM}{'-' * offset}")]
        for text in map(masked, texts):
            assert not any(RANDOM[at : at + 4] in text for at in range(len(RANDOM) - 3)), text


@pytest.mark.parametrize("password", ["program", "regression", "strong"])
def test_a_common_word_as_a_password_spoils_no_record(monkeypatch, password):
    sweep = replace(scripted_sweep(ScriptedKernel(), against=ScriptedKernel()), name=f"test_{password}")
    monkeypatch.setenv("DB_PASSWORD", password)
    stored = read_back(publishable(replace(sweep, inputs=[password])))
    assert list(stored.inputs) == ["***DB_PASSWORD***"]
    assert (stored.name, stored.scaling, stored.runs) == (sweep.name, "strong", read_back(sweep).runs)
    assert [each.check for each in stored.verdicts] == [each.check for each in sweep.verdicts]


def leaking(project, *folders):
    files = [path for folder in folders for path in (project.path / folder).rglob("*") if path.is_file()]
    assert files
    return [path.name for path in files if b"canary-" in path.read_bytes() or "canary-" in path.name]


@pytest.mark.parametrize("workers", [(), ("-n", "1")], ids=["alone", "xdist"])
def test_nothing_that_is_uploaded_holds_a_secret(project, monkeypatch, workers):
    project.write("test_it.py", """
        import os
        ONCE = dict(repetitions=1, budget=0, thread_check=False)
        def test_input(pascal):
            pascal.run(pascal.command("true"), inputs=[os.environ["API_TOKEN"]], **ONCE)
        def test_build(pascal):
            pascal.run(pascal.command("true", build="echo $API_TOKEN; false"))
        def test_env(pascal):
            pascal.run(pascal.command("sh -xc ': $KEY; exit 3'", env={"KEY": "canary" + "-two"}))
        def test_fixture(pascal, monkeypatch):
            monkeypatch.setenv("LATE_SECRET", "canary" + "-three")
            pascal.run(pascal.command("sh -c 'echo $LATE_SECRET; exit 3'"))
        def test_assertion(pascal):
            assert os.environ["API_TOKEN"] == ""
    """)  # fmt: skip
    project.commit("Use canary-one")
    monkeypatch.setenv("API_TOKEN", "canary-one")
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(project.path / "out/step.md"))
    outputs = ("--pascal-markdown=out/s.md", "--pascal-html=out/r.html", "--pascal-code-quality=out/q.json")
    flags = ("--junitxml=out/j.xml", "--pascal-save", "--pascal-install=true canary-four", *workers)
    result = project.run(*outputs, *flags)
    result.assert_outcomes(passed=1, failed=4)
    assert leaking(project, "out", ".pascal") == []
    assert "canary-" not in result.stdout.str()
    summary = (project.path / "out/s.md").read_text()
    assert all(name in summary for name in ("API_TOKEN", "KEY", "LATE_SECRET", "'--pascal-install=***'"))


def test_a_failing_install_line_is_not_quoted(project):
    project.test().commit()
    flags = ("--pascal-against=HEAD", "--pascal-markdown=out/s.md", "--pascal-save")
    result = project.run(*flags, "-o", "pascal_install=false 'canary-four'")
    result.stdout.fnmatch_lines(["*$ sh -c '[*][*][*]'"])
    assert leaking(project, "out", ".pascal") == []


def test_records_compare_after_a_secret_is_renewed(project, monkeypatch):
    project.write("kernel.c", with_serial(0, each=1))
    project.write("test_it.py", """
        import os, pytest
        @pytest.mark.parametrize("token", [os.environ["API_TOKEN"]])
        def test_it(pascal, token):
            pascal.run(pascal.build("kernel.c"), inputs=[f"--token {token}"], predict=[], budget=0)
    """)  # fmt: skip
    monkeypatch.setenv("API_TOKEN", "canary-one")
    project.run("--pascal-save")
    monkeypatch.setenv("API_TOKEN", "canary-two")
    project.run("--pascal-compare").stdout.fnmatch_lines(["*1 compared, 0 new, 0 missing"])
    assert leaking(project, ".pascal") == []


def test_the_command_masks_its_files(project, cli, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "canary-one")
    files = ("-o", "out/a.json", "--record", "out/b.json")
    status, text = cli("run", "true canary-one", "-c", "1", "-r", "1", "--budget", "0", *files)
    assert (status, "canary-" in text, leaking(project, "out")) == (0, False, [])
