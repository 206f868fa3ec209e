#include "reported.h"

#include <thread>
#include <vector>

int main(int argc, char **argv) {
    int threads = omp_get_max_threads(), folders = FAULTY ? 2000 : 2;
    std::vector<double> sizes(threads * 16);
    for (int folder = 0; folder < folders; folder++) {
        std::vector<std::thread> pool;
        for (int number = 0; number < threads; number++)
            pool.emplace_back([&, number] { sizes[number * 16] += compute(folder, 12000000 / folders / threads); }); // blame
        for (auto &thread : pool) thread.join(); // blame
    }
    printf("%g\n", sizes[0]);
}
