"""`pytest-pascal run` and `flags`."""

import json
import re
import shlex
import subprocess

import pytest

from pytest_pascal.cli.main import main
from pytest_pascal.settings.cluster import CLUSTER_SPECS
from pytest_pascal.settings.measuring import SPECS
from tests.conftest import need
from tests.scripted import ScriptedKernel, scripted_sweep

# As written for the PaScal Analyzer: its header, its library, and marks without semicolons.
ANALYZER_PROGRAM = """
#include <stdlib.h>
#include <unistd.h>
#include "pascalops.h"
int main(int argc, char **argv) {
    usleep(30000);
    pascal_start(1)
    #pragma omp parallel
    usleep(1000 * abs(atoi(argv[argc - 1])));
    pascal_stop(1)
    return atoi(argv[argc - 1]) == 13;
}
"""


@pytest.fixture
def program(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.c").write_text(ANALYZER_PROGRAM)
    (flags,) = cli("flags")[1].splitlines()
    subprocess.run(["cc", *shlex.split(flags), "-g", "-fopenmp", "old.c", "-o", "old"], check=True)
    return lambda: json.loads((tmp_path / "out.json").read_text())


@pytest.mark.parametrize(
    "line",
    [
        "./old -c 1,2 -i '-n 5,-n 10' -r 2 -t man -o out.json",
        "--cors 1:2 --ipts '-n 5, -n 10' --rpts 2 --inst MAN --outp out.json --verb INFO "
        "--idtm 0.01 --dout ./old",
        "-c 1, 2 -i '-n 5,-n 10' -r 2 -t man -o out.json -a 1 --ragt acc --rple sysfs -v ./old",
    ],
)
def test_the_analyzers_command_lines(program, cli, line):
    status, text = cli("run", "--oversubscribe", *shlex.split(line))
    assert status == 0, text
    assert program()["config"]["arguments"] == ["-n 5", "-n 10"]
    assert len(program()["data"]) == 8
    assert list(program()["data"]["2;1;2"]["regions"]) == ["1"]


def test_gaps_and_automatic_regions(program, cli):
    assert cli("run", "./old", "-c", "1", "-i", "20", "-r", "1", "-t", "aut", "-g", "-o", "out.json")[0] == 0
    run = program()["data"]["1;0;1"]
    seconds = {name: rows[0][1] - rows[0][0] for name, rows in run["regions"].items()}
    assert list(seconds) == ["1", "1.1001", "p1", "p2"]
    assert run["regions"]["p1"][0][-1] == "gapregion"
    assert seconds["p1"] >= 0.03
    assert seconds["1"] + seconds["p1"] + seconds["p2"] == pytest.approx(
        run["stop_time"] - run["start_time"], abs=1e-4
    )


def test_a_failed_run_exits_with_1_and_keeps_the_others(program, cli):
    status, text = cli("run", "./old", "-c", "1", "-i", "1,13", "-o", "out.json")
    assert (status, "exited with status 1 at 1 thread, input 13" in text) == (1, True)
    assert list(program()["data"]) == ["1;0;1"]


@pytest.mark.parametrize("flag", ["-f", "--govr", "--ipmi", "--fgpe"])
def test_unsupported_flags_are_named(cli, flag):
    status, text = cli("run", "true", flag, "x")
    assert (status, f"{flag} is unsupported" in text) == (2, True)


def test_flags_for_fortran(cli, tmp_path):
    need("gfortran")
    (tmp_path / "k.f90").write_text(
        "use pascalops\nif (.not. pascal_step(1, 5, 9)) error stop\ncall pascal_stop(1)\nend"
    )
    subprocess.run(
        ["gfortran", "k.f90", *shlex.split(cli("flags", "--fortran")[1])], cwd=tmp_path, check=True
    )
    subprocess.run([tmp_path / "a.out"], check=True)


def test_every_setting_is_a_flag_of_run(capsys):
    with pytest.raises(SystemExit):
        main(["run", "--help"])
    flags = set(re.findall(r"--[a-z-]+", capsys.readouterr().out))
    assert {f"--{name.replace('_', '-')}" for name in SPECS | CLUSTER_SPECS} <= flags


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("--threads 1,2 --oversubscribe --min-efficiency 2:0", 0),
        ("--threads 1,999 --min-efficiency 999:0.5", 0),
        ("--threads 1,999 --min-efficiency 999:0.5 --strict", 1),
        ("--min-efficiency high", 2),
    ],
)
def test_run_exits_by_its_thresholds(cli, flags, status):
    given = ["--inputs", "a,b", "--instrument", "none", "--repetitions", "1", *flags.split()]
    assert cli("run", "true", *given)[0] == status


def test_run_exits_with_1_on_a_missed_threshold(cli, monkeypatch):
    def conduct(job, experiment, keep):
        keep(sweep := scripted_sweep(ScriptedKernel(serial=0.5), min_speedup=job.settings.min_speedup))
        return sweep

    monkeypatch.setattr("pytest_pascal.cli.run.conduct", conduct)
    status, text = cli("run", "true", "--min-speedup", "1.8")
    assert (status, "speedup 1.33 is below min_speedup 1.8" in text) == (1, True)
