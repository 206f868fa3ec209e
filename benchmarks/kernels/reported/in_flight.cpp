#include "reported.h"

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

static std::mutex guard;
static std::condition_variable room;
static int in_flight, limit, next_file;
static double sizes[160];

static void copy_files() {
    std::unique_lock<std::mutex> lock(guard);
    for (;;) {
        room.wait(lock, [] { return in_flight < limit; }); // blame
        if (next_file == 160) break;
        int file = next_file++;
        in_flight++;
        lock.unlock();
        sizes[file] = compute(file, 200000);
        lock.lock();
        in_flight--;
        room.notify_all();
    }
}

int main(int argc, char **argv) {
    limit = FAULTY ? 1 : omp_get_max_threads();
    std::vector<std::thread> threads;
    for (int i = 0; i < omp_get_max_threads(); i++) threads.emplace_back(copy_files); // blame
    for (auto &thread : threads) thread.join();
    printf("%g\n", sizes[3]);
}
