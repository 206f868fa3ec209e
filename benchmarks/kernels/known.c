/* Programs whose work sleeps, so that two cores can run them as a large machine would: known NAME THREADS. */
#define SLEEP
#include <pascalops.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "burn.h"

enum { N = 512, MS = 100000 };
static long threads;

static void *block(void *number) {
    for (long i = N * (long)number / threads; i < N * ((long)number + 1) / threads; i++) burn(i < N / 4 ? 4 * MS : 2 * MS);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    const char *name = argv[1];
    threads = atol(argv[2]);
    pascal_start(1);
    if (!strcmp(name, "amdahl")) { /* a twentieth is serial */
        burn(64 * MS);
#pragma omp parallel for
        for (int i = 0; i < 64; i++) burn(19 * MS);
    } else if (!strcmp(name, "ramp")) {
#pragma omp parallel for
        for (int i = 0; i < N; i++) {
            if (!pascal_sample(2, i, N)) continue;
            burn(MS + 4 * MS * i / N);
            pascal_stop(2);
        }
    } else if (!strcmp(name, "dynamic")) {
#pragma omp parallel for schedule(dynamic, 3)
        for (int i = 0; i < 200; i++) burn(2 * MS + 10 * MS * i / 200);
    } else if (!strcmp(name, "lock")) {
#pragma omp parallel for
        for (int i = 0; i < 64; i++) {
            burn(20 * MS);
#pragma omp critical
            burn(2 * MS);
        }
    } else if (!strcmp(name, "pthreads")) {
        pthread_t workers[threads];
        for (long t = 0; t < threads; t++) pthread_create(&workers[t], NULL, block, (void *)t);
        for (long t = 0; t < threads; t++) pthread_join(workers[t], NULL);
    }
    pascal_stop(1);
}
