/* What marks and hooks add to a program: load WHAT FILE [COUNT]. Appends its own timings to FILE. */
#include <omp.h>
#include <pascalops.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "burn.h"

static long units_for(double seconds) {
    double begun = omp_get_wtime();
    burn(1000000);
    return (long)(1000000 * seconds / (omp_get_wtime() - begun));
}

int main(int argc, char **argv) {
    FILE *out = argc > 2 ? fopen(argv[2], "a") : NULL;
    if (!out) return 2;
    if (!strcmp(argv[1], "marks")) { /* marked and bare batches take turns, so both meet the same machine */
        long units = units_for(20e-6);
        double x = burn_sink; /* one chain through all iterations, so that bare ones do not overlap */
        for (int batch = 0; batch < 200; batch++) {
            double begun = omp_get_wtime();
            for (int i = 0; i < 100; i++)
                for (long k = 0; k < units; k++) x = sqrt(x + 2);
            double bare = omp_get_wtime();
            for (int i = 0; i < 100; i++) {
                if (!pascal_sample(1, i, 100)) continue;
                for (long k = 0; k < units; k++) x = sqrt(x + 2);
                pascal_stop(1);
            }
            burn_sink = x;
            fprintf(out, "%f\n", (omp_get_wtime() - bare) / (bare - begun));
        }
    } else if (!strcmp(argv[1], "regions")) { /* the time around 100 us of work that waits on the clock */
        for (int batch = 0; batch < 20; batch++) {
            double begun = omp_get_wtime();
            for (int i = 0; i < 100; i++) {
#pragma omp parallel
                for (double until = omp_get_wtime() + 100e-6; omp_get_wtime() < until;) {}
            }
            fprintf(out, "%.9f\n", (omp_get_wtime() - begun) / 100);
        }
    } else if (!strcmp(argv[1], "entries")) {
        for (int i = 0; i < (argc > 3 ? atoi(argv[3]) : 1000000); i++) {
#pragma omp parallel
            burn(1);
        }
    } else if (!strcmp(argv[1], "billion")) {
        const long n = 1000000000;
#pragma omp parallel
        {
            double x = burn_sink;
#pragma omp for
            for (long i = 0; i < n; i++) {
                if (!pascal_sample(1, i, n)) continue;
                x = sqrt(x + 2);
                pascal_stop(1);
            }
            burn_sink = x;
        }
    }
    return 0;
}
