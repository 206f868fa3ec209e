#include "reported.h"

#include <pthread.h>

enum { WIDTH = 800, HEIGHT = 600, LIMIT = 700, MAX_THREADS = 256 };
static short image[HEIGHT][WIDTH];
struct rows {
    int first, end, stride;
};

static int escape_time(double re, double im) {
    double x = 0, y = 0;
    int n = 0;
    for (; n < LIMIT && x * x + y * y < 4; n++) { // blame
        double next = x * x - y * y + re;         // blame
        y = 2 * x * y + im;                       // blame
        x = next;                                 // blame
    }
    return n;
}

static void *render(void *argument) {
    const struct rows *rows = argument;
    for (int row = rows->first; row < rows->end; row += rows->stride)                             // blame
        for (int column = 0; column < WIDTH; column++)                                            // blame
            image[row][column] = escape_time(2.2 * column / WIDTH - 1.7, 1.3 * row / HEIGHT);     // blame
    return NULL;
}

int main(int argc, char **argv) {
    int threads = omp_get_max_threads() < MAX_THREADS ? omp_get_max_threads() : MAX_THREADS;
    pthread_t workers[MAX_THREADS];
    struct rows shares[MAX_THREADS];
    for (int id = 0; id < threads; id++) {
        if (FAULTY)
            shares[id] = (struct rows){HEIGHT * id / threads, HEIGHT * (id + 1) / threads, 1}; // blame
        else
            shares[id] = (struct rows){id, HEIGHT, threads}; /* neighbouring rows cost about the same */
        pthread_create(&workers[id], NULL, render, &shares[id]);
    }
    for (int id = 0; id < threads; id++) pthread_join(workers[id], NULL);
    long total = 0;
    for (int row = 0; row < HEIGHT; row++) total += image[row][WIDTH / 2];
    printf("%ld\n", total);
}
