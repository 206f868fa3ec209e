#include <sys/wait.h>
#include <tbb/global_control.h>
#include <tbb/parallel_for.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <execution>
#include <mutex>
#include <thread>
#include <vector>

#include "work.h"

template <class Body> static void on_threads(int threads, Body body) {
    std::vector<std::thread> pool;
    for (int t = 0; t < threads; t++) pool.emplace_back(body);
    for (auto &thread : pool) thread.join();
}

/* Four batches of jobs, for a pool that waits on a condition variable. */
static void batches(int threads, int jobs, double each) {
    std::mutex mutex;
    std::condition_variable wake;
    int batch = 0, queued = jobs, open = jobs;
    on_threads(threads, [&] {
        for (std::unique_lock<std::mutex> lock(mutex);;) {
            wake.wait(lock, [&] { return queued || batch == 4; });
            if (!queued) return;
            queued--;
            lock.unlock();
            work(each);
            lock.lock();
            if (--open) continue;
            if (++batch < 4) queued = open = jobs;
            wake.notify_all();
        }
    });
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    int threads = atoi(argv[2]);
    tbb::global_control control(tbb::global_control::max_allowed_parallelism, threads);
    std::vector<int> items(1024);
    std::atomic<int> next{0};
    pascal_start(1);
    if (IS("pool")) {
        batches(threads, 128, 1.5);
    } else if (IS("starved pool")) {
        batches(threads, 24, 5);
    } else if (IS("counter")) {
        on_threads(threads, [&] {
            while (next++ < 1024) work(0.5);
        });
    } else if (IS("tbb")) {
        tbb::parallel_for(0, 2048, [](int) { work(0.5); });
    } else if (IS("par")) {
        work(20);
        std::for_each(std::execution::par, items.begin(), items.end(), [](int) { work(0.5); });
    } else if (IS("fork")) {
        for (int child = 0; child < threads; child++)
            if (!fork()) work(512.0 / threads + (child ? 0 : 32)), _exit(0);
        while (wait(NULL) > 0) {}
    }
    pascal_stop(1);
}
