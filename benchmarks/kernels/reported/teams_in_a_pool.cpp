#include "reported.h"

#include <thread>
#include <vector>

static double simulate(int source, bool in_a_team) {
    double total = 0;
#pragma omp parallel for reduction(+ : total) if (in_a_team) // blame
    for (int station = 0; station < 8; station++) total += compute(source + station, 1500); // blame
    return total;
}

int main(int argc, char **argv) {
    bool faulty = FAULTY;
    int threads = omp_get_max_threads();
    std::vector<std::thread> pool;
    for (int number = 0; number < threads; number++)
        pool.emplace_back([=] {
            double total = 0;
            for (int source = number; source < 1500; source += threads) total += simulate(source, faulty);
            printf("%g\n", total);
        });
    for (auto &thread : pool) thread.join();
}
