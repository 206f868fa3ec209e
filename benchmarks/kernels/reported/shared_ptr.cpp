#include "reported.h"

#include <memory>
#include <thread>
#include <vector>

struct Dictionary {
    std::vector<double> values = std::vector<double>(64, 1.5);
};

__attribute__((noinline)) static double look_up(const std::shared_ptr<Dictionary> &dictionary, long key) {
    return compute(dictionary->values[key % 64], 4);
}

int main(int argc, char **argv) {
    bool faulty = FAULTY;
    int threads = omp_get_max_threads();
    auto dictionary = std::make_shared<Dictionary>();
    std::vector<std::thread> workers;
    for (int number = 0; number < threads; number++)
        workers.emplace_back([&, number] {
            double total = 0;
            for (long key = number; key < 5000000; key += threads)
                total += faulty ? look_up(std::shared_ptr<Dictionary>(dictionary), key) // blame
                                : look_up(dictionary, key);
            printf("%g\n", total);
        });
    for (auto &worker : workers) worker.join();
}
