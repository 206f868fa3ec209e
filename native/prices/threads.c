/* Measures what working together costs a team of OMP_NUM_THREADS threads. */
#define _GNU_SOURCE
#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>

#include "timing.h"

static pthread_barrier_t barrier;
static _Alignas(128) atomic_long ball;
static _Alignas(128) volatile double guarded;

static double regions(long repeats) {
    double start = now();
    for (long i = 0; i < repeats; i++) {
#pragma omp parallel
        __asm__ volatile("");
    }
    return now() - start;
}

static double barriers(long repeats) {
    double start = now();
#pragma omp parallel
    for (long i = 0; i < repeats; i++) {
#pragma omp barrier
    }
    return now() - start;
}

static double thread_barriers(long repeats) {
    double start = now();
#pragma omp parallel
    for (long i = 0; i < repeats; i++) pthread_barrier_wait(&barrier);
    return now() - start;
}

/* The line goes round the team, each thread waiting for its turn. */
static double cache_lines(long repeats) {
    ball = 0;
    double start = now();
#pragma omp parallel
    for (long stroke = omp_get_thread_num(); stroke < repeats; stroke += omp_get_num_threads()) {
        while (atomic_load_explicit(&ball, memory_order_acquire) != stroke) {}
        atomic_store_explicit(&ball, stroke + 1, memory_order_release);
    }
    return now() - start;
}

static double contended_locks(long repeats) {
    double start = now();
#pragma omp parallel for
    for (long i = 0; i < repeats; i++) {
#pragma omp critical
        guarded += 1;
    }
    return now() - start;
}

/* Each wait keeps the queue short. A runtime whose queue is long runs further tasks in place, for nothing. */
static double tasks(long repeats) {
    double start = now();
#pragma omp parallel
#pragma omp single
    for (long i = 0; i < repeats; i++) {
#pragma omp task
        __asm__ volatile("");
        if (i % (4 * omp_get_num_threads()) == 0) {
#pragma omp taskwait
        }
    }
    return now() - start;
}

static void *nothing(void *argument) { return argument; }

static double thread_starts(long repeats) {
    pthread_t *threads = calloc((size_t)repeats, sizeof *threads);
    double start = now();
    for (long i = 0; i < repeats; i++)
        if (!threads || pthread_create(&threads[i], NULL, nothing, NULL) != 0) exit(1);
    for (long i = 0; i < repeats; i++) pthread_join(threads[i], NULL);
    free(threads);
    return now() - start;
}

int main(void) {
    report("thread_start", seconds_for_one(thread_starts)); /* before a team spins on the CPUs */
    pthread_barrier_init(&barrier, NULL, (unsigned)omp_get_max_threads());
    report("region", seconds_for_one(regions));
    report("barrier", seconds_for_one(barriers));
    report("thread_barrier", seconds_for_one(thread_barriers));
    report("cache_line", seconds_for_one(cache_lines));
    report("contended_lock", seconds_for_one(contended_locks));
    report("task", seconds_for_one(tasks));
    report_waits();
}
