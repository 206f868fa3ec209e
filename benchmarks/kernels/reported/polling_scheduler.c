#include "reported.h"

#include <pthread.h>
#include <stdatomic.h>

enum { SIDE = 720, LIMIT = 600 };
static int escape[SIDE][SIDE];
static atomic_int next_row;
static _Alignas(64) atomic_int running;

static int iterations(double re, double im) {
    double x = 0, y = 0;
    int n = 0;
    for (; n < LIMIT && x * x + y * y < 4; n++) {
        double next = x * x - y * y + re;
        y = 2 * x * y + im;
        x = next;
    }
    return n;
}

static void *render(void *unused) {
    for (int row; (row = atomic_fetch_add(&next_row, 1)) < SIDE;)
        for (int column = 0; column < SIDE; column++)
            escape[row][column] = iterations(2.5 * column / SIDE - 2, 2.2 * row / SIDE - 1.1);
    atomic_fetch_sub(&running, 1);
    return unused;
}

static void wait_until_idle(void) {
    while (atomic_load(&running) > 0) continue; // blame
}

int main(int argc, char **argv) {
    int workers = omp_get_max_threads();
    pthread_t threads[workers];
    running = workers;
    for (int i = 0; i < workers; i++) pthread_create(&threads[i], NULL, render, NULL);
    // Joining alone is enough, and leaves the core to a worker.
    if (FAULTY) wait_until_idle(); // blame
    for (int i = 0; i < workers; i++) pthread_join(threads[i], NULL);
    long total = 0;
    for (int row = 0; row < SIDE; row++) total += escape[row][SIDE / 2];
    printf("%ld\n", total);
}
