import pytest

from pytest_pascal.errors import RunError, SettingError
from pytest_pascal.programs.command import Command
from pytest_pascal.settings.measuring import parse_setting
from tests.conftest import need

ONCE = {"threads": [1], "repetitions": 1}
RANKS = """
#include <mpi.h>
int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Finalize();
    if (rank) { nap(300); fclose(fopen("finished", "w")); }
    if (rank && argv[1][0] == 'a') abort();
    return rank ? atoi(argv[1]) : 3;
}
"""


@pytest.mark.parametrize(
    ("marker", "keyword", "arguments"),
    [
        ("exit_codes=[0, 3]", "", []),
        ("", "exit_codes=3", []),
        ("", "", ["--pascal-exit-codes=0:3"]),
        ("", "", ["-o", "pascal_exit_codes=1, 3"]),
    ],
)
def test_it_is_a_setting_like_the_others(project, marker, keyword, arguments):
    project.test(marker, f"pascal.run(pascal.command('sh -c \"exit 3\"'), threads=[1], {keyword})")
    project.run(*arguments).assert_outcomes(passed=1)


def test_without_pytest(cli):
    assert [cli("run", "false", "-c", "1", "-r", "1", "--exit-codes", c)[0] for c in ("0,1", "2")] == [0, 1]


@pytest.mark.parametrize("typed", [[], [-11], [256], "ok", True])
def test_what_is_no_status_is_refused(typed):
    with pytest.raises(SettingError, match="statuses from 0 to 255"):
        parse_setting("exit_codes", typed, "a test")


def test_zero_is_a_failure_where_it_is_not_listed(measure):
    with pytest.raises(RunError, match="exited with status 0, which is not among exit_codes"):
        measure("int main(void) {}", exit_codes=[3], **ONCE)


def test_a_program_that_the_runtime_ends_has_no_status_of_its_own(measure):
    code = """
    int main(void) {
        for (int i = 0; i < 50; i++) { pascal_paramount(1, 5, 50); nap(4); pascal_stop(1); }
        return 3;
    }
    """
    assert measure(code, exit_codes=[3], survey=False, **ONCE).sweep.runs[-1].ended_early


def test_a_signal_is_never_success(measure, kernel, tmp_path):
    program = kernel("int main(void) { abort(); }").prepare(tmp_path / "cache", mpi=False).argv[0]
    for argv in ((program,), ("sh", "-c", f"{program}; exit $?")):
        with pytest.raises(RunError, match="crashed with SIGABRT"):
            measure(Command(argv, tmp_path), exit_codes=range(256), **ONCE)
    assert measure("int main(void) { return 134; }", exit_codes=[134], **ONCE).time(1) > 0


def test_an_exception_is_never_success(project):
    project.test("exit_codes=[0, 1]", "pascal.run(lambda *_: 1 / 0)").run().assert_outcomes(failed=1)


@pytest.mark.parametrize("wrapper", ["mpicc.openmpi", "mpicc.mpich"])
def test_ranks(measure, kernel, tmp_path, wrapper):
    need(wrapper)
    built, given = kernel(RANKS, mpi=True, compiler=wrapper), {"ranks": [2], **ONCE}
    measure(built, inputs=[0], exit_codes=[3], **given)
    assert (tmp_path / "finished").exists()
    for value, codes in ((2, [3]), ("abort", range(256))):
        with pytest.raises(RunError, match="exited with status"):
            measure(built, inputs=[value], exit_codes=codes, **given)
