/* Threaded programs with one planted fault each: faults NAME THREADS [SIZE]. SIZE 0 fixes the fault.
 * MARKED adds marks. The line that a diagnosis should name ends in a comment with the program's name. */
#include <omp.h>
#include <pascalops.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "burn.h"

#ifdef MARKED
#define BEGIN pascal_start(1)
#define END pascal_stop(1)
#else
#define BEGIN
#define END
#endif

enum { N = 1200, UNITS = 8000, MOST = 64 };
static long threads;
static double size = 1;

static void even(long units) {
#pragma omp parallel for
    for (int i = 0; i < N; i++) burn(units);
}

static void serial_setup(void) {
    BEGIN;
    for (int i = 0; i < size * N / 2; i++) burn(UNITS); /* serial_setup */
#pragma omp parallel for
    for (int i = 0; i < N; i++) burn(UNITS);
    END;
}

static void checksum(void) {
    for (int i = 0; i < size * 20; i++) burn(UNITS);
}

static void serial_in_time_loop(void) {
    BEGIN;
    for (int step = 0; step < 20; step++) {
#pragma omp parallel for
        for (int i = 0; i < 60; i++) burn(UNITS);
        checksum(); /* serial_in_time_loop */
    }
    END;
}

static void single_block(void) {
    BEGIN;
#pragma omp parallel
    for (int step = 0; step < 10; step++) {
#pragma omp for
        for (int i = 0; i < 100; i++) burn(UNITS);
#pragma omp single /* single_block */
        burn((long)(size * 40 * UNITS));
    }
    END;
}

static void triangle(void) {
    BEGIN;
#pragma omp parallel for schedule(static) /* triangle */
    for (int i = 0; i < N; i++) burn((long)(UNITS * (1 + size * (2.0 * i / N - 1))));
    END;
}

static void second_loop_uneven(void) {
    BEGIN;
#pragma omp parallel
    {
#pragma omp for
        for (int i = 0; i < N; i++) burn(UNITS / 4);
#pragma omp for /* second_loop_uneven */
        for (int i = 0; i < N; i++) burn((long)(UNITS * (i < N / 2 ? 1 + 0.8 * size : 1 - 0.8 * size)));
    }
    END;
}

static void huge_chunks(void) {
    BEGIN;
#pragma omp parallel for schedule(dynamic, size ? 1000 : 4) /* huge_chunks */
    for (int i = 0; i < N; i++) burn(UNITS);
    END;
}

static void critical_section(void) {
    BEGIN;
#pragma omp parallel for
    for (int i = 0; i < N; i++) {
        burn((long)(UNITS * (1 - 0.8 * size)));
#pragma omp critical /* critical_section */
        burn((long)(UNITS * 0.8 * size));
    }
    END;
}

static void omp_lock(void) {
    omp_lock_t lock;
    omp_init_lock(&lock);
    BEGIN;
#pragma omp parallel
    {
        burn((long)(N * UNITS * (1 - 0.6 * size) / threads));
        omp_set_lock(&lock); /* omp_lock */
        burn((long)(N * UNITS * 0.6 * size / threads));
        omp_unset_lock(&lock);
    }
    END;
}

static void tiny_regions(void) {
    const int regions = size ? 40000 : 40;
    BEGIN;
    for (int step = 0; step < regions; step++) {
#pragma omp parallel for /* tiny_regions */
        for (int i = 0; i < 160000 / regions; i++) burn(40);
    }
    END;
}

static void tiny_chunks(void) {
    BEGIN;
#pragma omp parallel for schedule(dynamic, size ? 1 : 2000) /* tiny_chunks */
    for (int i = 0; i < 1500000; i++) burn(8);
    END;
}

static void false_sharing(void) {
    static _Alignas(128) long slots[MOST * 16];
    BEGIN;
#pragma omp parallel
    {
        int me = omp_get_thread_num() * (size ? 1 : 16);
        volatile long *counts = slots;
#pragma omp for
        for (int i = 0; i < 4000000; i++) {
            burn(2);
            counts[me] += i; /* false_sharing */
            __sync_synchronize();
        }
    }
    END;
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t barrier;

static void *locked_work(void *number) {
    for (long i = (long)number; i < N; i += threads) {
        burn((long)(UNITS * (1 - 0.8 * size)));
        pthread_mutex_lock(&mutex); /* mutex_held */
        burn((long)(UNITS * 0.8 * size));
        pthread_mutex_unlock(&mutex);
    }
    return NULL;
}

static void *uneven_work(void *number) {
    for (long i = N * (long)number / threads; i < N * ((long)number + 1) / threads; i++)
        burn((long)(UNITS * (1 + size * (2.0 * i / N - 1))));
    return NULL;
}

static void *phased_work(void *number) {
    (void)number;
    for (int step = 0; step < 20; step++) {
        burn(60 * UNITS / threads);
        pthread_barrier_wait(&barrier);
    }
    return NULL;
}

static void start_and_join(void *(*work)(void *)) {
    pthread_t workers[MOST];
    for (long t = 0; t < threads; t++) pthread_create(&workers[t], NULL, work, (void *)t); /* uneven_threads */
    for (long t = 0; t < threads; t++) pthread_join(workers[t], NULL);
}

static void mutex_held(void) {
    BEGIN;
    start_and_join(locked_work);
    END;
}

static void uneven_threads(void) {
    BEGIN;
    start_and_join(uneven_work);
    END;
}

static void serial_merge(void) {
    pthread_t workers[MOST];
    pthread_barrier_init(&barrier, NULL, threads);
    BEGIN;
    for (long t = 0; t < threads; t++) pthread_create(&workers[t], NULL, phased_work, NULL);
    for (long t = 0; t < threads; t++) pthread_join(workers[t], NULL);
    for (int i = 0; i < size * N / 2; i++) burn(UNITS); /* serial_merge */
    END;
}

static void tasks(void) {
#pragma omp parallel
#pragma omp single
    for (int i = 0; i < N / 4; i++) {
#pragma omp task
        burn(4 * UNITS);
    }
}

static void plain_loop(void) { even(UNITS); }

#define PROGRAM(name) {#name, name}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } programs[] = {
        PROGRAM(serial_setup), PROGRAM(serial_in_time_loop), PROGRAM(single_block), PROGRAM(triangle),
        PROGRAM(second_loop_uneven), PROGRAM(huge_chunks), PROGRAM(critical_section), PROGRAM(omp_lock),
        PROGRAM(tiny_regions), PROGRAM(tiny_chunks), PROGRAM(false_sharing), PROGRAM(mutex_held),
        PROGRAM(uneven_threads), PROGRAM(serial_merge), PROGRAM(tasks), PROGRAM(plain_loop),
    };
    if (argc < 3) return 2;
    threads = atol(argv[2]);
    if (argc > 3) size = atof(argv[3]);
    for (size_t i = 0; i < sizeof programs / sizeof *programs; i++)
        if (!strcmp(argv[1], programs[i].name)) return programs[i].run(), 0;
    return 2;
}
