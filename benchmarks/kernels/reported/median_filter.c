#include "reported.h"

#include <string.h>

enum { SAMPLES = 300000, WIDTH = 25 };
static float samples[SAMPLES + WIDTH], smooth[SAMPLES];

static int partition(float *values, int count) {
    int low = 0;
    for (int i = 0; i < count; i++)
        if (values[i] < values[count - 1] || i == count - 1) {
            float moved = values[i];
            values[i] = values[low];
            values[low++] = moved;
        }
    return low - 1;
}

static void quicksort(float *values, int count) {
    if (count < 2) return;
    int pivot = partition(values, count);
    quicksort(values, pivot);
    quicksort(values + pivot + 1, count - pivot - 1);
}

static void parallel_sort(float *values, int count) {
    int pivot = partition(values, count);
#pragma omp parallel sections // blame
    {
#pragma omp section               // blame
        quicksort(values, pivot); // blame
#pragma omp section               // blame
        quicksort(values + pivot + 1, count - pivot - 1); // blame
    }
}

static float median(int at, void (*sort)(float *, int)) {
    float window[WIDTH];
    memcpy(window, samples + at, sizeof window);
    sort(window, WIDTH); // blame
    return window[WIDTH / 2];
}

int main(int argc, char **argv) {
    unsigned state = 1;
    for (int at = 0; at < SAMPLES + WIDTH; at++) samples[at] = (state = state * 1664525 + 1013904223) >> 8;
    if (FAULTY) {
        for (int at = 0; at < SAMPLES; at++) smooth[at] = median(at, parallel_sort); // blame
    } else {
        /* A window is too short to share, but there are many of them. */
#pragma omp parallel for schedule(dynamic, 2000)
        for (int at = 0; at < SAMPLES; at++) smooth[at] = median(at, quicksort);
    }
    printf("%g\n", smooth[SAMPLES / 2]);
}
