"""The preloaded hooks leave a program as it is."""

import os
import resource
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from pytest_pascal.programs import native
from pytest_pascal.programs.compiled import Sources
from pytest_pascal.trace import tracefile
from pytest_pascal.trace.events import Kind
from tests.conftest import ROOT, line_of, need, write_source
from tests.test_openmp import CONSTRUCTS

CASES = ROOT / "tests" / "cases"
REPLAY = {"PASCAL_STALLS": "1", "OMP_WAIT_POLICY": "passive"}


def case(name, **options):
    return Sources((CASES / name,), CASES, (), **options)


@pytest.fixture
def build(tmp_path):
    def run(name, code, *flags, compiler="gcc"):
        need(compiler)
        source, output = write_source(tmp_path / f"{name}.c", code), tmp_path / name
        shared = ["-shared", "-fPIC"] if name.endswith(".so") else []
        command = [compiler, "-O2", "-g", *native.compile_flags(), *shared, source, *flags, "-o", output]
        subprocess.run([*command, "-pthread", "-ldl"], check=True)
        return output

    return run


@pytest.fixture
def hooked(tmp_path):
    """Runs a program plainly and under the hooks, which must agree. Gives its output and its trace."""

    def run(*argv, preload=(native.HOOKS,), files=None, **more):
        def limit():
            if files:
                resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))

        def output(**hooks):
            env = {**os.environ, "OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive", **more, **hooks}
            return subprocess.check_output(argv, env=env, text=True, timeout=60, preexec_fn=limit)

        folder, libraries = tempfile.mkdtemp(dir=tmp_path), ":".join(map(str, preload))
        plain = output()
        assert output(LD_PRELOAD=libraries, PASCAL_TRACE=folder, PASCAL_RECORD_CALLS="1") == plain
        (process,) = tracefile.read_folder(folder)
        return plain, process

    return run


def totals(process):
    counts = Counter()
    for rows in process.sites:
        for site in rows:
            counts[Kind(site.kind)] += site.total
    return +counts


def objects_of(process, *kinds):
    sites = (site for rows in process.sites for site in rows if site.kind in kinds and site.total)
    return {Path(process.name(site.name)).name for site in sites}


@pytest.fixture
def with_own_libgomp(build, tmp_path):
    """Builds a library as a wheel has it, with a copy of libgomp under a name of its own."""

    def run(letter, code, *flags):
        original = subprocess.check_output(["gcc", "-print-file-name=libgomp.so.1"], text=True).strip()
        copy = tmp_path / f"libgomp-{letter}.so"
        renamed = copy.name.encode()  # as long as the name that it replaces
        copy.write_bytes(Path(original).read_bytes().replace(b"libgomp.so.1\0", renamed + b"\0"))
        compiled = build(f"{letter}.o", code, "-c", "-fPIC", "-fopenmp")
        return build(f"{letter}.so", "", compiled, copy, f"-Wl,-rpath,{tmp_path}", *flags)

    return run


# Takes pairs of a mode and a library: n binds it now, l lazily, G makes it global, c runs and closes it.
HOST = """
#include <dlfcn.h>
int main(int argc, char **argv) {
    long (*work[8])(void);
    int count = 0;
    for (char **step = argv + 1; *step; step += 2) {
        int mode = **step == 'G' ? RTLD_NOW | RTLD_GLOBAL : **step == 'l' ? RTLD_LAZY : RTLD_NOW;
        void *library = dlopen(step[1], mode);
        work[count++] = (long (*)(void))dlsym(library, "work");
        if (**step == 'c') printf("%ld ", work[--count]()), dlclose(library);
    }
    for (int again = 0; again < 2; again++)
        for (int i = 0; i < count; i++) printf("%ld ", work[i]());
}
"""
SUM = """
long work(void) {
    long sum = 0;
    #pragma omp parallel
    {
        #pragma omp for reduction(+ : sum)
        for (int i = 0; i < 100; i++) sum += i;
        #pragma omp for schedule(dynamic)
        for (int i = 0; i < 50; i++) {
            #pragma omp critical
            sum++;
        }
    }
    return sum;
}
"""


