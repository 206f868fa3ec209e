/* Loops of many shapes: shapes NAME SCALE THREADS. With PUBLISHED they are marked by pascal_paramount. */
#include <pascalops.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "burn.h"

#ifdef PUBLISHED
#define SAMPLE(id, i, n) pascal_paramount(id, 1, n)
#define STEP SAMPLE
#else
#define SAMPLE(id, i, n) if (!pascal_sample(id, i, n)) continue
#define STEP(id, i, n) if (!pascal_step(id, i, n)) continue
#endif
#define PRAGMA(text) _Pragma(#text)
#define LOOP(id, n, how, units)                 \
    PRAGMA(omp parallel for schedule how)       \
    for (long i = 0; i < n; i++) {              \
        SAMPLE(id, i, n);                       \
        burn((long)(scale * (units)));          \
        pascal_stop(id);                        \
    }

static double scale;
static long threads;

static double uniform(unsigned long i) {
    i = (i + 1) * 0x9E3779B97F4A7C15ul;
    i = (i ^ i >> 31) * 0xBF58476D1CE4E5B9ul;
    return ((i ^ i >> 29) >> 11) / 9007199254740992.0;
}

static void ramp_static(void) { LOOP(1, 4000, (static), 25.0 * i) }
static void ramp_guided(void) { LOOP(1, 4000, (guided), 25.0 * (4000 - i)) }
static void periodic_chunked(void) { LOOP(1, 6000, (static, 4), i % 10 ? 18000 : 180000) }
static void hot_spot_dynamic(void) { LOOP(1, 5000, (dynamic), i >= 3500 && i < 3700 ? 500000 : 20000) }
static void heavy_tail_dynamic(void) { LOOP(1, 10000, (dynamic, 8), 11000 / sqrt(uniform(i) + 1e-4)) }

static void two_loops(void) {
    LOOP(1, 3000, (static), 40000)
    LOOP(2, 2000, (dynamic), 40.0 * i)
}

static void entered_often(void) {
    for (int sweep = 0; sweep < 100; sweep++) { LOOP(1, 500, (static), 2000 + 8.0 * i) }
}

static void *share(void *number) {
    const long n = 4000;
    for (long i = n * (long)number / threads; i < n * ((long)number + 1) / threads; i++) {
        SAMPLE(1, i, n);
        burn((long)(scale * (50000 + 35000 * sin(i * 6.28 / n))));
        pascal_stop(1);
    }
    return NULL;
}

static void hand_split(void) {
    pthread_t workers[threads];
    for (long t = 0; t < threads; t++) pthread_create(&workers[t], NULL, share, (void *)t);
    for (long t = 0; t < threads; t++) pthread_join(workers[t], NULL);
}

static void mandelbrot(void) {
    const long n = (long)(1500 * sqrt(scale));
    long total = 0;
#pragma omp parallel for reduction(+ : total)
    for (long row = 0; row < n; row++) {
        SAMPLE(1, row, n);
        for (long column = 0; column < n; column++) {
            double a = -2 + 2.6 * column / n, b = -1.4 + 1.8 * row / n, x = 0, y = 0;
            for (int k = 0; k < 1000 && x * x + y * y < 4; k++, total++) {
                double next = x * x - y * y + a;
                y = 2 * x * y + b;
                x = next;
            }
        }
        pascal_stop(1);
    }
    burn_sink = total;
}

static void parallel_burn(double units) {
#pragma omp parallel for
    for (int part = 0; part < 16; part++) burn((long)(scale * units / 16));
}

#define STEPS(n, work)                   \
    for (long i = 0; i < n; i++) {       \
        STEP(1, i, n);                   \
        work;                            \
        pascal_stop(1);                  \
    }

static void warm_up(void) { STEPS(400, parallel_burn(500000 * (1 + 4 * exp(-i / 3.0)))) }
static void checkpoint(void) { STEPS(400, parallel_burn(400000); if (i % 10 == 9) burn((long)(scale * 1000000))) }
static void growing(void) { STEPS(400, parallel_burn(300000 + 1000.0 * i)) }
static void shrinking(void) { STEPS(400, parallel_burn(5000 + 9.0 * (400 - i) * (400 - i))) }

static void lu(void) {
    const long n = (long)(2100 * cbrt(scale));
    double *a = malloc(n * n * sizeof *a);
    for (long i = 0; i < n * n; i++) a[i] = uniform(i) + n * (i % (n + 1) == 0);
    for (long k = 0; k < n; k++) {
        STEP(1, k, n);
#pragma omp parallel for
        for (long i = k + 1; i < n; i++) {
            double factor = a[i * n + k] /= a[k * n + k];
            for (long j = k + 1; j < n; j++) a[i * n + j] -= factor * a[k * n + j];
        }
        pascal_stop(1);
    }
    burn_sink = a[n * n - 1];
}

#define SHAPE(name) {#name, name}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } shapes[] = {
        SHAPE(ramp_static), SHAPE(ramp_guided), SHAPE(periodic_chunked), SHAPE(hot_spot_dynamic),
        SHAPE(heavy_tail_dynamic), SHAPE(two_loops), SHAPE(entered_often), SHAPE(hand_split),
        SHAPE(mandelbrot), SHAPE(warm_up), SHAPE(checkpoint), SHAPE(growing), SHAPE(shrinking), SHAPE(lu),
    };
    if (argc < 4) return 2;
    scale = atof(argv[2]);
    threads = atol(argv[3]);
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++)
        if (!strcmp(argv[1], shapes[i].name)) return shapes[i].run(), 0;
    return 2;
}
