/* Times a few microseconds of loads and arithmetic on some CPUs at once, before a turn starts on them.
 * A core that is shared with another machine's thread, or throttled, shows in that time. Memory traffic does not.
 *
 *   pascal-gauge CPU...
 *
 * For each byte of input it writes a row of 64-bit numbers: the loop's nanoseconds on each CPU, those that a cache
 * line takes between the first CPU and the last, and the loop's on the first while the others rest. A row of zeros says that not all could be had at once.
 * See run/gauge.py.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "scheduling.h"

enum {
    ROUNDS = 400,  /* of the loop: 1 to 3 microseconds */
    WORDS = 32,    /* that each round loads: four cache lines */
    WARM_UPS = 10, /* after which a CPU that has just woken runs at its full speed */
    SAMPLES = 31,
    RALLY = 100,           /* passes of the cache line */
    PATIENCE_NS = 2000000, /* Waking an idle virtual CPU takes a tenth of this. */
};

static int count;
static char **cpus;
static uint64_t *row;
static sem_t *starts, finished;
static _Alignas(128) atomic_int arrived, timed;
static _Alignas(128) atomic_int ball;
static _Alignas(128) atomic_bool is_given_up;
static uint64_t deadline;

static uint64_t now(void) { return read_nanoseconds(CLOCK_MONOTONIC); }

/* Only a loop that fills the core slows down when the core is shared. Arithmetic alone does not fill a wide one,
 * and a short loop waits for its own branch. Two loads to each operation follow real programs best. */
static __attribute__((noinline, aligned(64))) uint64_t time_the_loop(void) {
    static _Alignas(64) volatile uint64_t table[WORDS];
    const volatile uint64_t *words = table;
    __asm__("" : "+r"(words)); /* short instructions, by a register */
    uint64_t a = 1, b = 2, start = now();
    for (uint64_t i = 0; i < ROUNDS; i++) {
#pragma GCC unroll 8
        for (int at = 0; at < WORDS; at += 4) {
            (void)words[at], (void)words[at + 1], (void)words[at + 2], (void)words[at + 3];
            a += i, b ^= i;
            __asm__ volatile("" : "+r"(a), "+r"(b));
        }
    }
    return now() - start;
}

static bool await_value(atomic_int *counter, int value) {
    for (unsigned spins = 1; *counter < value; spins++) {
        if (spins % 4096) continue;
        if (now() > deadline) is_given_up = true;
        if (is_given_up) return false;
    }
    return true;
}

static int by_size(const void *first, const void *second) {
    uint64_t a = *(const uint64_t *)first, b = *(const uint64_t *)second;
    return (a > b) - (a < b);
}

static void play(int side) {
    uint64_t begun = 0;
    for (int stroke = side; stroke <= RALLY + 2 && await_value(&ball, stroke); stroke += 2) {
        if (stroke == 2) begun = now();
        ball = stroke + 1;
    }
    if (!side) row[count] = (now() - begun) / RALLY;
}

static uint64_t usual_loop(void) {
    uint64_t samples[SAMPLES];
    for (int i = -WARM_UPS; i < SAMPLES; i++) samples[i < 0 ? 0 : i] = time_the_loop();
    qsort(samples, SAMPLES, sizeof *samples, by_size);
    return samples[SAMPLES / 2];
}

static void sample(int column) {
    arrived++;
    if (!await_value(&arrived, count)) return;
    row[column] = usual_loop();
    /* It stays busy until all are done, since two CPUs on one core are slow only together. */
    for (timed++; timed < count && now() < deadline;) time_the_loop();
    if (count > 1 && (column == 0 || column == count - 1)) play(column > 0);
}

static void *serve(void *argument) {
    int column = (int)(intptr_t)argument;
    pin(atoi(cpus[column]));
    set_slice(0, SCHED_OTHER, SHORT_SLICE_NS);
    for (;;) {
        while (sem_wait(&starts[column]) != 0) {}
        sample(column);
        sem_post(&finished);
    }
    return NULL;
}

int main(int argc, char **argv) {
    count = argc - 1, cpus = argv + 1;
    size_t size = sizeof *row * (size_t)(count + 2);
    if (count < 1 || !(row = malloc(size)) || !(starts = malloc(sizeof *starts * (size_t)count))) return 2;
    sem_init(&finished, 0, 0);
    pthread_t thread;
    for (int column = 1; column < count; column++) {
        sem_init(&starts[column], 0, 0);
        if (pthread_create(&thread, NULL, serve, (void *)(intptr_t)column) != 0) return 1;
    }
    pin(atoi(cpus[0]));
    for (char request; read(STDIN_FILENO, &request, 1) == 1;) {
        memset(row, 0, size);
        arrived = 0;
        timed = 0;
        ball = 0;
        is_given_up = false;
        row[count + 1] = usual_loop();
        deadline = now() + PATIENCE_NS;
        for (int column = 1; column < count; column++) sem_post(&starts[column]);
        sample(0);
        for (int column = 1; column < count; column++)
            while (sem_wait(&finished) != 0) {}
        if (is_given_up) memset(row, 0, size);
        if (write(STDOUT_FILENO, row, size) != (ssize_t)size) return 1;
    }
    return 0;
}
