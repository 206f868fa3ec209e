// Pi as an integral. Its iterations take nanoseconds, so they are sampled and timed in blocks.
#include <pascalops.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>

int main(int argc, char **argv) {
    const long slices = argc > 1 ? std::atol(argv[1]) : 100000000;
    double sum = 0;
#pragma omp parallel for reduction(+ : sum)
    for (long i = 0; i < slices; i++) {
        if (!pascal_sample(1, i, slices)) continue;
        double x = (i + 0.5) / slices;
        sum += std::sqrt(1 - x * x);
        pascal_stop(1);
    }
    if (pascal_truncated()) return 0;
    bool correct = std::fabs(4 * sum / slices - std::acos(-1)) < 1e-6;
    std::printf("%ld slices: %s\n", slices, correct ? "correct" : "not pi");
    return !correct;
}
