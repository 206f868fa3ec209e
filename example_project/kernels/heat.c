/* Heat spreading through a plate. Each step needs the one before, so only the first ones can run:
 * that is pascal_step. */
#include <math.h>
#include <pascalops.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    const int n = argc > 1 ? atoi(argv[1]) : 600, steps = 1000;
    const double angle = acos(-1) / (n - 1), alpha = 0.2;
    double *now = calloc((size_t)n * n, sizeof *now), *next = calloc((size_t)n * n, sizeof *next);
    if (!now || !next) return 2;
#pragma omp parallel for
    for (int i = 1; i < n - 1; i++)
        for (int j = 1; j < n - 1; j++) now[i * n + j] = next[i * n + j] = sin(angle * i) * sin(angle * j);

    for (int step = 0; step < steps; step++) {
        if (!pascal_step(1, step, steps)) continue;
#pragma omp parallel for
        for (int i = 1; i < n - 1; i++)
            for (int at = i * n + 1; at < i * n + n - 1; at++)
                next[at] = now[at] + alpha * (now[at - n] + now[at + n] + now[at - 1] + now[at + 1] - 4 * now[at]);
        double *done = next;
        next = now;
        now = done;
        pascal_stop(1);
    }
    if (pascal_truncated()) return 0;

    /* A sine keeps its shape, and shrinks by the same factor in every step. */
    int middle = n / 2;
    double expected = pow(sin(angle * middle), 2) * pow(1 - 4 * alpha * (1 - cos(angle)), steps);
    int correct = fabs(now[middle * n + middle] - expected) < 1e-9;
    printf("size %d: %s\n", n, correct ? "correct" : "wrong temperature");
    return !correct;
}
