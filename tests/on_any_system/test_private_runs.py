"""What must hold of a user's files, whatever the system allows. test_systems.py runs these on each kind."""

import os
import random
import signal
import stat
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from pytest_pascal.errors import RunError
from pytest_pascal.model import RunKind
from pytest_pascal.programs.command import Command
from pytest_pascal.programs.compiled import Sources
from pytest_pascal.programs.function import Function
from tests.conftest import ROOT, need
from tests.on_any_system.file_kernels import append_a_line, leave_a_temporary_file, make_a_file

WAY = os.environ.get("EXPECTED_WAY", "overlay")
private = pytest.mark.skipif(WAY == "none", reason="no run can be private")
BRIEF = {"rate": 0.2, "repetitions": 2, "budget": 0}
STEPS = """
static void steps(int count) {
    for (int step = 0; step < count; step++) {
        #pragma omp parallel for
        for (int part = 0; part < 2; part++) nap(1);
    }
}
"""


def main(body):
    return f"{STEPS}\n#include <fcntl.h>\n#include <sys/stat.h>\nint main(int argc, char **argv) {{ {body} }}"


def tree(folder):
    """Gives all that a user could see of it, with which names are one file."""
    found, first_names = {}, {}
    for path in sorted(folder.rglob("*")):
        status = path.lstat()
        content = path.read_bytes() if stat.S_ISREG(status.st_mode) else path.is_symlink() and path.readlink()
        found[str(path.relative_to(folder))] = (
            stat.filemode(status.st_mode),
            content,
            first_names.setdefault(status.st_ino, path.name),
        )
    return found


def was_private(result):
    return "Runs cannot be private" not in result.remarks


def test_doctor_says_which_way_is_in_use(cli):
    words = {"overlay": "an overlay", "guard": "read-only under a seccomp guard", "none": "not available"}
    assert f"Private runs:     {words[WAY]}" in cli("doctor")[1]


NAMES = ["a", "b", "twin", "folder", "folder/c", "folder/new", "new", "link", "large", "empty"]
OPERATIONS = [
    "write",
    "append",
    "map",
    "truncate",
    "rename",
    "link",
    "symlink",
    "remove",
    "mkdir",
    "mkfifo",
    "chmod",
]


def lay_out(folder):
    (folder / "folder").mkdir(parents=True)
    (folder / "empty").mkdir()
    for name in ("a", "b", "folder/c"):
        (folder / name).write_text(f"this is {name}")
    (folder / "twin").hardlink_to(folder / "a")
    (folder / "link").symlink_to("b")
    (folder / "large").write_bytes(bytes(range(256)) * 8192)
    return folder


@pytest.mark.parametrize("seed", range(10 if WAY == "overlay" else 5))
def test_random_file_operations_leave_the_tree_that_a_plain_run_does(
    measure, tmp_path, tmp_path_factory, seed
):
    choose = random.Random(seed).choice
    words = [word for _ in range(12) for word in (choose(OPERATIONS), choose(NAMES), choose(NAMES))]
    source = Sources((ROOT / "tests/cases/file_operations.c",), ROOT / "tests")
    program = source.prepare(tmp_path_factory.getbasetemp() / "cache", False).argv[0]
    plain, tested = lay_out(tmp_path / "plain"), lay_out(tmp_path / "tested")
    result = measure(
        Command((program, *words), tested), min_structural_efficiency={4: 0.01}, survey=True, **BRIEF
    )
    # Where no run could be private, each was a plain one.
    real = not was_private(result)
    assert real == (WAY == "none")
    for _ in range(len(result.sweep.runs) if real else 1):
        subprocess.run([program, *words], cwd=plain, check=True, capture_output=True)
    assert tree(tested) == tree(plain)
    assert real or all(run.ended_early for run in result.sweep.timed_runs)


def test_a_script_that_sets_an_input_aside_gets_it_back(measure, kernel, tmp_path):
    solver = kernel(main("steps(60);")).prepare(tmp_path / "cache", False).argv[0]
    (tmp_path / "deck").write_text("1000000")
    script = f"sed -i.bak s/1000000/200/ deck; mkdir scratch; {solver} 2>/dev/null; "
    script += "rm -r scratch; mv deck.bak deck"
    result = measure(Command(("sh", "-c", script), tmp_path), min_structural_efficiency={2: 0.1}, **BRIEF)
    assert (tmp_path / "deck").read_text() == "1000000"
    assert not {"deck.bak", "scratch"} & set(os.listdir(tmp_path))
    assert was_private(result) == (WAY != "none")
    assert Path("/dev/null").is_char_device()


def test_each_timed_count_leaves_its_file_and_a_replay_none(measure, tmp_path):
    body = """char name[32]; sprintf(name, "out_%d", THREADS); FILE *file = fopen(name, "w");
        fputs("begun ", file); fflush(file); steps(60); fputs("done", file); fclose(file);"""
    (tmp_path / "out_8").write_text("the user's")
    (tmp_path / "out_1").write_text("older")
    result = measure(main(body), min_structural_efficiency={8: 0.01}, **BRIEF)
    written = {path.name: path.read_text() for path in tmp_path.glob("out_*")}
    assert written == {"out_1": "begun done", "out_2": "begun done", "out_8": "the user's"}
    assert any(run.kind is RunKind.REPLAY for run in result.sweep.runs) == (WAY != "none")


