import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import scipy.optimize  # noqa: F401 - pytester unloads what an inner run imports, which C extensions do not survive
from hypothesis import settings

import pytest_pascal.plugin.closing
import pytest_pascal.plugin.fixture  # noqa: F401
from pytest_pascal.analysis.estimates import Estimates
from pytest_pascal.cli.main import main
from pytest_pascal.engine.conduct import conduct
from pytest_pascal.engine.experiment import LocalExperiment
from pytest_pascal.engine.job import Job
from pytest_pascal.engine.notices import with_notices
from pytest_pascal.programs.compiled import Sources
from pytest_pascal.result import Result
from pytest_pascal.settings.measuring import resolve
from pytest_pascal.store.reading import read_back
from tests.scripted import Silence
from tests.side_channel import TELL_IN_C, VARIABLE, SideChannel

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).resolve().parent.parent
# Kernels sleep, so their times hold on any machine. The prelude is one line: line numbers stay as written.
PRELUDE = '#include "prelude.h" '
HEADER = """
#include <pascalops.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#ifdef _OPENMP
#include <omp.h>
#endif
static inline void nap(double ms) {
    struct timespec time = {(long)ms / 1000, (long)(ms * 1e6) % 1000000000};
    nanosleep(&time, NULL);
}
#define THREADS atoi(getenv("OMP_NUM_THREADS"))
"""
EVEN = """
int main(int argc, char **argv) {
    int n = argc > 1 ? atoi(argv[1]) : 60;
    #pragma omp parallel for
    for (int i = 0; i < n; i++) {
        if (!pascal_sample(1, i, n)) continue;
        nap(4);
        pascal_stop(1);
    }
}
"""


def with_serial(milliseconds, each=4):
    return f"""
    int main(void) {{
        pascal_start(1);
        nap({milliseconds});
        #pragma omp parallel for
        for (int i = 0; i < 20; i++) nap({each});
        pascal_stop(1);
    }}
    """


def need(*tools):
    """CI installs them all, so there a missing tool is a failure."""
    for tool in tools:
        if not shutil.which(tool):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{tool} is not installed")


def write_source(path, code):
    path.parent.mkdir(parents=True, exist_ok=True)
    code = textwrap.dedent(code)
    if path.suffix in (".c", ".cpp"):
        (path.parent / "prelude.h").write_text(HEADER + TELL_IN_C)
        code = PRELUDE + (code if code.startswith("\n") else "\n" + code)
    path.write_text(code)
    return path


def line_of(code, text):
    return next(number for number, line in enumerate(code.split("\n"), 1) if text in line)


class Measured(Result):
    @property
    def sweep(self):
        return self._sweep

    @property
    def estimates(self):
        return Estimates(self._sweep)

    @property
    def remarks(self):
        return "\n".join([*self._sweep.notes, *self._sweep.warnings])


def pytest_collection_modifyitems(items):
    """The longest starts first, so that the others run beside it."""
    items.sort(key=lambda item: item.path.name != "test_slurm.py")


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "user-cache"))
    for name in ("PYTEST_XDIST_WORKER", "PYTHONDONTWRITEBYTECODE"):  # each inner pytest would compile it all
        monkeypatch.delenv(name, raising=False)
    for name in ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "CC", "CXX", "FC", "MPICC", "MPIEXEC"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def side_channel(monkeypatch):
    channel = SideChannel()
    monkeypatch.setenv(VARIABLE, channel.name)
    yield channel
    channel.close()


@pytest.fixture
def kernel(tmp_path):
    def make(code, name="kernel.c", flags=(), **options):
        return Sources((write_source(tmp_path / name, code),), tmp_path, tuple(flags), **options)

    return make


@pytest.fixture
def measure(kernel, tmp_path, tmp_path_factory):
    """The engine without pytest around it."""

    def run(code, gaps=False, **given):
        defaults = {"threads": [1, 2], "repetitions": 3, "oversubscribe": True}
        built = kernel(code) if isinstance(code, str) else code
        cache = tmp_path_factory.getbasetemp() / "cache"
        job = Job("test", built, resolve(("the test", defaults | given)), tmp_path, cache, gaps=gaps)
        experiment = LocalExperiment(job, Silence())
        sweep = conduct(job, experiment, lambda sweep: None)
        read_back(sweep)  # whatever a test makes the engine produce, a record can hold
        return Measured(
            sweep, tmp_path, job.settings.inputs, lambda wanted: with_notices(experiment.extend(wanted))
        )

    return run


class Project:
    """A user's repository."""

    def __init__(self, pytester):
        self.pytester, self.path = pytester, pytester.path
        self.write(
            "pytest.ini",
            "[pytest]\npascal_threads = 1,2\npascal_oversubscribe = true\npascal_repetitions = 3\n",
        )

    def write(self, name, code):
        return write_source(self.path / name, code)

    def test(self, marker="", body="pascal.run(pascal.build('kernel.c'))", kernel=EVEN):
        self.write("kernel.c", kernel)
        lines = textwrap.indent(textwrap.dedent(body), "    ")
        self.write(
            "test_it.py", f"import pytest\n@pytest.mark.pascal({marker})\ndef test_scales(pascal):\n{lines}\n"
        )
        return self

    def run(self, *arguments):
        return self.pytester.runpytest_inprocess(
            "-p", "no:benchmark", "-p", "no:cacheprovider", "-rsfE", *arguments
        )

    def spawn(self, *arguments):
        return self.pytester.runpytest_subprocess("-rsfE", *arguments)

    def start(self, *arguments):
        command = [sys.executable, "-m", "pytest", *arguments]
        return subprocess.Popen(
            command,
            cwd=self.path,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            preexec_fn=lambda: signal.signal(
                signal.SIGINT, signal.SIG_DFL
            ),  # a background job inherits "ignore"
        )

    def documents(self):
        return [json.loads(path.read_text()) for path in sorted(self.path.glob(".pascal/json/*"))]

    def git(self, *arguments):
        identity = [
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.invalid",
            "-c",
            "protocol.file.allow=always",
        ]
        done = subprocess.run(
            ["git", *identity, *arguments], cwd=self.path, capture_output=True, text=True, check=True
        )
        return done.stdout.strip()

    def commit(self, message="change"):
        if not (self.path / ".git").exists():
            self.git("init", "-q", "-b", "main")
            self.write(".gitignore", "__pycache__\nstdout\nstderr\nrunpytest*\n.cache\n.hypothesis\n")
        self.git("add", "-A")
        self.git("commit", "-qm", message, "--allow-empty")
        return self.git("rev-parse", "HEAD")


@pytest.fixture
def project(pytester):
    return Project(pytester)


@pytest.fixture
def cli(capfd):
    def run(*arguments):
        capfd.readouterr()
        status = main([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        return status, out + err

    return run
