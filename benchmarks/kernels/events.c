/* Programs with a chosen length and number of events: PROGRAM KIND EVENTS UNITS. See benchmarks/prediction.py. */
#include <omp.h>
#include <stdlib.h>
#include <string.h>

#include "burn.h"

int main(int argc, char **argv) {
    if (argc < 4) return 2;
    long events = atol(argv[2]), each = atol(argv[3]) / events;
    double sum = 0;
    if (!strcmp(argv[1], "regions")) {
        for (long step = 0; step < events; step++) {
#pragma omp parallel
            burn(each / omp_get_num_threads());
        }
    } else if (!strcmp(argv[1], "barriers")) {
#pragma omp parallel
        for (long step = 0; step < events; step++) {
            burn(each / omp_get_num_threads());
#pragma omp barrier
        }
    } else {
#pragma omp parallel for
        for (long step = 0; step < events; step++) {
#pragma omp critical
            sum += step;
        }
    }
    return sum < 0;
}