@pytest.mark.parametrize(
    "order", ["n:a G:b", "G:b n:a", "l:a G:b", "n:a n:b", "n:a n:clang", "n:clang n:a", "n:a G:clang"]
)
@pytest.mark.parametrize("flags", [(), ("-Wl,-z,now",)], ids=["as asked", "bound at once"])
def test_each_library_reaches_the_runtime_that_it_is_bound_to(build, with_own_libgomp, hooked, order, flags):
    def library(name):
        if name == "clang":
            return build("clang.so", SUM, "-fopenmp", compiler="clang")
        return with_own_libgomp(name, SUM, *flags)

    steps = [step.split(":") for step in order.split()]
    output, process = hooked(build("host", HOST), *(w for mode, name in steps for w in (mode, library(name))))
    assert output == "5000 " * 4
    assert objects_of(process, Kind.PARALLEL) == {f"{name}.so" for _, name in steps}
    counts = totals(process)
    assert (counts[Kind.PARALLEL], counts[Kind.TEAM_WORK], counts[Kind.LOCK_HOLD]) == (4, 8, 200)


def test_a_library_loaded_where_another_was_gets_its_own_runtime(build, with_own_libgomp, hooked, tmp_path):
    first, second = with_own_libgomp("a", SUM), with_own_libgomp("b", SUM)
    keep = HOST.replace(
        "    int count = 0;", 'int count = 0; dlopen(getenv("A"), 2); dlopen(getenv("B"), 2);'
    )
    runtimes = {"A": str(tmp_path / "libgomp-a.so"), "B": str(tmp_path / "libgomp-b.so")}
    assert hooked(build("host", keep), "c", first, "c", second, **runtimes)[0] == "5000 " * 2


def test_constructs_of_one_runtime_inside_a_region_of_another(build, with_own_libgomp, hooked):
    inner = """
    long sum;
    void loop(void) {
        #pragma omp for schedule(dynamic)
        for (int i = 0; i < 10; i++) __atomic_fetch_add(&sum, 1, __ATOMIC_RELAXED);
    }
    void critical(void) {
        #pragma omp critical
        __atomic_fetch_add(&sum, 100, __ATOMIC_RELAXED);
    }
    """
    outer = """
    #include <dlfcn.h>
    long work(void) {
        void *inner = dlopen(getenv("INNER"), RTLD_NOW);
        void (*loop)(void) = dlsym(inner, "loop"), (*critical)(void) = dlsym(inner, "critical");
        #pragma omp parallel
        {
            #pragma omp for schedule(dynamic)
            for (int i = 0; i < 4; i++) {
                loop();
                #pragma omp critical
                critical();
            }
            nap(1);
        }
        return *(long *)dlsym(inner, "sum");
    }
    """
    path = str(with_own_libgomp("b", inner))
    assert hooked(build("host", HOST), "n", with_own_libgomp("a", outer), INNER=path)[0] == "440 880 "


def test_a_region_in_the_constructor_of_a_library_that_is_being_loaded(build, with_own_libgomp, hooked):
    library = with_own_libgomp("a", SUM + "__attribute__((constructor)) static void early(void) { work(); }")
    assert hooked(build("host", HOST), "n", library)[0] == "5000 " * 2


def test_a_tool_preloaded_after_the_hooks_still_sees_its_calls(build, hooked, tmp_path):
    tool = """
    #include <dlfcn.h>
    void GOMP_parallel(void *body, void *data, unsigned threads, unsigned flags) {
        fclose(fopen(getenv("SEEN"), "w"));
        ((__typeof__(&GOMP_parallel))dlsym(RTLD_NEXT, "GOMP_parallel"))(body, data, threads, flags);
    }
    """
    program = build("sum", SUM + 'int main(void) { printf("%ld", work()); }', "-fopenmp")
    preload = (native.HOOKS, build("tool.so", tool, "-D_GNU_SOURCE"))
    assert hooked(program, preload=preload, SEEN=str(tmp_path / "seen"))[0] == "5000"
    assert (tmp_path / "seen").exists()


@pytest.mark.parametrize("code", [CONSTRUCTS, SUM + "int main(void) { work(); }"], ids=["regions", "waits"])
def test_gcc_code_on_llvms_runtime_is_recorded_as_on_its_own(build, hooked, code):
    need("clang")
    compiled = build("k.o", code, "-c", "-fopenmp")
    found = []
    for compiler in ("gcc", "clang"):
        _, process = hooked(build(compiler, "", compiled, "-fopenmp", compiler=compiler))
        counts = totals(process)
        assert objects_of(process, *counts) == {compiler}
        del counts[Kind.CHUNK]  # short ones are timed several at once
        found.append((counts, sum(site.kind == Kind.PARALLEL for site in process.sites[0])))
    assert found[0] == found[1]
    assert found[0][1] == code.count("omp parallel")


