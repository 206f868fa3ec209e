/* Written after the method was fixed, and not used to change it. */
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdint.h>

#include "work.h"

static int threads;
static pthread_barrier_t barrier;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static sem_t permits;
static _Atomic int arrived;

static void *phases(void *number) {
    for (int step = 0; step < 4; step++) {
        work(128.0 / threads + (number ? 0 : 4));
        pthread_barrier_wait(&barrier);
    }
    return NULL;
}

static void *limited(void *unused) {
    sem_wait(&permits);
    work(384.0 / threads);
    sem_post(&permits);
    return unused;
}

static void *merging(void *unused) {
    work(384.0 / threads);
    pthread_mutex_lock(&mutex);
    work(1);
    pthread_mutex_unlock(&mutex);
    return unused;
}

static void *yielding(void *number) {
    if (!number) work(12), arrived = 1;
    while (!arrived) sched_yield();
    work(384.0 / threads);
    return NULL;
}

static void on_threads(void *(*body)(void *)) {
    pthread_t pool[threads];
    for (intptr_t t = 0; t < threads; t++) pthread_create(&pool[t], NULL, body, (void *)t);
    for (int t = 0; t < threads; t++) pthread_join(pool[t], NULL);
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    static char tile[13][13];
    threads = atoi(argv[2]);
    pthread_barrier_init(&barrier, NULL, (unsigned)threads);
    sem_init(&permits, 0, 8);
    pascal_start(1);
    if (IS("wavefront")) {
#pragma omp parallel
#pragma omp single
        for (int i = 1; i <= 12; i++)
            for (int j = 1; j <= 12; j++) {
#pragma omp task depend(in : tile[i - 1][j], tile[i][j - 1]) depend(out : tile[i][j])
                work(3);
            }
    } else if (IS("taskgroup")) {
#pragma omp parallel
#pragma omp single
        for (int step = 0; step < 3; step++) {
#pragma omp taskgroup
            for (int i = 0; i < 40; i++) {
#pragma omp task
                work(4);
            }
        }
    } else if (IS("producer")) {
#pragma omp parallel
#pragma omp single
        for (int i = 0; i < 100; i++) {
            work(0.5);
#pragma omp task
            work(4);
        }
    } else if (IS("dynamic")) {
#pragma omp parallel for schedule(dynamic)
        for (int i = 0; i < 200; i++) work(2);
    } else if (IS("barriers")) {
        on_threads(phases);
    } else if (IS("semaphore")) {
        on_threads(limited);
    } else if (IS("merge")) {
        on_threads(merging);
    } else if (IS("yield")) {
        on_threads(yielding);
    }
    pascal_stop(1);
}
