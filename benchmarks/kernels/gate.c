/* A healthy kernel, and commits that spoil it: gate SCALE [WRITES].
 * SERIAL, IMBALANCE and LOCK each cost 5 points of efficiency on two threads, and no time on one.
 * ONE_PER_CENT and CHUNKS show only on many threads. UNIFORM is 15% more work.
 * With STEPS it does the same work in that many parallel regions. */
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
#ifdef CHUNKS
#define SCHEDULE schedule(static, N / 16)
#else
#define SCHEDULE
#endif
#ifdef UNIFORM
#define UNITS (25000 * 1.15)
#else
#define UNITS 25000
#endif
#ifndef STEPS
#define STEPS 1
#endif

static void step(double units, long writes) {
    static _Alignas(128) long counts[1024 * 16];
    double moved = 0, tilt = 0;
#if defined(SERIAL) || defined(LOCK)
    moved = LOST;
#elif defined(IMBALANCE)
    tilt = LOST;
#endif
#ifdef SERIAL
    burn((long)(moved * N * units));
#elif defined(ONE_PER_CENT)
    burn((long)(0.01 * N * units));
#endif
#pragma omp parallel
    {
        long *own = &counts[omp_get_thread_num() * STRIDE];
#pragma omp for SCHEDULE nowait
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
}

int main(int argc, char **argv) {
    pascal_start(1);
    for (int done = 0; done < STEPS; done++) step(UNITS * atof(argv[1]) / STEPS, argc > 2 ? atol(argv[2]) : 0);
    pascal_stop(1);
}
