#include "reported.h"

enum { NODES = 2000 };

int main(int argc, char **argv) {
    int faulty = FAULTY, threads = omp_get_max_threads();
    double *local = calloc(threads * NODES, sizeof *local), *scores = calloc(NODES, sizeof *scores);
    for (int round = 0; round < 20; round++) {
#pragma omp parallel for
        for (int node = 0; node < NODES; node++) local[omp_get_thread_num() * NODES + node] = compute(node, 300);
        if (faulty) {
            for (int node = 0; node < NODES; node++) // blame
                scores[node] += compute(local[node] + local[(threads - 1) * NODES + node], 300); // blame
        } else {
#pragma omp parallel for
            for (int node = 0; node < NODES; node++)
                scores[node] += compute(local[node] + local[(threads - 1) * NODES + node], 300);
        }
    }
    printf("%g\n", scores[1]);
}
