#include "reported.h"

#include <future>
#include <thread>
#include <vector>

int main(int argc, char **argv) {
    int workers = omp_get_max_threads();
    std::vector<double> shards(workers);
    std::vector<std::promise<void>> loaded(workers);
    std::vector<std::thread> threads;
    auto serve = [&](int id) {
        double shard = compute(id, 22000000 / workers);
        loaded[id].set_value();
        shards[id] = compute(shard, 14000000 / workers);
    };
    for (int id = 0; id < workers; id++) { // blame
        auto is_loaded = loaded[id].get_future();
        threads.emplace_back(serve, id); // blame
        if (FAULTY) is_loaded.wait(); // blame
    }
    for (auto &thread : threads) thread.join();
    printf("%g\n", shards[0]);
}
