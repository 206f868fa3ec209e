#include "reported.h"

int main(int argc, char **argv) {
    int faulty = FAULTY;
    double total = 0;
#pragma omp parallel reduction(+ : total)
    {
        unsigned seed = omp_get_thread_num();
#pragma omp for
        for (int path = 0; path < 3000000; path++) {
            int draw = faulty ? rand() : rand_r(&seed); // blame
            total += compute(draw, 8);
        }
    }
    printf("%g\n", total);
}
