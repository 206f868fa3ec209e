#include "reported.h"

static int cut_off;

static double descend(int depth, double x) {
    if (!depth) return compute(x, 40);
    double left, right;
    if (depth < cut_off) return descend(depth - 1, x) + descend(depth - 1, x + 1);
#pragma omp task shared(left) // blame
    left = descend(depth - 1, x);
#pragma omp task shared(right) // blame
    right = descend(depth - 1, x + 1);
#pragma omp taskwait // blame
    return left + right;
}

int main(int argc, char **argv) {
    cut_off = FAULTY ? 0 : 13;
#pragma omp parallel
#pragma omp single
    printf("%g\n", descend(19, 1));
}
