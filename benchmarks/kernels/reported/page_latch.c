#include "reported.h"

#include <pthread.h>
#include <unistd.h>

static pthread_mutex_t latch = PTHREAD_MUTEX_INITIALIZER;
static double page;

int main(int argc, char **argv) {
    int faulty = FAULTY;
#pragma omp parallel for schedule(dynamic, 8)
    for (int row = 0; row < 4000; row++) {
        double value = compute(row, 9000);
        if (!faulty) pthread_mutex_lock(&latch);
        while (faulty && pthread_mutex_trylock(&latch)) usleep(10000); // blame
        page += compute(value, 900);
        pthread_mutex_unlock(&latch);
    }
    printf("%.6g\n", page);
}
