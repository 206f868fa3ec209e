"""What the first release documented keeps working. Add to this file; never adapt it to a change."""

import pytest

import pytest_pascal

KERNEL = """
int main(int argc, char **argv) {
    int n = atoi(argv[1]);
    pascal_start(1);
    #pragma omp parallel for
    for (int i = 0; i < n; i++) { if (!pascal_sample(2, i, n)) continue; nap(PAUSE); pascal_stop(2); }
    for (int i = 0; i < 10; i++) { if (!pascal_step(3, i, 10)) continue; nap(0.1); pascal_stop(3); }
    pascal_stop(1);
    if (pascal_truncated()) return 0;
    for (int i = 0; argc > 2 && i < 10; i++) { pascal_paramount(4, 2, 10); nap(1); pascal_stop(4); }
}
"""
TESTS = """
import time, pytest, pytest_pascal
from hypothesis import strategies

def built(pascal):
    return pascal.build("kernel.c", flags=["-DPAUSE=2"], libs=["m"], compiler="cc", openmp=True, mpi=False)

@pytest.mark.pascal(
    threads="1:2", ranks=None, inputs=[20, "40"], rate="50%", estimator="median", verify="all", repetitions=3,
    budget=0, timeout=60, instrument="auto", scaling="strong", region=1, oversubscribe=True, tolerance=1,
    min_efficiency=0.001, min_speedup={2: 0.001}, min_structural_efficiency={4: 0.001},
)
def test_result(pascal):
    result = pascal.run(built(pascal))
    for name in ("time", "speedup", "efficiency", "error", "saving", "structural_efficiency"):
        figure = getattr(result, name)(threads=2, input=20, region=1, ranks=None)
        assert isinstance(figure, float) and figure.low <= figure <= figure.high
    try:
        assert result.energy(2, input=20, ranks=None) >= 0
    except pytest_pascal.PascalError as error:
        assert "RAPL" in str(error)
    assert all(finding.rule and isinstance(finding.location, str) for finding in result.findings)
    assert (type(result.losses), type(result.warnings), result.recommended_workers) == (dict, list, None)
    loaded = pytest_pascal.load(result.path, test=None)
    assert isinstance(loaded, pytest_pascal.Result) and loaded.time(2, "40", "1.2") > 0

def test_command(pascal):
    command = pascal.command(["sh", "run.sh"], build="echo 'test $A = 1' > run.sh", cwd=".", env={"A": 1})
    pascal.run(command, scaling="weak", inputs=["__nt__", ["a", 2]], instrument="none", repetitions=1)

def kernel(threads, n):
    with pytest_pascal.region(1):
        for _ in pytest_pascal.sample(2, range(n)): time.sleep(0.001)
        for _ in pytest_pascal.steps(3, range(n)): time.sleep(0.001)
    assert not pytest_pascal.truncated()

def test_callable(pascal):
    pascal.run(kernel, threads=[1], inputs=[5], rate=1, max_error=1, region="program", repetitions=1)

def test_search(pascal):
    settings = dict(threads=[2], rate=1, min_structural_efficiency=0.001, budget=0)
    assert pascal.search(built(pascal), strategies.just("8 on"), **settings).time(2) > 0

def test_plain(): pass
"""
SETTINGS = {
    "threads": "1,2",
    "rate": "auto",
    "estimator": "auto",
    "verify": "none",
    "repetitions": "auto",
    "budget": "0",
    "timeout": "60",
    "instrument": "manual",
    "scaling": "strong",
    "region": "program",
    "tolerance": "3%",
    "ranks": "1,2",
    "scheduler": "slurm",
}
THRESHOLDS = ("inputs", "min_efficiency", "min_speedup", "min_structural_efficiency", "max_error")


def test_a_released_test_file_with_its_reports_and_commands(project, cli):
    project.write("kernel.c", KERNEL)
    project.write("test_it.py", TESTS)
    project.commit()
    outputs = ["--pascal-json=json", "--pascal-html=out.html", "--pascal-markdown=out.md"]
    store = ["--pascal-store=store", "--pascal-save=first", "--pascal-compare", "--pascal-first-run"]
    result = project.spawn("--pascal-only", *outputs, *store)
    result.assert_outcomes(passed=4, deselected=1)
    project.run("--pascal-skip", "--pascal-strict").assert_outcomes(passed=1, deselected=4)
    assert "1 compared" in project.run("--pascal-against=HEAD", "-k", "test_result").stdout.str()
    (record,) = project.path.glob("store/*")
    assert pytest_pascal.load(record, test="test_result").efficiency(2) > 0
    for command in (
        "run true -c 1 -i a,b -r 1 -t aut -g -o run.json --rate 0.5 --record record.json",
        "show run.json --json",
        "report run.json record.json json store -o all.html",
        "compare first first --store store",
        "history --store store",
        "flags",
    ):
        assert cli(*command.split())[0] == 0, command


@pytest.mark.parametrize(
    "arguments",
    [
        [
            *(f"--pascal-{name}={value}" for name, value in SETTINGS.items()),
            *("--pascal-oversubscribe", "--pascal-dry-run", "--pascal-resume"),
        ],
        [f"-opascal_{name}={value}" for name, value in (SETTINGS | dict.fromkeys(THRESHOLDS, 1)).items()],
    ],
    ids=["flags", "ini"],
)
def test_every_released_flag_and_ini_key_is_taken(project, arguments):
    project.write("test_it.py", "def test_plain(): pass")
    project.run(*arguments).assert_outcomes(passed=1)


@pytest.mark.parametrize("command", ["bisect", "doctor"])
def test_the_other_commands_exist(cli, command):
    with pytest.raises(SystemExit, match="0"):
        cli(command, "--help")
