/* Times one operation for `pytest-pascal doctor --save`. model/target.py names the prices. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { BATCHES = 15, MOST_REPEATS = 1 << 20 };
static const double BATCH_SECONDS = 2e-3;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static int by_size(const void *first, const void *second) {
    double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

/* `batch` does so many operations, and gives the seconds that they took. The median batch counts. */
static double seconds_for_one(double (*batch)(long repeats)) {
    double seconds[BATCHES];
    long repeats = 1;
    batch(repeats);
    while (repeats < MOST_REPEATS && (batch(repeats) < BATCH_SECONDS || batch(repeats) < BATCH_SECONDS)) repeats *= 2;
    for (int number = 0; number < BATCHES; number++) seconds[number] = batch(repeats) / (double)repeats;
    qsort(seconds, BATCHES, sizeof *seconds, by_size);
    return seconds[BATCHES / 2];
}

static void report(const char *price, double seconds) { printf("price %s %.4g\n", price, seconds); }

/* Says for how many nanoseconds each thread has waited for a CPU. */
static void report_waits(void) {
    glob_t threads;
    if (glob("/proc/self/task/*/schedstat", 0, NULL, &threads)) return;
    for (size_t number = 0; number < threads.gl_pathc; number++) {
        FILE *file = fopen(threads.gl_pathv[number], "r");
        unsigned long long waited;
        if (file && fscanf(file, "%*u %llu", &waited) == 1) printf("waited %llu\n", waited);
        if (file) fclose(file);
    }
    globfree(&threads);
}
