/* A healthy kernel, and commits that spoil it without changing its one-thread time: gate SCALE [WRITES].
 * SERIAL, IMBALANCE and LOCK each cost 5 points of efficiency on two threads. */
#include <omp.h>
#include <pascalops.h>
#include <stdlib.h>

#include "burn.h"

enum { N = 400 };
#define LOST (1 / 0.95 - 1)
#ifdef FALSE_SHARING
#define STRIDE 1
#else
#define STRIDE 16
#endif

int main(int argc, char **argv) {
    static _Alignas(128) long counts[1024 * 16];
    const double units = 25000 * atof(argv[1]);
    const long writes = argc > 2 ? atol(argv[2]) : 0;
    double moved = 0, tilt = 0;
#if defined(SERIAL) || defined(LOCK)
    moved = LOST;
#elif defined(IMBALANCE)
    tilt = LOST;
#endif
    pascal_start(1);
#ifdef SERIAL
    burn((long)(moved * N * units));
#endif
#pragma omp parallel
    {
        long *own = &counts[omp_get_thread_num() * STRIDE];
#pragma omp for nowait
        for (int i = 0; i < N; i++) {
            if (!pascal_sample(2, i, N)) continue;
            long all = (long)(units * (1 - moved) * (i < N / 2 ? 1 + tilt : 1 - tilt));
            for (long write = 0; write < writes; write++) {
                burn(all / writes);
                __atomic_fetch_add(own, 1, __ATOMIC_SEQ_CST);
            }
            if (!writes) burn(all);
            pascal_stop(2);
        }
#ifdef LOCK
#pragma omp critical
        burn((long)(moved * N * units / omp_get_num_threads()));
#endif
    }
    pascal_stop(1);
}
