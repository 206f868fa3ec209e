import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_pascal.programs import toolchain
from pytest_pascal.programs.compiled import Sources
from tests.conftest import need, write_source


@pytest.fixture
def build(kernel, tmp_path):
    """Gives the program's path and its exit status."""
    (tmp_path / "inner é.h").write_text("#define STATUS 1")
    (tmp_path / "outer.h").write_text('#include "inner é.h"')
    base = kernel('#include "outer.h"\nint main(void) { return STATUS; }')

    def run(**changes):
        path = replace(base, **changes).prepare(tmp_path / "cache", mpi=False).argv[0]
        return path, subprocess.run([path], check=False).returncode

    return run


def test_nothing_is_rebuilt_for_a_mere_touch(build, tmp_path):
    first = build()
    (tmp_path / "kernel.c").touch()
    assert build() == first


def test_a_nested_header_rebuilds(build, tmp_path):
    build()
    (tmp_path / "inner é.h").write_text("#define STATUS 2")
    assert build()[1] == 2


def test_a_flag_a_compiler_or_the_cpu_rebuilds(build, tmp_path, monkeypatch):
    wrapper = tmp_path / "my cc"
    wrapper.write_text('#!/bin/sh\nexec cc "$@"')
    wrapper.chmod(0o755)
    paths = {build()[0], build(flags=("-march=native",))[0], build(compiler=str(wrapper))[0]}
    wrapper.write_text('#!/bin/sh\nexec cc -O1 "$@"')
    monkeypatch.setattr(toolchain, "processor", lambda: ("another", ""))
    assert len(paths | {build(compiler=str(wrapper))[0], build(flags=("-march=native",))[0], build()[0]}) == 5


def test_a_changed_static_library_relinks(build, tmp_path):
    for status in (3, 4):
        (tmp_path / "part.c").write_text(f"int part(void) {{ return {status}; }}")
        subprocess.run("cc -c part.c && ar rcs libpart.a part.o", shell=True, cwd=tmp_path, check=True)
        if status == 3:
            write_source(tmp_path / "kernel.c", "int part(void); int main(void) { return part(); }")
        assert build(flags=("-L.",), libs=("part",))[1] == status


def test_a_damaged_entry_is_rebuilt(build):
    Path(build()[0]).write_bytes(b"\x7fELF")
    assert build()[1] == 1


def test_two_runs_share_one_build(build):
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: build(), range(4)))) == 1


def test_languages_mix(build, tmp_path):
    need("gfortran")
    (tmp_path / "part.f90").write_text("integer function part() bind(c)\n  part = 5\nend function")
    write_source(
        tmp_path / "main.cpp",
        '#include <string>\nextern "C" int part(); int main() { return part() + std::string(30, 0).size(); }',
    )
    assert build(sources=(tmp_path / "main.cpp", tmp_path / "part.f90"))[1] == 35


def test_fortran_modules_are_compiled_before_their_users_in_any_order(kernel, tmp_path):
    need("gfortran")
    files = {
        "a.f90": "module middle\nuse, non_intrinsic :: Base\nend module",
        "b.f90": "program whole\nuse middle\nend program",
        "c.f90": "MODULE base ! last\nend module",
    }
    sources = tuple(write_source(tmp_path / name, code) for name, code in files.items())
    assert Sources(sources, tmp_path).prepare(tmp_path / "cache", mpi=False).name == "b.f90"
