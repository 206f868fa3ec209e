// The cost of each mark in nanoseconds, beside a bare clock_gettime. Prints one name and value a line.
#include <omp.h>
#include <pascalops.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <ctime>

#include "burn.h"

template <class Body> double each(long count, Body body) {
    double slowest = 0;
#pragma omp parallel reduction(max : slowest)
    {
        double begun = omp_get_wtime();
        body(count);
        slowest = (omp_get_wtime() - begun) / count * 1e9;
    }
    return slowest;
}

int main(int, char **argv) {
    FILE *out = std::fopen(argv[1], "a");
    auto clock = [](long n) {
        timespec now;
        for (long i = 0; i < n; i++) clock_gettime(CLOCK_MONOTONIC, &now);
    };
    auto pair = [](long n) {
        for (long i = 0; i < n; i++) {
            pascal_start(1);
            pascal_stop(1);
        }
    };
    // All but the first few steps are skipped, and all but a few blocks of the sample.
    auto skip_steps = [](long n) {
        for (long i = 0; i < n; i++)
            if (pascal_step(2, i, n)) pascal_stop(2);
    };
    auto skip_samples = [](long n) {
        for (long i = 0; i < n; i++)
            if (pascal_sample(3, i, n)) pascal_stop(3);
    };
    int threads = omp_get_max_threads();
    each(1000, clock);
    std::fprintf(out, "%d clock %f\n", threads, each(500000, clock));
    std::fprintf(out, "%d logged %f\n", threads, each(16000, pair));
    std::fprintf(out, "%d pair %f\n", threads, each(10000000, pair));
    std::fprintf(out, "%d step %f\n", threads, each(50000000, skip_steps));
    std::fprintf(out, "%d sample %f\n", threads, each(50000000, skip_samples));
}
