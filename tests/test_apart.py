"""The other commit's builds leave the user's files and Python alone, and both commits read the same data."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_pascal.commits.counterparts import reference_at
from pytest_pascal.commits.export import Export
from pytest_pascal.commits.installs import Install
from pytest_pascal.commits.lending import LARGEST_COPIED
from pytest_pascal.commits.relocation import Relocation
from pytest_pascal.commits.same_data import align_data
from pytest_pascal.errors import BuildError
from pytest_pascal.programs.command import Command
from pytest_pascal.programs.compiled import Sources
from pytest_pascal.programs.function import Function
from tests.test_own_code import edit

PROGRAM = '#include <stdio.h>\nint main(void) { puts("old"); }\n'
BACKEND = """
import os, zipfile
def get_requires_for_build_wheel(config_settings=None):
    return open("needs").read().split()
def build_wheel(folder, config_settings=None, metadata_directory=None):
    for name in get_requires_for_build_wheel():
        __import__(name)
    with zipfile.ZipFile(os.path.join(folder, "solver-1-py3-none-any.whl"), "w") as wheel:
        wheel.write("code/solver.py", "solver.py")
        wheel.writestr("solver-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: solver\\nVersion: 1\\n")
        wheel.writestr("solver-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr("solver-1.dist-info/entry_points.txt", "[console_scripts]\\nsolve = solver:main\\n")
        wheel.writestr("solver-1.dist-info/RECORD", "")
    return "solver-1-py3-none-any.whl"
"""


class Sides:
    """Prepares kernels as a comparison with HEAD does."""

    def __init__(self, project, cache):
        self.project, self.cache, self.exports = project, cache, []

    def other(self, kernel, install=None):
        self.exports.append(export := Export(self.project.path, "HEAD", install=install))
        return reference_at(export, kernel, None, lambda text: None).kernel

    def prepared(self, kernel, install=None):
        other = self.other(kernel, install)
        return kernel.prepare(self.cache, mpi=False), other.prepare(self.cache / "other", mpi=False), other

    def outputs(self, kernel):
        return [output(program) for program in self.prepared(kernel)[:2]]

    def close(self):
        while self.exports:
            self.exports.pop().close()


@pytest.fixture
def sides(project, tmp_path_factory):
    yield (made := Sides(project, tmp_path_factory.mktemp("cache")))
    made.close()


def output(program):
    env = {**os.environ, **program.env}
    return subprocess.check_output(program.argv, cwd=program.cwd, env=env, text=True).strip()


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def solver(project):
    (project.path / "solver.c").write_text(PROGRAM)
    project.write("input.txt", "1")
    project.commit()
    edit(project, "solver.c")


@pytest.mark.parametrize(
    ("argv", "build", "cwd"),
    [
        ("{out}/solver input.txt", "cc solver.c -o {out}/solver", "{here}"),
        (
            "{out}/new/solver",
            "mkdir -p '{out}/new' && cd '{out}/new' && cc {here}/solver.c -o solver",
            "{here}",
        ),
        ("{relative}/solver", "cc solver.c -o{relative}/solver", "{here}"),
        ("env {out}/solver", "cc -include {out}/given.h solver.c -o {out}/solver", "{here}"),
        ("nice {out}/solver", "cc solver.c -o {out}/solver", "{here}"),
        ("./solver", "cc {here}/solver.c -o solver", "{out}"),
        ("{out}/solver", "cc {out}/solver.c -o {out}/solver", "{here}"),
    ],
)
@pytest.mark.parametrize("known_as_tmp_path", [True, False])
def test_a_program_built_outside_is_built_apart(
    project, solver, sides, tmp_path, monkeypatch, argv, build, cwd, known_as_tmp_path
):
    if not known_as_tmp_path:  # As with --basetemp, or any other folder.
        monkeypatch.setattr("pytest_pascal.commits.outside.TMP_PATH", re.compile("^$"))
    (tmp_path / "given.h").touch()
    shutil.copy(project.path / "solver.c", tmp_path)
    names = {"out": tmp_path, "here": project.path, "relative": os.path.relpath(tmp_path, project.path)}
    words, line = tuple(argv.format(**names).split()), ("sh", "-c", build.format(**names))
    kernel = Command(words, Path(cwd.format(**names)), line)
    for _ in range(2):  # The second time, today's program is there already.
        assert sides.outputs(kernel) == ["new", "old"]


def test_a_program_outside_that_the_build_line_does_not_name_is_refused_unbuilt(project, sides, tmp_path):
    project.write("build.sh", f"cp /bin/true {tmp_path}/solver")
    project.write("input.txt", "1")
    project.commit()
    for build in (("sh", "build.sh"), ()):
        other = sides.other(Command((f"{tmp_path}/solver", "input.txt"), project.path, build))
        with pytest.raises(BuildError, match="both commits would run the same one"):
            other.prepare(sides.cache, mpi=False)
    assert not (tmp_path / "solver").exists()


def test_a_binary_that_a_script_runs_on_both_sides_is_refused(project, sides, tmp_path):
    project.commit()
    read = {shutil.copy("/bin/true", tmp_path / "solver").as_posix(), os.path.realpath("/bin/sh")}
    with pytest.raises(BuildError, match="solver is today's build"):
        align_data(read, read, sides.other(Command(("sh", "-c", "true"), project.path)))


def test_the_other_commits_builds_cannot_write_to_what_no_line_names(project, sides, tmp_path):
    project.write("build.sh", f"echo old > {tmp_path}/product; echo old > {project.path}/product; true")
    (project.path / "solver.c").write_text(PROGRAM)
    project.write("cc.sh", '#!/bin/sh\n[ "$1" = --version ] || sh build.sh\nexec cc "$@"').chmod(0o755)
    project.commit()
    command = Command(("sh", "-c", "true"), project.path, ("sh", "build.sh"))
    sources = Sources((project.path / "solver.c",), project.path, compiler=str(project.path / "cc.sh"))
    for kernel, install in ((command, None), (replace(command, build=()), "sh build.sh"), (sources, None)):
        sides.other(kernel, install).prepare(sides.cache, mpi=False)
        assert not (tmp_path / "product").exists()
        assert not (project.path / "product").exists()


def test_only_whole_paths_are_moved(tmp_path):
    relocation = Relocation(Path("/app"), Path("/then"), outside={Path("/out"): Path("/copy")})
    line = "cc -isystem/app/i -I'/app' /data/app/x /apple X=/out:/app/y -Wl,-rpath,/out -B../out ../../out"
    moved = (
        "cc -isystem/then/i -I'/then' /data/app/x /apple X=/copy:/then/y -Wl,-rpath,/copy -B/copy ../../out"
    )
    assert relocation.text(line, Path("/app")) == moved


@pytest.fixture
def package(project):
    project.write("backend.py", BACKEND)
    project.write("needs", "")
    table = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    project.write("pyproject.toml", table)
    project.write("code/solver.py", "def main(): print('old')\n")


@pytest.mark.parametrize(
    ("line", "variable"),
    [
        ("{python} -m pip install", "PIP_USER=1"),
        ("pip install", "PIP_TARGET={out}"),
        ("python -m pip install", "PIP_PREFIX={out}"),
        ("uv pip install", "UV_SYSTEM_PYTHON=1"),
        ("uv pip install --system", "UV_PYTHON={python}"),
    ],
)
def test_a_build_line_installs_into_a_python_of_its_own(
    project, package, sides, tmp_path, monkeypatch, line, variable
):
    if line.startswith("uv") and not shutil.which("uv"):
        pytest.skip("uv is not installed")
    project.commit()
    names = {"python": sys.executable, "out": tmp_path}
    monkeypatch.setenv(*variable.format(**names).split("="))
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path))
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=":")
    build = ("sh", "-c", f"{line.format(**names)} --no-index --no-build-isolation .")
    argv = ("solve",) if line == "pip install" else ("python", "-c", "import solver; solver.main()")
    other = sides.other(Command(argv, project.path, build))
    assert output(other.prepare(sides.cache, mpi=False)) == "old"
    assert not contents(tmp_path)
    assert subprocess.run(
        [sys.executable, "-Ic", "import solver"], capture_output=True, check=False
    ).returncode


def test_a_package_is_built_in_isolation_where_the_users_tools_are_not_enough(
    project, package, tmp_path, monkeypatch
):
    project.write("needs", "further_tool")
    project.commit()
    with zipfile.ZipFile(tmp_path / "further_tool-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("further_tool.py", "")
        wheel.writestr(
            "further_tool-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: further_tool\nVersion: 1\n"
        )
        wheel.writestr("further_tool-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("further_tool-1.dist-info/RECORD", "")
    for name, value in {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": tmp_path, "PIP_USER": 1}.items():
        monkeypatch.setenv(name, str(value))
    install = Install(tmp_path / "commits", "tree", ())
    install.ensure(lambda: install.with_pip([shutil.copytree(project.path, install.tree)], {}))
    install.close()
    assert (install.site / "solver.py").is_file()


def tree_of(kernel):
    return kernel.relocation.target


def test_untracked_data_is_lent_to_every_kind_of_kernel_and_code_is_not(project, solver, sides, tmp_path):
    data = ["local.cfg", "ignored/deep/mesh.in", "linked/table"]
    rest = ["new.py", "config.h", "old.o", "program", "build/CMakeCache.txt", "build/stamp", "env/pyvenv.cfg"]
    project.write(".git/info/exclude", "ignored\n")
    (project.path / "linked").symlink_to(tmp_path)
    (project.path / "empty").mkdir()
    for name in (*data, *rest):
        (project.path / name).parent.mkdir(parents=True, exist_ok=True)
        (project.path / name).write_text("#!/bin/sh" if name == "program" else name)
    for kernel in (
        Command(("sh", "-c", "true"), project.path),
        Sources((project.path / "solver.c",), project.path),
        Function.of(lambda *_: None, project.path),
    ):
        tree = tree_of(sides.prepared(kernel)[2])
        assert [(tree / name).read_text() for name in data] == data
        assert (tree / "empty").is_dir()
        assert not [name for name in rest if (tree / name).exists()]
        for name in data:
            (tree / name).write_text("overwritten")
        assert [(project.path / name).read_text() for name in data] == data


def test_each_sides_build_makes_its_own_data(project, sides):
    project.write("make.sh", "[ -f table ] || echo old > table")
    project.commit()
    edit(project, "make.sh")
    kernel = Command(("sh", "-c", "cat table"), project.path, ("sh", "make.sh"))
    kernel.prepare(sides.cache, mpi=False)
    export = Export(project.path, "HEAD")
    sides.exports.append(export)
    for each in (replace(kernel, build=()), kernel):  # The first is lent today's table.
        other = reference_at(export, each, None, None).kernel
        program = other.prepare(export.cache, mpi=False)
    assert output(program) == "old"
    assert not align_data({f"{project.path}/table"}, {f"{tree_of(other)}/table"}, other)


def test_nothing_stale_stays_in_a_cached_tree(project, sides):
    project.commit()
    kernel = Command(("sh", "-c", "cat *.cfg"), project.path)
    project.write("a.cfg", "first")
    project.write("b.cfg", "gone")
    tree = tree_of(sides.prepared(kernel, install="true")[2])  # It stays open, as if it had been killed.
    project.write("a.cfg", "second")
    (project.path / "b.cfg").unlink()
    _, program, other = sides.prepared(kernel, install="true")
    assert (tree_of(other), output(program)) == (tree, "second")
    sides.close()
    assert not list(tree.glob("*.cfg"))


@pytest.mark.parametrize("written", [False, True])
def test_a_large_file_is_linked_once_it_is_read_and_copied_only_if_it_is_written(project, sides, written):
    project.commit()
    os.truncate(mesh := project.write("mesh", ""), LARGEST_COPIED + 1)
    other = sides.prepared(Command(("sh", "-c", "true"), project.path))[2]
    there, read = tree_of(other) / "mesh", {str(mesh)}
    assert not there.exists()
    assert align_data(read, set(), other, tested_written=read if written else set())
    assert (there.stat().st_size, there.is_symlink()) == (LARGEST_COPIED + 1, not written)
    assert not align_data(read, {os.path.realpath(there)}, other)


@pytest.mark.parametrize(
    ("name", "read_there", "complaint"),
    [
        ("same.cfg", True, ""),
        ("changed.py", True, ""),
        ("untracked.cfg", True, ""),
        ("missing.cfg", True, ""),
        ("added.cfg", False, ""),
        ("changed.cfg", False, ""),
        ("changed.cfg", True, "changed.cfg has changed"),
        ("deleted.cfg", True, "deleted.cfg is there, and today's program looks for it in vain"),
        ("untracked.cfg", False, "untracked.cfg is not in git, and only today's program reads it"),
    ],
)
def test_data_that_differs_is_named(project, sides, name, read_there, complaint):
    for each in ("same.cfg", "changed.cfg", "changed.py", "deleted.cfg"):
        project.write(each, f"old {each}")
    project.commit()
    edit(project, "changed.cfg")
    edit(project, "changed.py")
    project.write("added.cfg", "1")
    project.write("untracked.cfg", "2")
    project.git("rm", "-q", "deleted.cfg")
    project.git("add", "added.cfg")
    other = sides.prepared(Command(("sh", "-c", "true"), project.path))[2]
    reads = {str(project.path / name)}, {str(tree_of(other) / name)} if read_there else set()
    with pytest.raises(BuildError, match=complaint) if complaint else contextlib.nullcontext():
        assert not align_data(*reads, other)
