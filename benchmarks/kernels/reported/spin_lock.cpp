#include "reported.h"

#include <atomic>

static std::atomic_flag taken = ATOMIC_FLAG_INIT;
static double best;

int main(int argc, char **argv) {
    bool faulty = FAULTY;
#pragma omp parallel for
    for (int item = 0; item < 4000; item++) {
        double value = faulty ? 0 : compute(item, 6000);
        while (taken.test_and_set(std::memory_order_acquire)) {} // blame
        best += faulty ? compute(item, 6000) : value;
        taken.clear(std::memory_order_release);
    }
    printf("%g\n", best);
}