@private
def test_every_run_starts_from_the_same_files_even_after_the_last_whole_one(measure, tmp_path):
    body = """FILE *count = fopen("count", "r+"); int runs = fgetc(count);
        if (runs != '0' || mkdir("lock", 0777) || unlink("fuel")) return 3;
        rewind(count); fputc('1', count); fclose(count); steps(60); puts("worked");"""
    (tmp_path / "count").write_text("0")
    (tmp_path / "fuel").touch()
    result = measure(main(body), inputs=["first", "second"], **BRIEF)
    after = tree(tmp_path)
    assert (after["count"][1], "lock" in after, "fuel" in after) == (b"1", True, False)
    assert result.output(1) == "worked\n"
    assert result.structural_efficiency(4) > 0
    assert tree(tmp_path) == after


@pytest.mark.parametrize("check", ['fopen(PATH, "r")', "!access(PATH, F_OK)"])
def test_a_program_that_would_find_its_work_done_does_not_pass(measure, tmp_path_factory, check):
    """Its first run is serial, and no word of its command names the place of its checkpoint."""
    path = tmp_path_factory.mktemp("elsewhere") / "checkpoint"
    body = f'if (!({check})) nap(1500); fclose(fopen(PATH, "w")); steps(20);'.replace("PATH", f'"{path}"')
    result = measure(
        main(body) if WAY != "overlay" else main(body.replace("1500", "150")), min_efficiency=0.8, budget=0
    )
    assert result.sweep.outcome != "pass"
    if WAY == "overlay":
        assert result.time(2) > 0.15
    else:
        assert "later runs may find their work done" in result.sweep.verdicts[0].message


@private
def test_a_path_in_the_arguments_is_private_too(measure, tmp_path_factory):
    path = tmp_path_factory.mktemp("elsewhere") / "state"
    body = "if (open(argv[1], O_CREAT | O_EXCL | O_WRONLY, 0600) < 0) return 3; steps(60);"
    assert was_private(measure(main(body), inputs=[[str(path)]], **BRIEF))
    assert path.exists()


@private
def test_without_a_whole_run_the_files_are_unchanged_and_a_note_says_so(measure, tmp_path):
    body = """FILE *file = fopen("out", "w");
        for (int step = 0; step < 100; step++) {
            if (!pascal_step(1, step, 100)) continue;
            steps(1);
            pascal_stop(1);
        }
        fclose(file);"""
    (tmp_path / "out").write_text("the user's")
    result = measure(main(body), survey=False, estimator="median", **BRIEF | {"repetitions": 1})
    assert (tmp_path / "out").read_text() == "the user's"
    assert "those that the program writes are unchanged" in result.remarks


@private
def test_each_input_leaves_its_files_also_in_a_temporary_folder_and_the_last_has_the_last_word(
    measure, tmp_path
):
    names = [Path(tempfile.gettempdir(), f"out-{os.urandom(6).hex()}") for _ in range(2)]
    body = 'steps(60); fputs(argv[2], fopen("out", "w")); fputs(argv[2], fopen(argv[1], "w"));'
    try:
        measure(main(body), inputs=[[str(names[0]), "a"], [str(names[1]), "b"]], **BRIEF)
        assert [path.read_text() for path in (*names, tmp_path / "out")] == ["a", "b", "b"]
        measure(main(body), inputs=[[str(names[0]), "a"]], **BRIEF)
        assert (tmp_path / "out").read_text() == "a"
    finally:
        for name in names:
            name.unlink(missing_ok=True)


@private
def test_a_folder_with_a_blank_that_is_named_through_a_link_is_private(measure, tmp_path):
    (folder := tmp_path / "my folder").mkdir()
    (tmp_path / "link").symlink_to(folder)
    result = measure(
        Command(("sh", "-c", f"mkdir {tmp_path}/link/made"), folder), thread_check=False, **BRIEF
    )
    assert was_private(result)
    assert os.listdir(folder) == ["made"]


@private
def test_a_run_that_fails_leaves_no_trace(measure, tmp_path):
    (tmp_path / "out").write_text("the user's")
    with pytest.raises(RunError, match="exited with status 3"):
        measure(main('fopen("out", "w"); return 3;'))
    assert (tmp_path / "out").read_text() == "the user's"


def test_an_edit_that_is_saved_meanwhile_stays(measure, kernel, tmp_path, monkeypatch):
    deck = tmp_path / "deck"
    deck.write_text("first\n")
    edits = []

    def edit(self, text, news=False):
        if "run" in text:
            edits.append(f"edit {len(edits)}\n")
            with deck.open("a") as file:
                file.write(edits[-1])

    monkeypatch.setattr("tests.scripted.Silence.update", edit)
    measure(main('close(open("deck", O_RDWR)); steps(60);'), **BRIEF)
    assert deck.read_text() == "first\n" + "".join(edits)


