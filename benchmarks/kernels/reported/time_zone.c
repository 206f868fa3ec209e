#include "reported.h"

#include <time.h>

int main(int argc, char **argv) {
    int faulty = FAULTY;
    double total = 0;
#pragma omp parallel for reduction(+ : total)
    for (time_t request = 0; request < 1200000; request++) {
        struct tm parts = {.tm_sec = request % 60};
        if (faulty) gmtime_r(&request, &parts); // blame
        total += compute(parts.tm_sec, 20);
    }
    printf("%g\n", total);
}
