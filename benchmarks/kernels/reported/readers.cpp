#include "reported.h"

#include <shared_mutex>

struct alignas(128) Cache {
    std::shared_mutex guard;
    double value = 2;
};
static Cache caches[64];

int main(int argc, char **argv) {
    bool faulty = FAULTY;
    double total = 0;
#pragma omp parallel for reduction(+ : total)
    for (int match = 0; match < 1500000; match++) {
        Cache &cache = caches[faulty ? 0 : omp_get_thread_num()];
        std::shared_lock<std::shared_mutex> reading(cache.guard); // blame
        total += compute(cache.value + match, 8);
    } // blame
    printf("%g\n", total);
}
