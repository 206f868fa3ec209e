#include "reported.h"

static unsigned common = 1;
static _Thread_local unsigned own = 1;

static __attribute__((noinline)) unsigned draw(unsigned *state) {
    *state = *state * 1664525u + 1013904223u; // blame
    return *state >> 8;
}

int main(int argc, char **argv) {
    int faulty = FAULTY;
    double total = 0;
#pragma omp parallel for reduction(+ : total)
    for (int particle = 0; particle < 12000000; particle++) total += compute(draw(faulty ? &common : &own), 3);
    printf("%g\n", total);
}
