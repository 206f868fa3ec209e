"""The hooks' files and signals do not reach the program, and a sanitiser finds no fault in them."""

import subprocess

import pytest

from pytest_pascal.profiler.stack_samples import read_stack_samples
from pytest_pascal.programs import native
from pytest_pascal.trace import tracefile
from pytest_pascal.trace.symbols import Symbols
from tests.conftest import ROOT, need, write_source
from tests.run_modes import MODES, run_alone, run_hooked


def build(source, folder, *flags):
    need("gcc")
    command = ["gcc", "-O2", "-g", *native.compile_flags(), source, *flags, "-pthread"]
    subprocess.run([*command, "-o", folder / "program"], check=True)
    return folder / "program"


def test_no_call_is_cut_short(tmp_path):
    program = build(ROOT / "tests/cases/blocking_calls.c", tmp_path, "-D_FORTIFY_SOURCE=2")
    assert run_alone(program) == "done\n"
    for mode in MODES:
        assert run_hooked(mode, program)[0] == "done\n", mode


TAKES_EVERY_DESCRIPTOR = """
#include <fcntl.h>
#include <sys/stat.h>
int main(void) {
    int inherited = 0;
    for (int number = 3; number < 64; number++) inherited += close(number) == 0;
    int file = open("out", O_RDWR | O_CREAT | O_TRUNC, 0600);
    for (int number = 4; number < 64; number++) dup2(file, number);
    static volatile int flag;
    for (int step = 0; step < 5; step++) {
        #pragma omp parallel num_threads(2)
        if (omp_get_thread_num()) nap(4), flag = step + 1;
        else while (flag <= step) {}
    }
    struct stat status;
    fstat(file, &status);
    printf("%d inherited, %ld bytes", inherited, (long)status.st_size);
}
"""


def test_a_program_that_reuses_every_descriptor_gets_none_of_our_data(tmp_path):
    program = build(write_source(tmp_path / "k.c", TAKES_EVERY_DESCRIPTOR), tmp_path, "-fopenmp")
    runs = {mode: run_hooked(mode, program) for mode in MODES}
    assert {output for output, _ in runs.values()} == {"0 inherited, 0 bytes"}
    folder = str(runs["profile"][1])
    (process,) = tracefile.read_folder(folder)
    samples = read_stack_samples(folder, process.header, Symbols(tmp_path, tmp_path))
    assert str(program) in {path for sample in samples for path, _ in sample.frames}


CLEAN = """
#include <semaphore.h>
enum { WORKERS = 3 };
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t shared = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t finished = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t barrier;
static sem_t semaphore;
static int done, written, counted;
static void *work(void *unused) {
    for (int step = 0; step < 200; step++) {
        for (volatile int i = 0; i < 2000; i++) {}
        pthread_rwlock_wrlock(&shared), written++, pthread_rwlock_unlock(&shared);
        sem_wait(&semaphore), counted++, sem_post(&semaphore);
        pthread_barrier_wait(&barrier);
    }
    nap(2);
    pthread_mutex_lock(&mutex), done++, pthread_cond_broadcast(&finished), pthread_mutex_unlock(&mutex);
    return unused;
}
int main(void) {
    pthread_barrier_init(&barrier, NULL, WORKERS), sem_init(&semaphore, 0, 1);
    for (int round = 1; round <= 3; round++) {
        pthread_t threads[WORKERS];
        for (int t = 0; t < WORKERS; t++) pthread_create(&threads[t], NULL, work, NULL);
        pthread_mutex_lock(&mutex);
        while (done < round * WORKERS)
            if (round % 2) pthread_cond_wait(&finished, &mutex);
            else pthread_cond_timedwait(&finished, &mutex, &(struct timespec){time(NULL) + 60, 0});
        pthread_mutex_unlock(&mutex);
        for (int t = 0; t < WORKERS; t++) pthread_join(threads[t], NULL);
    }
    printf("%d %d", written, counted);
}
"""


@pytest.mark.parametrize("sanitiser", ["thread", "address"])
def test_a_sanitiser_reports_nothing_of_a_clean_program(tmp_path, sanitiser):
    source = write_source(tmp_path / "k.c", CLEAN)
    program = build(source, tmp_path, f"-fsanitize={sanitiser}")
    for mode in MODES:
        assert run_hooked(mode, program, ASAN_OPTIONS="verify_asan_link_order=0")[0] == "1800 1800", mode
