#include "reported.h"

#include <pthread.h>
#include <stdint.h>

enum { KEYS = 24000000, MAX_THREADS = 256 };
static uint64_t keys_tried, matches; /* for a progress display */
static int threads, report_every;

static uint64_t encrypt(uint64_t block, uint64_t key) {
    for (int round = 0; round < 10; round++) block = ((block ^ key) * 0x9e3779b97f4a7c15u) ^ (block >> 29);
    return block;
}

static void *search(void *argument) {
    long id = (long)argument, unreported = 0, found = 0;
    for (uint64_t key = KEYS * id / threads, end = KEYS * (id + 1) / threads; key < end; key++) {
        found += encrypt(42, key) >> 44 == 0xabcde;
        if (++unreported == report_every) {
            __atomic_fetch_add(&keys_tried, unreported, __ATOMIC_RELAXED); // blame
            unreported = 0;
        }
    }
    __atomic_fetch_add(&keys_tried, unreported, __ATOMIC_RELAXED);
    __atomic_fetch_add(&matches, found, __ATOMIC_RELAXED);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t workers[MAX_THREADS];
    threads = omp_get_max_threads() < MAX_THREADS ? omp_get_max_threads() : MAX_THREADS;
    report_every = FAULTY ? 1 : 50000;
    for (long id = 0; id < threads; id++) pthread_create(&workers[id], NULL, search, (void *)id);
    for (int id = 0; id < threads; id++) pthread_join(workers[id], NULL);
    printf("%lu of %lu\n", matches, keys_tried);
}
