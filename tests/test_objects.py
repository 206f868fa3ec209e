"""The lines that a program's debug information holds."""

import subprocess

import pytest

from pytest_pascal.trace.objects import ObjectFile
from tests.conftest import need

SOURCE = """int main(int count, char **words) {
#ifdef OTHER
    count += 2;
#else
    count *= 3;
#endif
    return count;
}
"""


@pytest.mark.parametrize("split", [False, True], ids=["inside", "beside"])
@pytest.mark.parametrize("compiler", ["gcc -gdwarf-4", "gcc -gdwarf-5", "clang -gdwarf-5"])
def test_only_lines_with_code_are_listed_wherever_the_table_lies(tmp_path, compiler, split):
    need(compiler.split()[0])
    (tmp_path / "my src").mkdir()
    (tmp_path / "my src/kernel é.c").write_text(SOURCE)
    subprocess.run([*compiler.split(), "my src/kernel é.c"], cwd=tmp_path, check=True)
    for step in ("--only-keep-debug a.out a.debug", "--strip-all --add-gnu-debuglink=a.debug a.out") * split:
        subprocess.run(["objcopy", *step.split()], cwd=tmp_path, check=True)
    program = ObjectFile(tmp_path / "a.out")
    assert program.compiled_lines("kernel é.c") & {3, 5, 7} == {5, 7}
    assert program.compiled_lines("é.c") == set()
