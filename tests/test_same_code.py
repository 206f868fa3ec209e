"""A comparison of the same machine code, modules and data passes without running the other commit."""

import pytest

SAME = "since its code and data are the same"
READER = """
int main(void) {
    int steps = 0;
    if (fscanf(fopen("deck", "r"), "%d", &steps) != 1) return 1;
    pascal_start(1);
    #pragma omp parallel for
    for (int i = 0; i < 2 * steps; i++) nap(PAUSE);
    pascal_stop(1);
}
"""
QUICK = "predict=[], budget=0, repetitions=1"


def compared(project):
    return project.run("--pascal-against=HEAD").stdout.str()


@pytest.mark.parametrize(
    ("name", "change", "is_same"),
    [
        ("README", lambda text: "Another word.", True),
        ("kernel.c", lambda text: text + "/* A comment. */", True),
        ("kernel.c", lambda text: text.replace("PAUSE 1", "PAUSE 1.001"), False),
        ("deck", lambda text: "6", False),
    ],
    ids=["another file", "a comment", "a constant", "its data"],
)
def test_a_compiled_kernel(project, name, change, is_same):
    project.write("deck", "5")
    project.write("README", "A word.")
    project.test(QUICK, kernel="\n#define PAUSE 1\n" + READER).commit()
    (project.path / name).write_text(change((project.path / name).read_text()))
    assert (SAME in compared(project)) == is_same


def test_thresholds_are_still_judged(project):
    project.write("deck", "5")
    project.test("min_speedup={2: 9}", kernel="\n#define PAUSE 1\n" + READER).commit()
    project.run("--pascal-against=HEAD").assert_outcomes(failed=1)


@pytest.mark.parametrize(("name", "is_same"), [("libwork.c", False), ("other.c", True)])
def test_a_library_that_the_program_loads_counts(project, name, is_same):
    for source in ("libwork.c", "other.c"):
        project.write(source, "void work(void) {\n#pragma omp parallel\nnap(5);\n}")
    project.write("main.c", "void work(void);\nint main(void) { work(); }")
    build = (
        "cc -fopenmp -shared -fPIC libwork.c -o libwork.so && cc main.c -L. -lwork -Wl,-rpath,$PWD -o main"
    )
    project.test(QUICK, f"pascal.run(pascal.command('./main', build={build!r}))").commit()
    (project.path / name).write_text((project.path / name).read_text().replace("nap(5)", "nap(5.01)"))
    assert (SAME in compared(project)) == is_same


@pytest.mark.parametrize(("name", "is_same"), [("late.py", False), ("unused.py", True)])
def test_a_module_that_is_imported_only_in_the_kernel_counts(project, name, is_same):
    for module in ("late.py", "unused.py"):
        project.write(module, "SECONDS = 0.01")
    project.write("test_it.py", f"""
        import time
        from concurrent.futures import ThreadPoolExecutor
        def kernel(threads, _):
            import late
            list(ThreadPoolExecutor(threads).map(time.sleep, [late.SECONDS] * 2))
        def test_it(pascal):
            pascal.run(kernel, {QUICK})
    """)  # fmt: skip
    project.commit()
    project.write(name, "SECONDS = 0.0101")
    assert (SAME in project.spawn("--pascal-against=HEAD").stdout.str()) == is_same
