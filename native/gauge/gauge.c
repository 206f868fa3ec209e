/* Times a few microseconds of loads and arithmetic on each of some CPUs, again and again, while a program runs there.
 * A core that is shared with another machine's thread, or throttled, shows in that time. Memory traffic does not.
 *
 *   pascal-gauge NANOSECONDS CPU...
 *
 * NANOSECONDS lie between its first samples. It writes one byte when it is ready. When its input is closed, it
 * writes a row for each sample: the time, and the loop's nanoseconds on each CPU, or 0. See measure/gauge.py.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "scheduling.h"

enum {
    MAX_CPUS = 4,
    ROUNDS = 400,              /* of the loop: 1 to 3 microseconds */
    WORDS = 32,                /* that each round loads: four cache lines */
    EARLY_SAMPLES = 100,       /* the period doubles after these, and again after as many */
    LATE_SAMPLES = 8192,       /* and after each of these, so that the table holds a run of any length */
    MAX_SAMPLES = 16 * LATE_SAMPLES,
};

static _Atomic uint64_t samples[MAX_SAMPLES][1 + MAX_CPUS];
static atomic_int rows;
static uint64_t begun, first_period;
static char **cpus;

/* Only a loop that fills the core slows down when the core is shared. Arithmetic alone does not fill a wide one,
 * and a short loop waits for its own branch. Two loads to each operation follow real programs best.
 * GAUGE_VERSION in measure/gauge.py changes with this loop. */
static __attribute__((noinline, aligned(64))) uint64_t time_the_loop(void) {
    static _Alignas(64) volatile uint64_t table[WORDS];
    const volatile uint64_t *words = table;
    __asm__("" : "+r"(words)); /* short instructions, by a register */
    uint64_t a = 1, b = 2, start = read_nanoseconds(CLOCK_MONOTONIC);
    for (uint64_t i = 0; i < ROUNDS; i++) {
#pragma GCC unroll 8
        for (int at = 0; at < WORDS; at += 4) {
            (void)words[at], (void)words[at + 1], (void)words[at + 2], (void)words[at + 3];
            a += i, b ^= i;
            __asm__ volatile("" : "+r"(a), "+r"(b));
        }
    }
    return read_nanoseconds(CLOCK_MONOTONIC) - start;
}

static uint64_t period_before(int row) {
    int doublings = (row >= EARLY_SAMPLES) + (row >= 2 * EARLY_SAMPLES) + row / LATE_SAMPLES;
    return first_period << doublings;
}

/* All wake at the same moments, so that a team of threads is held up once, and not once for each CPU. */
static void *sample(void *argument) {
    uintptr_t column = (uintptr_t)argument;
    pin(atoi(cpus[column]));
    set_slice(0, SCHED_OTHER, SHORT_SLICE_NS);
    uint64_t due = begun;
    for (int row = 0; row < MAX_SAMPLES; row++) {
        due += period_before(row);
        if (read_nanoseconds(CLOCK_MONOTONIC) > due) continue;
        sleep_until(due);
        time_the_loop(); /* brings it into the caches */
        uint64_t first = time_the_loop(), second = time_the_loop();
        samples[row][column] = first < second ? first : second; /* an interrupt may have met one */
        samples[row][0] = due;
        rows = row + 1;
    }
    return NULL;
}

int main(int argc, char **argv) {
    if (argc < 3 || argc > 2 + MAX_CPUS) return 2;
    first_period = strtoull(argv[1], NULL, 10);
    argv++, argc--;
    prctl(PR_SET_TIMERSLACK, 1);
    cpus = argv;
    begun = read_nanoseconds(CLOCK_MONOTONIC);
    pthread_t thread;
    for (int column = 1; column < argc; column++) pthread_create(&thread, NULL, sample, (void *)(uintptr_t)column);
    char byte = '\n';
    if (write(STDOUT_FILENO, &byte, 1) != 1 || read(STDIN_FILENO, &byte, 1) != 0) return 1;
    for (int row = 0; row < rows; row++)
        for (int column = 0; column < argc; column++)
            fwrite(&(uint64_t){samples[row][column]}, sizeof(uint64_t), 1, stdout);
    return fflush(stdout) != 0;
}