NEST_LOCK = """
void omp_init_nest_lock_(void *), omp_set_nest_lock_(void *), omp_unset_nest_lock_(void *);
int omp_test_nest_lock_(void *);
long work(void) {
    long lock[4] = {0};
    omp_init_nest_lock_(lock);
    omp_set_nest_lock_(lock);
    omp_set_nest_lock_(lock);
    int depth = omp_test_nest_lock_(lock);
    for (int i = 0; i < depth; i++) omp_unset_nest_lock_(lock);
    return depth;
}
"""


@pytest.mark.parametrize("version", ["OMP_1.0", "OMP_3.0", None])
def test_a_lock_routine_is_of_the_version_that_was_asked_for(build, hooked, version):
    names = [f"omp_{verb}_nest_lock_" for verb in ("init", "set", "unset", "test")]
    pins = "".join(f'__asm__(".symver {name}, {name}@{version}");\n' for name in names if version)
    library = build("lock.so", pins + NEST_LOCK, *(["-lgomp"] if version else []))
    output, process = hooked(build("host", HOST, "-Wl,--no-as-needed", "-lgomp"), "n", library)
    assert (output, totals(process)[Kind.LOCK_HOLD]) == ("3 3 ", 6)


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="other platforms have other versions")
@pytest.mark.parametrize("version", ["GLIBC_2.2.5", "GLIBC_2.3.2"])
def test_a_condition_variable_is_of_the_version_that_was_asked_for(build, hooked, version):
    names = [f"pthread_cond_{verb}" for verb in ("init", "timedwait", "signal", "destroy")]
    code = "".join(f'__asm__(".symver {name}, {name}@{version}");\n' for name in names)
    code += """
    #include <string.h>
    int main(void) {
        pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
        union { pthread_cond_t condition; long words[6]; } it;
        memset(&it, 0, sizeof it);
        pthread_cond_init(&it.condition, NULL);
        pthread_mutex_lock(&mutex);
        printf("%d ", pthread_cond_timedwait(&it.condition, &mutex, &(struct timespec){1, 0}));
        pthread_cond_signal(&it.condition);
        printf("%d", it.words[0] > 4096); /* the old kind is a pointer to the new */
        pthread_cond_destroy(&it.condition);
    }
    """
    output, process = hooked(build("condition", code))
    assert (output, totals(process)[Kind.WAIT]) == (
        ("110 1", 0) if version == "GLIBC_2.2.5" else ("110 0", 1)
    )


def test_a_replay_run_leaves_the_program_its_descriptors(build, hooked):
    code = """
    #include <fcntl.h>
    int main(void) {
        int opened = 0;
        #pragma omp parallel num_threads(64)
        nap(1);
        nap(200);
        while (open("/dev/null", O_RDONLY) >= 0) opened++;
        for (int file = 3; file < 100; file++) close(file);
        printf("%d", opened);
    }
    """
    output, process = hooked(build("files", code, "-fopenmp"), files=100, **REPLAY)
    assert output == "97"
    assert totals(process)[Kind.STALL]
    assert not process.header.lacks_schedstat


@pytest.mark.clock
def test_even_work_has_a_high_bound_at_64_threads(measure):
    result = measure(case("perfect.c"), inputs=[1600], threads=[1], repetitions=1)
    assert result.structural_efficiency(64) > 0.9


@pytest.mark.parametrize("instead", ["/nowhere", "zeros"], ids=["no file", "no counts"])
def test_a_kernel_without_schedstat_is_flagged(build, hooked, tmp_path, instead):
    mock = """
    #include <dlfcn.h>
    #include <string.h>
    #include <sys/syscall.h>
    long mock(long number, long a, long b, long c, long d, long e, long f) __asm__("syscall");
    long mock(long number, long a, long b, long c, long d, long e, long f) {
        if (number == SYS_openat && strstr((char *)b, "schedstat")) b = (long)getenv("INSTEAD");
        return ((long (*)(long, ...))dlsym(RTLD_NEXT, "syscall"))(number, a, b, c, d, e, f);
    }
    """
    (tmp_path / "zeros").write_text("0 0 0\n")
    program = build("sum", SUM + "int main(void) { work(); }", "-fopenmp")
    preload = (native.HOOKS, build("mock.so", mock, "-D_GNU_SOURCE"))
    _, process = hooked(program, preload=preload, INSTEAD=str(tmp_path / instead), **REPLAY)
    assert process.header.lacks_schedstat