@private
def test_large_and_sparse_files_are_not_copied_without_need(measure, tmp_path, monkeypatch):
    from pytest_pascal.private import tree as trees

    for name in ("read", "opened", "rewritten"):
        with (tmp_path / name).open("wb") as file:
            file.write(os.urandom(4 << 20))
            file.truncate(1 << 36)
    copied, copy_data = [], trees._copy_data

    def counting(source, target):
        copy_data(source, target)
        copied.append((Path(source).name, os.stat(target).st_blocks * 512))

    monkeypatch.setattr(trees, "_copy_data", counting)
    monkeypatch.setattr("pytest_pascal.private.guard.MOST_COPIED_BYTES", 0)
    body = 'open("read", O_RDONLY); open("opened", O_RDWR); fopen("rewritten", "w"); steps(60);'
    measure(main(body), **{**BRIEF, "repetitions": 3})
    large = [(name, size) for name, size in copied if size > 1 << 20]
    assert [name for name, _ in large] in ([], ["opened"])
    assert all(size < 5 << 20 for _, size in large)
    assert (tmp_path / "rewritten").stat().st_size == 0


@private
def test_a_python_kernel_sees_its_set_ups_files_and_none_of_other_runs(measure, tmp_path):
    kernel = Function.of(append_a_line, tmp_path, make_a_file)
    result = measure(kernel, inputs=["log"], thread_check=False, same_output=True, repetitions=2, budget=0)
    assert result.output(1) == result.output(2) == (tmp_path / "log").read_text() == "set up\ncalled\n"


@private
def test_a_python_kernel_finds_no_temporary_file_of_another_run(measure, tmp_path):
    left = Path(tempfile.gettempdir(), f"left-{os.urandom(6).hex()}")
    try:
        measure(
            Function.of(leave_a_temporary_file, tmp_path), inputs=[left.name], thread_check=False, budget=0
        )
        assert left.exists()
    finally:
        left.unlink(missing_ok=True)


@private
@pytest.mark.parametrize("wrapper", ["mpicc.openmpi", "mpicc.mpich"])
def test_ranks_share_their_private_files(measure, kernel, tmp_path, wrapper):
    need(wrapper)
    code = """
    #include <mpi.h>
    int main(int argc, char **argv) {
        int rank;
        MPI_Init(&argc, &argv);
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        FILE *log = rank ? NULL : fopen("log", "wx");
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank ? access("log", F_OK) : !log) MPI_Abort(MPI_COMM_WORLD, 3);
        for (int step = 0; step < 60; step++) nap(1), MPI_Barrier(MPI_COMM_WORLD);
        if (log) fputs("done", log);
        MPI_Finalize();
    }
    """
    result = measure(
        kernel(code, mpi=True, compiler=wrapper), threads=[1], ranks=[1, 2], **{**BRIEF, "repetitions": 1}
    )
    assert was_private(result)
    assert (tmp_path / "log").read_text() == "done"


@private
def test_a_killed_pytest_leaves_no_partial_file_and_no_folder(project, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    os.mkfifo(project.path / "running")
    body = 'fopen("out", "w"); creat("/dev/shm/" NAME, 0600); close(open(argv[1], O_WRONLY)); pause();'
    name = f"killed-{os.urandom(6).hex()}"
    project.test(
        f"inputs=[[{str(project.path / 'running')!r}]]", kernel=main(body.replace("NAME", f'"{name}"'))
    )
    project.write("out", "the user's")
    with project.start("-q") as process:
        (project.path / "running").read_bytes()
        ours = [
            Path(os.readlink(each)).parent
            for each in Path(f"/proc/{process.pid}/fd").iterdir()
            if "pytest-pascal-" in os.readlink(each)
        ]
        process.send_signal(signal.SIGKILL)
    assert ours
    deadline = time.monotonic() + 30
    while (
        left := [path for path in (*ours, Path("/dev/shm", name)) if path.exists()]
    ) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not left
    assert (project.path / "out").read_text() == "the user's"


def test_the_other_commit_leaves_no_trace(project, tmp_path):
    body = (
        'FILE *file = fopen(argv[1], "a"); fputs("WHOSE", file); fclose(file); fopen("WHOSE", "w"); steps(5);'
    )
    marker = f"inputs=[[{str(tmp_path / 'log')!r}]], predict=[], budget=0, repetitions=1"
    project.test(marker, kernel=main(body.replace("WHOSE", "old"))).commit()
    project.test(marker, kernel=main(body.replace("WHOSE", "new")))
    output = project.run("--pascal-against=HEAD").stdout.str()
    assert ("not compared: at" in output) == (WAY == "none")
    assert set((tmp_path / "log").read_text().split("new")) == {""}
    assert (project.path / "new").exists()
    assert not (project.path / "old").exists()
