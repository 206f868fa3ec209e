"""Runs the tests of private runs as other users, and on systems that forbid one thing or another."""

import os
import socket
import subprocess
import sys

import pytest

from pytest_pascal.programs.command import Command
from tests.conftest import ROOT, need
from tests.on_any_system.test_private_runs import main

FEW = "doctor or sets_an_input_aside"
# This user owns what root does, and has none of its powers.
ORDINARY_USER = ["unshare", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []


@pytest.fixture(scope="module")
def forbid(tmp_path_factory):
    program = tmp_path_factory.mktemp("forbid") / "forbid"
    subprocess.run(["cc", ROOT / "tests/cases/forbid.c", "-o", program], check=True)
    return program


@pytest.mark.parametrize(
    ("user", "forbidden", "way", "chosen"),
    [
        ("ordinary", "nothing", "overlay", ""),
        ("own", "landlock", "overlay", FEW),
        ("ordinary", "namespaces", "guard", FEW),
        ("own", "namespaces,landlock", "guard", ""),
        ("own", "namespaces,landlock,seccomp", "none", ""),
    ],
)
def test_files_are_safe(forbid, tmp_path, user, forbidden, way, chosen):
    need("unshare")
    prefix = [*(ORDINARY_USER if user == "ordinary" else ()), forbid, forbidden]
    options = [
        "-q",
        "-p",
        "no:cacheprovider",
        "-p",
        "no:benchmark",
        f"--basetemp={tmp_path}/inner",
        "-k",
        chosen,
    ]
    done = subprocess.run(
        [*prefix, sys.executable, "-m", "pytest", *options, "tests/on_any_system"],
        cwd=ROOT,
        env={**os.environ, "EXPECTED_WAY": way},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr


FULL_DISK = """
import pytest
def test_full(pascal):
    with pytest.raises(Exception) as error:
        pascal.run(pascal.command("sh -c 'head -c 9000000 /dev/zero >out'"), thread_check=False)
    assert "No space left" in str(error.value)
    assert open("out").read() == "the user's"
"""
MOUNT_INSIDE = """
import os
def test_mount(pascal):
    script = "mkdir here inner/there && sleep 0.01"
    pascal.run(pascal.command(["sh", "-c", script]), thread_check=False, repetitions=2, budget=0)
    assert os.path.isdir("here") and os.path.isdir("inner/there")
"""


@pytest.mark.parametrize(
    ("test", "user"),
    [(FULL_DISK, []), (MOUNT_INSIDE, []), (MOUNT_INSIDE, ORDINARY_USER)],
    ids=["full", "root", "user"],
)
def test_a_full_disk_or_a_mount_inside_the_project_loses_nothing(tmp_path, test, user):
    need("unshare")
    script = """mount -t tmpfs -o size=8m small "$PWD" && cd "$PWD" &&
        mkdir inner && mount -t tmpfs inner inner &&
        printf "the user's" >out && printf %s "$0" >test_it.py && exec "$@" """
    apart = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    command = [*apart, "sh", "-c", script, test, *user, sys.executable, "-m", "pytest", "-q"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout + done.stderr


def test_two_pytests_at_once_leave_whole_files(project):
    script = "echo begun >out; sleep 0.02; echo done >>out"
    project.test(body=f"pascal.run(pascal.command(['sh', '-c', {script!r}]), thread_check=False)")
    processes = [project.start("-q"), project.start("-q")]
    assert ["1 passed" in process.communicate()[0] for process in processes] == [True, True]
    assert (project.path / "out").read_text() in ("begun\ndone\n", "begun\ndone\ndone\n")  # as two plain runs


def test_a_wait_for_the_disk_is_not_left_out(measure):
    body = 'fsync(open("out", O_CREAT | O_WRONLY, 0600)); steps(1);'
    body += 'system("grep -c ^pascal.*volatile /proc/mounts");'
    assert measure(main(body), repetitions=1, budget=0).output(1) == "0\n"
    assert measure(main(body.replace("fsync", "")), repetitions=1, budget=0).output(1) != "0\n"


def test_a_socket_of_the_test_can_be_reached(measure, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server:
        server.bind(str(tmp_path / "s"))
        code = "import socket as s; s.socket(s.AF_UNIX, s.SOCK_DGRAM).sendto(b'hello', 's')"
        measure(Command((sys.executable, "-c", code), tmp_path), thread_check=False, repetitions=1, budget=0)
        assert server.recv(5) == b"hello"
