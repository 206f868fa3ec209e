#include "reported.h"

static double scores[64];

int main(int argc, char **argv) {
    if (FAULTY) {
        for (int token = 0; token < 60000; token++) {
#pragma omp parallel for // blame
            for (int head = 0; head < 2; head++) scores[head * 32] += compute(token, 60);
        }
    } else {
#pragma omp parallel for
        for (int head = 0; head < 2; head++)
            for (int token = 0; token < 150000; token++) scores[head * 32] += compute(token, 60);
    }
    printf("%g\n", scores[0]);
}
