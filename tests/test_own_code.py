"""Each side of a comparison runs its own code, and what was not compared is never green."""

import shlex
import site
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_pascal.commits.kernels import relocated
from pytest_pascal.commits.relocation import Relocation
from pytest_pascal.errors import AbsentKernelError, BuildError
from pytest_pascal.git import GitError, Repository
from pytest_pascal.programs.command import Command
from pytest_pascal.programs.compiled import Sources
from tests.conftest import need, with_serial
from tests.side_channel import TELL_IN_PYTHON

# Which code ran is told by the kernels themselves, so no test here needs a verdict on time.
QUICK = (
    "--pascal-against=HEAD",
    "--pascal-repetitions=1",
    "--pascal-budget=0",
    "--pascal-thread-check=false",
)
EXTENSION = """
#include <Python.h>
static PyObject *version(PyObject *self, PyObject *none) { return PyUnicode_FromString("old"); }
static PyMethodDef methods[] = {{"version", version, METH_NOARGS, NULL}, {NULL}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_core", NULL, -1, methods};
PyMODINIT_FUNC PyInit__core(void) { return PyModule_Create(&module); }
"""
PYPROJECT = """
[build-system]
requires = ["{}"]
build-backend = "{}"
[project]
name = "solver"
version = "1"
"""
BACKENDS = {
    "setuptools": {
        "pyproject.toml": PYPROJECT.format("setuptools", "setuptools.build_meta"),
        "setup.py": """
            import subprocess
            from setuptools import Extension, setup
            subprocess.run(["git", "describe", "--always"], check=True)
            setup(ext_modules=[Extension("solver._core", ["src/solver/core.c"])])
        """,
    },
    "meson": {
        "pyproject.toml": PYPROJECT.format("meson-python", "mesonpy"),
        "meson.build": """
            project('solver', 'c')
            py = import('python').find_installation(pure: false)
            py.extension_module('_core', 'src/solver/core.c', install: true, subdir: 'solver')
            py.install_sources('src/solver/__init__.py', subdir: 'solver')
        """,
    },
    "scikit-build": {
        "pyproject.toml": PYPROJECT.format("scikit-build-core", "scikit_build_core.build"),
        "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.18)
            project(solver C)
            find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)
            python_add_library(_core MODULE src/solver/core.c WITH_SOABI)
            install(TARGETS _core DESTINATION solver)
        """,
    },
}
SOLVER = TELL_IN_PYTHON + "def solve(threads, _):\n    tell('old')\n"


def edit(project, name, old="old", new="new"):
    (project.path / name).write_text((project.path / name).read_text().replace(old, new))


@pytest.fixture
def python(project, monkeypatch):
    """Of an environment inside the checkout, which sees this one's packages."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.path / ".venv"], check=True)
    (packages,) = project.path.glob(".venv/lib/*/site-packages")
    (packages / "outer.pth").write_text(f"import site; site.addsitedir({site.getsitepackages()[0]!r})\n")
    project.write(".venv/.gitignore", "*")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    return lambda *words: project.pytester.run(project.path / ".venv/bin/python", "-m", *words)


@pytest.mark.clock
@pytest.mark.parametrize(
    ("backend", "editable"), [("setuptools", False), ("meson", True), ("scikit-build", True)]
)
def test_each_side_gets_its_own_build_of_an_extension(project, python, side_channel, backend, editable):
    need("cmake")
    for name, text in BACKENDS[backend].items():
        project.write(name, text.lstrip("\n"))
    project.write("src/solver/__init__.py", f"from solver._core import version\n{TELL_IN_PYTHON}")
    (project.path / "src/solver/core.c").write_text(EXTENSION)
    project.write("tests/test_it.py", """
        import sys, solver
        def test_function(pascal):
            pascal.run(lambda *_: solver.tell("function", solver.version()))
        def test_script(pascal):
            script = "import solver; solver.tell('script', solver.version())"
            pascal.run(pascal.command([sys.executable, "-c", script]))
    """)  # fmt: skip
    project.commit()
    project.write(".git/info/exclude", "build\n*.egg-info\n*.so\n")
    install = ("pip", "install", "-q", "--no-build-isolation", "--no-deps", *["-e"] * editable, ".")
    outdated = not editable  # installed before the edit, which would leave both sides with the old code
    for step in ("install", "edit")[:: 1 if outdated else -1]:
        edit(project, "src/solver/core.c") if step == "edit" else python(*install)
    watched = ("src", "*.egg-info", ":!*__pycache__*")
    before = project.git("status", "--porcelain", "--ignored", "--", *watched)
    output = python("pytest", "-v", "-p", "pascal", *QUICK).stdout.str()  # or a pass would hide its notes
    assert set(side_channel.take()) == {"function old", "function new", "script old", "script new"}, output
    assert "2 compared, 0 new, 0 missing" in output
    assert ("core.c has changed since it was built" in output) == outdated
    assert output.count("installing HEAD") == 1
    assert project.git("status", "--porcelain", "--ignored", "--", *watched) == before
    if outdated:
        assert "installing" not in python("pytest", "-p", "pascal", "-k", "script", *QUICK).stdout.str()


def test_a_library_from_the_checkout_is_refused_until_the_commit_builds_its_own(
    project, side_channel, monkeypatch
):
    build = "cc -shared -fPIC core.c -o libcore.so"
    (project.path / "core.c").write_text('const char *version(void) { return "old"; }')
    project.write("test_it.py", TELL_IN_PYTHON + """
import ctypes
def kernel(*_):
    version = ctypes.CDLL("libcore.so").version
    version.restype = ctypes.c_char_p
    tell(version().decode())
def test_it(pascal): pascal.run(kernel)
""")  # fmt: skip
    project.commit()
    edit(project, "core.c")
    subprocess.run(shlex.split(build), check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(project.path))
    result = project.run(*QUICK)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*libcore.so was loaded, which is today's code*", "*0 compared, 0 new*"])
    assert set(side_channel.take()) == {"new"}
    project.run(*QUICK, "--pascal-install=echo broken >&2; false").stdout.fnmatch_lines(["  broken"])
    project.run(*QUICK, "-o", f"pascal_install={build}").stdout.fnmatch_lines(["*1 compared*"])
    assert set(side_channel.take()) == {"old", "new"}


@pytest.mark.clock
def test_a_kernel_that_the_other_commit_lacks_runs_on_that_commits_package(project, side_channel):
    project.write("package/__init__.py", "")
    project.write("package/solver.py", SOLVER)
    project.write("test_old.py", "SIZE = 1\ndef own(*_): SIZE\ndef test_own(pascal): pascal.run(own)")
    project.commit()
    project.git("mv", "package/solver.py", "package/moved.py")
    edit(project, "package/moved.py")
    edit(project, "test_old.py", "SIZE = 1", "SIZE = 2")
    project.write("package/added.py", "def work(*_): pass")
    project.write("tests/helper.py", "from package import moved")
    project.write("tests/test_new.py", """
        from helper import moved
        def later(threads, _): moved.tell("later"); moved.solve(threads, _)
        def uses_new_code(*_): import package.added
        def test_later(pascal): pascal.run(later)
        def test_moved(pascal): pascal.run(moved.solve)
        def test_new(pascal): pascal.run(uses_new_code)
    """)  # fmt: skip
    result = project.run(*QUICK, "-o", "pythonpath=.")
    assert set(side_channel.take()) == {"later", "old", "new"}
    # Tests are listed by their verdicts, so these two come in either order.
    result.stdout.fnmatch_lines([" warning: *the kernel in test_old.py has itself changed*"])
    result.stdout.fnmatch_lines([" warning: *that commit's tests lack this kernel*"])
    result.stdout.fnmatch_lines(
        [
            "*package.added did not exist yet*",
            "*3 compared, 1 new, 0 missing",
            "  new: tests/test_new.py::test_new",
        ]
    )


def test_code_that_an_object_carries_along_is_the_other_commits_too(project, side_channel):
    project.write("package.py", TELL_IN_PYTHON + """
import functools
class Wrapper:
    def __init__(self, function): functools.update_wrapper(self, function)
    def __call__(self): self.__wrapped__()
@Wrapper
def decorated(): tell("decorated old")
def make(): return Wrapper(lambda: tell("closure old"))
""")  # fmt: skip
    project.write("test_it.py", """
        import package
        def test_it(pascal):
            steps = [package.decorated, package.make()]
            pascal.run(lambda *_: [step() for step in steps])
    """)  # fmt: skip
    project.commit()
    edit(project, "package.py")
    project.run(*QUICK)
    assert set(side_channel.take()) == {"decorated old", "decorated new", "closure old", "closure new"}


def test_an_import_that_fails_at_the_other_commit_fails_the_run_beside_a_compared_test(project):
    project.write("broken.py", "import no_such_dependency")
    project.write("test_it.py", """
        def uses_it(*_): import broken
        def test_broken(pascal): pascal.run(uses_it)
        def test_fine(pascal): pascal.run(lambda *_: None)
    """)  # fmt: skip
    project.commit()
    project.write("broken.py", "")
    result = project.run(*QUICK)
    assert result.ret == 1
    result.stdout.fnmatch_lines(["not compared: at HEAD*", "*No module named 'no_such_dependency'"])
    result.stdout.fnmatch_lines(["*1 compared, 0 new, 1 missing"])


@pytest.mark.clock
def test_a_source_that_was_moved_and_slowed_is_a_regression(project):
    project.test(kernel=with_serial(0)).commit()
    project.test(body="pascal.run(pascal.build('src/solver.c'))").write("src/solver.c", with_serial(100))
    (project.path / "kernel.c").unlink()
    result = project.run("--pascal-against=HEAD", "--pascal-tolerance=0.1")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*1 compared, 0 new, 0 missing"])


def test_what_a_command_lacks_at_the_other_commit_is_new_only_if_it_is_code(tmp_path):
    now, then = tmp_path / "now", tmp_path / "home/tree/then"
    for folder in (now / "data", then):
        folder.mkdir(parents=True)
    (now / "solver").write_bytes(Path("/bin/true").read_bytes())
    for file in (
        now / "new.py",
        now / "data/mesh",
        now / "run.py",
        then / "old.py",
        now / "lib.c",
        then / "lib.c",
    ):
        file.touch()
    (now / "main.c").write_text("int main(void) {}")
    relocation = Relocation(now, then, {"run.py": "old.py"})
    moved = relocated(Command(("python3", "run.py", "data/mesh"), now), relocation)
    assert moved.prepare(tmp_path, mpi=False).argv[1:] == (str(then / "old.py"), "data/mesh")
    assert (then / "data/mesh").is_file()
    for kernel in (Command(("python3", "new.py"), now), Sources((now / "main.c", now / "lib.c"), now)):
        with pytest.raises(AbsentKernelError, match="did not exist yet"):
            relocated(kernel, relocation)
    with pytest.raises(BuildError, match="nothing builds it there") as caught:
        relocated(Command(("./solver",), now), relocation)
    assert not isinstance(caught.value, AbsentKernelError)


def test_a_program_linked_to_the_checkout_is_refused(tmp_path):
    now, then = tmp_path / "now", tmp_path / "home/tree/then"
    for folder in (now, then):
        folder.mkdir(parents=True)
    (then / "main.c").write_text("int work(void); int main(void) { return work(); }")
    (now / "work.c").write_text("int work(void) { return 0; }")
    build = f"cc -shared -fPIC work.c -o libwork.so && cc {then}/main.c {now}/libwork.so -o {then}/main"
    subprocess.run(build, shell=True, cwd=now, check=True)
    with pytest.raises(BuildError, match=r"would load \S*libwork.so from the checkout"):
        relocated(Command(("./main",), now), Relocation(now, then)).prepare(tmp_path, mpi=False)


@pytest.fixture
def fork(project):
    """Leaves a topic branch checked out, which main has moved on from."""
    project.commit()
    base = project.commit("base")
    project.git("tag", "v1")
    project.commit("later on main")
    project.git("checkout", "-q", "-b", "topic", base)
    project.commit("topic")
    return base


@pytest.mark.clock
def test_a_branch_is_compared_where_it_was_left_and_a_hash_as_it_is(project, fork):
    repository, tip = Repository(project.path), project.git("rev-parse", "main")
    assert (repository.fork_point("main").hash, repository.fork_point(tip).hash) == (fork, tip)


@pytest.mark.parametrize("reference", ["main", "origin/main", "v1", "HEAD~1"])
@pytest.mark.parametrize("depth", [["--depth=1"], ["--depth=1", "--no-single-branch"]])
def test_in_a_shallow_clone_the_advice_works(project, fork, tmp_path, reference, depth):
    clone = tmp_path / "clone"
    project.git("clone", "-q", "--no-tags", *depth, "--branch=topic", f"file://{project.path}", str(clone))
    with pytest.raises(GitError, match="shallow") as caught:
        Repository(clone).fork_point(reference)
    subprocess.run(str(caught.value).rpartition("Run: ")[2], shell=True, cwd=clone, check=True)
    assert Repository(clone).fork_point(reference).hash == fork
