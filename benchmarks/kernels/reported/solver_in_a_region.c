#include "reported.h"

enum { CELLS = 4000 };
static double cells[CELLS];

static void relax(void) {
#pragma omp parallel for // blame
    for (int i = 0; i < CELLS; i++) cells[i] = compute(cells[i], 700);
}

static void drive(void) {
    for (int step = 0; step < 12; step++) relax();
}

int main(int argc, char **argv) {
    omp_set_max_active_levels(1);
    if (FAULTY) {
#pragma omp parallel
        if (omp_get_thread_num() == 0) drive();
    } else {
        drive();
    }
    printf("%g\n", cells[9]);
}
