/* Each program here is run as PROGRAM FAULTY, where FAULTY is 1, or 0 for the fixed form. The lines that a
 * diagnosis may name end in the comment "blame". benchmarks/reported.py says which report each follows. */
#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#define FAULTY (argc > 1 && atoi(argv[1]))

/* A chain of dependent operations, whose speed changes little with what the other cores do. */
static __attribute__((noinline, unused)) double compute(double x, long steps) {
    for (long i = 0; i < steps; i++) x = sqrt(x + 2);
    return x;
}
