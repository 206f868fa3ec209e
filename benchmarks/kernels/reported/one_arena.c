#include "reported.h"

#include <malloc.h>

int main(int argc, char **argv) {
    if (FAULTY) mallopt(M_ARENA_MAX, 1);
    double total = 0;
#pragma omp parallel for reduction(+ : total)
    for (int entry = 0; entry < 1200000; entry++) {
        volatile char *path = malloc(2000 + entry % 512); // blame
        path[0] = entry % 100;
        total += compute(path[0], 10);
        free((void *)path); // blame
    }
    printf("%g\n", total);
}
