#include "reported.h"

#include <atomic>
#include <functional>
#include <semaphore.h>
#include <thread>
#include <vector>

// The caller takes a share too, so a pool of one has no helpers.
struct Pool {
    int size = omp_get_max_threads();
    bool polls;
    std::function<void(int)> job;
    std::atomic<int> round{0};
    std::vector<sem_t> wake{size_t(size)};
    sem_t done;
    std::vector<std::thread> helpers;

    explicit Pool(bool polls) : polls(polls) {
        sem_init(&done, 0, 0);
        for (auto &one : wake) sem_init(&one, 0, 0);
        for (int id = 1; id < size; id++) helpers.emplace_back(&Pool::serve, this, id);
    }
    void serve(int id) {
        for (int seen = 0;; seen++) {
            if (!polls) sem_wait(&wake[id]);
            while (round.load(std::memory_order_acquire) == seen) {} // blame
            if (!job) return;
            job(id);
            sem_post(&done);
        }
    }
    void run(std::function<void(int)> next) {
        job = next;
        round++;
        for (int id = 1; id < size && !polls; id++) sem_post(&wake[id]);
        if (!job) return;
        job(0);
        for (int id = 1; id < size; id++) sem_wait(&done);
    }
    ~Pool() {
        run(nullptr);
        for (auto &helper : helpers) helper.join();
    }
};

int main(int argc, char **argv) {
    Pool decoders(FAULTY), filters(FAULTY);
    std::vector<double> frame(40000, 1.0);
    auto each_pixel = [&](Pool &pool, auto change) {
        size_t share = frame.size() / pool.size;
        pool.run([&](int id) { for (size_t i = id * share; i < (id + 1) * share; i++) change(frame[i]); });
    };
    for (int number = 0; number < 10; number++) {
        each_pixel(decoders, [&](double &pixel) { pixel = compute(pixel + number, 48); });
        each_pixel(filters, [](double &pixel) { pixel = compute(pixel * pixel, 48); });
    }
    printf("%g\n", frame[7]);
}