def test_few_of_thousands_of_short_threads_cost_a_system_call(build, hooked, tmp_path):
    counter = """
    #include <dlfcn.h>
    #include <string.h>
    #include <sys/syscall.h>
    static _Atomic int calls;
    int pthread_setaffinity_np(pthread_t thread, size_t size, const cpu_set_t *cpus) { return calls++, 0; }
    long mock(long number, long a, long b, long c, long d, long e, long f) __asm__("syscall");
    long mock(long number, long a, long b, long c, long d, long e, long f) {
        calls += number == SYS_openat;
        return ((long (*)(long, ...))dlsym(RTLD_NEXT, "syscall"))(number, a, b, c, d, e, f);
    }
    __attribute__((destructor)) static void report(void) {
        fprintf(fopen(getenv("CALLS"), "w"), "%d", calls);
    }
    """
    code = """
    static void *work(void *unused) { return unused; }
    int main(void) {
        pthread_t thread;
        for (int i = 0; i < 3000; i++) pthread_create(&thread, NULL, work, NULL), pthread_join(thread, NULL);
    }
    """
    preload = (native.HOOKS, build("counter.so", counter, "-D_GNU_SOURCE"))
    _, process = hooked(build("k", code), preload=preload, CALLS=str(tmp_path / "calls"), PASCAL_QUEUEING="1")
    seconds = (process.header.died - process.header.born_ticks) * process.tick
    # At most two for each 10 ms to place a thread, and one for each thread that took 3 ms.
    assert int((tmp_path / "calls").read_text()) < 600 * seconds + 4 * os.cpu_count() + 10


@pytest.mark.parametrize(("env", "holds"), [({}, 1024), (REPLAY, 20000)], ids=["timed", "replay"])
def test_only_a_replay_run_logs_every_brief_hold_of_a_lock(build, hooked, env, holds):
    code = """
    int main(void) {
        static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
        for (int i = 0; i < 20000; i++) pthread_mutex_lock(&mutex), pthread_mutex_unlock(&mutex);
    }
    """
    program = build("locks", code)
    # A thread that loses its CPU in a hold makes the holds look long, so the best run counts.
    assert min(totals(hooked(program, **env)[1])[Kind.LOCK_HOLD] for _ in range(5)) == holds


MARKED = """
int main(void) {
    pascal_start(1);
    #pragma omp parallel for
    for (int i = 0; i < 100; i++) {
        if (!pascal_sample(2, i, 100)) continue;
        nap(4);
        pascal_stop(2);
    }
    pascal_stop(1);
}
"""


@pytest.mark.clock
def test_marks_are_traced_without_the_hooks(measure):
    result = measure(MARKED, instrument="none", rate=0.2)
    assert result.sweep.regions["1"].place == f"kernel.c:{line_of(MARKED, 'pascal_start')}"
    assert 0.4 <= result.time(1, region=1) < 0.8
    assert result.saving(1) > 0.5


@pytest.mark.parametrize("how", ["linked", "static", "preloaded"])
def test_the_runtime_alone_writes_a_whole_trace(build, hooked, how):
    libraries = [native.ROOT / "libmpascalops.a"] if how == "static" else native.link_flags()
    preload = [native.LIBRARY] if how == "preloaded" else []
    _, process = hooked(build("k", MARKED, "-fopenmp", *libraries), preload=preload, PASCAL_RATE="200000")
    assert totals(process) == {Kind.REGION: 1, Kind.SAMPLE: 20}
    assert process.header.died
    assert not process.header.flags & tracefile.HOOKED


@pytest.mark.parametrize("implementation", ["openmpi", "mpich"])
@pytest.mark.parametrize(("ranks", "threads"), [(2, 1), (1, 2)])
def test_ranks_keep_their_own_cpus_under_omp_proc_bind(
    measure, kernel, monkeypatch, side_channel, implementation, ranks, threads
):
    need(f"mpicc.{implementation}")
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two CPUs")
    monkeypatch.setenv("MPICC", f"mpicc.{implementation}")
    monkeypatch.setenv("OMP_PROC_BIND", "true")
    code = """
    #include <mpi.h>
    int sched_getcpu(void);
    int main(int argc, char **argv) {
        int ranks;
        MPI_Init(&argc, &argv);
        MPI_Comm_size(MPI_COMM_WORLD, &ranks);
        #pragma omp parallel
        if (ranks * THREADS == 2) tell("%d", sched_getcpu());
        MPI_Finalize();
    }
    """
    measure(kernel(code, mpi=True), ranks=[ranks], threads=[threads], repetitions=1)
    assert len(set(side_channel.take()[:2])) == 2
