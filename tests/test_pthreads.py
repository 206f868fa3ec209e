import pytest

from pytest_pascal.errors import RunError
from pytest_pascal.programs.command import Command
from tests.conftest import line_of

POOL = """
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>
std::mutex mutex;
std::condition_variable ready;
bool go;
int main() {
    std::vector<std::thread> pool;
    for (int t = 0; t < THREADS; t++)
        pool.emplace_back([] {
            { std::unique_lock<std::mutex> lock(mutex); ready.wait(lock, [] { return go; }); }
            nap(200.0 / THREADS);
            std::lock_guard<std::mutex> merge(mutex);
            nap(30);
        });
    nap(100);
    { std::lock_guard<std::mutex> lock(mutex); go = true; }
    ready.notify_all();
    for (auto &thread : pool) thread.join();
}
"""


@pytest.mark.clock
def test_std_thread_waits_at_conditions_mutexes_and_joins(measure, kernel):
    result = measure(kernel(POOL, "pool.cpp", openmp=False), threads=[1, 4])
    findings = {finding.rule: finding for finding in result.findings}
    assert findings["lock-contention"].location == f"pool.cpp:{line_of(POOL, 'merge(mutex)')}"
    assert findings["serial-section"].loss == pytest.approx(0.3 / 4 / 0.27, abs=0.07)
    assert result.structural_efficiency(4) == pytest.approx(
        0.33 / 4 / 0.27, abs=0.06
    )  # one thread merges once


def threaded(work, count="THREADS", rounds=1):
    return f"""
    static pthread_barrier_t barrier;
    static long next;
    static void *work(void *argument) {{ long me = (long)argument; (void)me; {work} return NULL; }}
    int main(void) {{
        pthread_t threads[64];
        pthread_barrier_init(&barrier, NULL, {count});
        for (int round = 0; round < {rounds}; round++) {{
            for (long t = 0; t < {count}; t++) pthread_create(&threads[t], NULL, work, (void *)t);
            for (long t = 0; t < {count}; t++) pthread_join(threads[t], NULL);
        }}
    }}
    """


@pytest.mark.clock
def test_barriers_make_each_phase_as_long_as_its_slowest_thread(measure, kernel):
    code = threaded(
        "for (int phase = 0; phase < 4; phase++) { nap(phase % THREADS == me ? 40 : 10); "
        "pthread_barrier_wait(&barrier); }"
    )
    assert measure(kernel(code, openmp=False), repetitions=1).structural_efficiency(4) == pytest.approx(
        160 / 4 / 160, abs=0.06
    )


@pytest.mark.clock
@pytest.mark.parametrize(
    ("share", "together"),
    [
        ("for (long i = 200 * me / THREADS; i < 200 * (me + 1) / THREADS; i++)", 0.6),
        ("for (long i = me; i < 200; i += THREADS)", 0.4),
        ("for (long i; (i = __atomic_fetch_add(&next, 1, __ATOMIC_RELAXED)) < 200;)", 0.4),
    ],
    ids=["blocks", "in turn", "from a counter"],
)
def test_hand_split_loops_are_estimated(measure, kernel, share, together):
    code = threaded(share + "{ if (!pascal_sample(1, i, 200)) continue; nap(i * 0.04); pascal_stop(1); }")
    assert measure(kernel(code, openmp=False)).time(2) == pytest.approx(together, rel=0.2)


def test_lanes_are_reused_by_thousands_of_short_threads(measure, kernel):
    result = measure(
        kernel(threaded("pascal_start(1); pascal_stop(1);", rounds=1500), openmp=False), repetitions=1
    )
    # Where threads start quickly, recording costs too much for the timed runs, and only the survey has it.
    assert max(len(run.breakdown.threads) for run in result.sweep.runs if run.breakdown) <= 4


def test_a_fixed_number_of_threads_is_a_set_up_error(measure, kernel):
    with pytest.raises(RunError, match="just as it did when asked for one"):
        measure(kernel(threaded("nap(1);", count=4), openmp=False))


@pytest.mark.clock
def test_marks_in_forked_children_are_recorded(measure, kernel):
    code = """
    #include <sys/wait.h>
    int main(void) {
        pascal_start(1);
        for (int child = 0; child < THREADS; child++)
            if (!fork()) { pascal_start(2); nap(80.0 / THREADS); pascal_stop(2); _exit(0); }
        while (wait(NULL) > 0) {}
        pascal_stop(1);
    }
    """
    result = measure(kernel(code.replace("pascal_stop(1);", "pascal_stop(1); nap(200);"), openmp=False))
    assert (result.time(2), result.time(2, region="1.2")) == pytest.approx((0.06, 0.06), abs=0.03)
    assert result.warnings == []


@pytest.mark.clock
def test_c11_threads(measure, kernel):
    code = """
    #include <threads.h>
    static int work(void *number) { nap(80.0 / THREADS); return (int)(long)number; }
    int main(void) {
        thrd_t threads[2];
        int result = 0;
        for (long t = 0; t < THREADS; t++) thrd_create(&threads[t], work, (void *)-7);
        for (long t = 0; t < THREADS; t++) thrd_join(threads[t], &result);
        return result != -7;
    }
    """
    assert measure(kernel(code, openmp=False)).efficiency(2) > 0.7


@pytest.mark.clock
def test_waiting_for_a_future_is_not_work(measure, kernel):
    code = """
    #include <future>
    #include <thread>
    int main() {
        std::promise<void> ready;
        std::thread other([&] { nap(100); ready.set_value(); });
        ready.get_future().wait();
        nap(100);
        other.join();
    }
    """
    assert (
        measure(kernel(code, "k.cpp", openmp=False), threads=[1], repetitions=1).structural_efficiency(2)
        < 0.6
    )


def test_a_wrapper_script_is_not_counted_as_a_thread(measure, kernel, tmp_path):
    (program,) = kernel("int main(void) {}", openmp=False).prepare(tmp_path, mpi=False).argv
    with pytest.raises(RunError, match="used 1 thread"):
        measure(Command(("sh", "-c", f"mkdir -p out; {program}; true"), tmp_path))
